"""An output in an object store. It is built on a disk, then uploaded, with the manifest last."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from mlpack.errors import MlpackError
from mlpack.files import cache_folder, is_file, write_whole
from mlpack.pipeline.executors import LocalExecutor, Progress, Tick
from mlpack.pipeline.output import OutputFolder
from mlpack.pipeline.publication import Publication, listed_names
from mlpack.pipeline.receipts import load_receipt, save_receipt
from mlpack.places import is_url, refresh, upload, version_of
from mlpack.sources.manifest import WORK_FOLDER, ListedFile

_UPLOADS_AT_ONCE = 4  # each holds a part of its file in memory


def open_output(
    path: Path,
    manifest_name: str,
    *,
    inputs: Iterable[Path],
    scratch: Path | None = None,
    progress: Progress | None = None,
) -> OutputFolder:
    """`scratch` is where the work for a store goes; by default, the user's cache."""
    if not is_url(path):
        return OutputFolder(path, manifest_name, inputs)
    refresh(path)
    digest = hashlib.sha256(str(path).rstrip("/").encode()).hexdigest()
    work = (scratch or cache_folder()).absolute() / f"mlpack-work-{digest[:12]}"
    return _StoredOutput(path, manifest_name, inputs, work, progress)


class _StoredOutput(OutputFolder):
    """The staged files stay until all are uploaded, so an upload can go on from any point."""

    def __init__(
        self,
        path: Path,
        manifest_name: str,
        inputs: Iterable[Path],
        work: Path,
        progress: Progress | None,
    ) -> None:
        super().__init__(path, manifest_name, inputs, work)
        self._progress = progress
        # It marks the folder as unfinished, and tells any machine which objects are ours.
        self._claim = path / WORK_FOLDER / "uploading.json"

    def __enter__(self) -> OutputFolder:
        bucket = [self.path, *self.path.parents][-1]
        if bucket.anchor.strip("/") and not bucket.exists():
            raise MlpackError(
                "there is no such bucket", "Create it, or correct the URL.", self.path
            )
        return super().__enter__()

    def _own_names(self) -> set[str]:
        refresh(self.path)
        claimed = listed_names(self._claim) if is_file(self._claim) else set()
        return super()._own_names() | claimed

    def _is_at_hand(self, file: ListedFile, publication: Publication) -> bool:
        return file.matches(self.staged / file.name)

    def _withdraw(self, publication: Publication) -> None:
        """The claim stays, so the next upload replaces what this one left."""

    def _replace_output(self, publication: Publication) -> None:
        earlier = self._own_names()
        names = {file.name for file in publication.files}
        claimed = [{"name": name} for name in sorted(earlier | names)]
        write_whole(self._claim, json.dumps({"shards": claimed, "sidecars": []}))
        while manifest := self._present_manifest:
            manifest.unlink()
        pending = [file for file in publication.files if not self._is_uploaded(file, publication)]
        self._remove((earlier - names) | {file.name for file in pending})

        def upload_one(index: int, tick: Tick) -> None:
            self._upload(pending[index], publication)

        sizes = {index: file.size for index, file in enumerate(pending)}
        LocalExecutor(_UPLOADS_AT_ONCE, self._progress).run("upload", upload_one, sizes)
        write_whole(self._home_of_sidecars(publication) / self._manifest_name, publication.manifest)

    def _finish_publishing(self) -> None:
        self._claim.unlink(missing_ok=True)
        super()._finish_publishing()

    def _upload(self, file: ListedFile, publication: Publication) -> None:
        target = self._target(file, publication)
        upload(self.staged / file.name, target)
        if not file.matches(target, checksum=False):
            cause = "the store does not hold all of this file after its upload"
            raise MlpackError(cause, "Run the same command again.", target)
        save_receipt(self._receipt(file), {"sha256": file.sha256, "version": version_of(target)})

    def _is_uploaded(self, file: ListedFile, publication: Publication) -> bool:
        """By an earlier try, and untouched since."""
        target = self._target(file, publication)
        receipt = load_receipt(self._receipt(file))
        if receipt is None or not file.matches(target, checksum=False):
            return False
        return receipt == {"sha256": file.sha256, "version": version_of(target)}

    def _receipt(self, file: ListedFile) -> Path:
        return self.work / f"uploaded-{file.name}.json"
