"""A trace: what one run consumed, as arrays sorted by step."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, distinct, ranges
from mlpack.errors import MlpackError, brief
from mlpack.files import natural_key
from mlpack.sequences import ragged
from mlpack.sequences.hashing import hash_sequences
from mlpack.sequences.ragged import Batch, Column
from mlpack.sources.packed import PackedData
from mlpack.traces.recorder import MARKER, whole_steps_end
from mlpack.traces.trace_files import NUMBERS, PLANNED, SHAPE, looks_like_trace, read_batches

RANK_FILE = re.compile(r"rank_([0-9]{1,9})\..*", re.IGNORECASE)
_NAMED = np.int64(-(2**63))  # the sign bit marks an id that is the hash of a name
_GROUP_MARKS = ", \u00a0\u202f"
_WHOLE_NUMBER = rf"^\+?([0-9]{{1,18}}|[0-9]{{1,3}}([{_GROUP_MARKS}][0-9]{{3}}){{1,5}})(\.0*)?$"
_DOTTED = r"^[0-9]{1,3}(\.[0-9]{3})+$"
_COLUMNS = ("step", "sample", "epoch", "rank", "pack", "length")


@dataclass(frozen=True)
class Trace:
    path: str
    step: Array
    sample: Array
    epoch: Array | None = None
    rank: Array | None = None
    pack: Array | None = None
    length: Array | None = None
    planned: bool = False
    names: list[tuple[Array, Column]] = field(default_factory=list)  # hashed ids, and their text

    def take(self, rows: Array | slice) -> Trace:
        present = {name: getattr(self, name) for name in _COLUMNS}
        return replace(
            self, **{name: column[rows] for name, column in present.items() if column is not None}
        )

    def name_of(self, sample: int) -> str:
        for hashed, text in self.names if sample < 0 else ():
            if len(found := np.flatnonzero(hashed == sample)):
                return repr(brief(text[int(found[0])].as_py(), 60))
        return str(sample)

    def in_step_order(self) -> Trace:
        trace = self._with_counting_steps()
        return (
            trace
            if (trace.step[1:] >= trace.step[:-1]).all()
            else trace.take(_grouping_order(trace.step))
        )

    def _with_counting_steps(self) -> Trace:
        """Some loaders start their steps again in each epoch."""
        if self.epoch is None or self.epoch.min() == self.epoch.max():
            return self
        first, later = (
            self.step[self.epoch == self.epoch.min()],
            self.step[self.epoch > self.epoch.min()],
        )
        if later.min() >= first.max() or later.min() > first.min() + 1:
            return self
        span = int(self.step.max()) - int(self.step.min()) + 1
        return replace(
            self, step=self.step + (self.epoch.astype(np.int64) - self.epoch.min()) * span
        )


def _grouping_order(step: Array) -> Array:
    least = int(step.min())
    if int(step.max()) - least < 2**16:  # NumPy sorts 16-bit keys by radix
        return np.argsort((step - least).astype(np.uint16), kind="stable")
    return np.argsort(step)


def read_trace(path: Path, packed: PackedData | None = None) -> Trace:
    files = run_files(path)
    names: list[tuple[Array, Column]] = []
    pieces = {file: list(_read_file(file, packed, names)) for file in files}
    pieces = {file: found for file, found in pieces.items() if found}
    if not pieces:
        raise MlpackError("the trace has no rows", "Check that the run recorded its steps.", path)
    if len(pieces) > 1:
        _require_one_run(path, pieces)
    planned = any(
        [piece.pop(PLANNED, None) is not None for found in pieces.values() for piece in found]
    )
    first_file, (first, *_) = next(iter(pieces.items()))
    for file, found in pieces.items():
        if any(set(piece) != set(first) for piece in found):
            cause = f"not all its rows have the columns that {first_file.name} starts with ({', '.join(first)})"
            raise MlpackError(cause, "Write the same columns in every row.", file)
    columns = {
        name: np.concatenate([piece.pop(name) for found in pieces.values() for piece in found])
        for name in list(first)
    }
    return Trace(str(path), planned=planned, names=names, **columns).in_step_order()


def run_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    entries = [
        entry
        for entry in sorted(path.iterdir(), key=natural_key)
        if not entry.name.startswith((".", "_"))
    ]
    if any(entry.is_dir() for entry in entries):
        raise _several_runs(path)
    is_table = re.compile(r".*\.(csv|tsv|jsonl|parquet)(\.gz)?", re.IGNORECASE).fullmatch
    return [
        entry
        for entry in entries
        if is_table(entry.name) or (entry.is_file() and looks_like_trace(entry))
    ]


def _several_runs(folder: Path) -> MlpackError:
    cause = "a folder is one run only if its files are named rank_<n>.* or hold different ranks"
    return MlpackError(cause, f"Name each run as its own argument: mlpack check {folder}/*", folder)


def _require_one_run(folder: Path, pieces: dict[Path, list[dict[str, Array]]]) -> None:
    if all(RANK_FILE.fullmatch(file.name) for file in pieces):
        return
    if not all("rank" in piece for found in pieces.values() for piece in found):
        raise _several_runs(folder)
    ranks = np.concatenate(
        [distinct(np.concatenate([piece["rank"] for piece in found])) for found in pieces.values()]
    )
    if len(distinct(ranks)) < len(ranks):
        raise _several_runs(folder)


def _read_file(
    file: Path, packed: PackedData | None, names: list[tuple[Array, Column]]
) -> Iterator[dict[str, Array]]:
    row, named_rank = 0, RANK_FILE.fullmatch(file.name)
    # A crash can tear the last step that the recorder wrote.
    end = whole_steps_end(file) if named_rank and (file.parent / MARKER).is_file() else None
    for batch in read_batches(file, end):
        columns = ragged.columns_of(batch)
        for name, column in columns.items():
            if column.null_count and name != PLANNED:
                place = f"row {row + np.argmax(ragged.to_numpy(column.is_null())) + 1}"
                raise MlpackError(f"{name} has no value", "Give it one in every row.", file, place)
        piece = {
            name: _numbers(columns[name], name, file, row) for name in NUMBERS if name in columns
        }
        piece |= {
            name: _ids(columns[name], name, file, row, names)
            for name in ("sample", "pack")
            if name in columns
        }
        if named_rank and "rank" not in piece:
            piece["rank"] = np.full(batch.num_rows, int(named_rank[1]), np.int32)
        rows = piece.pop("row", None)
        if "sample" not in piece:
            piece = _expand_packs(piece, batch, rows, packed, file)
        if PLANNED in columns and str(columns[PLANNED][0].as_py()).lower() in ("1", "true", "1.0"):
            piece[PLANNED] = np.ones(1)
        row += batch.num_rows
        yield piece


def _narrow(values: Array) -> Array:
    fits = values.min() >= -(2**31) and values.max() < 2**31
    return values.astype(np.int32 if fits else np.int64)


def _numbers(column: Column, name: str, file: Path, row: int) -> Array:
    try:
        values = ragged.to_numpy(
            column if pa.types.is_integer(column.type) else column.cast(pa.float64())
        )
    except pa.ArrowException as error:
        raise MlpackError(
            f"{name} does not hold numbers ({brief(error)})", SHAPE, file, f"from row {row + 1}"
        ) from None
    if name == "epoch" and values.dtype.kind == "f":
        values = np.floor(values)  # trainers often log the fraction of an epoch done
    least = -(2**40) if name == "step" else 0
    sound = (
        (values >= least)
        & (values < 2**40)
        & (values.dtype.kind != "f" or np.floor(values) == values)
    )
    if not sound.all():
        first = int(np.argmin(sound))
        cause = f"{name} is {values[first]}"
        raise MlpackError(
            cause, "Give a whole number from 0 to 2**40.", file, f"row {row + first + 1}"
        )
    return _narrow(values)


def _ids(
    column: Column, name: str, file: Path, row: int, names: list[tuple[Array, Column]]
) -> Array:
    """Ids that read as whole numbers are those numbers, in whatever type; other text is hashed."""
    import pyarrow.compute as pc

    if pa.types.is_uint64(column.type):
        return _narrow(ragged.to_numpy(column).view(np.int64))
    if pa.types.is_nested(column.type):
        raise MlpackError(f"{name} holds {brief(column.type)}", "Write one row a sequence.", file)
    if pa.types.is_floating(column.type) and not (abs(ragged.to_numpy(column)) < 2**53).all():
        raise MlpackError(
            f"{name} holds numbers too large to be exact", "Write ids as integers or text.", file
        )
    try:
        return _narrow(ragged.to_numpy(column.cast(pa.int64())))
    except pa.ArrowException:
        text = column.cast(pa.large_string(), safe=False)
    if (empty := ragged.to_numpy(pc.binary_length(text)) == 0).any():
        raise MlpackError(
            f"{name} has no value",
            "Give it one in every row.",
            file,
            f"row {row + np.argmax(empty) + 1}",
        )
    ids = hash_sequences(ragged.batch_of({"id": text})).view(np.int64) | _NAMED
    numeric = pc.match_substring_regex(text, _WHOLE_NUMBER)
    dotted = pc.match_substring_regex(text, _DOTTED)
    if (
        pc.any(dotted).as_py()
        and pc.all(pc.or_(dotted, numeric)).as_py()
        and not pc.all(dotted).as_py()
    ):
        first = int(np.argmax(ragged.to_numpy(dotted)))
        cause = (
            f"{name} {text[first].as_py()!r} is ambiguous: the point may mark thousands or decimals"
        )
        raise MlpackError(cause, "Write ids as plain digits.", file, f"row {row + first + 1}")
    digits = pc.replace_substring_regex(text.filter(numeric), rf"[+{_GROUP_MARKS}]|\.0*$", "")
    ids[ragged.to_numpy(numeric).astype(bool)] = ragged.to_numpy(digits.cast(pa.int64()))
    if name == "sample":
        names.append((ids, text))
    return ids


def _expand_packs(
    piece: dict[str, Array], batch: Batch, rows: Array | None, packed: PackedData | None, file: Path
) -> dict[str, Array]:
    """A vendor's loader knows only a file and a row."""
    if packed is None or rows is None:
        raise MlpackError(
            "its rows name packs by file and row", "Give the packed data with --packed.", file
        )
    index, encoded = packed.index, batch.column("file").cast(pa.string()).dictionary_encode()
    shard = np.array([_shard_number(name, packed, file) for name in encoded.dictionary.to_pylist()])
    shard = shard[ragged.to_numpy(encoded.indices)]
    packs = index.file_offsets[shard] + rows
    if (outside := packs >= index.file_offsets[shard + 1]).any():
        first = int(np.argmax(outside))
        cause = f"{packed.files[shard[first]].name} has no row {rows[first]}"
        raise MlpackError(
            cause, "Count rows from 0, and give the packed data that the run read.", file
        )
    sizes = index.offsets[packs + 1] - index.offsets[packs]
    piece = {
        name: np.repeat(values, sizes)
        for name, values in (piece | {"pack": packs}).items()
        if name != "length"
    }
    return piece | {"sample": index.ids[ranges(index.offsets[packs], sizes)]}


def _shard_number(name: str, packed: PackedData, file: Path) -> int:
    """By its name, wherever the run had the folder; or by its number in natural order."""
    wanted = PurePosixPath(name.replace("\\", "/"))
    numbers = packed.numbers_by_name.get(wanted.name, [])
    if len(numbers) > 1:
        numbers = [
            number for number in numbers if packed.files[number].parent.name == wanted.parent.name
        ]
    if not numbers and re.fullmatch(r"[0-9]{1,9}", name) and int(name) < len(packed.files):
        numbers = [int(name)]
    if len(numbers) != 1:
        cause = f"it names the file {brief(name)!r}, which is not one of {packed.name}"
        raise MlpackError(cause, "Give the packed data that the run read.", file)
    return numbers[0]
