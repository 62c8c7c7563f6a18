"""Run a stage's tasks on a Dask cluster whose workers share our files."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

from mlpack._version import __version__
from mlpack.errors import MlpackError, brief
from mlpack.pipeline.executors import Executor, LocalExecutor, Progress, Task, no_progress, no_tick
from mlpack.pipeline.resources import fitting_workers
from mlpack.threads import usable_cores

# Dask is optional, and ships no types that we can rely on.
Client = Any
Future = Any

_CONNECT_SECONDS = 10
_NO_WORKER_SECONDS = 60  # long enough for a batch system to replace one
_WAIT_SECONDS = 5  # between looks at whether any worker is left
_POLL_SECONDS = 0.2


class ClusterError(MlpackError):
    """The fault is the cluster's and not the data's, so the job can be resumed."""


class DaskExecutor:
    shares_memory = False

    def __init__(
        self, client: Client, address: str, *, workers: int | None, memory: int, progress: Progress
    ) -> None:
        self._client = client
        self._address = address
        self.progress = progress
        self._require_workers()
        threads = sum(client.nthreads().values())
        self.workers = fitting_workers(workers, available=threads, memory=memory)

    def require_visible(self, paths: list[Path]) -> None:
        absolute = [str(path.absolute()) for path in paths]
        answers = self._client.run(_find_fault, __version__, absolute, on_error="return")
        for worker, answer in answers.items():
            if answer is None:
                continue
            fault = answer if isinstance(answer, str) else f"cannot run mlpack ({brief(answer)})"
            remedy = (
                f"Give every worker mlpack {__version__}, and the same files under the same paths."
            )
            raise ClusterError(f"the worker {worker} {fault}", remedy, self._address)

    def run(self, stage: str, task: Task, weights: Mapping[int, int]) -> None:
        try:
            self._run_all(stage, task, weights)
        except (MlpackError, OSError):
            raise
        except Exception as error:  # Dask has no common base for lost workers and cancelled tasks
            cause = f"the cluster failed during the {stage} stage ({brief(repr(error))})"
            remedy = "Run the same command again to go on from there."
            raise ClusterError(cause, remedy, self._address) from error

    def _run_all(self, stage: str, task: Task, weights: Mapping[int, int]) -> None:
        waiting = iter(weights)
        running: dict[Future, int] = {}
        total = sum(weights.values())
        done = 0
        while True:
            self.progress(stage, done, total)
            # No more at once than the memory budget was shared among.
            for number in islice(waiting, self.workers - len(running)):
                future = self._client.submit(_run_on_worker, __version__, task, number, pure=False)
                running[future] = number
            if not running:
                return
            for future in self._next_finished(list(running)):
                future.result()
                done += weights[running.pop(future)]

    def _next_finished(self, futures: list[Future]) -> set[Future]:
        from distributed import wait

        try:
            return wait(futures, timeout=_WAIT_SECONDS, return_when="FIRST_COMPLETED").done
        except TimeoutError:
            self._require_workers()
            return set()

    def _require_workers(self) -> None:
        deadline = time.monotonic() + _NO_WORKER_SECONDS
        while not self._client.nthreads():
            if time.monotonic() > deadline:
                cause = f"the cluster has had no worker for {_NO_WORKER_SECONDS} seconds"
                remedy = "Start one with `dask worker ADDRESS`, and run this again."
                raise ClusterError(cause, remedy, self._address)
            time.sleep(_POLL_SECONDS)


def open_executor(
    scheduler: str | None, workers: int | None, memory: int, progress: Progress | None
) -> AbstractContextManager[Executor]:
    if scheduler is not None:
        return open_cluster(scheduler, workers=workers, memory=memory, progress=progress)
    threads = fitting_workers(workers, available=usable_cores(), memory=memory)
    return nullcontext(LocalExecutor(threads, progress))


@contextmanager
def open_cluster(
    address: str, *, workers: int | None, memory: int, progress: Progress | None
) -> Iterator[DaskExecutor]:
    try:
        import distributed
    except ImportError:
        remedy = "Install mlpack with the extra `dask`."
        raise ClusterError("`scheduler` needs Dask", remedy) from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=True)
    except (OSError, ValueError, RuntimeError) as error:
        cause = f"the Dask scheduler cannot be reached ({brief(error)})"
        remedy = "Start it with `dask scheduler`, and give the address that it prints."
        raise ClusterError(cause, remedy, address) from None
    with client:
        yield DaskExecutor(
            client, address, workers=workers, memory=memory, progress=progress or no_progress
        )


def _find_fault(version: str, paths: list[str]) -> str | None:
    """Runs on a worker."""
    if version != __version__:
        return f"has mlpack {__version__}, not {version}"
    for path in paths:
        if not os.path.exists(path):
            return f"cannot see {path}"
    return None


def _run_on_worker(version: str, task: Task, number: int) -> None:
    if fault := _find_fault(version, []):  # a worker may join after the first look
        raise ClusterError(f"a worker {fault}", "Give every worker the same version.")
    task(number, no_tick)
