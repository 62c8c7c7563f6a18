"""Where GitHub shows a finding. It can point only at a line of a file in the checkout."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mlpack.common.results import Finding
from mlpack.storage import is_on_disk

# Small text files that speak for their folder: a result set's logs, and packed data's manifest.
_PREFERRED_FILES = ("result_*.txt", "_manifest.json")
# These may be reports of this very run, which the repository does not hold.
_REPORT_SUFFIXES = (".html", ".htm", ".xml", ".sarif", ".md")
# Any file will do, so a large tree is not searched to its end.
_MAX_FILES_SEARCHED = 10_000


@dataclass(frozen=True)
class Anchor:
    """A file to show a finding on. Paths start at the checkout, or are absolute outside it."""

    file: str
    line: int | None
    true_place: str | None  # where the finding is, if the file only stands in for that

    def introduce(self, message: str) -> str:
        return f"{self.true_place}: {message}" if self.true_place else message


class Checkout:
    """The repository that holds the working directory."""

    def __init__(self) -> None:
        self._root = _find_root()
        self._file_for_folder: dict[Path, Path | None] = {}

    def anchor(self, finding: Finding) -> Anchor:
        if finding.path and not is_on_disk(finding.path):
            stand_in = self._stand_in(self._root) or self._root
            return Anchor(self._name(stand_in), line=None, true_place=finding.path)
        path = Path(os.path.abspath(finding.path or "."))
        if os.path.isfile(path):
            return Anchor(self._name(path), finding.line, true_place=None)
        stand_in = self._stand_in(path) or path
        true_place = self._name(path) if finding.path else None
        return Anchor(self._name(stand_in), line=None, true_place=true_place)

    def _stand_in(self, path: Path) -> Path | None:
        """The nearest file to a folder, or to a file that is missing."""
        folders = [path, *_results_of_system(path)]
        folders += [parent for parent in path.parents if parent.is_relative_to(self._root)]
        for folder in folders:
            if folder not in self._file_for_folder:
                files = islice(_files_below(folder), _MAX_FILES_SEARCHED)
                self._file_for_folder[folder] = min(files, key=_unfitness, default=None)
            if self._file_for_folder[folder]:
                return self._file_for_folder[folder]
        return None

    def _name(self, path: Path) -> str:
        # GitHub does not follow links, so the file behind one comes first.
        target = path.resolve() if os.path.exists(path) else path
        for candidate in (target, path):
            if candidate.is_relative_to(self._root):
                return candidate.relative_to(self._root).as_posix()
        return path.as_posix()


def _find_root() -> Path:
    here = Path.cwd()
    # On a runner without git, the checkout has no .git.
    workspace = os.environ.get("GITHUB_WORKSPACE")
    for folder in (here, *here.parents):
        if os.path.exists(folder / ".git") or str(folder) == workspace:
            return folder
    return here


def _results_of_system(path: Path) -> list[Path]:
    """A missing ORG/systems/SYSTEM.json belongs with its own logs, not with another system."""
    if path.parent.name != "systems":
        return []
    return [path.parent.parent / "results" / path.stem]


def _files_below(folder: Path) -> Iterator[Path]:
    """In order of name, so that an alert stays on one file from run to run."""
    for parent, folders, names in os.walk(folder):
        folders[:] = _visible(folders)
        paths = (Path(parent, name) for name in _visible(names))
        yield from filter(os.path.isfile, paths)


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def _unfitness(file: Path) -> tuple[bool, bool]:
    is_preferred = any(file.match(pattern) for pattern in _PREFERRED_FILES)
    return not is_preferred, file.suffix.lower() in _REPORT_SUFFIXES
