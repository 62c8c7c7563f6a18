"""An output folder, on a disk or in a store, that never looks whole unless it is.

A job writes its claim there first, builds its files in a work folder on a disk, moves or uploads
them, and writes the manifest last. On a disk, a lock keeps a second job out. In a store, nothing
tells a killed job from a running one, so the later claim wins and the earlier job fails.
"""

from __future__ import annotations

import json
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from mlpack import storage
from mlpack.common.errors import MlpackError, Outage, brief
from mlpack.common.threads import map_ahead, usable_cores
from mlpack.jobs.engine.receipts import DamagedWork, load_receipt, sealed
from mlpack.jobs.engine.resources import Resources
from mlpack.jobs.engine.workers import run_tasks, thread_pool
from mlpack.sources.manifest import (
    MANIFEST,
    OWN_PREFIX,
    WORK_FOLDER,
    ListedFile,
    folder_beside,
    sidecar_folder,
)
from mlpack.sources.stored_json import from_json

_HARMLESS = {".DS_Store", "lost+found"}
_OWNER = "owner"
_MAX_MANIFEST_BYTES = 64 << 20
_MAX_UPLOADS = 8


class Output:
    def __init__(self, path: Path, manifest_name: str, resources: Resources) -> None:
        self.path = path
        self.work = storage.work_folder_for(path, WORK_FOLDER, resources.spill_dir)
        # As they were when the folder was opened.
        self.earlier_manifest: bytes | None = None
        self.earlier_claim: dict[str, Any] | None = None

        self._manifest_name = manifest_name
        self._resources = resources
        self._claim = path / WORK_FOLDER / "job.json"
        # While there is no manifest, this lists the files that are ours to remove.
        self._own_files = path / WORK_FOLDER / "uploading.json"
        self._owner = secrets.token_hex(8)
        self._was_claimed = False

    def require_apart_from(self, inputs: Iterable[Path]) -> None:
        remedy = "Choose a new folder with `output`."
        with storage.snapshot():
            if not storage.is_folder(self.path) and storage.exists(self.path):
                raise MlpackError("the output is a file", remedy, self.path)
        for source in inputs:
            if storage.is_within(source, self.path) or storage.is_within(source.parent, self.path):
                raise MlpackError(f"the output folder holds the input {source}", remedy, self.path)

    @contextmanager
    def opened(self) -> Iterator[None]:
        if self.work.is_symlink():
            raise _holds_other_files(self.path, [self.work.name])
        with storage.locked_folder(self.work) as is_free:
            if not is_free:
                cause = "another job is writing this folder"
                raise MlpackError(cause, "Wait for it, or choose another.", self.path)
            with storage.snapshot():
                self._own_names()
                self.earlier_manifest = self._finished_manifest()
                self._was_claimed = storage.is_file(self._claim)
                self.earlier_claim = load_receipt(self._claim)
            if self.earlier_claim is not None:
                self.earlier_claim.pop(_OWNER, None)
            yield

    def claim(self, record: dict[str, Any]) -> None:
        content = sealed(record | {_OWNER: self._owner})
        storage.write_whole(self._claim, content, is_new=not self._was_claimed)
        with storage.snapshot():
            has_changed = self._finished_manifest() != self.earlier_manifest
        if has_changed:
            self.release()
            raise _another_job(self.path)

    def publish(self, manifest: str, staged: Path, *, beside: bool) -> None:
        """Replace the folder's content by the files that `manifest` lists. Safe to repeat."""
        document = json.loads(manifest)
        home = folder_beside(self.path) if beside else self.path
        targets = {
            folder / entry["name"]: from_json(ListedFile, entry)
            for folder, key in ((self.path, "shards"), (home, "sidecars"))
            for entry in document[key]
        }
        # First see that all is at hand, so that the earlier output never goes in vain.
        self._require_claim()
        with storage.snapshot():
            names = self._own_names() | {target.name for target in targets}
            has_begun = self._finished_manifest() in (None, manifest.encode())
            in_place = {path for path, file in targets.items() if has_begun and file.matches(path)}
            stale = {
                path: storage.facts_of(path)
                for path in self._all_entries()
                if (path.name in names or _is_torn(path)) and path not in in_place
            }
        pending = {path: file for path, file in targets.items() if path not in in_place}
        files = pending.values()
        are_whole = map_ahead(
            lambda file: file.matches(staged / file.name), files, threads=usable_cores()
        )
        for file, is_whole in zip(files, are_whole, strict=True):
            if not is_whole:
                raise DamagedWork.at(staged / file.name)

        listed = {"shards": [{"name": name} for name in sorted(names)], "sidecars": []}
        storage.write_whole(self._own_files, json.dumps(listed))
        try:
            # The old manifest goes first and the new one comes last, so no mix looks finished.
            self._remove({path: stale[path] for path in stale if path.name == self._manifest_name})
            self._remove({path: stale[path] for path in stale if path.name != self._manifest_name})
            self._deliver(pending, staged)
            self._require_claim()
            storage.write_whole(home / self._manifest_name, manifest, is_new=True)
        except Outage:
            self._require_claim()  # a lost claim is the true cause
            raise
        self._require_claim()
        storage.remove(self._own_files)

    def release(self) -> None:
        """End the job. The claim goes first, so a crash leaves no half of the work to resume."""
        if self._has_claim():
            storage.remove(self._claim)
        self.clear_work()

    def clear_work(self) -> None:
        kept = {storage.LOCK, self._claim.name, self._own_files.name}
        for entry in self.work.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            elif entry.name not in kept:
                entry.unlink()

    def _remove(self, paths: dict[Path, storage.Facts]) -> None:
        for path, facts in paths.items():
            self._require_claim()
            storage.remove(path, seen_as=facts)
        for folder in {path.parent for path in paths}:
            storage.sync(folder)
        if folder_beside(self.path) in {path.parent for path in paths} - {self.path}:
            storage.remove_if_empty(folder_beside(self.path))

    def _deliver(self, files: dict[Path, ListedFile], staged: Path) -> None:
        def deliver(target: Path, _: object) -> None:
            self._require_claim()
            storage.deliver(staged / target.name, target)
            if not self._has_claim():
                self._withdraw(target)
                raise _another_job(self.path)

        calls = {number: partial(deliver, target) for number, target in enumerate(files)}
        if storage.is_on_disk(self.path):
            for call in calls.values():
                call(None)
        else:
            sizes = dict(enumerate(file.size for file in files.values()))
            at_once = max(1, min(_MAX_UPLOADS, self._resources.memory // storage.UPLOAD_BYTES))
            with thread_pool(at_once) as pool:
                run_tasks(pool, "upload", calls, sizes, self._resources.progress)
        with storage.snapshot():
            self._all_entries()  # in a store, one listing then answers for all
            for target, file in files.items():
                if not file.matches(target, checksum=False):
                    cause = "this file did not arrive whole"
                    raise Outage(cause, "Run the same command again.", target)
        for folder in {target.parent for target in files}:
            storage.sync(folder)

    def _withdraw(self, target: Path) -> None:
        """An upload may end after the job that took over has finished."""
        with storage.snapshot():
            manifest = self._manifest_path()
            if manifest is not None and target.name not in _listed_names(manifest):
                storage.remove(target)

    def _has_claim(self) -> bool:
        with storage.snapshot():
            return (load_receipt(self._claim) or {}).get(_OWNER) == self._owner

    def _require_claim(self) -> None:
        if not self._has_claim():
            storage.matches_of(self._claim)  # if the store only hides it, this says so
            raise _another_job(self.path)

    def _all_entries(self) -> list[Path]:
        folders = [self.path]
        if self._manifest_name == MANIFEST:
            folders.append(folder_beside(self.path))
        return [entry for folder in dict.fromkeys(folders) for entry in storage.entries(folder)]

    def _manifest_path(self) -> Path | None:
        folder = sidecar_folder(self.path) if self._manifest_name == MANIFEST else self.path
        path = folder / self._manifest_name
        return path if storage.is_file(path) else None

    def _finished_manifest(self) -> bytes | None:
        """One that lies beside the folder outlives it, if only the folder is deleted."""
        present = {entry.name for entry in storage.entries(self.path)}
        path = self._manifest_path()
        if path is None or present.isdisjoint({path.name, *_listed_names(path)}):
            return None
        return storage.read_small(path, _MAX_MANIFEST_BYTES)

    def _own_names(self) -> set[str]:
        """Refuses a folder with any others. They are only matched, so they cannot choose a path."""
        entries = storage.entries(self.path)
        ours = {self._manifest_name}
        for listing in (self._manifest_path(), self._own_files):
            if listing is not None and storage.is_file(listing):
                ours |= _listed_names(listing)
        others = [
            entry.name
            for entry in entries
            if entry.name not in _HARMLESS and not entry.name.startswith(OWN_PREFIX)
            if entry.name not in ours or storage.is_folder(entry)
        ]
        if others:
            raise _holds_other_files(self.path, others)
        return ours


def _is_torn(path: Path) -> bool:
    """What a kill left of a file that was being written whole."""
    return path.name.startswith(OWN_PREFIX) and path.suffix == ".tmp"


def _listed_names(manifest: Path) -> set[str]:
    """Only the names are read, so that another release's output can be replaced too."""
    content = storage.read_small(manifest, _MAX_MANIFEST_BYTES)
    try:
        document = json.loads(content)
        return {entry["name"] for entry in (*document["shards"], *document["sidecars"])}
    except (ValueError, LookupError, TypeError, RecursionError):
        remedy = "Nothing shows which files are mlpack's, so remove the folder or choose another."
        raise MlpackError(
            "this file is damaged, or mlpack did not write it", remedy, manifest
        ) from None


def _holds_other_files(folder: Path, names: list[str]) -> MlpackError:
    cause = f"the output folder holds files that are not this command's: {brief(', '.join(names))}"
    return MlpackError(
        cause, "Choose a new or empty folder with `output`; nothing was changed.", folder
    )


def _another_job(folder: Path) -> Outage:
    cause = "another job has taken over this folder"
    return Outage(cause, "Wait for it, or choose another folder.", folder)
