"""Memory and workers. They decide how fast a job runs, and never what it writes."""

from __future__ import annotations

import re

from mlpack.errors import MlpackError, require_range

_BYTES_PER_WORKER = 192 << 20  # room for a few batches and a buffer
_MIN_MEMORY = 1000  # less is surely a size without its unit
_SIZE = re.compile(r"(?P<number>[0-9]{1,15}(\.[0-9]+)?)\s*((?P<prefix>[kmgt])(?P<binary>i)?)?b?")
_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_memory(memory: str | int) -> int:
    """Bytes, from a size such as `2GB` or `512MiB`."""
    total = 0
    if size := _SIZE.fullmatch(str(memory).strip().lower()):
        base = 1024 if size["binary"] else 1000
        total = int(float(size["number"]) * base ** _POWERS[size["prefix"]])
    if total < _MIN_MEMORY:
        cause = f"`memory` {memory!r} is not a usable size"
        raise MlpackError(cause, "Write it like 2GB or 512MiB.")
    return total


def fitting_workers(wanted: int | None, *, available: int, memory: int) -> int:
    """As many as are wanted, or else available, but no more than `memory` has room for."""
    if wanted is not None:
        require_range("`workers`", wanted, 1)
    return max(1, min(wanted or available, memory // _BYTES_PER_WORKER))
