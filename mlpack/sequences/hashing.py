"""A 64-bit hash of each sequence over all its fields, the same in every format.

It finds accidents and careless edits; it is not cryptographic. Manifests store sums of these
hashes, so their values can never change.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, scramble
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch, Column

_NULL = np.uint64(0xA5A5A5A5A5A5A5A5)  # stands for a missing value
# A digest is two sums in one integer. The bits between them take the lower one's carries.
_UPPER_BITS = 64
_LOWER_BITS = 40


def hash_sequences(batch: Batch, names: Iterable[str] | None = None) -> Array:
    """One hash per row, over the named columns or else all."""
    if names is None:
        names = batch.schema.names
    return _combine({name: batch.column(name) for name in names}, batch.num_rows)


def digest_of(hashes: Array) -> int:
    """Digests add up: that of a data set is the sum of its batches' digests, in any order."""
    upper = int(hashes.sum(dtype=np.uint64))
    lower = int(scramble(hashes).sum(dtype=np.uint64)) % 2**_LOWER_BITS
    return (upper << _UPPER_BITS) + lower


def format_digest(digest: int) -> str:
    upper = (digest >> _UPPER_BITS) % 2**_UPPER_BITS
    lower = digest % 2**_LOWER_BITS
    return f"{upper:016x}{lower:010x}"


def _combine(fields: dict[str, Column], rows: int) -> Array:
    total = np.zeros(rows, np.uint64)
    for name, column in fields.items():
        salt = np.frombuffer(hashlib.blake2b(name.encode(), digest_size=8).digest(), "<u8")
        integers = as_integers(column).astype(np.uint64)
        # A field that is null counts as one that is absent.
        total += np.where(integers == _NULL, np.uint64(0), scramble(integers + salt))
    return total


def as_integers(column: Column) -> Array:
    """One integer per row, equal wherever the values are."""
    if pa.types.is_null(column.type):
        return np.full(len(column), _NULL)
    if not column.null_count:
        return _present_as_integers(column)
    integers = np.full(len(column), _NULL)
    present = ragged.to_numpy(column.is_valid()).astype(bool)
    integers[present] = _present_as_integers(column.drop_null()).astype(np.uint64)
    return integers


def _present_as_integers(column: Column) -> Array:
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return ragged.to_numpy(column)
    if pa.types.is_floating(kind):
        return _floats_as_integers(ragged.to_numpy(column).astype(np.float64))
    if pa.types.is_temporal(kind) and kind.bit_width <= 64:
        return ragged.to_numpy(column.view(pa.int64() if kind.bit_width == 64 else pa.int32()))
    if pa.types.is_dictionary(kind):
        return as_integers(column.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return as_integers(column.storage)
    if pa.types.is_struct(kind):
        return _combine(dict(zip(kind.names, column.flatten(), strict=True)), len(column))
    return _hash_variable_size(column)


def _floats_as_integers(values: Array) -> Array:
    """A whole number is itself, since JSON's 1 may be stored as 1.0. Any other is its bits."""
    is_whole = (np.floor(values) == values) & (abs(values) < 2**63)
    whole = np.where(is_whole, values, 0).astype(np.int64)
    return np.where(is_whole, whole, values.view(np.int64))


def _hash_variable_size(column: Column) -> Array:
    """Lists and maps by their items; text, bytes and decimals by their bytes."""
    from mlpack.sequences.kernels import hash_rows

    if pa.types.is_map(column.type):
        entry = pa.struct([column.type.key_field, column.type.item_field])
        column = column.view(pa.list_(entry))
    if ragged.is_list(column.type):
        values, offsets = ragged.split(column)
        return hash_rows(as_integers(values), offsets)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.large_string())
    column = column.cast(pa.large_binary())
    _validity, offset_buffer, content = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(column) + 1, 8 * column.offset).copy()
    return hash_rows(np.frombuffer(content or b"", np.uint8), offsets)
