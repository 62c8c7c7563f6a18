"""Settings that speed up a process of mlpack's own. A user's process is left alone."""

from __future__ import annotations

import os
import sys

_LARGEST_REUSED_BLOCK = 30 << 20  # glibc learns from blocks of up to 32 MiB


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


def reuse_freed_blocks() -> None:
    """Spare each of NumPy's temporary arrays its fresh pages.

    glibc returns a freed block to the system, unless a larger one was freed before it.
    """
    block = bytes(_LARGEST_REUSED_BLOCK)
    del block
