"""An output folder that is never half finished in a way that looks whole.

Everything is built in a work folder inside it. Finished files then move up, and the manifest last.
"""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from mlpack.errors import MlpackError, brief
from mlpack.files import is_file, is_folder, is_within, move, sync, write_whole
from mlpack.pipeline.publication import Publication, listed_names
from mlpack.pipeline.receipts import damaged_work, load_receipt, save_receipt
from mlpack.places import is_url
from mlpack.sources.manifest import MANIFEST, WORK_FOLDER, ListedFile, folder_beside, sidecar_folder

_HARMLESS = {WORK_FOLDER, ".DS_Store", "lost+found"}
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class OutputFolder:
    """Holds the folder's lock while it is open."""

    def __init__(
        self, path: Path, manifest_name: str, inputs: Iterable[Path], work: Path | None = None
    ) -> None:
        self.path = path
        self.work = work or path.absolute() / WORK_FOLDER
        self.staged = self.work / "staged"
        self.job_record = self.work / "job.json"  # without it, nothing in `work` is resumed
        self.was_published = False  # whether opening completed a job that died while moving up
        self._manifest_name = manifest_name
        self._publishing_mark = self.work / "publishing"
        self._replaced = self.work / "replaced.json"  # the earlier manifest, while its files go
        self._lock_path = self.work / "lock"
        self._lock = FileLock(self._lock_path, blocking=False)
        self._created_folders: list[Path] = []
        _require_usable(path, inputs)

    def __enter__(self) -> OutputFolder:
        self._created_folders = [folder for folder in self.work.parents if not folder.exists()]
        if not self._publishing_mark.exists():
            self._require_only_our_files()
        if not self._try_lock():
            cause = "another job is writing this folder"
            raise MlpackError(cause, "Wait for it, or choose another.", self.path)
        try:
            self._recover()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # a folder that is not empty stays
            if set(os.listdir(self.work)) <= {self._lock_path.name}:
                shutil.rmtree(self.work)
                for folder in self._created_folders:
                    folder.rmdir()
        self._lock.release()

    @property
    def is_finished(self) -> bool:
        manifest = self._present_manifest
        if manifest is None:
            return False
        # One that lies beside the folder outlives it, if only the folder is deleted.
        is_inside = is_file(self.path / self._manifest_name)
        return is_inside or bool(listed_names(manifest) & self._names_in(self.path))

    def clear_work(self) -> None:
        """The record goes first and the mark last, so a crash leaves a sound state or none."""
        self.job_record.unlink(missing_ok=True)
        for entry in set(self.work.iterdir()) - {self._lock_path, self._publishing_mark}:
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()
        self._publishing_mark.unlink(missing_ok=True)

    def publish(self, manifest: str, *, beside: bool = False) -> None:
        """Replace the folder's content with the staged files that `manifest` lists."""
        publication = Publication(manifest, beside)
        for file in publication.files:
            if not file.matches(self.staged / file.name):
                raise damaged_work(self.staged / file.name)
        self._require_only_our_files()
        save_receipt(self._publishing_mark, asdict(publication))
        self._replace_output(publication)
        self._finish_publishing()

    def _recover(self) -> None:
        """Finish a job that died while it published, or else let it build its files again."""
        mark = load_receipt(self._publishing_mark)
        if mark is None:
            self._publishing_mark.unlink(missing_ok=True)
            return
        publication = Publication(**mark)
        if not self._is_published(publication):
            if not all(self._is_at_hand(file, publication) for file in publication.files):
                self._withdraw(publication)
                self._publishing_mark.unlink()
                return
            self._replace_output(publication)
        self._finish_publishing()
        self.was_published = True

    def _finish_publishing(self) -> None:
        self.clear_work()

    def _is_published(self, publication: Publication) -> bool:
        path = self._home_of_sidecars(publication) / self._manifest_name
        if not is_file(path) or path.read_bytes() != publication.manifest.encode():
            return False
        targets = ((file, self._target(file, publication)) for file in publication.files)
        return all(file.matches(target, checksum=False) for file, target in targets)

    def _is_at_hand(self, file: ListedFile, publication: Publication) -> bool:
        """Files move up only once the earlier output is gone."""
        staged = self.staged / file.name
        if staged.exists() or self._present_manifest or self._replaced.exists():
            return file.matches(staged)
        return file.matches(self._target(file, publication))

    def _withdraw(self, publication: Publication) -> None:
        """Take back what had moved up. An earlier output that is still whole stays."""
        if self._present_manifest is None:
            self._remove_earlier_output()
            for file in publication.files:
                self._target(file, publication).unlink(missing_ok=True)

    def _replace_output(self, publication: Publication) -> None:
        """Safe to repeat from any point."""
        self._remove_earlier_output()
        home = self._home_of_sidecars(publication)
        home.mkdir(exist_ok=True)
        for file in publication.files:
            if (self.staged / file.name).exists():
                move(self.staged / file.name, self._target(file, publication))
        sync(self.path)
        write_whole(self.staged / self._manifest_name, publication.manifest)
        move(self.staged / self._manifest_name, home / self._manifest_name)
        sync(home)

    def _remove_earlier_output(self) -> None:
        """Its manifest moves aside first, so that the folder stops looking finished."""
        while self._replaced.exists() or self._present_manifest is not None:
            if not self._replaced.exists() and (manifest := self._present_manifest):
                move(manifest, self._replaced)
                sync(manifest.parent)
            self._remove(listed_names(self._replaced))
            self._replaced.unlink()
            sync(self.work)

    def _remove(self, names: set[str]) -> None:
        """The names are only matched with the folders' own, so they cannot choose a path."""
        for name in names & self._names_in(self.path):
            (self.path / name).unlink()
        beside = folder_beside(self.path)
        if self._manifest_name == MANIFEST and beside != self.path:
            for name in names & self._names_in(beside):
                (beside / name).unlink()
            if not is_url(beside):  # a store has no empty folders
                with suppress(OSError):
                    beside.rmdir()

    @property
    def _present_manifest(self) -> Path | None:
        folder = sidecar_folder(self.path) if self._manifest_name == MANIFEST else self.path
        path = folder / self._manifest_name
        return path if is_file(path) else None

    def _home_of_sidecars(self, publication: Publication) -> Path:
        return folder_beside(self.path) if publication.beside else self.path

    def _target(self, file: ListedFile, publication: Publication) -> Path:
        is_sidecar = file.name in publication.sidecar_names
        return (self._home_of_sidecars(publication) if is_sidecar else self.path) / file.name

    def _names_in(self, folder: Path) -> set[str]:
        return {entry.name for entry in folder.iterdir()} if is_folder(folder) else set()

    def _try_lock(self) -> bool:
        """The last holder removes the work folder as it ends, and the lock's file with it."""
        self.work.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except (Timeout, FileNotFoundError):
            return False
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            self.__exit__()
            cause = "its file system has no locks (flock), which keep two jobs from one folder"
            remedy = "Mount it with locking on, or write to another disk and copy the output."
            raise MlpackError(cause, remedy, self.work.parent) from None
        return self._lock_path.exists()

    def _own_names(self) -> set[str]:
        manifest = self._present_manifest
        return set() if manifest is None else {manifest.name, *listed_names(manifest)}

    def _require_only_our_files(self) -> None:
        ours = self._own_names()
        names = self._names_in(self.path) - _HARMLESS
        others = sorted(name for name in names if name not in ours or is_folder(self.path / name))
        if others or self.work.is_symlink():
            listed = brief(", ".join(others))
            cause = f"the output folder holds files that are not this command's: {listed}"
            remedy = "Choose a new or empty folder with `output`; nothing was changed."
            raise MlpackError(cause, remedy, self.path)


def _require_usable(path: Path, inputs: Iterable[Path]) -> None:
    remedy = "Choose a new folder with `output`."
    if (is_file(path) if is_url(path) else os.path.lexists(path)) and not is_folder(path):
        raise MlpackError("the output is a file", remedy, path)
    for source in inputs:
        if is_within(source, path) or is_within(source.parent, path):
            raise MlpackError(f"the output folder holds the input {source}", remedy, path)
