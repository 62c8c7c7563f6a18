"""NumPy's `.npy` files. A matrix holds token ids, with one sequence per row."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import IO, NamedTuple

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError, brief
from mlpack.formats.containers.container import RESTORE, Container
from mlpack.formats.damage import explaining_damage
from mlpack.formats.input_file import InputFile
from mlpack.formats.part import Part, parts_by_rows
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import TOKENS
from mlpack.sequences.ragged import BATCH_VALUES, Batch
from mlpack.storage import PathLike, locate

MAGIC = b"\x93NUMPY"
# Where each column has a file of its own, these would otherwise pass for more shards of tokens.
_OTHER_COLUMN = re.compile(
    r"(?<![a-z])(labels?|masks?|weights|(position|segment|token_type)_ids)(?![a-z])", re.IGNORECASE
)
_NAME_OF_LENGTHS = re.compile(r"length|(?<![a-z])(seq)?(lens?|sizes?|counts?|n|num)(?![a-z])", re.I)
_NAME_OF_TOKENS = re.compile(r"(?<![a-z])(tok(en(s|ized)?)?|ids)(?![a-z])", re.I)
_NAME_OF_SPLIT = re.compile(r"(?<![a-z])(train|val)(?![a-z])", re.I)
# In text, more ids than this share are so high. Few data sets have as many sequences so long.
_HIGH_ID = 10_000
_SHARE_OF_HIGH_IDS = 0.05


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool  # Fortran's order
    dtype: np.dtype
    first_byte: int  # of the values

    @property
    def values(self) -> int:
        return math.prod(self.shape)


def read_header(file: InputFile) -> NpyHeader:
    """Of a file that holds one whole array of numbers, and nothing else. It never unpickles."""
    header = _parse_header(file)
    if header.dtype.hasobject:
        cause = "it holds pickled objects, as NeMo's older packs do, and loading those can run code"
        remedy = "Where you trust the file, load it and save its rows as Parquet."
        raise MlpackError(cause, remedy, file.path)
    if header.dtype.kind not in "iuf":
        cause = f"it holds {brief(header.dtype)} of shape {header.shape}"
        raise MlpackError(cause, "Save an array of whole numbers.", file.path)
    expected = header.first_byte + header.values * header.dtype.itemsize
    if file.size != expected:
        cause = (
            f"an array of shape {header.shape} needs {expected:,} bytes, "
            f"but the file has {file.size:,}"
        )
        remedy = RESTORE if file.size < expected else "Save each array in a file of its own."
        raise MlpackError(cause, remedy, file.path, f"byte {min(expected, file.size)}")
    return header


def load(path: PathLike) -> Array:
    with InputFile(path) as file:
        header = read_header(file)
        values = file.array_at(header.first_byte, header.values, header.dtype)
    return values.reshape(header.shape, order="F" if header.by_column else "C")


def holds_tokens(head: bytes) -> bool:
    """A single column is one of lengths, since no data set has one token in every sequence."""
    try:
        header = _parse_header(io.BytesIO(head))
    except ValueError:
        return False
    is_matrix = len(header.shape) == 2 and header.shape[1] > 1
    return is_matrix or header.dtype.hasobject  # pickled rows are claimed, to be refused


def parts(path: str) -> list[Part]:
    if other := _OTHER_COLUMN.search(locate(path).stem):
        cause = f"a matrix in a .npy is read as token ids, but this one is named {other[0]!r}"
        remedy = "Save the columns together, as Parquet or HDF5. If these are token ids, rename it."
        raise MlpackError(cause, remedy, path)
    with InputFile(path) as file:
        rows, _ = read_header(file).shape
        return parts_by_rows(path, CONTAINER.name, rows=rows, file_bytes=file.size)


def read(part: Part) -> Iterator[Batch]:
    with InputFile(part.path) as file:
        header = read_header(file)
        rows, width = header.shape
        end = rows if part.stop is None else part.stop
        batch_rows = max(1, BATCH_VALUES // width)
        for start in range(part.start, end, batch_rows):
            matrix = _read_rows(file, header, start, count=min(batch_rows, end - start))
            yield ragged.batch_of({TOKENS: ragged.from_matrix(matrix)})


def doubts(paths: list[Path]) -> Iterator[str]:
    """Lengths and a stream of tokens are both one run of numbers. Their shape says which."""
    for path in paths:
        with explaining_damage(path), InputFile(path) as file:
            if file.bytes_at(0, min(file.size, len(MAGIC))) != MAGIC:
                continue
            file.seek(0)
            header = read_header(file)
            first = file.array_at(header.first_byte, min(header.values, BATCH_VALUES), header.dtype)
        is_one_row = len(header.shape) == 2 and header.shape[0] == 1 < header.shape[1]
        is_lengths = header.shape[1:] in ((), (1,))
        if is_lengths and _seems_tokens(path, first):
            yield (
                f"{path.name} has one dimension, as lengths do, but it seems to hold token ids "
                "(save those with a row for each sequence)"
            )
        elif is_one_row and not _seems_tokens(path, first):
            yield (
                f"{path.name} has one row, as a sequence of tokens does, but it may hold lengths "
                "(save those in one dimension)"
            )


def _seems_tokens(path: Path, values: Array) -> bool:
    if _NAME_OF_LENGTHS.search(path.stem):
        return False
    is_bytes = values.dtype == np.uint8
    is_nanogpts = values.dtype == np.uint16 and _NAME_OF_SPLIT.search(path.stem) is not None
    is_named = _NAME_OF_TOKENS.search(path.stem) is not None
    is_wide = np.count_nonzero(values >= _HIGH_ID) > _SHARE_OF_HIGH_IDS * len(values)
    return is_named or is_bytes or is_nanogpts or bool(is_wide)


def _parse_header(file: IO[bytes] | InputFile) -> NpyHeader:
    major, _ = np.lib.format.read_magic(file)
    # Version 3 differs from 2 only in the encoding of field names, which numbers do not have.
    parse = (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )
    try:
        shape, by_column, dtype = parse(file)
    except (SyntaxError, TokenError, TypeError) as error:
        raise ValueError(f"its header is not valid: {error}") from None
    return NpyHeader(shape, by_column, dtype, first_byte=file.tell())


def _read_rows(file: InputFile, header: NpyHeader, start: int, count: int) -> Array:
    rows, width = header.shape
    itemsize = header.dtype.itemsize
    if not header.by_column:
        first_byte = header.first_byte + start * width * itemsize
        return file.array_at(first_byte, count * width, header.dtype).reshape(count, width)
    first_bytes = header.first_byte + (np.arange(width) * rows + start) * itemsize
    return np.stack(
        [file.array_at(first, count, header.dtype) for first in first_bytes.tolist()], axis=1
    )


CONTAINER = Container(
    name="npy",
    title="a .npy matrix of token ids",
    has_signature=holds_tokens,
    split=parts,
    read=read,
    doubts=doubts,
)
