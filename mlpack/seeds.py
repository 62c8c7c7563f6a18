"""Seeds, and the independent random streams that one seed gives."""

from __future__ import annotations

import secrets

import numpy as np

from mlpack.errors import require_range


def seed_or_fresh(seed: int | None) -> int:
    if seed is None:
        return secrets.randbits(32)
    require_range("the seed", seed, 0, 2**32 - 1)
    return int(seed)


def packing_generator(seed: int) -> np.random.Generator:
    # The spawn key keeps this stream apart from epoch 0 of a run with the same seed.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))


def epoch_generator(seed: int, epoch: int) -> np.random.Generator:
    # Adding the two would give neighbouring seeds the same orders, one epoch apart.
    return np.random.default_rng(np.random.SeedSequence((seed, epoch)))
