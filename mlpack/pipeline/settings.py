"""What the user asked for: the settings that decide the packs, and the resources that do not."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from mlpack.errors import MlpackError, require_choice, require_range
from mlpack.formats.packed.format import FORMATS
from mlpack.packing.planner import require_settings
from mlpack.sequences.layout import TOKENS

TOO_LONG = ("error", "truncate", "drop")
_BYTES_A_WORKER = 192 << 20  # room for a few batches and a buffer
_MOST_SHARDS = 100_000


@dataclass(frozen=True)
class Settings:
    algorithm: str | None = None
    max_length: int | None = None
    max_per_pack: int | None = None
    too_long: str = "error"
    drop_empty: bool = False
    effort: int = 1
    format: str = "parquet"
    shards: int | None = None
    split: str | None = None
    column: str | None = None
    per_token: tuple[str, ...] = ()
    per_sequence: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_settings(self.algorithm, self.max_length, self.max_per_pack, self.effort)
        require_choice("--too-long", self.too_long, TOO_LONG)
        require_choice("--format", self.format, FORMATS)
        if self.shards is not None:
            require_range("--shards", self.shards, 1, _MOST_SHARDS)
        if both := {self.tokens, *self.per_token} & set(self.per_sequence):
            raise MlpackError(
                f"{min(both)!r} cannot be both per token and per sequence", "Choose one."
            )

    @property
    def tokens(self) -> str:
        return self.column or TOKENS


def parse_memory(memory: str | int) -> int:
    size = re.fullmatch(
        r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?\s*", str(memory).lower()
    )
    total = (
        int(float(size[1]) * (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " "))
        if size
        else 0
    )
    if total < 1000:
        raise MlpackError(
            f"--memory {memory!r} is not a usable size", "Write it like 2GB or 512MiB."
        )
    return total


def fitting_workers(wanted: int | None, memory: int, available: int | None = None) -> int:
    if wanted is not None:
        require_range("--workers", wanted, 1)
    return max(1, min(wanted or available or usable_cores(), memory // _BYTES_A_WORKER))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
