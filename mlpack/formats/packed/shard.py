"""What a shard's writer must know before its first row."""

from __future__ import annotations

from typing import NamedTuple


class Shape(NamedTuple):
    packs: int
    max_length: int
    max_per_pack: int
    masked_slots: int  # of one unpacked example
