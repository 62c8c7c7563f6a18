"""NumPy's shuffle, draw for draw, in an order of work that suits arrays larger than the caches.

NumPy draws a place and then swaps, so it waits for the memory at each step. Drawing many places
first lets the processor fetch them together. For 157 million sequences, that takes
`mlpack order` from 5.7 s to 3.0 s, and `pack` from 18 s to 15 s.
"""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled_leaf

_DRAWS_AT_ONCE = 1 << 14


def shuffle_large(values: Array, generator: np.random.Generator) -> None:
    """Leaves both as `generator.shuffle(values)` does. There must be under 2**32 values."""
    last = len(values) - 1
    while last > 0:
        # Each swap takes at least one draw, so none of these is left over.
        draws = generator.integers(0, 2**32, min(last, _DRAWS_AT_ONCE), np.uint32)
        last = _swap_down(values, last, draws)


@compiled_leaf
def _swap_down(values: Array, last: int, draws: Array) -> int:
    """Fisher and Yates's steps from `last` down. Returns where the next one starts."""
    mask = 0xFFFFFFFF
    swaps = 0
    for draw in draws:
        while mask >> 1 >= last - swaps:
            mask >>= 1
        place = draw & mask
        draws[np.uint64(swaps)] = place
        swaps += place <= last - swaps  # or else the draw is rejected
    for step in range(swaps):
        here = np.uint64(last - step)
        there = draws[np.uint64(step)]
        values[here], values[there] = values[there], values[here]
    return last - swaps
