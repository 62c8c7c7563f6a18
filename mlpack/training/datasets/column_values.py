"""How a column's values reach a collator: the same from `PackedDataset` as from plain rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import IGNORED_LABEL, Role
from mlpack.sequences.ragged import Column


def as_numbers(name: str, values: Column) -> Array:
    """A null is no target: 0 in a mask or a type without negatives, and else -100.

    A weight has no such value, so there it is NaN.
    """
    filler: float = IGNORED_LABEL
    if name in Role.LOSS_WEIGHTS.value:
        values = values.cast(pa.float64())
        filler = np.nan
    is_signed = pa.types.is_floating(values.type) or pa.types.is_signed_integer(values.type)
    if name in Role.LOSS_MASK.value or not is_signed:
        filler = 0
    if values.null_count:
        values = values.fill_null(pa.scalar(filler).cast(values.type))
    return ragged.to_numpy(values)


def as_objects(values: Iterable[Any]) -> Array:
    """For lists, text and bytes: one Python value in each slot."""
    return np.fromiter(values, object)
