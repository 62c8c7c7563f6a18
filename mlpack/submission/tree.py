"""Find result sets in a log, a set's folder, an organisation's folder or a tree of rounds."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from mlpack.errors import MlpackError
from mlpack.files import walk
from mlpack.submission import official
from mlpack.submission.events import looks_like_log

PARAMS, SCALING, TRACES, POWER = "package_checker_params", "scaling.json", "traces", "power"
_ROUND_FOLDER = re.compile(r"(?:training_results_)?v(\d+\.\d+)")


@dataclass
class Location:
    folder: Path
    logs: list[Path]
    other_files: list[Path] = field(default_factory=list)
    whole: bool = True  # false where only some of the folder's logs were named

    @property
    def system_path(self) -> Path | None:
        """None for a set that does not lie in `results/<system>/<benchmark>`."""
        for folder in (Path(os.path.normpath(self.folder)), Path(os.path.abspath(self.folder))):
            if folder.parent.parent.name == "results":
                return folder.parents[2] / "systems" / f"{folder.parent.name}.json"
        return None


def is_result_name(path: Path) -> bool:
    return fnmatchcase(path.name, "result_*.txt")


def find_result_sets(root: Path) -> tuple[list[Location], list[Path]]:
    """The result sets, and the system descriptions of every organisation that lies wholly below `root`."""
    found: dict[Path, Location] = {}
    systems = []
    for folder, files in walk(root):
        if any(
            parent in found or _is_beside_results(parent, root)
            for parent in (folder, *folder.parents)
        ):
            if folder.name == "systems" and os.path.isdir(folder.parent / "results"):
                systems += [file for file in files if file.suffix == ".json"]
            continue
        logs = [file for file in files if is_result_name(file)]
        location = Location(folder, logs, [file for file in files if not is_result_name(file)])
        if not logs and folder == root:
            location.logs = [
                file for file in files if file.suffix in (".txt", ".log") and looks_like_log(file)
            ]
            location.other_files = [file for file in files if file not in location.logs]
        system = location.system_path
        is_slot = system is not None and (
            os.path.isdir(system.parent) or official.required_runs(folder.name)
        )
        if location.logs or (is_slot and folder.name != POWER):
            found[folder] = location
    return list(found.values()), systems


def _is_beside_results(folder: Path, root: Path) -> bool:
    """An organisation's code and systems hold no results, whatever their files are called."""
    beside = (
        folder.name in ("benchmarks", "systems") and folder != root and folder.is_relative_to(root)
    )
    return beside and os.path.isdir(folder.parent / "results")


def locate_logs(logs: list[Path]) -> list[Location]:
    """Logs that were named one by one make a whole set only if they are all that their folder has."""
    by_folder: dict[Path, list[Path]] = {}
    for log in dict.fromkeys(logs):
        by_folder.setdefault(log.parent, []).append(log)
    locations = []
    for folder, named in by_folder.items():
        files = next(walk(folder))[1]
        whole = len(named) > 1 and set(named) == {file for file in files if is_result_name(file)}
        locations.append(
            Location(folder, named, [file for file in files if whole and file not in named], whole)
        )
    return locations


def ruleset_for(path: Path, given: str | None) -> str:
    folders = (
        _ROUND_FOLDER.fullmatch(name) for name in reversed(Path(os.path.abspath(path)).parts)
    )
    wanted = given or next((folder[1] for folder in folders if folder), None)
    known = f"Known are {', '.join(official.rulesets())}."
    if wanted is None:
        raise MlpackError(
            "the round is unknown: no folder in the path is named like v5.0",
            f"Give --ruleset. {known}",
            path,
        )
    for ruleset in official.rulesets():
        if wanted.removeprefix("v") in (ruleset, ruleset.rpartition(".")[0]):
            return ruleset
    raise MlpackError(
        f"mlperf-logging has no rules for round {wanted!r}",
        f"Upgrade it, or give --ruleset. {known}",
        path,
    )
