"""Run a stage's tasks. They talk only through files, so any executor gives the same output."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

Progress = Callable[[str, int, int], None]  # stage, done, total
Tick = Callable[[int], None]  # a task's way to report more of its weight as done
Task = Callable[[int, Tick], None]  # takes the task's number


class Executor(Protocol):
    workers: int
    shares_memory: bool
    progress: Progress

    def require_visible(self, paths: list[Path]) -> None:
        """Refuse unless every worker can see these."""

    def run(self, stage: str, task: Task, weights: Mapping[int, int]) -> None:
        """Run `task` for each number in `weights`, which measure its share of the progress."""


def no_progress(stage: str, done: int, total: int) -> None:
    pass


def no_tick(amount: int) -> None:
    pass


class LocalExecutor:
    """Threads suffice on one machine: Arrow and the compiled loops release Python's lock."""

    shares_memory = True

    def __init__(self, workers: int, progress: Progress | None) -> None:
        self.workers = workers
        self.progress = progress or no_progress

    def require_visible(self, paths: list[Path]) -> None:
        """Threads see what this process sees."""

    def run(self, stage: str, task: Task, weights: Mapping[int, int]) -> None:
        meter = _Meter(stage, weights, self.progress)

        def run_one(number: int) -> None:
            meter.advance(number, 0)
            task(number, lambda amount: meter.advance(number, amount))
            meter.advance(number, weights[number])

        with ThreadPoolExecutor(self.workers) as pool:
            try:
                # Results come in order, so the first fault in the data is the one reported.
                list(pool.map(run_one, weights))
            finally:
                meter.stop()


class _Stopped(Exception):
    """Ends a task at its next tick, once another has failed."""


class _Meter:
    """Adds up the progress of a stage's threads."""

    def __init__(self, stage: str, weights: Mapping[int, int], progress: Progress) -> None:
        self._stage = stage
        self._progress = progress
        self._left = dict(weights)
        self._total = sum(weights.values())
        self._done = 0
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def advance(self, task: int, amount: int) -> None:
        if self._stopped.is_set():
            raise _Stopped
        with self._lock:
            amount = min(amount, self._left[task])
            self._left[task] -= amount
            self._done += amount
            self._progress(self._stage, self._done, self._total)

    def stop(self) -> None:
        self._stopped.set()
