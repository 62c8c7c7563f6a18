"""The decorators for loops that cannot be vectorised. Importing this module imports numba.

A first run waits for its loops to compile, so they are written to compile quickly. Their callers
allocate where they can, since each NumPy function in a loop is compiled too, for each type. What
only other loops call is a `helper`, and few are nested, since each is compiled again in its caller.
A loop with little to do is not compiled at all.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

Function = Callable[..., Any]

# Python takes tens of milliseconds for these. Compiling a loop takes ten times as long.
_MAX_INTERPRETED_STEPS = 10_000
_MAX_INTERPRETED_STEPS_IN_ALL = 50_000
_steps_so_far: Counter[Function] = Counter()


def compiled(function: Function, **options: bool) -> Any:
    """Compile on the first call, and keep the result on disk. The loop runs without the GIL."""
    options = {"nogil": True, "no_cfunc_wrapper": True, **options}  # C never calls it
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # A read-only install with no home folder has nowhere to cache.
        return numba.njit(function, **options)


def compiled_leaf(function: Function) -> Any:
    """For loops that allocate nothing, and so need not count references."""
    return compiled(function, _nrt=False)


def compiled_fast_math(function: Function) -> Any:
    """A leaf whose sums may be reordered into SIMD lanes. Results stay the same on one platform."""
    return compiled(function, _nrt=False, fastmath=True)


def helper(function: Function, **options: bool) -> Any:
    """A leaf that is compiled as part of the loops that call it. To Python it stays plain."""
    return register_jitable(_nrt=False, **options)(function)


def helper_fast_math(function: Function) -> Any:
    return helper(function, fastmath=True)


def interpreted_if_small(loop: Any, *, steps: int) -> Function:
    """`loop` as plain Python, unless its `steps`, now or in all calls, are worth compiling it for.

    The loop must give the same result both ways. So it calls only helpers, and has no arithmetic
    that overflows its arrays' types, which numba would widen.

    This takes the first `pack` of 4,000 examples on a machine from 4.5 s to 2.4 s.
    """
    _steps_so_far[loop] += steps
    if steps <= _MAX_INTERPRETED_STEPS and _steps_so_far[loop] <= _MAX_INTERPRETED_STEPS_IN_ALL:
        return loop.py_func
    return loop


class _CompileLog(event.Listener):
    """Logs the first of our loops that is not found in the cache."""

    def __init__(self) -> None:
        self._has_logged = False

    def on_start(self, started: event.Event) -> None:
        is_ours = started.data["dispatcher"].py_func.__module__.startswith("mlpack.")
        if is_ours and not self._has_logged:
            self._has_logged = True
            logging.getLogger(__name__).info("Compiling for this machine. Later runs reuse it.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileLog())
