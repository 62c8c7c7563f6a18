"""Read one run's file, or its folder of files, into a `Trace`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, distinct
from mlpack.common.errors import MlpackError, brief
from mlpack.formats.text_files.csv_table import tidy_name
from mlpack.order.recording.recorded_files import MARKER, whole_steps_end
from mlpack.order.traces.columns import StoredColumn
from mlpack.order.traces.file_column import FileColumn, encode_files, join_files
from mlpack.order.traces.files import MAX_ROWS, NUMBER_COLUMNS, PLANNED, read_batches, stated_rows
from mlpack.order.traces.folders import rank_in_name, run_files, several_runs
from mlpack.order.traces.pack_rows import one_row_per_sample, pack_numbers
from mlpack.order.traces.trace import SampleNames, Trace
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed.data import PackedData
from mlpack.storage import is_file

_TRUE = ("1", "1.0", "true")
_COVARIATE = "covariate "  # before a name, so that it cannot clash with the trace's own columns


@dataclass(frozen=True)
class _Piece:
    """One batch of one file, checked and converted."""

    file: Path
    columns: dict[str, Array]
    offsets: Array | None
    files: FileColumn | None
    names: SampleNames | None
    planned: bool


class _Request(NamedTuple):
    packed: PackedData | None
    covariates: list[str]
    is_blend: bool


def read_trace(
    path: Path,
    packed: PackedData | None = None,
    covariates: Collection[str] = (),
    *,
    is_blend: bool = False,
) -> Trace:
    """`packed` is needed only for a trace that names packs by file and row.

    The column `source` may mean anything, so it is read only for a blend.
    """
    extra = [tidy_name(name) for name in covariates]
    pieces = _read_pieces(path, _Request(packed, extra, is_blend))
    if not pieces:
        raise MlpackError("the trace has no rows", "Check that the run recorded its steps.", path)
    if not _is_one_run(pieces):
        raise several_runs(path)
    _require_same_columns(pieces)
    columns = {}
    for name in list(pieces[0].columns):
        # Each piece lets go of its part, so that the trace is never in memory twice.
        columns[name] = np.concatenate([piece.columns.pop(name) for piece in pieces])
    files = _files_of(pieces)
    trace = Trace(
        path=str(path),
        offset=_offsets_of(pieces),
        file=None if files is None else files.codes,
        file_names=() if files is None else files.names,
        covariates={name: columns.pop(_COVARIATE + name) for name in dict.fromkeys(extra)},
        index_epochs=None,
        index_documents=None,
        piece_of=None,
        planned=any(piece.planned for piece in pieces),
        names=[piece.names for piece in pieces if piece.names is not None],
        **columns,
    )
    return trace.in_step_order()


def _read_pieces(path: Path, request: _Request) -> list[_Piece]:
    files = run_files(path)
    # A small Parquet file can hold billions of rows, so its word is taken before any is read.
    _require_within_limit(sum(map(stated_rows, files)), path)
    pieces = []
    rows = 0
    for file in files:
        for piece in _read_file(file, request):
            rows += len(piece.columns["step"])
            _require_within_limit(rows, path)
            pieces.append(piece)
    return pieces


def _require_within_limit(rows: int, path: Path) -> None:
    if rows > MAX_ROWS:
        cause = f"the trace has at least {rows:,} rows, and the limit for one run is {MAX_ROWS:,}"
        raise MlpackError(cause, "Give the first steps of each run.", path)


def _offsets_of(pieces: list[_Piece]) -> Array | None:
    parts = [piece.offsets for piece in pieces if piece.offsets is not None]
    return np.concatenate(parts) if len(parts) == len(pieces) else None


def _files_of(pieces: list[_Piece]) -> FileColumn | None:
    parts = [piece.files for piece in pieces if piece.files is not None]
    return join_files(parts) if len(parts) == len(pieces) else None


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


def _read_file(file: Path, request: _Request) -> Iterator[_Piece]:
    # A crash can tear the last step that the recorder wrote.
    is_recorded = rank_in_name(file) is not None and is_file(file.parent / MARKER)
    end = whole_steps_end(file) if is_recorded else None
    first_row = 0
    extra = [*request.covariates, "source"] if request.is_blend else request.covariates
    for batch in read_batches(file, end, extra):
        yield _convert(batch, request, file=file, first_row=first_row)
        first_row += batch.num_rows


def _convert(batch: Batch, request: _Request, *, file: Path, first_row: int) -> _Piece:
    packed = request.packed
    stored = {
        name: StoredColumn(name=name, cells=cells, file=file, first_row=first_row)
        for name, cells in ragged.columns_of(batch).items()
        if name != PLANNED
    }
    for name, column in stored.items():
        is_optional = name == "offset" or (name == "file" and "sample" in stored)
        if not is_optional:
            column.require_no_nulls()

    columns = {name: stored[name].as_numbers() for name in NUMBER_COLUMNS if name in stored}
    named_rank = rank_in_name(file)
    if named_rank is not None and "rank" not in columns:
        columns["rank"] = np.full(batch.num_rows, named_rank, np.int32)

    if request.is_blend:
        if "source" not in stored or "sample" not in stored:
            cause = "the trace of a blend needs the columns sample and source"
            remedy = "Record each sample's set as its place among `packed`, from 0."
            raise MlpackError(cause, remedy, file)
        columns["source"] = stored["source"].as_numbers()

    for name in request.covariates:
        if name not in stored:
            remedy = "Record it for every sample, or leave it out of `covariates`."
            raise MlpackError(f"it has no column {brief(name)!r}", remedy, file)
        columns[_COVARIATE + name] = stored[name].as_covariate()

    names = None
    offsets = None
    files = None
    if "sample" in stored:
        samples = stored["sample"].as_ids()
        columns["sample"] = samples.values
        if samples.text is not None:
            names = SampleNames(samples.values, samples.text)
        if "pack" in stored:
            columns["pack"] = stored["pack"].as_ids().values
        if "offset" in stored:
            offsets = stored["offset"].as_offsets()
        if "file" in stored:
            files = encode_files(stored["file"].cells)
        columns.pop("row", None)
    elif packed is None:
        cause = "its rows name packs by file and row"
        raise MlpackError(cause, "Give the packed data with `packed`.", file)
    else:
        columns["pack"] = pack_numbers(stored["file"].cells, columns.pop("row"), packed, file)
        columns = one_row_per_sample(columns, packed)
        offsets = columns.pop("offset", None)
    return _Piece(
        file=file,
        columns=columns,
        offsets=offsets,
        files=files,
        names=names,
        planned=_says_planned(batch),
    )


def _says_planned(batch: Batch) -> bool:
    if PLANNED not in batch.schema.names:
        return False
    return str(batch.column(PLANNED)[0].as_py()).lower() in _TRUE
