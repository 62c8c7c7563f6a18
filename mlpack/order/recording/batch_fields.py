"""Take the ids and the other columns out of a batch, whatever its type."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError, brief
from mlpack.order.recording.csv_rows import flat

Field = str | int | Callable[[Any], Any]  # a key, or a function of a batch
_PACK_INFO = "packing"  # the key under which mlpack's collators describe a batch


def read_batch(
    batch: Any, ids: Field | None, columns: Mapping[str, Field | None]
) -> tuple[Array, dict[str, Any]]:
    """The batch's ids, and its values for each column. A column whose field is None gets None."""
    values: dict[str, Any] = {}
    if ids is not None:
        samples = _select(batch, ids, "`ids`")
    elif isinstance(batch, Mapping) and hasattr(batch.get(_PACK_INFO), "sample_ids"):
        info = batch[_PACK_INFO]
        samples = info.sample_ids
        values = {"pack": info.pack_ids, "length": info.lengths}
        values |= getattr(info, "trace_columns", {})
    elif _is_list_of_ids(batch):
        samples = batch
    else:
        remedy = "Pass `ids`: the key of the samples' ids, or a function of a batch."
        raise MlpackError(f"a batch is {_described(batch)}, and not a list of ids", remedy)
    for name, field in columns.items():
        values[name] = None if field is None else _select(batch, field, f"`columns` ({name})")
    return flat(samples), values


def _select(batch: Any, field: Field, argument: str) -> Any:
    if callable(field):
        return field(batch)
    is_list_of_rows = isinstance(batch, list | tuple) and all(
        isinstance(row, Mapping) for row in batch
    )
    if is_list_of_rows and isinstance(field, str):
        return [_select(row, field, argument) for row in batch]
    try:
        return batch[field]
    except (LookupError, TypeError, ValueError):
        if isinstance(field, str) and not isinstance(batch, Mapping) and hasattr(batch, field):
            return getattr(batch, field)
        cause = f"{argument} is {field!r}, but a batch is {_described(batch)}"
        raise MlpackError(cause, "Give one of its keys, or a function of a batch.") from None


def _is_list_of_ids(batch: Any) -> bool:
    if isinstance(batch, list | tuple | range):
        return all(isinstance(item, int | str | bytes | np.integer) for item in batch)
    if hasattr(batch, "ndim"):
        return batch.ndim <= 1 and flat(batch).dtype.kind in "iuSU"
    return isinstance(batch, int)


def _described(batch: Any) -> str:
    kind = f"of type {type(batch).__name__}"
    if isinstance(batch, Mapping):
        return f"{kind}, with the keys {brief(', '.join(map(str, batch)))}"
    return kind
