"""Is whatever stays together from run to run much smaller than the data set?"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.checks.rules.for_runs import too_few_runs
from mlpack.checks.rules.order.excess import doubt_about
from mlpack.checks.rules.outcome import Outcome, Outcomes, broken, passed, skipped, warned
from mlpack.checks.rules.registry import MIN_DIVISOR, check
from mlpack.evidence.runs.chance import chi_squared_limit
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.file_use import FileUse
from mlpack.evidence.runs.grid import Grid
from mlpack.evidence.runs.pairs import WHOLE, Pair
from mlpack.evidence.runs.units import Files, Samples

_STEPS_PER_STRETCH = 2  # with fewer, one step alone keeps most of a stretch together
_PARTS_TRIED = (2, 4, 5, 10)  # the coarse cuts of an epoch that the grid's hundredths allow
# One pair alone must show a stretch this many times as long, with as many times the data.
_SINGLE_PAIR_SCALE = 2
# Files are read as units if at most this share of them is open at once. With more, a loader may be
# shuffling blocks inside them.
_MAX_OPEN_SHARE = 0.4
_MIN_OPENING_EXCESS = 0.1  # with less, two passes do not read many files side by side
# Neighbouring files make one stretch by luck, which is rare only in a short run.
_MAX_HULL_FOR_SMALL_BLOCKS = 0.2
_MIN_RUNS_FOR_SMALL_BLOCKS = 3
_TOO_FEW_SHARDS = "There are too few shards: write the data to a few hundred"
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
        _large_files(experiment, block)
        or _stretch_kept_together(mapped, stretch, together)
        or _large_blocks_side_by_side(mapped, block, chance)
        or _confined_to_large_blocks(experiment, block_width * stretch, confined_ids)
        or _starts_in_large_blocks(experiment, block)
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
    return not pair.shows_files and pair.opening_excess >= _MIN_OPENING_EXCESS


def _large_files(experiment: Experiment, block: float) -> Outcome | None:
    """Named files that are read whole, one or a few at a time, are the blocks."""
    first_epochs = [one for one in experiment.passes if one.epoch == 0]
    if not first_epochs or experiment.size is None:
        return None
    largest_by_run = []
    for one in first_epochs:
        files = one.reading.files
        if files is None or files.durations.sum() > _MAX_OPEN_SHARE * experiment.file_list.count:
            return None
        shares = files.weights * one.seen / experiment.size
        if files.weights[shares > block].sum() < 1 / 2:
            return None
        largest_by_run.append(shares.max())
    message = (
        f"each run reads files of {min(largest_by_run):.1%} of the data in one go, "
        f"where the limit is {block:.1%}. {_TOO_FEW_SHARDS}"
    )
    return broken(message, first_epochs[0].path)


def _widest_in_every_run(experiment: Experiment, min_width: float, max_hull: float) -> float | None:
    """The share of the ids in a block, if each run draws only from a few that are so wide."""
    first_epochs = [one for one in experiment.passes if one.epoch == 0]
    if len(first_epochs) < 2 or experiment.population.size is None:
        return None
    widest_by_run = []
    for one in first_epochs:
        stretches = one.reading.stretches
        if stretches is None or stretches.widths.sum() > max_hull:
            return None
        if stretches.weights[stretches.widths >= min_width].sum() < WHOLE:
            return None
        widest_by_run.append(stretches.widths.max())
    return float(min(widest_by_run))


def _confined_to_large_blocks(
    experiment: Experiment, max_width: float, confined_ids: float
) -> Outcome | None:
    """Runs that stop early may share nothing, but their ids can still show large blocks."""
    width = _widest_in_every_run(experiment, max_width, confined_ids)
    if width is None:
        return None
    return broken(_only_from_blocks(width, max_width), experiment.runs[0].path)


def _starts_in_large_blocks(experiment: Experiment, block: float) -> Outcome | None:
    width = _widest_in_every_run(experiment, block, _MAX_HULL_FOR_SMALL_BLOCKS)
    if width is None:
        return None
    message = _only_from_blocks(width, block)
    if len(experiment.runs) < _MIN_RUNS_FOR_SMALL_BLOCKS:
        message += ". Or they drew neighbouring files by luck: a third run would tell"
        return warned(message, experiment.runs[0].path)
    return broken(message, experiment.runs[0].path)


def _only_from_blocks(width: float, limit: float) -> str:
    return (
        f"every run draws only from blocks of about {width:.1%} of the ids, "
        f"where the limit is {limit:.1%}. {_TOO_FEW_SHARDS}"
    )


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
