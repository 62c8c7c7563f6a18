"""Run tasks on any executor in the manner of `concurrent.futures`."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from mlpack._version import __version__
from mlpack.common.errors import MlpackError, Outage, brief
from mlpack.common.own_process import hide_torch
from mlpack.jobs.engine.resources import Progress
from mlpack.storage import snapshot

Call = Callable[[Callable[[int], None] | None], Any]  # takes the function that it ticks with

_POLL_SECONDS = 0.5  # between looks at whether workers have come or gone
_STOP_SECONDS = 5  # for running tasks to notice that they are not wanted
_QUEUED_PER_WORKER = 4  # so that none waits for its next task
_ONE_CORE_EACH = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1"}


class Pool(NamedTuple):
    executor: Executor
    size: Callable[[], int]  # the tasks that it may be given now
    shares_memory: bool


class Stopped(Outage):
    """Ends a task at its next tick, once the job has no use for it."""


def run_tasks(
    pool: Pool,
    stage: str,
    calls: Mapping[int, Call],
    weights: Mapping[int, int],
    progress: Progress,
    stop: Callable[[], None] = lambda: None,
) -> dict[int, Any]:
    """Of several failures, that of the first task is raised: the first fault in the data.

    `stop` tells tasks in other processes to end.
    """
    meter = _Meter(stage, weights, progress)
    if pool.shares_memory and len(calls) == 1:  # in this thread, where Ctrl-C reaches it
        return {task: meter.measure(task, call) for task, call in calls.items()}

    waiting = iter(calls)
    running: dict[Future, int] = {}
    results = {}
    errors: dict[int, Exception] = {}
    try:
        while True:
            room = max(pool.size() - len(running), 0)
            for task in islice(waiting, 0 if errors else room):
                running[_submit(pool, meter, task, calls[task])] = task
            if not running or (errors and min(errors) < min(running.values())):
                break
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                task = running.pop(future)
                try:
                    results[task] = future.result() if pool.shares_memory else _reply(future, stage)
                except Exception as error:
                    errors[task] = error
                    continue
                meter.finish(task)
    finally:
        meter.stop()
        stop()
        for future in wait(running, _STOP_SECONDS).not_done:
            future.cancel()
    if errors:
        raise errors[min(errors)]
    return results


@contextmanager
def thread_pool(count: int) -> Iterator[Pool]:
    with ThreadPoolExecutor(count) as executor:
        yield Pool(executor, lambda: _QUEUED_PER_WORKER * count, shares_memory=True)


@contextmanager
def process_pool(count: int) -> Iterator[Pool]:
    """The standard pool would fork beside running threads, or import the user's script again."""
    from loky import ProcessPoolExecutor

    executor = ProcessPoolExecutor(
        count, initializer=_start_process, initargs=(os.getpid(),), env=_ONE_CORE_EACH
    )
    try:
        yield Pool(executor, lambda: _QUEUED_PER_WORKER * count, shares_memory=False)
    finally:
        executor.shutdown(kill_workers=True)


def _start_process(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent reports an interruption
    hide_torch()

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _submit(pool: Pool, meter: _Meter, task: int, call: Call) -> Future:
    if pool.shares_memory:
        return pool.executor.submit(copy_context().run, meter.measure, task, call)
    try:
        return pool.executor.submit(_run_elsewhere, __version__, call)
    except Exception as error:  # a worker has died, and the pool with it
        failed: Future = Future()
        failed.set_exception(error)
        return failed


def _run_elsewhere(version: str, call: Call) -> Any:
    """An error for the user is returned, since a worker prints the traceback of one it raises."""
    if version != __version__:
        cause = f"a worker has mlpack {__version__}, not {version}"
        return Outage(cause, "Give every worker the same version.")
    try:
        with snapshot():
            return call(None)
    except MlpackError as error:
        return error


def _reply(future: Future, stage: str) -> Any:
    try:
        result = future.result()
    except Exception as error:  # lost workers and cancelled tasks have no common base
        cause = f"a worker failed during the {stage} stage ({brief(repr(error))})"
        remedy = "Run the same command again to go on. If memory ran out, lower `workers`."
        raise Outage(cause, remedy) from None
    if isinstance(result, MlpackError):
        raise result
    return result


class _Meter:
    """Adds up the progress of a stage's tasks."""

    def __init__(self, stage: str, weights: Mapping[int, int], progress: Progress) -> None:
        self._report = partial(progress, stage)
        self._left = dict(weights)
        self._total = sum(weights.values())
        self._done = 0
        self._lock = threading.Lock()
        self._is_stopped = False
        self._report(0, self._total)

    def measure(self, task: int, call: Call) -> Any:
        self._advance(task, 0)
        result = call(partial(self._advance, task))
        self.finish(task)
        return result

    def finish(self, task: int) -> None:
        self._advance(task, self._left[task])

    def stop(self) -> None:
        self._is_stopped = True

    def _advance(self, task: int, amount: int) -> None:
        if self._is_stopped:
            raise Stopped("another task has failed")
        with self._lock:
            if amount := min(amount, self._left[task]):
                self._left[task] -= amount
                self._done += amount
                self._report(self._done, self._total)
