"""Settings that speed up a process of mlpack's own. A user's process is left alone."""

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
