"""The packed formats: their file names, their limits, and their readers and writers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from mlpack.formats.containers import parquet
from mlpack.formats.packed import graphcore, habana, nvidia
from mlpack.formats.packed.shard import Shape
from mlpack.sequences.layout import SEQ_LENGTHS
from mlpack.sequences.ragged import Batch

_NVIDIA_SHARDS, _NVIDIA_PACKS_A_SHARD = 4320, 18_000
_FEWEST_PACKS_A_SHARD = 256  # the trainers drop each file's last partial batch
_SMALL_DATA_SHARDS = 8  # so that small data still feeds one machine
_SLOTS_A_PARQUET_SHARD = 1 << 26


@dataclass(frozen=True)
class Format:
    file_name: str
    columns: tuple[str, ...]
    mark: str  # a column that no other format has
    decode: Callable[[Batch], Batch]
    write: Callable[[Path, Iterable[Batch], Shape], None]
    default_shards: Callable[[int, int], int]  # of packs and their length
    most_per_pack: int = 0
    largest_id: int = 2**31 - 1
    masked_budget: Callable[[int, int], int] | None = None


def _scaled_down(wanted: int, packs: int) -> int:
    return max(1, min(max(wanted, _SMALL_DATA_SHARDS), packs // _FEWEST_PACKS_A_SHARD))


FORMATS = {
    "parquet": Format(
        "part-{:05}.parquet",
        (SEQ_LENGTHS,),
        SEQ_LENGTHS,
        lambda stored: stored,
        lambda path, blocks, _: parquet.write(path, blocks),
        lambda packs, length: min(packs, -(-packs * length // _SLOTS_A_PARQUET_SHARD)),
    ),
    "nvidia": Format(
        "part_{:05}",
        nvidia.COLUMNS,
        "packed_input_len",
        nvidia.decode,
        nvidia.write,
        lambda packs, _: _scaled_down(
            min(_NVIDIA_SHARDS, -(-packs // _NVIDIA_PACKS_A_SHARD)), packs
        ),
        most_per_pack=3,
        largest_id=2**15 - 1,
    ),
    "graphcore": Format(
        "wiki_{:03}.tfrecord",
        graphcore.COLUMNS,
        "packed_input_ids",
        graphcore.decode,
        graphcore.write,
        lambda packs, _: _scaled_down(-(-packs // 500_000), packs),
        most_per_pack=512,
        masked_budget=graphcore.masked_budget,
    ),
    "habana": Format(
        "strategy_mixed_part_{}",
        habana.COLUMNS,
        "next_sentence_positions",
        habana.decode,
        habana.write,
        lambda packs, _: _scaled_down(-(-packs // 50_000), packs),
        most_per_pack=3,
        masked_budget=habana.masked_budget,
    ),
}


def format_of(columns: Collection[str]) -> str | None:
    return next((name for name, known in FORMATS.items() if known.mark in columns), None)
