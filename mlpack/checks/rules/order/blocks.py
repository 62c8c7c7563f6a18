"""Is whatever stays together from run to run much smaller than the data set?"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.checks.rules.for_runs import too_few_runs
from mlpack.checks.rules.order.excess import doubt_about
from mlpack.checks.rules.order.stored_blocks import (
    confined_to_large_blocks,
    large_files,
    starts_in_large_blocks,
)
from mlpack.checks.rules.outcome import Outcome, Outcomes, broken, passed, skipped, warned
from mlpack.checks.rules.registry import MIN_DIVISOR, check
from mlpack.evidence.runs.chance import chi_squared_limit
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.file_use import FileUse
from mlpack.evidence.runs.grid import Grid
from mlpack.evidence.runs.pairs import Pair
from mlpack.evidence.runs.units import Files, Samples, Unknown

_STEPS_PER_STRETCH = 2  # with fewer, one step alone keeps most of a stretch together
_PARTS_TRIED = (2, 4, 5, 10)  # the coarse cuts of an epoch that the grid's hundredths allow
# One pair alone must show a stretch this many times as long, with as many times the data.
_SINGLE_PAIR_SCALE = 2
_MIN_OPENING_EXCESS = 0.1  # with less, two passes do not read many files side by side
_NARROW_SHARE = 0.5  # of `stretch`: ids that usually come in stretches narrower are in no blocks


class _Mapped(NamedTuple):
    """A pair that shares enough packs to show where they go."""

    pair: Pair
    grid: Grid


@check("small_blocks")
def small_blocks(
    experiment: Experiment,
    *,
    chance: float,
    stretch: float,
    together: float,
    block: float,
    min_packs: float,
    min_coverage: float,
    confined_ids: float,
    block_width: float,
    min_shared: float,
    overlap_tolerance: float,
) -> Outcomes:
    mapped = [
        _Mapped(pair, pair.grid)
        for pair in experiment.pairs
        if pair.grid is not None and pair.compared >= min_packs * pair.pack_size
    ]
    failure = (
        large_files(experiment, block)
        or _stretch_kept_together(mapped, stretch, together)
        or _large_blocks_side_by_side(mapped, block, chance)
        or confined_to_large_blocks(experiment, block_width * stretch, confined_ids)
        or starts_in_large_blocks(experiment, block)
    )
    min_steps = int(_STEPS_PER_STRETCH / max(stretch, MIN_DIVISOR))
    if failure is not None:
        yield failure
    elif len(experiment.runs) < 2:
        yield too_few_runs(experiment)
    elif any(_is_long_enough(pair, min_coverage, min_steps) for pair, _ in mapped):
        yield passed(
            f"no block of {together:.0%} of the data stays together from run to run; "
            f"it could miss blocks of under {block:.1%}"
        )
    elif _early_stops(experiment) and (
        _draws_small_units(experiment, block)
        or _overlap_as_by_chance(experiment, min_shared, overlap_tolerance)
        or _ids_come_in_narrow_stretches(experiment, stretch, confined_ids)
    ):
        yield passed(
            "the runs stop early, but draw from all over the data, "
            f"not from blocks of {stretch:.0%}; it could miss smaller ones"
        )
    else:
        needed = f"{min_coverage:.0%} of an epoch, of at least {min_packs:g} packs"
        needed += f" and {min_steps} steps"
        if experiment.size is None:
            needed += ", and --samples"
        yield skipped(
            "the runs share too few samples or steps to show what stays together: "
            f"it takes {needed}"
        )


def _is_long_enough(pair: Pair, min_coverage: float, min_steps: int) -> bool:
    if pair.coverage is None:
        return False
    return pair.coverage.shorter >= min_coverage and pair.step_count >= min_steps


def _stretch_kept_together(
    mapped: list[_Mapped], stretch: float, together: float
) -> Outcome | None:
    """A stretch of one run that is a stretch of another too: in most pairs or, longer, in any."""
    if not mapped:
        return None
    median = (len(mapped) - 1) // 2
    highest = len(mapped) - 1
    for scale, rank in ((1, median), (_SINGLE_PAIR_SCALE, highest)):
        shares = [grid.kept_together(scale * stretch) for _, grid in mapped]
        index = np.argsort(shares, kind="stable")[rank]
        limit = scale * together
        if shares[index] > limit:
            pair = mapped[index].pair
            message = (
                f"{shares[index]:.0%} of the data stays together in "
                f"{pair.first.name} and {pair.second.name}, where the limit is {limit:.0%}"
            )
            return broken(message, pair.second.path)
    return None


def _large_blocks_side_by_side(
    mapped: list[_Mapped], block: float, chance: float
) -> Outcome | None:
    """Such blocks show only as lumps in where the samples go."""
    # Many files that are read side by side make lumps too, however small they are.
    whole = [item for item in mapped if item.pair.both_saw_all and not item.pair.many_files_at_once]
    if not whole:
        return None
    for parts in _PARTS_TRIED:
        degrees = (parts - 1) ** 2 * len(whole)
        share = sum(grid.lumpiness(parts) for _, grid in whole) / degrees
        limit = block * chi_squared_limit(degrees, chance) / degrees
        if share > limit:
            message = (
                f"samples move between runs in blocks of about {share:.0%} of the data, "
                f"where the limit is {limit:.0%}"
            )
            path = whole[0].pair.second.path
            if all(_may_hide_many_open(pair) for pair, _ in whole):
                return warned(f"{message}. {doubt_about(whole[0].pair)}", path)
            return broken(message, path)
    return None


def _may_hide_many_open(pair: Pair) -> bool:
    is_hidden = isinstance(pair.unit, Unknown) and not pair.shows_files
    return is_hidden and pair.opening_excess >= _MIN_OPENING_EXCESS


def _draws_small_units(experiment: Experiment, block: float) -> bool:
    many_files = experiment.file_list.count * block >= 1
    return all(
        isinstance(pair.unit, Samples)
        or (isinstance(pair.unit, Files) and pair.unit.named and many_files)
        for pair in _early_stops(experiment)
    )


def _early_stops(experiment: Experiment) -> list[Pair]:
    return [pair for pair in experiment.pairs if pair.is_across_runs and pair.both_stop_early]


def _overlap_as_by_chance(experiment: Experiment, min_shared: float, tolerance: float) -> bool:
    """Large blocks would give two runs all or nothing in common."""
    errors = [
        abs(pair.overlap / pair.expected_overlap - 1)
        for pair in _early_stops(experiment)
        if pair.compared * pair.expected_overlap >= min_shared
    ]
    return bool(errors) and bool(np.median(errors) < tolerance)


def _ids_come_in_narrow_stretches(
    experiment: Experiment, stretch: float, confined_ids: float
) -> bool:
    """Large blocks would show as a few wide stretches of ids."""

    def are_narrow(stretches: FileUse | None) -> bool:
        if stretches is None or len(stretches) == 1:
            return False
        have_gaps = stretches.widths.sum() < confined_ids
        return bool(have_gaps and np.median(stretches.widths) < _NARROW_SHARE * stretch)

    return all(are_narrow(one.reading.stretches) for one in experiment.passes)
