"""How a column's values reach a collator: the same from `PackedDataset` as from plain rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array
from mlpack.sequences import ragged
from mlpack.sequences.layout import IGNORED_LABEL, Role
from mlpack.sequences.ragged import Column

_ZERO_IF_NULL = (*Role.LOSS_MASK.value, *Role.LOSS_WEIGHTS.value)


def as_numbers(name: str, values: Column) -> Array:
    """A null is no target: 0 in a mask, a weight or a type without negatives, and else -100."""
    if values.null_count:
        is_signed = pa.types.is_floating(values.type) or pa.types.is_signed_integer(values.type)
        filler = IGNORED_LABEL if is_signed and name not in _ZERO_IF_NULL else 0
        values = values.fill_null(pa.scalar(filler).cast(values.type))
    return ragged.to_numpy(values)


def as_objects(values: Iterable[Any]) -> Array:
    """For lists, text and bytes: one Python value in each slot."""
    return np.fromiter(values, object)
