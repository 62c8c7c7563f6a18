"""The decorator for loops that cannot be vectorised. Importing this module imports numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

Function = Callable[..., Any]


def compiled(function: Function, **options: bool) -> Any:
    """Compile on the first call, and keep the result on disk. The loop runs without the GIL."""
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # A read-only install with no home folder has nowhere to cache.
        return numba.njit(function, nogil=True, **options)


def compiled_fast_math(function: Function) -> Any:
    """Lets sums be reordered into SIMD lanes. Results stay the same on one platform."""
    return compiled(function, fastmath=True)


def compiled_leaf(function: Function) -> Any:
    """For helpers that allocate nothing, whose work costs less than counting references would."""
    return compiled(function, _nrt=False)
