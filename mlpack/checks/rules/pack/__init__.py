"""`pack.*`: packed data. Checks of an `Inspection` run in `check` too; the rest only in `audit`."""

from mlpack.checks.rules.pack import claims, content, integrity, statements

__all__ = ["claims", "content", "integrity", "statements"]
