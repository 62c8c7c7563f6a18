"""Find result sets in a log, a set's folder, an organisation's folder or a tree of rounds.

v5.0/<organisation>/results/<system>/<benchmark>/result_0.txt
v5.0/<organisation>/systems/<system>.json
hpc_v3.0/<organisation>/results/<system>/<strong or weak>/<benchmark>/result_0.txt
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from mlpack.checks.submission.logs.reading import looks_like_log
from mlpack.checks.submission.official import mlperf
from mlpack.common.errors import MlpackError
from mlpack.storage import is_within, walk

TRACES_FOLDER = "traces"
POWER_FOLDER = "power"
WEAK_SCALING = "weak"
_SCALINGS = ("strong", WEAK_SCALING)
_ROUND_FOLDER = re.compile(
    r"(?:training_results_|(?P<hpc>hpc_)(?:results_)?)?v(?P<number>\d+\.\d+)"
)
# An organisation's code and systems, and the runs that an HPC submission sets aside.
_BESIDE_RESULTS = ("benchmarks", "systems", "pruned_results")


@dataclass(frozen=True)
class Location:
    """Where the files of one result set are."""

    folder: Path
    logs: tuple[Path, ...]
    other_files: tuple[Path, ...] = ()
    whole: bool = True  # false where only some of the folder's logs were named
    is_beside_results: bool = False  # in an organisation's folder, but not in its `results/`

    @property
    def scaling(self) -> str | None:
        """MLPerf HPC's "strong" or "weak"."""
        parent = Path(os.path.abspath(self.folder)).parent
        is_system = parent.parent.name == "results"
        return parent.name if parent.name in _SCALINGS and not is_system else None

    @property
    def system_folder(self) -> Path | None:
        """None for a set that does not lie in `results/<system>/`."""
        # The path as it was given comes first, so that findings keep its spelling.
        for spelling in (os.path.normpath(self.folder), os.path.abspath(self.folder)):
            parent = Path(spelling).parent
            system = parent.parent if self.scaling else parent
            if system.parent.name == "results":
                return system
        return None

    @property
    def organisation(self) -> Path | None:
        system = self.system_folder
        return None if system is None else system.parent.parent

    @property
    def system_path(self) -> Path | None:
        system = self.system_folder
        if system is None:
            return None
        return system.parent.parent / "systems" / f"{system.name}.json"

    @property
    def path(self) -> Path:
        """What a finding about the whole set points at."""
        if len(self.logs) == 1 and not self.whole:
            return self.logs[0]
        return self.folder


class Tree(NamedTuple):
    sets: list[Location]
    systems: list[Path]  # the descriptions of every organisation that lies wholly in the tree
    organisations: list[Path]  # the folders of those that have results


def is_result_name(path: Path) -> bool:
    return fnmatchcase(path.name, "result_*.txt")


def find_result_sets(root: Path) -> Tree:
    sets: dict[Path, Location] = {}
    systems = []
    for folder, files in walk(root):
        lineage = (folder, *folder.parents)
        if any(parent in sets or _is_beside_results(parent, root) for parent in lineage):
            if folder.name == "systems" and os.path.isdir(folder.parent / "results"):
                systems += [file for file in files if file.suffix == ".json"]
            continue
        logs = [file for file in files if is_result_name(file)]
        if not logs and folder == root:
            logs = [
                file for file in files if file.suffix in (".txt", ".log") and looks_like_log(file)
            ]
        location = _whole_set(folder, logs, files)
        if logs or _should_hold_results(location):
            sets[folder] = location
    organisations = dict.fromkeys(location.organisation for location in sets.values())
    inside = [folder for folder in organisations if folder and is_within(folder, root)]
    for folder, location in sets.items():
        if location.organisation is None and any(is_within(folder, each) for each in inside):
            sets[folder] = replace(location, is_beside_results=True)
    return Tree(list(sets.values()), systems, inside)


def locate_logs(logs: list[Path]) -> list[Location]:
    """Logs that were named one by one make a whole set only if their folder has no others."""
    by_folder = defaultdict(list)
    for log in dict.fromkeys(logs):
        by_folder[log.parent].append(log)
    locations = []
    for folder, named in by_folder.items():
        _, files = next(walk(folder))
        if len(named) > 1 and set(named) == set(filter(is_result_name, files)):
            locations.append(_whole_set(folder, named, files))
        else:
            locations.append(Location(folder, tuple(named), whole=False))
    return locations


def ruleset_for(path: Path, given: str | None, *, hpc: bool = False) -> str:
    """The round as "5.0.0" or "hpc_3.0.0": the one that was given, or that the path names."""
    named = round_in(path)
    wanted = given or named
    known = f"Known are {', '.join(mlperf.rulesets() + mlperf.rulesets(hpc=True))}."
    if wanted is None:
        cause = "the round is unknown: no folder in the path is named like v5.0"
        raise MlpackError(cause, f"Give `ruleset`. {known}", path)
    hpc = hpc or mlperf.is_hpc(wanted) or mlperf.is_hpc(named or "")
    number = wanted.removeprefix(mlperf.HPC_PREFIX).removeprefix("v")
    for ruleset in mlperf.rulesets(hpc=hpc):
        full_number = ruleset.removeprefix(mlperf.HPC_PREFIX)
        if number in (full_number, full_number.rpartition(".")[0]):
            return ruleset
    suite = "MLPerf HPC " if hpc else ""
    cause = f"mlperf-logging has no rules for {suite}round {wanted!r}"
    raise MlpackError(cause, f"Upgrade it, or give `ruleset`. {known}", path)


def round_in(path: Path) -> str | None:
    for name in reversed(Path(os.path.abspath(path)).parts):
        if match := _ROUND_FOLDER.fullmatch(name):
            return (match["hpc"] or "") + match["number"]
    return None


def _whole_set(folder: Path, logs: list[Path], files: list[Path]) -> Location:
    is_log = set(logs)
    other_files = tuple(file for file in files if file not in is_log)
    return Location(folder, tuple(logs), other_files)


def _should_hold_results(location: Location) -> bool:
    """A benchmark's folder is a result set even when it is empty, so that it gets reported."""
    system_path = location.system_path
    if system_path is None or location.folder.name in (POWER_FOLDER, *_SCALINGS):
        return False
    return os.path.isdir(system_path.parent) or location.folder.name in mlperf.benchmarks()


def _is_beside_results(folder: Path, root: Path) -> bool:
    """These hold no results, whatever their files are called."""
    return (
        folder.name in _BESIDE_RESULTS
        and folder != root
        and folder.is_relative_to(root)
        and os.path.isdir(folder.parent / "results")
    )
