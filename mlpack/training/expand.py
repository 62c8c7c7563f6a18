"""Repeat sequences by reference offsets, as Paddle's `sequence_expand` does."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlpack.arrays import Array, ranges, row_of_value
from mlpack.errors import MlpackError


def sequence_expand(x: Any, reference_offsets: Any, x_offsets: Any = None) -> Any:
    """Repeat sequence `i` of `x` as many times as reference sequence `i` is long, which may be 0.

    Without `x_offsets` each row of `x` is a sequence, which turns per-sequence values into per-token ones.
    `x` may be a NumPy array or a tensor; gradients flow back through the one gather.
    """
    x = x if hasattr(x, "shape") else np.asarray(x)
    reference = _offsets(reference_offsets, "reference_offsets")
    own = np.arange(len(x) + 1) if x_offsets is None else _offsets(x_offsets, "x_offsets")
    if len(own) != len(reference) or own[-1] != len(x):
        cause = f"x has {len(x)} rows, which its offsets put in {len(own) - 1} sequences ending at {own[-1]}"
        raise MlpackError(
            f"{cause}, and the reference has {len(reference) - 1} sequences", "Make these agree."
        )
    rows = row_of_value(reference)
    if x_offsets is not None:
        rows = ranges(own[rows], own[rows + 1] - own[rows])
    return x[rows]


def _offsets(given: Any, name: str) -> Array:
    offsets = np.asarray(given.cpu() if hasattr(given, "cpu") else given)
    sound = offsets.ndim == 1 and offsets.dtype.kind in "iu" and len(offsets) and offsets[0] == 0
    if not sound or (offsets[1:] < offsets[:-1]).any():
        raise MlpackError(
            f"{name} are not offsets", "Give whole numbers that start at 0 and never fall."
        )
    return offsets.astype(np.int64)
