"""Data that is no file: an Arrow table, or a Hugging Face `Dataset`."""

from __future__ import annotations

import os
import secrets
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array
from mlpack.errors import MlpackError
from mlpack.formats import reading
from mlpack.formats.batches import BATCH_BYTES
from mlpack.places import is_url
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.sequences.stacked import Stacked, merged, take_ascending
from mlpack.sequences.unpad import Origin, StoredRows
from mlpack.sources.source import inspect_unpacked

NAME = "the dataset"  # stands for a path in messages

Table = Any  # pyarrow.Table or datasets.Dataset; neither ships types that we can rely on


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike) or (not _is_table(data) and is_url(data))


def read_rows(table: Table, tokens: str) -> Iterator[StoredRows]:
    """Like `read_unpacked`. A `Dataset` gives the rows that it shows, in that order."""
    if not _is_table(table):
        cause = f"this is a {type(table).__name__}, not a Hugging Face Dataset or an Arrow table"
        remedy = "Give one split of a DatasetDict. For files, or data that streams, use `pack`."
        raise MlpackError(cause, remedy)
    stored = _dataset_batches(table) if is_dataset(table) else table.to_batches()
    for row, batch in reading.checked(merged(stored, BATCH_BYTES), NAME):
        yield inspect_unpacked(batch, tokens, Origin(NAME, first_row=row, is_records=False))


def like(original: Table, packs: pa.Table) -> Table:
    """`packs`, as the type of `original`."""
    if not is_dataset(original):
        return packs
    from mlpack.sources.guarded_dataset import DatasetOfPacks  # it imports `datasets`

    # Without a fingerprint, all the content would be hashed to make one.
    return DatasetOfPacks(packs, fingerprint=secrets.token_hex(8))


def _is_table(data: object) -> bool:
    return isinstance(data, pa.Table) or is_dataset(data)


def is_dataset(data: object) -> bool:
    """Whoever has one has imported the library, which is slow to load and may be absent."""
    datasets = sys.modules.get("datasets")
    return datasets is not None and isinstance(data, datasets.Dataset)


def _dataset_batches(dataset: Any) -> Iterator[Batch] | list[Batch]:
    if dataset.format["type"] == "custom":
        cause = "it has a transform, which changes its rows only as each is read"
        raise MlpackError(
            cause, "Apply it with `map`, or remove it with `with_format(None)`.", NAME
        )
    batches = dataset.data.table.to_batches()
    # `select`, `filter` and `shuffle` leave the table as it is. Only this says what they chose.
    if dataset._indices is None or not len(dataset):
        return batches if len(dataset) else []
    chosen = ragged.to_numpy(dataset._indices.column(0).combine_chunks())
    return _chosen_rows(batches, chosen.astype(np.int64))


def _chosen_rows(batches: list[Batch], rows: Array) -> Iterator[Batch]:
    if 2 * len(rows) < sum(map(len, batches)):  # the rows that are left out are never read
        distinct_rows, rows = np.unique(rows, return_inverse=True)
        batches = list(take_ascending(batches, distinct_rows))
    stacked = Stacked(batches)
    blocks = min(len(rows), 1 + stacked.nbytes // BATCH_BYTES)
    return map(stacked.take, np.array_split(rows, blocks))
