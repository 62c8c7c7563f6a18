"""`order`: write the order that a run with a given seed will see, as a trace marked as a plan."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, ceil_div, ranges
from mlpack.errors import MlpackError, require_range
from mlpack.files import PathLike, explaining_os_errors, is_within, written_whole
from mlpack.formats.containers import parquet
from mlpack.places import is_url, locate, refresh, upload
from mlpack.results import OrderSummary
from mlpack.seeds import seed_or_fresh
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed import PackedData, PackIndex
from mlpack.traces.order import permutation, step_and_rank, steps_in_epoch
from mlpack.traces.trace_files import PLANNED, PLANNED_METADATA, is_planned, marked_as_planned

_PACKS_PER_BATCH = 1 << 18  # bounds the memory, however long the run
_ROWS_PER_CSV_WRITE = 1 << 14  # Arrow's default is smaller, and slower
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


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
    """Write the planned trace of a run, as `mlpack order` does.

    It ends at `epochs` or `steps`, whichever comes first; by default, after one epoch. The file is
    CSV or JSON Lines if its name says so, and Parquet otherwise.
    """
    counts = {"ranks": ranks, "packs_per_rank": packs_per_rank, "epochs": epochs, "steps": steps}
    for name, count in counts.items():
        if count is not None:
            require_range(f"`{name}`", count, 1)
    seed = seed_or_fresh(seed)
    path = locate(output)
    with explaining_os_errors(path, packed):
        refresh(path)
        data = PackedData(packed)
        data.require_whole()
        _require_safe_output(path, inputs=[packed, *data.files], overwrite=overwrite)
        run = _PlannedRun(
            data.index,
            ranks=ranks,
            packs_per_step=ranks * packs_per_rank,
            seed=seed,
            epochs=epochs,
            steps=steps,
        )
        _write(path, run.batches(), seed)
    return OrderSummary(
        seed=seed,
        ranks=ranks,
        packs_per_rank=packs_per_rank,
        epochs=run.epochs,
        steps=run.steps,
        sequences=run.sequences_dealt,
        batch_size=run.batch_size,
        output=str(path),
    )


def _require_safe_output(path: Path, *, inputs: Iterable[PathLike], overwrite: bool) -> None:
    if any(is_within(path, given) for given in inputs):
        cause = "the trace would go inside the packed data"
        raise MlpackError(cause, "Choose another place with `output`.", path)
    if path.exists() and not overwrite and not is_planned(path):
        cause = "this exists, and is not a planned order"
        raise MlpackError(cause, "Choose another name, or pass `overwrite=True`.", path)


class _PlannedRun:
    def __init__(
        self,
        index: PackIndex,
        *,
        ranks: int,
        packs_per_step: int,
        seed: int,
        epochs: int | None,
        steps: int | None,
    ) -> None:
        self._index = index
        self._ranks = ranks
        self._packs_per_step = packs_per_step
        self._seed = seed
        self._steps_per_epoch = steps_in_epoch(index.packs, packs_per_step)
        if epochs is None:
            self.steps = steps or self._steps_per_epoch
        else:
            whole_epochs = epochs * self._steps_per_epoch
            self.steps = min(steps or whole_epochs, whole_epochs)
        self.epochs = ceil_div(self.steps, self._steps_per_epoch)
        self.sequences_dealt = 0  # grows as `batches` is read

    @property
    def batch_size(self) -> float:
        """The sequences in a full step, on average."""
        packs = self._index.packs
        return min(self._packs_per_step, packs) * len(self._index.ids) / packs

    def batches(self) -> Iterator[Batch]:
        for epoch in range(self.epochs):
            steps_left = self.steps - epoch * self._steps_per_epoch
            order = permutation(self._index.packs, self._seed, epoch)
            order = order[: steps_left * self._packs_per_step]
            for start in range(0, len(order), _PACKS_PER_BATCH):
                packs = order[start : start + _PACKS_PER_BATCH].astype(np.int64)
                batch = self._rows(packs, epoch=epoch, first_place=start)
                self.sequences_dealt += batch.num_rows
                yield batch

    def _rows(self, packs: Array, *, epoch: int, first_place: int) -> Batch:
        """A row for each sequence of `packs`, which stand from `first_place` in the epoch."""
        index = self._index
        sizes = index.offsets[packs + 1] - index.offsets[packs]
        members = ranges(index.offsets[packs], sizes)
        places = np.repeat(first_place + np.arange(len(packs)), sizes)
        step, rank = step_and_rank(places, self._ranks, self._packs_per_step)
        columns = {
            "step": step + epoch * self._steps_per_epoch,
            "epoch": np.full(len(members), epoch),
            "rank": rank,
            "pack": np.repeat(packs, sizes),
            "sample": index.ids[members].astype(np.int64),
            "length": index.lengths[members].astype(np.int64),
        }
        return ragged.batch_of(columns)


def _write(path: Path, batches: Iterable[Batch], seed: int) -> None:
    if is_url(path):
        with tempfile.TemporaryDirectory() as folder:
            _write(Path(folder, path.name), batches, seed)
            upload(Path(folder, path.name), path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix.lower()
    with written_whole(path) as temporary:
        if suffix == ".csv":
            _write_csv(temporary, batches)
        elif suffix in _JSON_SUFFIXES:
            _write_json_lines(temporary, batches)
        else:
            parquet.write(temporary, batches, PLANNED_METADATA | {"mlpack.seed": str(seed)})


def _write_csv(path: Path, batches: Iterable[Batch]) -> None:
    from pyarrow import csv

    options = csv.WriteOptions(include_header=False, batch_size=_ROWS_PER_CSV_WRITE)
    with path.open("wb") as file:
        for batch in map(marked_as_planned, batches):
            if file.tell() == 0:  # Arrow would put the names in quotes
                file.write(",".join(batch.schema.names).encode() + b"\n")
            csv.write_csv(batch, file, options)


def _write_json_lines(path: Path, batches: Iterable[Batch]) -> None:
    """Arrow has no JSON writer. Every value is an integer, so joining text is enough."""
    import pyarrow.compute as pc

    with path.open("wb") as file:
        for batch in batches:
            pieces = []
            before_key = "{"
            for name, column in ragged.columns_of(batch).items():
                pieces += [f'{before_key}"{name}":', column.cast(pa.string())]
                before_key = ","
            lines = pc.binary_join_element_wise(*pieces, f',"{PLANNED}":1}}\n', "")
            _validity, _offsets, characters = lines.buffers()
            file.write(characters[: pc.sum(pc.binary_length(lines)).as_py()])
