"""Work on several cores. Arrow, NumPy and the compiled loops release Python's lock.

Each thread runs in a copy of the caller's context, and so shares its snapshot of the files.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import islice
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # macOS has none
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_ahead(
    function: Callable[[_Item], _Result], items: Iterable[_Item], *, threads: int
) -> Iterator[_Result]:
    """Like `map`, but other threads work on the next few items. No more than that are held."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[_Result]] = deque()
        for item in items:
            running.append(pool.submit(copy_context().run, function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def read_ahead(items: Iterable[_Item], *, count: int) -> Iterator[_Item]:
    """The same items, of which another thread makes the next `count` while these are used."""
    remaining = iter(items)

    def take_one() -> list[_Item]:
        """Empty at the end."""
        return list(islice(remaining, 1))

    with ThreadPoolExecutor(1) as pool:
        running = deque(pool.submit(copy_context().run, take_one) for _ in range(count))
        while True:
            running.append(pool.submit(copy_context().run, take_one))
            taken = running.popleft().result()
            if not taken:
                return
            yield taken[0]
