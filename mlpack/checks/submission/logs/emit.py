"""Write MLLOG lines."""

from __future__ import annotations

import json
import sys
import time
from types import FrameType
from typing import IO

from mlpack.checks.submission.logs.reading import TOKEN


def log_packing(seed: int, batch_size: float, ratio: float, file: IO[str] | None = None) -> None:
    """Log a run's seed, its batch size in samples and its measured ratio, as MLLOG lines.

    The lines name the caller's file and line, which the seed rule goes by. Call it on one rank
    only.
    """
    caller = sys._getframe(1)
    values = {
        "seed": int(seed),
        "global_batch_size": round(batch_size),
        "packing_ratio": float(ratio),
    }
    for key, value in values.items():
        print(_line(key, value, caller), file=file or sys.stdout, flush=True)


def _line(key: str, value: float, caller: FrameType) -> str:
    event = {
        "namespace": "",
        "time_ms": int(time.time() * 1000),
        "event_type": "POINT_IN_TIME",
        "key": key,
        "value": value,
        "metadata": {"file": caller.f_code.co_filename, "lineno": caller.f_lineno},
    }
    return TOKEN.decode() + json.dumps(event)
