"""Lightning and torchdata mean other things than a loop does by a loader's length and state.

Neither has a hook for that, so the methods that they call look up who is asking.
"""

from __future__ import annotations

import sys

LIGHTNING = ("lightning", "lightning_fabric", "pytorch_lightning")
TORCHDATA = ("torchdata",)


def is_called_by(packages: tuple[str, ...]) -> bool:
    """Whether the function that asks was called from one of these packages."""
    module: str = sys._getframe(2).f_globals.get("__name__", "")
    return module.partition(".")[0] in packages
