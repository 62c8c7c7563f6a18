"""A result set's power readings: `power/<run>/node_<n>.txt` and `sw_<n>.txt`, as MLLOG files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from mlpack.checks.submission.logs.events import Event, Log, as_number
from mlpack.checks.submission.logs.reading import read_log
from mlpack.checks.submission.official.requirements import show
from mlpack.checks.submission.tree import POWER_FOLDER, Location
from mlpack.storage import natural_key

_NODE = "node"
_SWITCH = "sw"


class UnusableFile(Exception):
    """One that gives no true energy."""

    def __init__(self, cause: str, path: Path, line: int | None = None) -> None:
        self.cause = cause
        self.path = path
        self.line = line


class RunPower(NamedTuple):
    nodes: int  # files
    switches: int
    is_numbered: bool  # from 0, without a gap
    has_numbers: bool  # the official checker raises an exception on a name without one
    watts: float | None  # of all nodes and switches, on average
    unusable: UnusableFile | None  # the first


@dataclass(frozen=True)
class Power:
    folder: Path
    runs: dict[str, RunPower | None]  # by the log's stem; None without a folder of readings

    @property
    def incomplete_runs(self) -> list[str]:
        """Those whose files are missing, or differ in number from the other runs'."""
        counts = {name: (run.nodes, run.switches) for name, run in self.runs.items() if run}
        usual = mode(counts.values()) if counts else None
        return [name for name in self.runs if name not in counts or counts[name] != usual]

    @property
    def misnumbered_runs(self) -> list[str]:
        return [name for name, run in self.runs.items() if run and not run.is_numbered]

    @property
    def stops_the_checker(self) -> bool:
        measured = [run for run in self.runs.values() if run is not None]
        return not measured or not all(run.has_numbers for run in measured)


def read_power(location: Location, ruleset: str) -> Power | None:
    """None if power was not measured."""
    folder = location.folder / POWER_FOLDER
    if not location.whole or not os.path.isdir(folder):
        return None
    return Power(folder, {log.stem: _read_run(folder / log.stem, ruleset) for log in location.logs})


def _read_run(folder: Path, ruleset: str) -> RunPower | None:
    if not os.path.isdir(folder):
        return None
    paths = sorted(folder.iterdir(), key=natural_key)
    nodes = [path for path in paths if path.name.startswith(_NODE)]
    switches = [path for path in paths if path.name.startswith(_SWITCH)]
    watts = None
    unusable = None
    try:
        watts = _total_watts(folder, nodes, switches, ruleset)
    except UnusableFile as fault:
        unusable = fault.with_traceback(None)  # or it would keep the file's readings
    return RunPower(
        nodes=len(nodes),
        switches=len(switches),
        is_numbered=_counts_from_zero(nodes) and _counts_from_zero(switches),
        has_numbers=all(_number_of(path) is not None for path in nodes + switches),
        watts=watts,
        unusable=unusable,
    )


def _number_of(path: Path) -> int | None:
    digits = path.stem.rpartition("_")[2]
    return int(digits) if digits.isdecimal() else None


def _counts_from_zero(paths: Sequence[Path]) -> bool:
    numbers = set(range(len(paths)))
    return all(_number_of(path) in numbers for path in paths)


def _total_watts(folder: Path, nodes: list[Path], switches: list[Path], ruleset: str) -> float:
    # The summariser reads only these.
    nodes = [path for path in nodes if path.match(f"{_NODE}_*.txt")]
    switches = [path for path in switches if path.match(f"{_SWITCH}_*.txt")]
    if not nodes:
        raise UnusableFile(f"it has no {_NODE}_0.txt", folder)
    node_watts = sum(_node_watts(read_log(path, ruleset)) for path in nodes)
    return node_watts + sum(_switch_watts(read_log(path, ruleset)) for path in switches)


def _node_watts(log: Log) -> float:
    """Each reading holds for the time since the one before."""
    keys = ["power_measurement_start", "power_reading", "power_measurement_stop"]
    start = None
    stop = None
    previous = 0.0
    energy = 0.0
    for event in sorted(log.among(keys), key=attrgetter("timestamp")):
        if event.key == "power_measurement_start":
            start = previous = event.timestamp
        elif event.key == "power_measurement_stop":
            stop = event.timestamp
        elif start is not None and stop is None:
            energy += _amount(event, log) * (event.timestamp - previous)
            previous = event.timestamp
    end = previous if stop is None else stop
    if start is None or not end > start or not as_number(energy):
        raise UnusableFile("it has no readings after a power_measurement_start", log.path)
    return _efficiency(log) * energy / (end - start)


def _switch_watts(log: Log) -> float:
    estimates = log.all("interconnect_power_est")
    if not estimates:
        raise UnusableFile("it has no interconnect_power_est", log.path)
    return _efficiency(log) * _amount(estimates[0], log)


def _efficiency(log: Log) -> float:
    stated = log.all("conversion_eff")
    return _amount(stated[-1], log) if stated else 1.0


def _amount(event: Event, log: Log) -> float:
    number = as_number(event.logged)
    if number is None or number < 0:
        cause = f"{event.key} is {show(event.logged)}, and not a number of 0 or more"
        raise UnusableFile(cause, log.path, event.lineno)
    return number
