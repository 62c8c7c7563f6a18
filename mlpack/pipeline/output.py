"""An output folder that is never half finished in a way that looks whole.

Everything is built in a work folder inside it. Finished files then move up, and the manifest moves last.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlpack.errors import MlpackError, brief
from mlpack.files import is_within, sync, write_whole
from mlpack.sources.discovery import WORK_FOLDER
from mlpack.sources.manifest import listed_files

_HARMLESS = {WORK_FOLDER, ".DS_Store", "lost+found"}


class OutputFolder:
    """Holds the folder's lock while it is open."""

    def __init__(self, path: Path, manifest_name: str, inputs: Iterable[Path]) -> None:
        self.path, self._manifest_name = path, manifest_name
        self.work = path.absolute() / WORK_FOLDER
        self.staged = self.work / "staged"
        self.was_published = False  # a run that died while moving files up has been completed
        if os.path.lexists(path) and not path.is_dir():
            raise MlpackError("the output is a file", "Choose a new folder with -o.", path)
        for source in inputs:
            if is_within(source, path) or is_within(source.parent, path):
                raise MlpackError(
                    f"the output folder holds the input {source}", "Choose a new one with -o.", path
                )

    def __enter__(self) -> OutputFolder:
        self._created = [
            folder for folder in (self.path, *self.path.parents) if not folder.exists()
        ]
        if not self._created and not (self.work / "publishing").exists():
            self._require_ours()
        self._lock()
        if (self.work / "publishing").exists():
            self._move_up()
            self.was_published = True
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            if os.listdir(self.work) == ["lock"]:
                shutil.rmtree(self.work)
                for folder in self._created:
                    folder.rmdir()
        os.close(self._descriptor)

    @property
    def is_finished(self) -> bool:
        return (self.path / self._manifest_name).is_file()

    def clear_work(self) -> None:
        """The marks of progress go in an order that leaves a state that can be resumed, or none."""
        (self.work / "job.json").unlink(missing_ok=True)
        for entry in sorted(self.work.iterdir(), key=lambda entry: entry.name == "publishing"):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            elif entry.name != "lock":
                entry.unlink()

    def publish(self, manifest: str) -> None:
        write_whole(self.staged / self._manifest_name, manifest)
        self._require_ours()
        write_whole(self.work / "publishing", "")
        self._move_up()

    def _move_up(self) -> None:
        """Safe to repeat from any point."""
        manifest, replaced = self.staged / self._manifest_name, self.work / "replaced.json"
        if manifest.exists():
            if self.is_finished:
                os.replace(self.path / self._manifest_name, replaced)
                sync(self.path)
            if replaced.exists():
                for name in self._names_in(replaced) & set(os.listdir(self.path)):
                    (self.path / name).unlink()
                replaced.unlink()
                sync(self.work)
            for name in self._names_in(manifest) & set(os.listdir(self.staged)):
                os.replace(self.staged / name, self.path / name)
            sync(self.path)
            os.replace(manifest, self.path / self._manifest_name)
            sync(self.path)
        self.clear_work()

    def _require_ours(self) -> None:
        ours = (
            {self._manifest_name, *self._names_in(self.path / self._manifest_name)}
            if self.is_finished
            else set()
        )
        others = sorted(
            e.name
            for e in self.path.iterdir()
            if e.name not in _HARMLESS and (e.name not in ours or e.is_dir())
        )
        if others or self.work.is_symlink():
            cause = f"the output folder holds files that are not this command's: {brief(', '.join(others))}"
            raise MlpackError(
                cause, "Choose a new or empty folder with -o; nothing was changed.", self.path
            )

    @staticmethod
    def _names_in(manifest: Path) -> set[str]:
        try:
            return set(listed_files(json.loads(manifest.read_bytes())))
        except (ValueError, LookupError, TypeError, RecursionError):
            raise MlpackError(
                "mlpack did not write this file", "Choose a new folder with -o.", manifest
            ) from None

    def _lock(self) -> None:
        self.work.mkdir(parents=True, exist_ok=True)
        self._descriptor = os.open(
            self.work / "lock", os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o666
        )
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(self._descriptor), os.stat(self.work / "lock")):
                raise BlockingIOError  # the last holder removed it while we waited
        except (BlockingIOError, FileNotFoundError):
            os.close(self._descriptor)
            raise MlpackError(
                "another job is writing this folder", "Wait for it, or choose another.", self.path
            ) from None


def require_space(needs: dict[Path, int], remedy: str) -> None:
    """`needs` gives the bytes still to be written in each folder; folders on one disk add up."""
    by_disk: dict[int, list[Any]] = {}
    for folder, size in needs.items():
        by_disk.setdefault(folder.stat().st_dev, [folder, 0])[1] += max(size, 0)
    for folder, size in by_disk.values():
        if (free := shutil.disk_usage(folder).free) < size:
            cause = f"the job needs about {size / 1e6:,.0f} MB of disk space, and {free / 1e6:,.0f} MB is free"
            raise MlpackError(cause, remedy, folder)


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
