"""A run's order: a pure function of the seed and the epoch, dealt to steps and ranks."""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array, ceil_div
from mlpack.common.seeds import epoch_generator, shuffle


def permutation(size: int, seed: int, epoch: int) -> Array:
    """The order in which one epoch takes the packs."""
    order = np.arange(size, dtype=np.int32)
    shuffle(order, epoch_generator(seed, epoch))
    return order


def steps_in_epoch(packs: int, packs_per_step: int) -> int:
    """The last step may be short."""
    return ceil_div(packs, packs_per_step)


def step_and_rank(places: Array, ranks: int, packs_per_step: int) -> tuple[Array, Array]:
    """Packs are dealt like cards, so that a short last step is shared evenly."""
    return places // packs_per_step, places % ranks


def places_of_rank(step: int, rank: int, ranks: int, packs_per_step: int) -> Array:
    """The inverse of `step_and_rank`. Places past the end of the epoch are padding."""
    return np.arange(step * packs_per_step + rank, (step + 1) * packs_per_step, ranks)
