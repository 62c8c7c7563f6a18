"""A result set's power readings: `power/<run>/node_<n>.txt` and `sw_<n>.txt`, as MLLOG files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from mlpack.files import natural_key
from mlpack.submission.events import Log, as_number
from mlpack.submission.log_files import read_log
from mlpack.submission.tree import POWER_FOLDER, Location

_NODE = "node"
_SWITCH = "sw"


class UnusableFile(NamedTuple):
    path: Path
    cause: str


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
    watts = _total_watts(folder, nodes, switches, ruleset)
    return RunPower(
        nodes=len(nodes),
        switches=len(switches),
        is_numbered=_counts_from_zero(nodes) and _counts_from_zero(switches),
        has_numbers=all(_number_of(path) is not None for path in nodes + switches),
        watts=None if isinstance(watts, UnusableFile) else watts,
        unusable=watts if isinstance(watts, UnusableFile) else None,
    )


def _number_of(path: Path) -> int | None:
    digits = path.stem.rpartition("_")[2]
    return int(digits) if digits.isdecimal() else None


def _counts_from_zero(paths: Sequence[Path]) -> bool:
    numbers = set(range(len(paths)))
    return all(_number_of(path) in numbers for path in paths)


def _total_watts(
    folder: Path, nodes: list[Path], switches: list[Path], ruleset: str
) -> float | UnusableFile:
    # The summariser reads only these.
    nodes = [path for path in nodes if path.match(f"{_NODE}_*.txt")]
    switches = [path for path in switches if path.match(f"{_SWITCH}_*.txt")]
    if not nodes:
        return UnusableFile(folder, f"it has no {_NODE}_0.txt")
    total = 0.0
    for path in nodes:
        watts = _node_watts(read_log(path, ruleset))
        if watts is None:
            return UnusableFile(path, "it has no readings after a power_measurement_start")
        total += watts
    for path in switches:
        log = read_log(path, ruleset)
        total += _efficiency(log) * (log.number("interconnect_power_est") or 0)
    return total


def _node_watts(log: Log) -> float | None:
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
            watts = as_number(event.logged)
            if watts is None:
                return None
            energy += watts * (event.timestamp - previous)
            previous = event.timestamp
    end = previous if stop is None else stop
    if start is None or not end > start or not energy:
        return None
    return as_number(_efficiency(log) * energy / (end - start))


def _efficiency(log: Log) -> float:
    efficiency = log.number("conversion_eff")
    return 1.0 if efficiency is None else efficiency
