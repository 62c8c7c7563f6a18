"""`order.blocks`: is whatever stays together from run to run much smaller than the data set?"""

from __future__ import annotations

import numpy as np

from mlpack.checks.rules.order import or_passed
from mlpack.checks.rules.outcome import Outcome, Outcomes, broken, passed, skipped
from mlpack.checks.rules.registry import check
from mlpack.evidence.runs import chance as odds
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.pairs import GRID, WHOLE, Pair


@check("small_blocks")
def small_blocks(
    experiment: Experiment, *, chance: float, stretch: float, together: float, block: float
) -> Outcomes:
    pairs = [p for p in experiment.pairs if p.grid is not None and p.compared >= 400 * p.unit]
    failure = (
        _stretch_kept(pairs, stretch, together)
        or _few_blocks(pairs, block, chance)
        or _one_region(experiment, stretch)
    )
    if failure or len(experiment.runs) < 2:
        yield from or_passed([failure] if failure else [], experiment, "")
    elif any(
        p.coverage
        and p.coverage[0] >= 0.5
        and min(len(p.first.steps), len(p.second.steps)) > 2 / stretch
        for p in pairs
    ):
        yield passed(f"no block of {together:.0%} of the data stays together from run to run")
    elif _spread_out(experiment, stretch):
        yield passed(
            f"the runs stop early, but draw from all over the data, not from blocks of {stretch:.0%}"
        )
    else:
        more = "it takes half an epoch, of at least 400 packs and 20 steps" + (
            ", and --samples" if experiment.size is None else ""
        )
        yield skipped(
            f"the runs share too few samples or steps to show what stays together: {more}"
        )


def _stretch_kept(pairs: list[Pair], stretch: float, together: float) -> Outcome | None:
    """A stretch of one run that is a stretch of another too: in most pairs or, twice as long, in any."""
    for scale, pick in ((1, (len(pairs) - 1) // 2), (2, len(pairs) - 1)) if pairs else ():
        side = max(1, min(GRID, round(scale * stretch * GRID)))
        kept = sorted(
            (
                (odds.densest_square(pair.grid, side) - (side / GRID) ** 2, index)
                for index, pair in enumerate(pairs)
            )
        )
        share, index = kept[pick]
        if share > scale * together:
            pair = pairs[index]
            return broken(
                f"{share:.0%} of the data stays together in {pair.names}, where the limit is {scale * together:.0%}",
                pair.second.path,
            )
    return None


def _few_blocks(pairs: list[Pair], block: float, chance: float) -> Outcome | None:
    """Large blocks that are read side by side show only as lumps in where the samples go."""
    whole = [p for p in pairs if p.coverage and p.coverage[0] >= WHOLE and not p.open_allowance]
    for parts in (2, 4, 5, 10) if whole else ():
        degrees = (parts - 1) ** 2 * len(whole)
        share = sum(odds.lumpiness(pair.grid, parts) for pair in whole) / degrees
        limit = block * odds.chi_squared_limit(degrees, chance) / degrees
        if share > limit:
            return broken(
                f"samples move between runs in blocks of about {share:.0%} of the data, where the limit is {limit:.0%}",
                whole[0].second.path,
            )
    return None


def _one_region(experiment: Experiment, stretch: float) -> Outcome | None:
    """Runs that stop early share nothing, but their ids can still show that each is confined to a large block."""
    firsts = [one for one in experiment.passes if not one.epoch]
    if len(firsts) < 2 or experiment.population.size is None:
        return None
    for one in firsts:
        found = one.id_stretches
        if (
            found is None
            or found[:, 0].sum() > 0.45
            or found[found[:, 0] >= 0.8 * stretch, 1].sum() < WHOLE
        ):
            return None
    widest = min(one.id_stretches[:, 0].max() for one in firsts if one.id_stretches is not None)
    return broken(
        f"every run draws only from blocks of about {widest:.0%} of the ids, where the limit is {0.8 * stretch:.0%}",
        firsts[0].path,
    )


def _spread_out(experiment: Experiment, stretch: float) -> bool:
    """Large blocks would give runs all or nothing in common, and would show as a few long stretches of ids."""
    pairs = [
        p
        for p in experiment.pairs
        if p.coverage and p.first.run != p.second.run and p.coverage[1] < WHOLE
    ]
    if not pairs:
        return False
    ratios = [
        pair.overlap / pair.coverage[1]
        for pair in pairs
        if pair.coverage and pair.compared * pair.coverage[1] >= 10
    ]
    if ratios and np.median(abs(np.array(ratios) - 1)) < 0.5:
        return True
    widths = [
        None if one.id_stretches is None else one.id_stretches[:, 0] for one in experiment.passes
    ]
    return all(
        found is not None
        and len(found) > 1
        and found.sum() < 0.45
        and np.median(found) < stretch / 2
        for found in widths
    )
