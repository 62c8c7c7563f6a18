"""The small files beside a result set's logs: the checker's switches, and the scaling factor."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NamedTuple

from mlpack.checks.submission.logs.events import as_number
from mlpack.checks.submission.tree import Location
from mlpack.storage import read_small

PARAMS_FILE = "package_checker_params"
SCALING_FILE = "scaling.json"
RCP_BYPASS = "rcp-bypass"
SEED_BYPASS = "seed-checker-bypass"
BERT_TRAIN_SAMPLES = "rcp-bert-train-samples"
WARNINGS_AS_ERRORS = "werror"
BYPASSES = (RCP_BYPASS, SEED_BYPASS)
# Each line of an organisation's own file becomes one of the package checker's flags.
PACKAGE_FLAGS = (*BYPASSES, BERT_TRAIN_SAMPLES, WARNINGS_AS_ERRORS, "quiet", "log-output")
_MAX_BYTES = 1 << 16  # either file is a line or two


class Switch(NamedTuple):
    """A flag of the package checker, and where it was set."""

    name: str
    path: Path | None = None  # None for an argument of `check`
    line: int | None = None
    # Today's checker misses underscores and, outside an organisation's own file, a line break.
    is_official: bool = True
    stops_the_checker: bool = False  # as a flag of its command line that it does not know


class Scaling(NamedTuple):
    factor: float | None  # None if the file is unusable
    is_stored: bool


def read_switches(location: Location) -> list[Switch]:
    """Those that are set for the set, for its system or for its organisation."""
    switches = []
    for folder in filter(None, (location.folder, location.system_folder)):
        switches += [
            switch for switch in _read_params(folder, is_whole_line=True) if switch.name in BYPASSES
        ]
    if location.organisation is not None:
        switches += read_organisation_switches(location.organisation)
    return switches


def read_organisation_switches(folder: Path) -> list[Switch]:
    switches = _read_params(folder, is_whole_line=False)
    return [switch._replace(stops_the_checker=not switch.is_official) for switch in switches]


def _read_params(folder: Path, *, is_whole_line: bool) -> list[Switch]:
    path = Path(os.path.normpath(folder / PARAMS_FILE))
    if not os.path.isfile(path):
        return []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(_MAX_BYTES).splitlines(keepends=True)
    switches = []
    for number, line in enumerate(lines, start=1):
        if name := line.strip().replace("_", "-"):
            as_read = line if is_whole_line else line.strip()
            switches.append(Switch(name, path, number, is_official=as_read == name))
    return switches


def read_scaling(location: Location) -> Scaling:
    path = location.folder / SCALING_FILE
    try:
        if not path.exists():
            return Scaling(1.0, is_stored=False)
        factor = as_number(json.loads(read_small(path, _MAX_BYTES))["scaling_factor"])
    except (ValueError, KeyError, TypeError, RecursionError, OSError):
        factor = None
    return Scaling(factor if factor is not None and factor > 0 else None, is_stored=True)
