"""Repeat sequences by reference offsets, as Paddle's `sequence_expand` does."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mlpack.common.arrays import Array, on_host, ranges, row_of_value
from mlpack.common.errors import MlpackError


def sequence_expand(
    x: Any, reference_offsets: ArrayLike, x_offsets: ArrayLike | None = None
) -> Any:
    """Repeat sequence `i` of `x` as many times as reference sequence `i` is long, which may be 0.

    Without `x_offsets` each row of `x` is a sequence, which turns per-sequence values into
    per-token ones. `x` may be a NumPy array or a tensor; gradients flow back through the result.
    """
    if not hasattr(x, "shape"):
        x = np.asarray(x)
    reference = _checked_offsets(reference_offsets, "reference_offsets")
    own = np.arange(len(x) + 1) if x_offsets is None else _checked_offsets(x_offsets, "x_offsets")
    if len(own) != len(reference) or own[-1] != len(x):
        raise MlpackError(
            f"`x` has {len(x)} rows, which its offsets put in {len(own) - 1} sequences ending at "
            f"{own[-1]}, and the reference has {len(reference) - 1} sequences",
            "Make these agree.",
        )
    sequences = row_of_value(reference)
    if x_offsets is None:
        return x[sequences]
    return x[ranges(own[sequences], np.diff(own)[sequences])]


def _checked_offsets(given: ArrayLike, name: str) -> Array:
    offsets = on_host(given)
    are_integers = offsets.ndim == 1 and offsets.size > 0 and offsets.dtype.kind in "iu"
    if not are_integers or offsets[0] != 0 or (offsets[1:] < offsets[:-1]).any():
        remedy = "Give whole numbers that start at 0 and never fall."
        raise MlpackError(f"`{name}` are not offsets", remedy)
    return offsets.astype(np.int64)
