"""`submission.*`: a result set as a whole, and the folder that it is handed in with."""

from mlpack.checks.rules.submission import copies, files, layout, score, switches

__all__ = ["copies", "files", "layout", "score", "switches"]
