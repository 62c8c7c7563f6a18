"""Memory, workers and disks. They decide how fast a job runs, and never what it writes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mlpack.common.errors import require_range
from mlpack.common.sizes import parse_size
from mlpack.storage import PathLike, local_path

Progress = Callable[[str, int, int], None]  # stage, done, total

BYTES_PER_WORKER = 192 << 20  # room for a few batches and a buffer


@dataclass(frozen=True, kw_only=True)
class Resources:
    workers: int | None
    memory: int
    spill_dir: Path | None
    scheduler: str | None
    progress: Progress

    @classmethod
    def of(
        cls,
        *,
        workers: int | None = None,
        memory: str | int = "2GB",
        spill_dir: PathLike | None = None,
        scheduler: str | None = None,
        progress: Progress | None = None,
    ) -> Resources:
        """From a user's arguments."""
        if workers is not None:
            require_range("`workers`", workers, 1)
        return cls(
            workers=workers,
            memory=parse_size(memory, "`memory`"),
            spill_dir=local_path(spill_dir, "`spill_dir`") if spill_dir else None,
            scheduler=scheduler,
            progress=progress or (lambda *_: None),
        )

    def fitting_workers(self, available: int, task_bytes: int = BYTES_PER_WORKER) -> int:
        """As many as are wanted, or else available, but no more than the memory has room for."""
        return max(1, min(self.workers or available, self.memory // task_bytes))
