"""The files beside a result set's logs: bypasses, the scaling factor and power readings."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NamedTuple

from mlpack.files import read_small
from mlpack.submission.events import as_number
from mlpack.submission.tree import POWER_FOLDER, Location

PARAMS_FILE = "package_checker_params"
SCALING_FILE = "scaling.json"
RCP_BYPASS = "rcp-bypass"
SEED_BYPASS = "seed-checker-bypass"
_MAX_BYTES = 1 << 16  # either file is a line or two


class PowerFiles(NamedTuple):
    """How many files of each kind one run's folder has."""

    nodes: int
    switches: int


def read_bypasses(location: Location) -> dict[str, Path]:
    """Each bypass that is set for the set or for its system, with the file that sets it."""
    folders = [location.folder]
    if location.system_path:
        folders.append(location.folder / "..")
    bypasses = {}
    for folder in folders:
        path = Path(os.path.normpath(folder / PARAMS_FILE))
        if not os.path.isfile(path):
            continue
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = {line.strip() for line in file.read(_MAX_BYTES).split("\n")}
        for bypass in (RCP_BYPASS, SEED_BYPASS):
            if bypass in lines:
                bypasses[bypass] = path
    return bypasses


def read_scaling(location: Location) -> float | None:
    """The factor in `scaling.json`: 1 without that file, and None if it is unusable."""
    path = location.folder / SCALING_FILE
    try:
        if not path.exists():
            return 1.0
        factor = as_number(json.loads(read_small(path, _MAX_BYTES))["scaling_factor"])
    except (ValueError, KeyError, TypeError, RecursionError, OSError):
        return None
    return factor if factor is not None and factor > 0 else None


def count_power_files(location: Location) -> dict[str, PowerFiles] | None:
    """By the stem of each log that has a folder of readings. None if power was not measured."""
    power = location.folder / POWER_FOLDER
    if not location.whole or not os.path.isdir(power):
        return None
    counts = {}
    for log in location.logs:
        if os.path.isdir(power / log.stem):
            names = os.listdir(power / log.stem)
            counts[log.stem] = PowerFiles(
                nodes=sum(name.startswith("node") for name in names),
                switches=sum(name.startswith("sw") for name in names),
            )
    return counts
