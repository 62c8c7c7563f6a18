"""A 64-bit hash of each sequence over all its fields, the same in every format. It is not cryptographic."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, scramble
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch, Column

_NULL = np.uint64(0xA5A5A5A5A5A5A5A5)


def hash_sequences(batch: Batch, names: Iterable[str] | None = None) -> Array:
    names = batch.schema.names if names is None else names
    return _combine({name: batch.column(name) for name in names}, batch.num_rows)


def digest_of(hashes: Array) -> int:
    """Digests add up: that of a data set is the sum of its batches' digests, in any order."""
    return (int(hashes.sum(dtype=np.uint64)) << 64) + int(
        scramble(hashes).sum(dtype=np.uint64)
    ) % 2**40


def format_digest(digest: int) -> str:
    return f"{(digest >> 64) % 2**64:016x}{digest % 2**40:010x}"


def _combine(fields: dict[str, Column], rows: int) -> Array:
    total = np.zeros(rows, np.uint64)
    for name, column in fields.items():
        salt = np.frombuffer(hashlib.blake2b(name.encode(), digest_size=8).digest(), "<u8")
        integers = _as_integers(column).astype(np.uint64)
        total += scramble(integers + salt) * (integers != _NULL)  # a null field is the same as none
    return total


def _as_integers(column: Column) -> Array:
    """One integer a row, equal wherever the values are."""
    if pa.types.is_null(column.type):
        return np.full(len(column), _NULL)
    if not column.null_count:
        return _of_valid(column)
    integers = np.full(len(column), _NULL)
    integers[ragged.to_numpy(column.is_valid()).astype(bool)] = _of_valid(
        column.drop_null()
    ).astype(np.uint64)
    return integers


def _of_valid(column: Column) -> Array:
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return ragged.to_numpy(column)
    if pa.types.is_floating(kind):
        values = ragged.to_numpy(column).astype(np.float64)
        whole = (np.floor(values) == values) & (
            abs(values) < 2**63
        )  # JSON's 1 may be stored as 1.0
        return np.where(whole, np.where(whole, values, 0).astype(np.int64), values.view(np.int64))
    if pa.types.is_temporal(kind) and kind.bit_width <= 64:
        return ragged.to_numpy(column.view(pa.int64() if kind.bit_width == 64 else pa.int32()))
    if pa.types.is_dictionary(kind):
        return _as_integers(column.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return _as_integers(column.storage)
    if pa.types.is_struct(kind):
        return _combine(dict(zip(kind.names, column.flatten(), strict=True)), len(column))
    return _of_ragged(column)


def _of_ragged(column: Column) -> Array:
    from mlpack.sequences.kernels import hash_rows

    if pa.types.is_map(column.type):
        column = column.view(pa.list_(pa.struct([column.type.key_field, column.type.item_field])))
    if ragged.is_list(column.type):
        values, offsets = ragged.split(column)
        return hash_rows(_as_integers(values), offsets)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.large_string())
    column = column.cast(pa.large_binary())
    _, ends, text = column.buffers()
    offsets = np.frombuffer(ends, np.int64, len(column) + 1, column.offset * 8).copy()
    return hash_rows(np.frombuffer(text or b"", np.uint8), offsets)
