"""Refuse a job that the disks have no room for, before it fills them."""

from __future__ import annotations

import shutil
from collections import Counter
from pathlib import Path

from mlpack.common.errors import Outage

_REMEDY = "Free some, or move the spill with `spill_dir`; the same command then goes on."


def require_space(sizes: dict[Path, int]) -> None:
    """`sizes` gives the bytes that each folder will come to hold. Folders on one disk add up."""
    disks = {folder: folder.stat().st_dev for folder in sizes}
    totals: Counter[int] = Counter()
    for folder, size in sizes.items():
        totals[disks[folder]] += max(
            size - sum(path.stat().st_size for path in folder.iterdir()), 0
        )
    for folder, disk in disks.items():
        free = shutil.disk_usage(folder).free
        if free < totals[disk]:
            cause = (
                f"the job needs about {totals[disk] / 1e6:,.0f} MB of disk space, "
                f"and {free / 1e6:,.0f} MB is free"
            )
            raise Outage(cause, _REMEDY, folder)
