"""Run a stage's tasks on local threads or on a Dask cluster. Tasks talk only through files.

Threads suffice on one machine: Arrow and the compiled loops release the interpreter's lock.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import mlpack
from mlpack.errors import MlpackError, brief
from mlpack.pipeline.settings import fitting_workers

Progress = Callable[[str, int, int], None]  # stage, done, total
Tick = Callable[[int], None]
Task = Callable[
    [Any, int, Tick], None
]  # what all tasks share, this task's number, and its way to report
_CONNECT_SECONDS, _NO_WORKER_SECONDS = 10, 60


class Executor(Protocol):
    workers: int
    shares_memory: bool
    progress: Progress

    def require_visible(self, paths: list[Path]) -> None: ...

    def run(self, stage: str, task: Task, shared: Any, weights: Mapping[int, int]) -> None: ...


class ClusterError(MlpackError):
    """The fault is the cluster's and not the data's, so the job can be resumed."""


class _Stopped(Exception):
    pass


class LocalExecutor:
    shares_memory = True

    def __init__(self, workers: int, progress: Progress | None) -> None:
        self.workers, self.progress = workers, progress or (lambda *_: None)

    def require_visible(self, paths: list[Path]) -> None:
        """Threads see what this process sees."""

    def run(self, stage: str, task: Task, shared: Any, weights: Mapping[int, int]) -> None:
        stop, lock = threading.Event(), threading.Lock()
        total, done = sum(weights.values()), [0]

        def run_one(index: int) -> None:
            left = [weights[index]]

            def tick(amount: int) -> None:
                if stop.is_set():
                    raise _Stopped
                with lock:
                    amount = min(amount, left[0])
                    left[0], done[0] = left[0] - amount, done[0] + amount
                    self.progress(stage, done[0], total)

            tick(0)
            task(shared, index, tick)
            tick(left[0])

        with ThreadPoolExecutor(self.workers) as pool:
            try:
                list(
                    pool.map(run_one, weights)
                )  # in order, so the first fault in the data is the one reported
            finally:
                stop.set()


class DaskExecutor:
    shares_memory = False

    def __init__(
        self, client: Any, address: str, wanted: int | None, memory: int, progress: Progress | None
    ) -> None:
        self._client, self._address, self.progress = client, address, progress or (lambda *_: None)
        self._require_workers()
        self.workers = fitting_workers(wanted, memory, sum(client.nthreads().values()))

    def require_visible(self, paths: list[Path]) -> None:
        answers = self._client.run(
            _probe, mlpack.__version__, [str(p.absolute()) for p in paths], on_error="return"
        )
        for worker, answer in answers.items():
            if answer is not None:
                cause = (
                    answer
                    if isinstance(answer, str)
                    else f"cannot run this mlpack ({brief(answer)})"
                )
                remedy = f"Give every worker mlpack {mlpack.__version__}, and the same files under the same paths."
                raise ClusterError(f"the worker {worker} {cause}", remedy, self._address)

    def run(self, stage: str, task: Task, shared: Any, weights: Mapping[int, int]) -> None:
        from distributed import wait

        waiting, total, done = iter(weights), sum(weights.values()), 0
        running: dict[Any, int] = {}
        try:
            while True:
                self.progress(stage, done, total)
                # No more at once than the memory budget was shared among.
                for index in islice(waiting, self.workers - len(running)):
                    running[
                        self._client.submit(
                            _on_worker, mlpack.__version__, task, shared, index, pure=False
                        )
                    ] = index
                if not running:
                    return
                try:
                    finished = wait(list(running), timeout=5, return_when="FIRST_COMPLETED").done
                except TimeoutError:
                    self._require_workers()
                    continue
                for future in finished:
                    future.result()
                    done += weights[running.pop(future)]
        except (MlpackError, OSError):
            raise
        except (
            Exception
        ) as error:  # Dask has no common base for lost workers, schedulers and cancelled tasks.
            cause = f"the cluster failed during the {stage} stage ({brief(repr(error))})"
            raise ClusterError(
                cause, "Run the same command again to go on from there.", self._address
            ) from error

    def _require_workers(self) -> None:
        deadline = time.monotonic() + _NO_WORKER_SECONDS
        while not self._client.nthreads():
            if time.monotonic() > deadline:
                cause = f"the cluster has had no worker for {_NO_WORKER_SECONDS} seconds"
                raise ClusterError(
                    cause,
                    "Start one with `dask worker ADDRESS`, and run this again.",
                    self._address,
                )
            time.sleep(0.2)


@contextmanager
def open_executor(
    scheduler: str | None, workers: int | None, memory: int, progress: Progress | None
) -> Iterator[Executor]:
    if scheduler is None:
        yield LocalExecutor(fitting_workers(workers, memory), progress)
        return
    try:
        from distributed import Client
    except ImportError:
        raise ClusterError(
            "--scheduler needs Dask", "Install mlpack with the extra `dask`."
        ) from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=True)
    except (OSError, ValueError, RuntimeError) as error:
        cause = f"the Dask scheduler cannot be reached ({brief(error)})"
        raise ClusterError(
            cause, "Start it with `dask scheduler`, and give the address that it prints.", scheduler
        ) from None
    with client:
        yield DaskExecutor(client, scheduler, workers, memory, progress)


def _probe(version: str, paths: list[str]) -> str | None:
    if version != mlpack.__version__:
        return f"has mlpack {mlpack.__version__}, not {version}"
    return next((f"cannot see {path}" for path in paths if not os.path.exists(path)), None)


def _on_worker(version: str, task: Task, shared: Any, index: int) -> None:
    if fault := _probe(version, []):  # a worker may join after the first look
        raise ClusterError(f"a worker {fault}", "Give every worker the same version.")
    task(shared, index, lambda _: None)
