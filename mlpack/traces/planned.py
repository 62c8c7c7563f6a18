"""`order`: write the order that a run with a given seed will see, as a trace marked as a plan."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlpack.arrays import ranges
from mlpack.errors import MlpackError, require_range
from mlpack.files import PathLike, explaining_os_errors, is_within, written_whole
from mlpack.formats.containers import parquet
from mlpack.results import OrderSummary
from mlpack.seeds import seed_or_fresh
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed import PackedData, PackIndex
from mlpack.traces.order import permutation, step_and_rank, steps_in_epoch
from mlpack.traces.trace_files import PLANNED, PLANNED_METADATA, is_planned

_PACKS_A_BATCH = 1 << 18


def write_order(
    packed: PathLike,
    output: PathLike,
    *,
    ranks: int,
    packs_per_rank: int,
    seed: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    overwrite: bool = False,
) -> OrderSummary:
    """Write the planned trace of a run. It ends at `epochs` or `steps`, whichever comes first; by default, one epoch.

    The file is CSV or JSON Lines if its name says so, and Parquet otherwise.
    """
    for name, value in {
        "--ranks": ranks,
        "--packs-per-rank": packs_per_rank,
        "--epochs": epochs,
        "--steps": steps,
    }.items():
        require_range(name, 1 if value is None else value, 1)
    seed, path, per_step = seed_or_fresh(seed), Path(output), ranks * packs_per_rank
    with explaining_os_errors(path):
        data = PackedData(packed)
        data.require_whole()
        if is_within(path, packed) or any(is_within(path, file) for file in data.files):
            raise MlpackError(
                "the trace would go inside the packed data", "Choose another place with -o.", path
            )
        if path.exists() and not (overwrite or is_planned(path)):
            raise MlpackError(
                "this exists, and is not a planned order",
                "Choose another name, or pass --overwrite.",
                path,
            )
        index = data.index
        per_epoch = steps_in_epoch(index.packs, per_step)
        total = min(steps or 2**62, per_epoch * (epochs or (2**31 if steps else 1)))
        rows: list[int] = []
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path) as temporary:
            _write(
                temporary,
                path.suffix.lower(),
                _batches(index, ranks, per_step, seed, total, rows),
                seed,
            )
    batch_size = min(per_step, index.packs) * len(index.ids) / index.packs
    return OrderSummary(
        seed, ranks, packs_per_rank, -(-total // per_epoch), total, sum(rows), batch_size, str(path)
    )


def _batches(
    index: PackIndex, ranks: int, per_step: int, seed: int, steps: int, rows: list[int]
) -> Iterator[Batch]:
    per_epoch = steps_in_epoch(index.packs, per_step)
    for epoch in range(-(-steps // per_epoch)):
        order = permutation(index.packs, seed, epoch)[: (steps - epoch * per_epoch) * per_step]
        for start in range(0, len(order), _PACKS_A_BATCH):
            packs = order[start : start + _PACKS_A_BATCH].astype(np.int64)
            sizes = index.offsets[packs + 1] - index.offsets[packs]
            members = ranges(index.offsets[packs], sizes)
            step, rank = step_and_rank(
                np.repeat(np.arange(start, start + len(packs)), sizes), ranks, per_step
            )
            rows.append(len(members))
            yield ragged.batch_of(
                {
                    "step": step + epoch * per_epoch,
                    "epoch": np.full(len(members), epoch),
                    "rank": rank,
                    "pack": np.repeat(packs, sizes),
                    "sample": index.ids[members].astype(np.int64),
                    "length": index.lengths[members].astype(np.int64),
                }
            )


def _write(path: Path, suffix: str, batches: Iterable[Batch], seed: int) -> None:
    if suffix not in (".csv", ".jsonl", ".ndjson", ".json"):
        parquet.write(path, batches, PLANNED_METADATA | {"mlpack.seed": str(seed)})
        return
    import pyarrow.compute as pc

    with path.open("wb") as file:
        for batch in batches:
            names, cells = (
                batch.schema.names,
                [column.cast(pa.string()) for column in batch.columns],
            )
            if suffix == ".csv":
                file.write(b"" if file.tell() else ",".join([*names, PLANNED]).encode() + b"\n")
                lines = pc.binary_join_element_wise(*cells, "1\n", ",")
            else:
                keys = [f'{"," if index else "{"}"{name}":' for index, name in enumerate(names)]
                pieces = itertools.chain(*zip(keys, cells, strict=True))
                lines = pc.binary_join_element_wise(*pieces, f',"{PLANNED}":1}}\n', "")
            file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
