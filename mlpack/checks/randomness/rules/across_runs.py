"""The rules that compare runs with each other, and with the order in storage."""

from __future__ import annotations

import numpy as np

from mlpack.checks.engine.outcome import Outcomes, passed, skipped, warned
from mlpack.checks.engine.registry import check
from mlpack.checks.randomness.agreement import agreement_effects
from mlpack.checks.randomness.blocks import block_effects, too_few_files
from mlpack.checks.randomness.overlap import overlap_effects
from mlpack.checks.randomness.passes import WHOLE
from mlpack.checks.randomness.placement import placement_effects
from mlpack.checks.randomness.units import Unit
from mlpack.checks.randomness.verdict import GIVE_FILES, judge
from mlpack.checks.runs.experiment import Experiment
from mlpack.checks.runs.outcomes import GIVE_SIZE, across_runs, too_few_runs
from mlpack.common.wording import counted

# An order that follows from length, or from one seed, also makes runs agree in every other way.
_FIRST = ("length_over_time", "length_within_steps", "lengths_as_stored", "distinct_orders")
_MIN_SHARED = 10  # samples that chance must give two short runs, for their overlap to count


@check("shuffled_files", rests_on=(*_FIRST, "small_blocks"))
def shuffled_files(experiment: Experiment, *, chance: float, share: float) -> Outcomes:
    effects = placement_effects(
        experiment.first_epochs,
        experiment.units,
        experiment.size,
        least=share,
        are_cut_off=any(run.cut_off for run in experiment.runs),
    )
    causes = (
        "Usually the list of files is not shuffled, or only through a small buffer, as by "
        "WebDataset's shardshuffle=100, or it has few files, or its parts are mixed with weights"
    )
    if found := list(effects):  # otherwise nothing shows where a sample is stored
        yield from (each for each in judge(found, chance, causes) if each.status != "skip")


@check("unpredictable", rests_on=(*_FIRST, "small_blocks", "shuffled_files"))
def unpredictable(experiment: Experiment, *, chance: float, share: float) -> Outcomes:
    """Short runs that pick files are for `different_samples`."""
    causes = (
        "Usually one order is derived from another, or only shuffled through a buffer, "
        "or the sampler has weights"
    )
    outcomes = judge(
        list(agreement_effects(experiment.pairs, experiment.units, share)), chance, causes
    )
    if outcomes[0].status != "skip":
        yield from across_runs(experiment, outcomes)
    elif len(experiment.runs) < 2:
        yield too_few_runs(experiment)
    elif experiment.size is None:
        yield skipped(GIVE_SIZE)
    elif all(one.seen >= WHOLE * experiment.size for one in experiment.first_epochs):
        yield from outcomes


@check("small_blocks", rests_on=_FIRST)
def small_blocks(experiment: Experiment, *, block: float) -> Outcomes:
    runs, units, size = experiment.first_epochs, experiment.units, experiment.size
    effects = list(block_effects(runs, experiment.pairs, units, size, block))
    causes = "Usually there are too few shards: write the data to a few hundred"
    outcomes = judge(effects, 0, causes) if effects else []
    in_few_files = [one for one in runs if size and too_few_files(one, units, size)]
    if outcomes and outcomes[0].status == "fail":
        yield from outcomes
    elif in_few_files and (files := in_few_files[0].reading.files):
        message = (
            f"{in_few_files[0].name} stops after opening only {counted(len(files.names), 'file')}, "
            "and nothing shows that there are many more. With a handful of large shards, a short "
            "run sees only a few. To settle it, give the shards as --source, or more runs"
        )
        yield warned(message, in_few_files[0].path)
    elif len(runs) < 2:
        yield too_few_runs(experiment)
    elif outcomes:
        yield from outcomes
    elif units.unit is Unit.SAMPLES or units.files * block >= 1 or _share_as_by_chance(experiment):
        yield passed("the runs draw from all over the data; it could miss small blocks")
    else:
        needed = GIVE_FILES if size else "--samples"
        yield skipped(f"the runs are too short to show what stays together: give {needed}")


def _share_as_by_chance(experiment: Experiment) -> bool:
    """Large blocks would give two short runs all or nothing in common."""
    ratios = [
        pair.overlap * (experiment.size or 0) / max(pair.first.seen, pair.second.seen)
        for pair in experiment.pairs
        if pair.shared >= _MIN_SHARED and pair.overlap < WHOLE
    ]
    return 2 * len(ratios) > len(experiment.pairs) and bool(1 / 2 < np.median(ratios) < 2)


@check("different_samples", rests_on=(*_FIRST, "small_blocks", "shuffled_files", "unpredictable"))
def different_samples(experiment: Experiment, *, chance: float, excess: float) -> Outcomes:
    if experiment.size is None:
        yield skipped(GIVE_SIZE) if len(experiment.runs) > 1 else too_few_runs(experiment)
        return
    causes = "Usually the sampler favours a subset or has weights"
    if experiment.units.unit is not Unit.SAMPLES:
        causes = f"{causes}, or there are too few shards, or they always come in one order"
    effects = list(overlap_effects(experiment.passes, experiment.units, experiment.size, excess))
    yield from across_runs(experiment, judge(effects, chance, causes))
