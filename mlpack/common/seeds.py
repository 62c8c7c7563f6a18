"""Seeds, and the independent random streams that one seed gives."""

from __future__ import annotations

import secrets

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.errors import require_range

SEED_BITS = 32
_MIN_WORTH_COMPILING = 1 << 22  # values, which NumPy shuffles in a fifth of a second


def require_seed(seed: int) -> None:
    require_range("`seed`", seed, 0, 2**SEED_BITS - 1)


def seed_or_fresh(seed: int | None) -> int:
    """The given seed, checked, or one drawn from the system."""
    if seed is None:
        return secrets.randbits(SEED_BITS)
    require_seed(seed)
    return int(seed)


def packing_generator(seed: int) -> np.random.Generator:
    """The stream that decides which sequences share a pack."""
    # The spawn key keeps this stream apart from epoch 0 of a run with the same seed.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))


def epoch_generator(seed: int, epoch: int) -> np.random.Generator:
    """The stream that decides the order of one epoch."""
    # Adding the two would give neighbouring seeds the same orders, one epoch apart.
    return np.random.default_rng(np.random.SeedSequence((seed, epoch)))


def pass_generator(seed: int, source: int, number: int) -> np.random.Generator:
    """The stream that decides the order of one pass through one set of a blend."""
    return np.random.default_rng(np.random.SeedSequence((seed, number), spawn_key=(2, source)))


def shuffle(values: Array, generator: np.random.Generator) -> None:
    """In place, and the same as `generator.shuffle`."""
    if len(values) < _MIN_WORTH_COMPILING:
        generator.shuffle(values)
        return
    from mlpack.common.shuffling import shuffle_large  # numba takes time to load

    shuffle_large(values, generator)
