"""Read one run's file, or its folder of files, into a `Trace`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlpack.arrays import Array, distinct
from mlpack.errors import MlpackError
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed import PackedData
from mlpack.traces.columns import StoredColumn
from mlpack.traces.folders import rank_in_name, run_files, several_runs
from mlpack.traces.pack_rows import one_row_per_sample, pack_numbers
from mlpack.traces.recorded_files import MARKER, whole_steps_end
from mlpack.traces.trace import SampleNames, Trace
from mlpack.traces.trace_files import NUMBER_COLUMNS, PLANNED, read_batches

_TRUE = ("1", "1.0", "true")


@dataclass(frozen=True)
class _Piece:
    """One batch of one file, checked and converted."""

    file: Path
    columns: dict[str, Array]
    names: SampleNames | None
    planned: bool


def read_trace(path: Path, packed: PackedData | None = None) -> Trace:
    """`packed` is needed only for a trace that names packs by file and row."""
    pieces = [piece for file in run_files(path) for piece in _read_file(file, packed)]
    if not pieces:
        raise MlpackError("the trace has no rows", "Check that the run recorded its steps.", path)
    if not _is_one_run(pieces):
        raise several_runs(path)
    _require_same_columns(pieces)
    columns = {}
    for name in list(pieces[0].columns):
        # Each piece lets go of its part, so that the trace is never in memory twice.
        columns[name] = np.concatenate([piece.columns.pop(name) for piece in pieces])
    trace = Trace(
        path=str(path),
        planned=any(piece.planned for piece in pieces),
        names=[piece.names for piece in pieces if piece.names is not None],
        **columns,
    )
    return trace.in_step_order()


def _is_one_run(pieces: list[_Piece]) -> bool:
    """Several files are one run if they are named by rank, or if no rank is in two of them."""
    files = {piece.file for piece in pieces}
    if len(files) == 1 or all(rank_in_name(file) is not None for file in files):
        return True
    file_of_rank: dict[int, Path] = {}
    for piece in pieces:
        if "rank" not in piece.columns:
            return False
        for rank in distinct(piece.columns["rank"]).tolist():
            if file_of_rank.setdefault(rank, piece.file) != piece.file:
                return False
    return True


def _require_same_columns(pieces: list[_Piece]) -> None:
    first = pieces[0]
    for piece in pieces:
        if piece.columns.keys() != first.columns.keys():
            listed = ", ".join(first.columns)
            cause = f"not all its rows have the columns that {first.file.name} starts with"
            remedy = "Write the same columns in every row."
            raise MlpackError(f"{cause} ({listed})", remedy, piece.file)


def _read_file(file: Path, packed: PackedData | None) -> Iterator[_Piece]:
    # A crash can tear the last step that the recorder wrote.
    is_recorded = rank_in_name(file) is not None and (file.parent / MARKER).is_file()
    end = whole_steps_end(file) if is_recorded else None
    first_row = 0
    for batch in read_batches(file, end):
        yield _convert(batch, file=file, first_row=first_row, packed=packed)
        first_row += batch.num_rows


def _convert(batch: Batch, *, file: Path, first_row: int, packed: PackedData | None) -> _Piece:
    stored = {
        name: StoredColumn(name=name, cells=cells, file=file, first_row=first_row)
        for name, cells in ragged.columns_of(batch).items()
        if name != PLANNED
    }
    for column in stored.values():
        column.require_no_nulls()

    columns = {name: stored[name].as_numbers() for name in NUMBER_COLUMNS if name in stored}
    named_rank = rank_in_name(file)
    if named_rank is not None and "rank" not in columns:
        columns["rank"] = np.full(batch.num_rows, named_rank, np.int32)

    names = None
    if "sample" in stored:
        samples = stored["sample"].as_ids()
        columns["sample"] = samples.values
        if samples.text is not None:
            names = SampleNames(samples.values, samples.text)
        if "pack" in stored:
            columns["pack"] = stored["pack"].as_ids().values
        columns.pop("row", None)
    elif packed is None:
        cause = "its rows name packs by file and row"
        raise MlpackError(cause, "Give the packed data with `packed`.", file)
    else:
        columns["pack"] = pack_numbers(stored["file"].cells, columns.pop("row"), packed, file)
        columns = one_row_per_sample(columns, packed)
    return _Piece(file=file, columns=columns, names=names, planned=_says_planned(batch))


def _says_planned(batch: Batch) -> bool:
    if PLANNED not in batch.schema.names:
        return False
    return str(batch.column(PLANNED)[0].as_py()).lower() in _TRUE
