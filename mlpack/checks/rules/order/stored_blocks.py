"""Large blocks that show in each run on its own, as its files or as stretches of its ids."""

from __future__ import annotations

from mlpack.checks.rules.outcome import Outcome, broken, warned
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.pairs import WHOLE

# Files are read as units if at most this share of them is open at once. With more, a loader may be
# shuffling blocks inside them.
_MAX_OPEN_SHARE = 0.4
# Neighbouring files make one stretch by luck, which is rare only in a short run.
_MAX_HULL_FOR_SMALL_BLOCKS = 0.2
_MIN_RUNS_FOR_SMALL_BLOCKS = 3
_TOO_FEW_SHARDS = "There are too few shards: write the data to a few hundred"


def large_files(experiment: Experiment, block: float) -> Outcome | None:
    """Named files that are read whole, one or a few at a time, are the blocks."""
    first_epochs = experiment.first_epochs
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


def confined_to_large_blocks(
    experiment: Experiment, max_width: float, confined_ids: float
) -> Outcome | None:
    """Runs that stop early may share nothing, but their ids can still show large blocks."""
    width = _widest_in_every_run(experiment, max_width, confined_ids)
    if width is None:
        return None
    return broken(_only_from_blocks(width, max_width), experiment.runs[0].path)


def starts_in_large_blocks(experiment: Experiment, block: float) -> Outcome | None:
    width = _widest_in_every_run(experiment, block, _MAX_HULL_FOR_SMALL_BLOCKS)
    if width is None:
        return None
    message = _only_from_blocks(width, block)
    if len(experiment.runs) < _MIN_RUNS_FOR_SMALL_BLOCKS:
        message += ". Or they drew neighbouring files by luck: a third run would tell"
        return warned(message, experiment.runs[0].path)
    return broken(message, experiment.runs[0].path)


def _widest_in_every_run(experiment: Experiment, min_width: float, max_hull: float) -> float | None:
    """The share of the ids in a block, if each run draws only from a few that are so wide."""
    first_epochs = experiment.first_epochs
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


def _only_from_blocks(width: float, limit: float) -> str:
    return (
        f"every run draws only from blocks of about {width:.1%} of the ids, "
        f"where the limit is {limit:.1%}. {_TOO_FEW_SHARDS}, and shuffle the whole list of them"
    )
