"""Find an algorithm by name, choose the default one, and pack a list of lengths."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.choices import AlgorithmName
from mlpack.common.errors import MlpackError, require_choice, require_range
from mlpack.common.seeds import packing_generator, seed_or_fresh
from mlpack.packing.algorithm import Algorithm, PackCount, Packing
from mlpack.packing.problem import MAX_LENGTH, MAX_SEQUENCES, Histogram, Packs, Problem

MAX_EFFORT = 1000


def algorithm_named(name: str) -> Algorithm:
    require_choice("`algorithm`", name, AlgorithmName)
    module = AlgorithmName(name).name.lower()
    return import_module(f"mlpack.packing.algorithms.{module}").ALGORITHM


def all_algorithms() -> list[Algorithm]:
    return [algorithm_named(name) for name in AlgorithmName]


def choose_algorithm(
    name: str | None, *, bert: bool, max_length: int, max_per_pack: int | None
) -> Algorithm:
    """The algorithm asked for. By default, MLPerf's usual one for BERT data, else the best."""
    if name is not None:
        return algorithm_named(name)
    if bert:
        usual = algorithm_named(AlgorithmName.NNLSHP)
        if usual.applies(max_length, usual.max_per_pack(max_per_pack, bert=True)):
            return usual
    return algorithm_named(AlgorithmName.OPTIMAL)


def require_settings(
    algorithm: str | None = None,
    max_length: int | None = None,
    max_per_pack: int | None = None,
    effort: int = 1,
) -> None:
    """Refuse bad settings before any data is read. None stands for one not yet known."""
    if max_length is not None:
        require_range("`max_length`", max_length, 1, MAX_LENGTH)
    if max_per_pack is not None:
        require_range("`max_per_pack`", max_per_pack, 0)
    require_range("`effort`", effort, 1, MAX_EFFORT)
    if algorithm is None:
        return
    chosen = algorithm_named(algorithm)
    if max_length is not None:
        chosen.require_applicable(max_length, chosen.max_per_pack(max_per_pack))


def count_packs(problem: Problem, algorithm: str, seed: int) -> PackCount:
    """The packs that `algorithm` needs, and a lower bound."""
    chosen = algorithm_named(algorithm)
    chosen.require_applicable(problem.max_length, problem.max_per_pack)
    return chosen.count(problem, seed)


def make_packs(
    lengths: Array, problem: Problem, algorithm: str, generator: np.random.Generator
) -> Packing:
    """Packs in random order, and a lower bound. Sequences of length 0 are left out."""
    require_range("the number of sequences", len(lengths), 1, MAX_SEQUENCES)
    chosen = algorithm_named(algorithm)
    chosen.require_applicable(problem.max_length, problem.max_per_pack)
    return chosen.pack(lengths, problem, generator)


def pack_lengths(
    lengths: Array | Sequence[int],
    max_length: int,
    *,
    algorithm: str = "optimal",
    max_per_pack: int | None = None,
    seed: int | None = None,
    effort: int = 1,
) -> Packs:
    """Pack sequences given only their lengths. Returns `(ids, offsets)`, in random order.

    Pack `i` holds the sequences `ids[offsets[i]:offsets[i + 1]]`. `max_per_pack` defaults to 3
    for `nnlshp` and to 0, no limit, otherwise. Without a seed, one is drawn from the system.
    """
    require_settings(algorithm, max_length, max_per_pack, effort)
    lengths = _checked(np.asarray(lengths), max_length)
    generator = packing_generator(seed_or_fresh(seed))
    if len(lengths) == 0:
        return Packs(ids=np.zeros(0, np.int32), offsets=np.zeros(1, np.int64))
    problem = Problem(
        histogram=Histogram.of(lengths),
        max_length=int(max_length),
        max_per_pack=algorithm_named(algorithm).max_per_pack(max_per_pack),
        effort=effort,
    )
    return make_packs(lengths, problem, algorithm, generator).packs


def _checked(lengths: Array, max_length: int) -> Array:
    is_whole = lengths.size == 0 or lengths.dtype.kind in "iu"
    if lengths.ndim != 1 or not is_whole:
        raise MlpackError(
            f"`lengths` has shape {lengths.shape} and type {lengths.dtype}",
            "Give one whole number per sequence.",
        )
    if lengths.size and (lengths.min() < 1 or lengths.max() > max_length):
        first = int(np.argmax((lengths < 1) | (lengths > max_length)))
        raise MlpackError(
            f"sequence {first} has length {lengths[first]}, outside 1 to {max_length}",
            "Drop or truncate it, or raise `max_length`.",
        )
    return np.ascontiguousarray(lengths, np.int32)
