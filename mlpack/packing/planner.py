"""Choose an algorithm by name, and run it on a histogram or on lengths."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from mlpack.arrays import Array
from mlpack.errors import MlpackError, require_choice, require_range
from mlpack.packing.assign import assign
from mlpack.packing.bounds import quick_bound
from mlpack.packing.decreasing import lpfhp, spfhp
from mlpack.packing.first_fit import first_fit, replace_by_pack
from mlpack.packing.nnlshp import nnlshp
from mlpack.packing.optimal import optimal
from mlpack.packing.problem import MAX_LENGTH, MAX_SEQUENCES, Histogram, Packs, Problem, Solution
from mlpack.seeds import packing_generator, seed_or_fresh

_SOLVERS: dict[str, Callable[[Problem], Solution]] = {
    "nnlshp": nnlshp,
    "spfhp": spfhp,
    "lpfhp": lpfhp,
    "optimal": optimal,
}
ALGORITHMS = ("first-fit", *_SOLVERS)
BERT_MAX_PER_PACK = 3
_MAX_EFFORT = 1000


def default_max_per_pack(algorithm: str, bert: bool = False) -> int:
    return BERT_MAX_PER_PACK if bert or algorithm == "nnlshp" else 0


def require_settings(
    algorithm: str | None, max_length: int | None, max_per_pack: int | None, effort: int
) -> None:
    if algorithm is not None:
        require_choice("the algorithm", algorithm, ALGORITHMS)
    if max_length is not None:
        require_range("--max-length", max_length, 1, MAX_LENGTH)
    if max_per_pack is not None:
        require_range("--max-per-pack", max_per_pack, 0)
    require_range("--effort", effort, 1, _MAX_EFFORT)


def count_packs(problem: Problem, algorithm: str, seed: int) -> tuple[int, int]:
    """The packs that `algorithm` needs, and a lower bound."""
    if algorithm != "first-fit":
        recipes, proved = _SOLVERS[algorithm](problem)
        return recipes.packs, max(proved, quick_bound(problem))
    require_range(
        "the number of sequences for first-fit", problem.histogram.sequences, 1, MAX_SEQUENCES
    )
    lengths = np.repeat(problem.histogram.lengths.astype(np.int32), problem.histogram.counts)
    packing_generator(seed).shuffle(lengths)
    return replace_by_pack(lengths, problem.max_length, problem.cap), quick_bound(problem)


def make_packs(
    lengths: Array, problem: Problem, algorithm: str, generator: np.random.Generator
) -> tuple[Packs, int]:
    """Packs in random order, and a lower bound. Sequences of length 0 are left out."""
    require_range("the number of sequences", len(lengths), 1, MAX_SEQUENCES)
    if algorithm == "first-fit":
        return first_fit(lengths, problem.max_length, problem.cap, generator), quick_bound(problem)
    recipes, proved = _SOLVERS[algorithm](problem)
    return assign(lengths, problem.histogram, recipes, generator), max(proved, quick_bound(problem))


def pack_lengths(
    lengths: Array | Sequence[int],
    max_length: int,
    *,
    algorithm: str = "optimal",
    max_per_pack: int | None = None,
    seed: int | None = None,
    effort: int = 1,
) -> Packs:
    """Pack sequences given only their lengths. Returns `(ids, offsets)`, with the packs in random order.

    Pack `i` holds the sequences `ids[offsets[i]:offsets[i + 1]]`. `max_per_pack` defaults to 3 for `nnlshp`
    and to 0, no limit, otherwise. Without a seed, one is drawn from the system.
    """
    require_settings(algorithm, max_length, max_per_pack, effort)
    lengths = _checked(np.asarray(lengths), max_length)
    generator = packing_generator(seed_or_fresh(seed))
    if not len(lengths):
        return Packs(np.zeros(0, np.int32), np.zeros(1, np.int64))
    limit = default_max_per_pack(algorithm) if max_per_pack is None else int(max_per_pack)
    problem = Problem(Histogram.of(lengths), int(max_length), limit, effort)
    return make_packs(lengths, problem, algorithm, generator)[0]


def _checked(lengths: Array, max_length: int) -> Array:
    if lengths.ndim != 1 or (len(lengths) and lengths.dtype.kind not in "iu"):
        raise MlpackError(
            f"lengths has shape {lengths.shape} and type {lengths.dtype}",
            "Give one whole number a sequence.",
        )
    if len(lengths) and (lengths.min() < 1 or lengths.max() > max_length):
        first = int(np.argmax((lengths < 1) | (lengths > max_length)))
        raise MlpackError(
            f"sequence {first} has length {lengths[first]}, outside 1 to {max_length}",
            "Drop or truncate it, or raise max_length.",
        )
    return np.ascontiguousarray(lengths, np.int32)
