"""Sizes as people write them."""

from __future__ import annotations

import re

from mlpack.common.errors import MlpackError

_MIN_BYTES = 1000  # less is surely a size without its unit
_SIZE = re.compile(r"(?P<number>[0-9]{1,15}(\.[0-9]+)?)\s*((?P<prefix>[kmgt])(?P<binary>i)?)?b?")
_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_size(size: str | int, name: str) -> int:
    """Bytes, from a size such as `2GB` or `512MiB`."""
    total = 0
    if match := _SIZE.fullmatch(str(size).strip().lower()):
        base = 1024 if match["binary"] else 1000
        total = int(float(match["number"]) * base ** _POWERS[match["prefix"]])
    if total < _MIN_BYTES:
        raise MlpackError(f"{name} {size!r} is not a usable size", "Write it like 2GB or 512MiB.")
    return total
