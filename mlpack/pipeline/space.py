"""Refuse a job that the disks have no room for, before it fills them."""

from __future__ import annotations

import shutil
from collections import Counter
from pathlib import Path

from mlpack.errors import MlpackError


def require_space(needs: dict[Path, int], remedy: str) -> None:
    """`needs` gives the bytes still to be written in each folder. Folders on one disk add up."""
    disks = {folder: folder.stat().st_dev for folder in needs}
    totals: Counter[int] = Counter()
    for folder, size in needs.items():
        totals[disks[folder]] += max(size, 0)
    for folder, disk in disks.items():
        free = shutil.disk_usage(folder).free
        if free < totals[disk]:
            cause = (
                f"the job needs about {totals[disk] / 1e6:,.0f} MB of disk space, "
                f"and {free / 1e6:,.0f} MB is free"
            )
            raise MlpackError(cause, remedy, folder)
