"""A job is a list of stages, and a stage is tasks that can run anywhere and in any order.

A task writes its files through its `Task`, and returns plain values. Its receipt holds those
values and names those files. While all of them are intact, the task is not run again.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from mlpack.common.arrays import Array
from mlpack.jobs.engine.resources import BYTES_PER_WORKER
from mlpack.jobs.engine.spill_file import SpillFile, SpillWriter
from mlpack.sources.manifest import ListedFile
from mlpack.sources.stored_json import from_json, to_json
from mlpack.storage import crc32, sync

Item = TypeVar("Item")
Tick = Callable[[int], None]  # reports more of a task's weight as done


class RunsOn(Enum):
    WORKERS = auto()  # threads, since Arrow and the compiled loops release Python's lock; or Dask
    PROCESSES = auto()  # for work that holds that lock; or Dask
    THREADS = auto()  # for work on what only this process has


@dataclass(frozen=True, kw_only=True)
class Stage(Generic[Item]):
    name: str
    run: Callable[[Item, Task], Any]  # its result must survive JSON
    items: Sequence[Item]  # one for each task
    weights: Sequence[int]  # each task's share of the progress
    key: str = ""  # whatever the results depend on that may differ in the job's next try
    # Of the files that each task's result depends on. By default, that is the whole source.
    source_versions: Sequence[str] | None = None
    runs_on: RunsOn = RunsOn.WORKERS
    task_bytes: int = BYTES_PER_WORKER


@dataclass(frozen=True)
class Work:
    """Where tasks leave what later stages read. Nothing here is synced, as all has checksums."""

    folder: Path  # for receipts, arrays and staged files
    spill: Path
    held: dict[str, Array] | None = None  # if given, it has the arrays, and no folder is used

    @property
    def staged(self) -> Path:
        """The files that will be published."""
        return self.folder / "staged"

    @property
    def receipts(self) -> Path:
        return self.folder / "receipts"

    def array(self, name: str) -> Array:
        if self.held is not None:
            return self.held[name]
        return np.asarray(np.load(self.array_path(name), mmap_mode="r", allow_pickle=False))

    def array_path(self, name: str) -> Path:
        return self.folder / f"{name}.npy"

    def has_array(self, name: str, checksum: int) -> bool:
        return self.array_path(name).is_file() and crc32(self.array_path(name)) == checksum

    def has_files_of(self, receipt: Mapping[str, Any]) -> bool:
        staged = (from_json(ListedFile, entry) for entry in receipt["staged"])
        spilled = (
            SpillFile(self.spill / name, count) for name, count in receipt["spilled"].items()
        )
        return (
            all(self.has_array(*array) for array in receipt["arrays"].items())
            and all(file.matches(self.staged / file.name) for file in staged)
            and all(file.is_intact() for file in spilled)
        )


@dataclass(kw_only=True)
class Task:
    """It writes in a folder `scratch`, and only renames whole files out of that.

    So it may run twice, and once that folder is gone it can change nothing.
    """

    number: int
    work: Work
    scratch: str  # the name of a folder in both of `work`'s
    tick: Tick
    is_resumable: bool = True  # not if it left something in memory
    arrays: dict[str, int] = field(default_factory=dict)  # with their checksums
    spilled: dict[str, int] = field(default_factory=dict)  # with their numbers of buckets
    staged: list[ListedFile] = field(default_factory=list)

    def save_arrays(self, arrays: Mapping[str, Array]) -> None:
        """For `Work.array`."""
        if self.work.held is not None:
            self.work.held.update(arrays)
            return
        with ThreadPoolExecutor() as pool:  # each spends part of its time waiting for the disk
            checksums = pool.map(self._save_array, arrays, arrays.values())
        self.arrays.update(zip(arrays, checksums, strict=True))

    @contextmanager
    def spilling(self, file: SpillFile, *, is_needed: bool = True) -> Iterator[SpillWriter]:
        with self._renamed_to(file.path, self.work.spill) as path, path.open("wb") as opened:
            writer = SpillWriter(opened, file.buckets)
            yield writer
            writer.finish()
        if is_needed:
            self.spilled[str(file.path.relative_to(self.work.spill))] = file.buckets

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yields a folder. All that is written there is listed in `staged`, to be published."""
        with self._own_folder(self.work.folder) as folder:
            yield folder
            for path in sorted(folder.iterdir()):
                self.staged.append(ListedFile.of(path))
                sync(path)
                os.replace(path, self.work.staged / path.name)

    def save(self, path: Path, content: bytes) -> None:
        with self._renamed_to(path, self.work.folder) as temporary:
            temporary.write_bytes(content)

    def receipt(self, result: Any) -> dict[str, Any]:
        staged = list(map(to_json, self.staged))
        return {"result": result, "arrays": self.arrays, "spilled": self.spilled, "staged": staged}

    def _save_array(self, name: str, array: Array) -> int:
        target = self.work.array_path(name)
        with self._renamed_to(target, self.work.folder) as path, path.open("wb") as file:
            # np.save would hide a full disk behind a count of bytes.
            header = np.lib.format.header_data_from_array_1_0(array)
            np.lib.format.write_array_header_1_0(file, header)
            file.write(np.ascontiguousarray(array).data)
        return crc32(target)

    @contextmanager
    def _renamed_to(self, target: Path, root: Path) -> Iterator[Path]:
        with self._own_folder(root) as folder:
            yield folder / target.name
            os.replace(folder / target.name, target)

    @contextmanager
    def _own_folder(self, root: Path) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=root / self.scratch) as folder:
            yield Path(folder)
