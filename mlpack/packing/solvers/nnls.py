"""Lawson and Hanson's active-set method for non-negative least squares, for very sparse columns.

Column `j` of the matrix counts the rows named in `columns[j]`; row 0 is filler with weight 0. The
first `size` items of `active` are the columns in use. Only the triangular factor R of their QR
factorisation is kept, and it is updated as columns come and go. Each step starts from the true
residual, so rounding errors in R do not build up in the solution.

The inner loops run over slices that start at 0, which lets the compiler vectorise them. The steps
around them are Python: they are few, and numba would compile each loop again in every caller.
"""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled_fast_math, helper_fast_math

_GRADIENT_TOLERANCE = 1e-12  # relative to the largest target
_MIN_INDEPENDENT_SHARE = 1e-10  # of a column, outside the span of the active ones
_MAX_STEPS_PER_ROW = 100  # only a guard against cycling
_NONE = -1


def solve_nnls(columns: Array, weights: Array, target: Array) -> Array:
    """Minimise `norm(weights * (A @ x - target))` over `x >= 0`."""
    tolerance = _GRADIENT_TOLERANCE * max(float(target.max()), 1.0)
    squares = weights**2
    target = target.astype(np.float64)
    rows = len(target)
    x = np.zeros(len(columns))
    passed_over = np.zeros(len(columns), np.bool_)  # tried in vain since the last progress
    factor = np.zeros((rows + 1, rows + 1))
    active = np.zeros(rows + 1, np.int64)
    size = 0
    for _ in range(_MAX_STEPS_PER_ROW * rows):
        residual = _weighted_residual(columns, squares, target, x, active[:size])
        entering = _steepest(columns, residual, x, passed_over, tolerance)
        if entering == _NONE or size == rows:
            break

        active[size] = entering
        if _append(factor, columns, squares, active, size):
            size = _descend(factor, columns, squares, target, x, active, size + 1, residual)
        if x[entering] > 0:
            passed_over.fill(False)
        else:
            passed_over[entering] = True
    return x


def _append(factor: Array, columns: Array, squares: Array, active: Array, size: int) -> bool:
    """Extend R by the column `active[size]`. Returns false if the others already span it."""
    dense = np.zeros(len(squares))
    for row in columns[active[size]].tolist():
        dense[row] += squares[row]
    overlap = np.empty(size + 1)
    _dots(columns, active, dense, overlap)
    _solve_lower(factor, overlap, size)
    return _extend(factor, overlap, size)


def _descend(
    factor: Array,
    columns: Array,
    squares: Array,
    target: Array,
    x: Array,
    active: Array,
    size: int,
    residual: Array,
) -> int:
    """Move to the least-squares point of the active columns. Returns how many are left.

    A column whose amount reaches 0 on the way is dropped.
    """
    while True:
        step = np.empty(size)
        _dots(columns, active, residual, step)
        _solve_lower(factor, step, size)
        _solve_upper(factor, step, size)
        blocking = _advance(x, active, step)
        if blocking == _NONE:
            return size
        x[active[blocking]] = 0.0
        _remove(factor, active, blocking, size)
        size -= 1
        residual = _weighted_residual(columns, squares, target, x, active[:size])


def _weighted_residual(
    columns: Array, squares: Array, target: Array, x: Array, active: Array
) -> Array:
    residual = target.copy()
    _subtract_columns(columns, x, active, residual)
    residual *= squares
    return residual


@compiled_fast_math
def _subtract_columns(columns: Array, x: Array, active: Array, residual: Array) -> None:
    for column in active:
        for slot in range(columns.shape[1]):
            residual[columns[column, slot]] -= x[column]


@helper_fast_math
def _dot(columns: Array, column: int, vector: Array) -> float:
    total = 0.0
    for slot in range(columns.shape[1]):
        total += vector[columns[column, slot]]
    return total


@compiled_fast_math
def _dots(columns: Array, active: Array, vector: Array, products: Array) -> None:
    for index in range(len(products)):
        products[index] = _dot(columns, active[index], vector)


@compiled_fast_math
def _steepest(
    columns: Array, residual: Array, x: Array, passed_over: Array, tolerance: float
) -> int:
    """The unused column with the largest gradient, if any is over `tolerance`."""
    steepest = tolerance
    entering = _NONE
    for column in range(len(columns)):
        gradient = _dot(columns, column, residual)
        if gradient > steepest and x[column] == 0 and not passed_over[column]:
            steepest = gradient
            entering = column
    return entering


@compiled_fast_math
def _solve_lower(factor: Array, vector: Array, size: int) -> None:
    """Replace `vector` by the `y` with `R.T @ y = vector`."""
    for row in range(size):
        vector[row] /= factor[row, row]
        pivot = vector[row]
        source = factor[row, row + 1 : size]
        rest = vector[row + 1 : size]
        for index in range(len(rest)):
            rest[index] -= pivot * source[index]


@compiled_fast_math
def _solve_upper(factor: Array, vector: Array, size: int) -> None:
    """Replace `vector` by the `y` with `R @ y = vector`."""
    for row in range(size - 1, -1, -1):
        total = 0.0
        source = factor[row, row + 1 : size]
        rest = vector[row + 1 : size]
        for index in range(len(rest)):
            total += source[index] * rest[index]
        vector[row] = (vector[row] - total) / factor[row, row]


@compiled_fast_math
def _extend(factor: Array, overlap: Array, size: int) -> bool:
    """Write R's column `size`. Returns whether enough of it lies outside the others' span."""
    outside = overlap[size]
    for index in range(size):
        outside -= overlap[index] ** 2
        factor[index, size] = overlap[index]
    factor[size, size] = np.sqrt(max(outside, 0.0))
    return outside > _MIN_INDEPENDENT_SHARE * overlap[size]


@compiled_fast_math
def _remove(factor: Array, active: Array, gone: int, size: int) -> None:
    """Take a column out of R, and make it triangular again by Givens rotations."""
    for row in range(size):
        shifted = factor[row, max(gone, row - 1) : size]
        for index in range(len(shifted) - 1):
            shifted[index] = shifted[index + 1]
    for row in range(gone, size - 1):
        active[row] = active[row + 1]
        upper = factor[row, row : size - 1]
        lower = factor[row + 1, row : size - 1]
        radius = np.hypot(upper[0], lower[0])
        cosine = upper[0] / radius
        sine = lower[0] / radius
        for index in range(len(upper)):
            above = upper[index]
            below = lower[index]
            rotated_above = cosine * above + sine * below
            rotated_below = cosine * below - sine * above
            upper[index] = rotated_above
            lower[index] = rotated_below


@compiled_fast_math
def _advance(x: Array, active: Array, step: Array) -> int:
    """Take as much of `step` as keeps every amount at or above 0. Returns the one in the way."""
    reach = 1.0
    blocking = _NONE
    for index in range(len(step)):
        if x[active[index]] + reach * step[index] < 0:
            reach = -x[active[index]] / step[index]
            blocking = index
    for index in range(len(step)):
        x[active[index]] = max(x[active[index]] + reach * step[index], 0.0)
    return blocking
