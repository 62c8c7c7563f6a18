"""Keep optional packages from slowing down a process that does not need them."""

from __future__ import annotations

import os
import sys


def hide_torch() -> None:
    """For a process of mlpack's own that only tokenizes.

    Wherever PyTorch is installed, transformers imports it, which takes seconds and hundreds of
    megabytes. Tokenizers work the same without it.
    """
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # that it is missing


def hide_linear_algebra() -> None:
    """For a command that needs none. Numba would spend a quarter of a second importing SciPy's."""
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
