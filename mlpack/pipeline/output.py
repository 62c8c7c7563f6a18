"""An output folder that is never half finished in a way that looks whole.

Everything is built in a work folder inside it. Finished files then move up, and the manifest last.
"""

from __future__ import annotations

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mlpack.errors import MlpackError, brief
from mlpack.files import is_within, sync, write_whole
from mlpack.sources.packed import WORK_FOLDER

_HARMLESS = {WORK_FOLDER, ".DS_Store", "lost+found"}


class OutputFolder:
    """Holds the folder's lock while it is open."""

    def __init__(self, path: Path, manifest_name: str, inputs: Iterable[Path]) -> None:
        self.path = path
        self.work = path.absolute() / WORK_FOLDER
        self.staged = self.work / "staged"
        self.job_record = self.work / "job.json"  # without it, nothing in `work` is resumed
        self.was_published = False  # whether opening completed a job that died while moving up
        self._manifest = path / manifest_name
        self._staged_manifest = self.staged / manifest_name
        self._publishing_mark = self.work / "publishing"
        self._lock_path = self.work / "lock"
        self._lock = FileLock(self._lock_path, blocking=False)
        self._created_folders: list[Path] = []
        _require_usable(path, inputs)

    def __enter__(self) -> OutputFolder:
        ancestors = (self.path, *self.path.parents)
        self._created_folders = [folder for folder in ancestors if not folder.exists()]
        if self.path.exists() and not self._publishing_mark.exists():
            self._require_only_our_files()
        if not self._try_lock():
            cause = "another job is writing this folder"
            raise MlpackError(cause, "Wait for it, or choose another.", self.path)
        if self._publishing_mark.exists():
            self._move_up()
            self.was_published = True
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # a folder that is not empty stays
            if os.listdir(self.work) == [self._lock_path.name]:
                shutil.rmtree(self.work)
                for folder in self._created_folders:
                    folder.rmdir()
        self._lock.release()

    @property
    def is_finished(self) -> bool:
        return self._manifest.is_file()

    def clear_work(self) -> None:
        """The record goes first and the mark last, so a crash leaves a sound state or none."""
        self.job_record.unlink(missing_ok=True)
        for entry in set(self.work.iterdir()) - {self._lock_path, self._publishing_mark}:
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()
        self._publishing_mark.unlink(missing_ok=True)

    def publish(self, manifest: str) -> None:
        """Replace the folder's content with the staged files that `manifest` lists."""
        write_whole(self._staged_manifest, manifest)
        self._require_only_our_files()
        write_whole(self._publishing_mark, "")
        self._move_up()

    def _try_lock(self) -> bool:
        """The last holder removes the work folder as it ends, and the lock's file with it."""
        self.work.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except (Timeout, FileNotFoundError):
            return False
        return self._lock_path.exists()

    def _move_up(self) -> None:
        """Safe to repeat from any point."""
        if self._staged_manifest.exists():
            self._remove_earlier_output()
            for name in _listed_names(self._staged_manifest) & set(os.listdir(self.staged)):
                os.replace(self.staged / name, self.path / name)
            sync(self.path)
            os.replace(self._staged_manifest, self._manifest)
            sync(self.path)
        self.clear_work()

    def _remove_earlier_output(self) -> None:
        """Its manifest moves aside first, so that the folder stops looking finished."""
        replaced = self.work / "replaced.json"
        if self.is_finished:
            os.replace(self._manifest, replaced)
            sync(self.path)
        if replaced.exists():
            for name in _listed_names(replaced) & set(os.listdir(self.path)):
                (self.path / name).unlink()
            replaced.unlink()
            sync(self.work)

    def _require_only_our_files(self) -> None:
        ours = {self._manifest.name, *_listed_names(self._manifest)} if self.is_finished else set()
        entries = [entry for entry in self.path.iterdir() if entry.name not in _HARMLESS]
        others = sorted(entry.name for entry in entries if entry.name not in ours or entry.is_dir())
        if others or self.work.is_symlink():
            listed = brief(", ".join(others))
            cause = f"the output folder holds files that are not this command's: {listed}"
            remedy = "Choose a new or empty folder with `output`; nothing was changed."
            raise MlpackError(cause, remedy, self.path)


def _require_usable(path: Path, inputs: Iterable[Path]) -> None:
    remedy = "Choose a new folder with `output`."
    if os.path.lexists(path) and not path.is_dir():
        raise MlpackError("the output is a file", remedy, path)
    for source in inputs:
        if is_within(source, path) or is_within(source.parent, path):
            raise MlpackError(f"the output folder holds the input {source}", remedy, path)


def _listed_names(manifest: Path) -> set[str]:
    """Only the names are read, so that an output with a damaged manifest can be replaced."""
    try:
        document = json.loads(manifest.read_bytes())
        return {entry["name"] for entry in (*document["shards"], *document["sidecars"])}
    except (ValueError, LookupError, TypeError, RecursionError):
        remedy = "Choose a new folder with `output`."
        raise MlpackError("mlpack did not write this file", remedy, manifest) from None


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
