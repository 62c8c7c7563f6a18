"""Run a job's stages. Each skips the tasks that an earlier try has finished."""

from __future__ import annotations

import json
import multiprocessing
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from mlpack.common.threads import usable_cores
from mlpack.jobs.engine.cluster import Cluster, find_fault
from mlpack.jobs.engine.receipts import DamagedWork, load_receipt, sealed
from mlpack.jobs.engine.resources import Resources
from mlpack.jobs.engine.space import require_space
from mlpack.jobs.engine.stage import RunsOn, Stage, Task, Tick, Work
from mlpack.jobs.engine.workers import Pool, Stopped, process_pool, run_tasks, thread_pool
from mlpack.storage import explaining_os_errors

_SCRATCH_PREFIX = "scratch-"


@dataclass(kw_only=True)
class Job:
    seed: int
    resources: Resources
    work: Work
    started: datetime = field(default_factory=datetime.now)  # by its first try
    source_version: str = ""
    cluster: Cluster | None = None
    _arrays: dict[str, int] = field(default_factory=dict)  # in use, with their checksums

    @classmethod
    def in_memory(cls, seed: int, resources: Resources) -> Job:
        """It writes nothing, so it cannot resume. Its tasks may return any value."""
        return cls(seed=seed, resources=resources, work=Work(Path(), Path(), held={}))

    @property
    def is_in_memory(self) -> bool:
        return self.work.held is not None

    @property
    def workers(self) -> int:
        """At this moment."""
        available = usable_cores() if self.cluster is None else self.cluster.threads()
        return self.resources.fitting_workers(available)

    def run(self, stage: Stage) -> list[Any]:
        """The result of each task."""
        tasks = range(len(stage.items))
        receipts = {task: self._earlier_receipt(stage, task) for task in tasks}
        pending = [task for task in tasks if receipts[task] is None]
        if pending:
            receipts |= self._run_tasks(stage, pending)
        for receipt in receipts.values():
            self._arrays |= receipt["arrays"]
        return [receipts[task]["result"] for task in tasks]

    def spill_folder(self, name: str, key: str = "") -> Path:
        """For one stage's spill. What it left under another `key` is of no more use."""
        folder = self.work.spill / f"{name}-{key}"
        for stale in set(self.work.spill.glob(f"{name}-*")) - {folder}:
            shutil.rmtree(stale, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        return folder

    def require_space(self, sizes: dict[Path, int]) -> None:
        """`sizes` gives the bytes that each folder will come to hold."""
        if not self.is_in_memory:
            require_space(sizes)

    def require_intact_arrays(self) -> None:
        """Before what was built on them is published."""
        for name, checksum in self._arrays.items():
            if not self.work.has_array(name, checksum):
                raise DamagedWork.at(self.work.array_path(name))

    def _earlier_receipt(self, stage: Stage, task: int) -> Any:
        path = self._receipt_path(stage, task)
        receipt = None if path is None else load_receipt(path)
        if receipt is None or receipt["key"] != self._key(stage, task):
            return None
        return receipt if self.work.has_files_of(receipt) else None

    def _run_tasks(self, stage: Stage, tasks: list[int]) -> dict[int, Any]:
        with self._pool(stage, len(tasks)) as pool, self._scratch() as (scratch, stop):
            calls = {
                task: _Call(
                    run=partial(stage.run, stage.items[task]),
                    number=task,
                    work=self.work,
                    scratch=scratch,
                    receipt=self._receipt_path(stage, task),
                    key=self._key(stage, task),
                )
                for task in tasks
            }
            weights = {task: stage.weights[task] for task in tasks}
            return run_tasks(pool, stage.name, calls, weights, self.resources.progress, stop)

    def _pool(self, stage: Stage, tasks: int) -> AbstractContextManager[Pool]:
        fitting = partial(self.resources.fitting_workers, task_bytes=stage.task_bytes)
        if self.cluster is not None and stage.runs_on is not RunsOn.THREADS:
            return self.cluster.pool(fitting)
        count = min(fitting(usable_cores()), tasks)
        may_have_children = not multiprocessing.current_process().daemon
        if stage.runs_on is RunsOn.PROCESSES and may_have_children:
            return process_pool(count)
        return thread_pool(count)

    @contextmanager
    def _scratch(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Removing these folders stops the tasks that write there, those of a killed try too."""
        roots = () if self.is_in_memory else (self.work.folder, self.work.spill)

        def remove_all() -> None:
            for folder in [each for root in roots for each in root.glob(f"{_SCRATCH_PREFIX}*")]:
                shutil.rmtree(folder, ignore_errors=True)

        remove_all()
        name = _SCRATCH_PREFIX + secrets.token_hex(6)
        for root in roots:
            (root / name).mkdir()
        try:
            yield name, remove_all
        finally:
            remove_all()

    def _receipt_path(self, stage: Stage, task: int) -> Path | None:
        return None if self.is_in_memory else self.work.receipts / f"{stage.name}-{task}.json"

    def _key(self, stage: Stage, task: int) -> str:
        """A file that was written since may have been changed, read and changed back."""
        versions = stage.source_versions
        version = self.source_version if versions is None else versions[task]
        return f"{self.started.isoformat()} {stage.key} {version}"


@dataclass(frozen=True, kw_only=True)
class _Call:
    """One task, as it travels to a worker. It returns its receipt."""

    run: Callable[[Task], Any]
    number: int
    work: Work
    scratch: str
    receipt: Path | None
    key: str

    def __call__(self, tick: Tick | None) -> dict[str, Any]:
        """A worker in another process has no `tick` to report to."""
        if tick is None:
            tick = self._stop_if_abandoned
            tick(0)
        task = Task(number=self.number, work=self.work, scratch=self.scratch, tick=tick)
        with explaining_os_errors(self.work.folder):
            receipt = task.receipt(self.run(task)) | {"key": self.key}
            if self.receipt is None:
                return receipt
            content = sealed(receipt)
            if task.is_resumable:
                task.save(self.receipt, content)
        return json.loads(content)  # as a later try would read it

    def _stop_if_abandoned(self, _: int) -> None:
        """A worker that joined late may also be unable to see the folders."""
        if fault := find_fault([self.work.folder / self.scratch, self.work.spill / self.scratch]):
            raise Stopped(f"a worker {fault}", "Give every worker the same files and paths.")
