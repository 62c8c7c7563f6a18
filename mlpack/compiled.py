"""The decorator for loops that cannot be vectorised. Importing this module imports numba."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # A read-only install with no home folder has nowhere to cache.
        return numba.njit(function, nogil=True, **options)


compiled: Callable[[Callable[..., Any]], Any] = _compile
# Lets sums be reordered into SIMD lanes; results stay the same on one platform.
compiled_fast_math: Callable[[Callable[..., Any]], Any] = partial(_compile, fastmath=True)
# For helpers that allocate nothing: counting references to their arrays would cost more than their work.
compiled_leaf: Callable[[Callable[..., Any]], Any] = partial(_compile, _nrt=False)
