"""Write MLLOG lines."""

from __future__ import annotations

import json
import sys
import time
from types import FrameType
from typing import IO

from mlpack.submission.events import TOKEN


def log_packing(seed: int, batch_size: float, ratio: float, file: IO[str] | None = None) -> None:
    """Log a run's seed, its batch size in samples and its measured ratio, as MLLOG lines.

    The lines name the caller's file and line, which the seed rule goes by. Call it on one rank only.
    """
    caller = sys._getframe(1)
    for key, value in (
        ("seed", int(seed)),
        ("global_batch_size", round(batch_size)),
        ("packing_ratio", float(ratio)),
    ):
        print(_line(key, value, caller), file=file or sys.stdout, flush=True)


def _line(key: str, value: float, caller: FrameType) -> str:
    metadata = {"file": caller.f_code.co_filename, "lineno": caller.f_lineno}
    event = {"namespace": "", "time_ms": int(time.time() * 1000), "event_type": "POINT_IN_TIME"}
    return TOKEN.decode() + json.dumps(event | {"key": key, "value": value, "metadata": metadata})
