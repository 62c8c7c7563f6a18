"""Work on several cores. Arrow, NumPy and the compiled loops release Python's lock."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice, repeat
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # macOS has none
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_ahead(
    function: Callable[[_Item], _Result], items: Iterable[_Item], *, threads: int, ahead: int = 0
) -> Iterator[_Result]:
    """Like `map`, but threads work on the next items: one each, or `ahead` if that is more."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[_Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > max(threads, ahead):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def read_ahead(items: Iterable[_Item], *, count: int) -> Iterator[_Item]:
    """The same items, of which another thread makes the next `count` while these are used."""
    remaining = iter(items)
    for made in map_ahead(
        lambda _: list(islice(remaining, 1)), repeat(None), threads=1, ahead=count
    ):
        if not made:
            return
        yield made[0]
