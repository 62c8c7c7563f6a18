"""Several sets of packed data that a run mixes, and their weights."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

from mlpack.common.choices import WeightsOf
from mlpack.common.errors import MlpackError, brief, require_choice
from mlpack.sources.packed.data import PackedData
from mlpack.storage import PathLike, is_path, real_name

MAX_SETS = 1000
_MIN_SHARE = 1e-6


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """One path may be given bare."""
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        return [paths]
    listed = []
    for path in paths:
        if not is_path(path):
            cause = f"a {type(paths).__name__} was given where a path, or a list of paths, belongs"
            raise MlpackError(cause, "Write the data to a folder, and give that.")
        listed.append(path)
    return listed


def open_sets(
    packed: PathLike | Iterable[PathLike], column: str | None = None, *, as_is: bool = False
) -> list[PackedData]:
    """For those who use the data rather than judge it."""
    paths = as_paths(packed)
    if not 1 <= len(paths) <= MAX_SETS:
        raise MlpackError(f"{len(paths):,} sets were given", f"Give 1 to {MAX_SETS:,}.")
    sets = [PackedData(path, column, as_is=as_is) for path in paths]
    for data in sets:
        data.require_usable()
    require_blendable(sets)
    return sets


def require_blendable(sets: Sequence[PackedData]) -> None:
    places = [real_name(data.place) for data in sets]
    for number, data in enumerate(sets):
        if places[number] in places[:number]:
            remedy = "Give it once, with the sum of its weights."
            raise MlpackError("this set is in the blend twice", remedy, data.name)
    for first, second in combinations(sets, 2):
        ours, theirs = (data.manifest and data.manifest.tokenizer for data in (first, second))
        if ours and theirs and ours.vocabulary_sha256 != theirs.vocabulary_sha256:
            cause = (
                f"its tokenizer, {brief(theirs.name)}, has another vocabulary than that of "
                f"{first.name}, {brief(ours.name)}"
            )
            raise MlpackError(cause, "Prepare all the sets with one tokenizer.", second.name)


def notes_on_tokenizers(sets: Sequence[PackedData]) -> list[str]:
    unknown = [data.name for data in sets if not (data.manifest and data.manifest.tokenizer)]
    if len(sets) == 1 or not unknown:
        return []
    return [f"No tokenizer is recorded for {', '.join(unknown)}, so that was not compared."]


def weights_of_packs(
    weights: Iterable[float] | None, weights_of: str, tokens_per_pack: Callable[[], Sequence[float]]
) -> Iterable[float] | None:
    """A set with shorter packs must give more of them for the same share of the tokens."""
    require_choice("`weights_of`", weights_of, WeightsOf)
    if weights is None or weights_of == WeightsOf.PACKS:
        return weights
    sizes = tokens_per_pack()
    shares = shares_of(weights, len(sizes), may_rest=True)
    return [share / size for share, size in zip(shares, sizes, strict=True)]


def shares_of(weights: Iterable[float], sets: int, *, may_rest: bool = False) -> list[float]:
    """The weights, scaled to a sum of 1. With `may_rest`, some may be 0."""
    remedy = "Give each set a number above 0, such as 0.7 and 0.3."
    try:
        numbers = [float(weight) for weight in weights]
    except (TypeError, ValueError):
        raise MlpackError(f"`weights` is {brief(weights)}", remedy) from None
    if len(numbers) != sets:
        raise MlpackError(f"`weights` has {len(numbers):,} numbers for {sets:,} sets", remedy)
    total = sum(numbers)
    for weight in numbers:
        if may_rest and weight == 0 < total:
            continue
        if not 0 < weight <= total < math.inf:
            raise MlpackError(f"`weights` holds {weight:g}", remedy)
        if weight < _MIN_SHARE * total:
            cause = f"the weight {weight:g} is under a millionth of all"
            raise MlpackError(cause, "Raise it, or leave that set out.")
    return [weight / total for weight in numbers]
