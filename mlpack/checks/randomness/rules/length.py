"""Within a run: does length bear on whether a sample is seen, or when, or with which others?"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from mlpack.checks.engine.outcome import Outcomes, broken, passed, skipped
from mlpack.checks.engine.registry import check
from mlpack.checks.randomness import honest
from mlpack.checks.randomness.chance import effective_count
from mlpack.checks.randomness.lengths import LENGTH, Profile, Scale
from mlpack.checks.randomness.pass_lengths import Quantity
from mlpack.checks.randomness.passes import Pass
from mlpack.checks.randomness.units import Unit
from mlpack.checks.randomness.verdict import Effect, judge
from mlpack.checks.runs.cut_off import CutOff
from mlpack.checks.runs.experiment import Experiment
from mlpack.checks.runs.outcomes import NO_TRACES
from mlpack.common.errors import brief
from mlpack.common.wording import counted

# One run's files may lack the longest sequences by luck, though not by this much.
_CERTAIN_LOG_CHANCE = -50
_NO_LENGTHS = "no lengths: add a length column to the trace, or give --source or --packed"
_CAUSES = {
    Scale.RUN: "Usually the data is sorted, whole or in large windows, or follows a curriculum",
    Scale.STEPS: "Usually batches are bucketed, or files are sorted by length or by recipe",
    Scale.CHOICE: "Usually the sampler has weights, or a filter drops some lengths",
}


@check("length_over_time")
def length_over_time(experiment: Experiment, *, chance: float, rank_share: float) -> Outcomes:
    return _judge_runs(experiment, Scale.RUN, chance, rank_share)


@check("length_within_steps", rests_on=("length_over_time",))
def length_within_steps(experiment: Experiment, *, chance: float, rank_share: float) -> Outcomes:
    return _judge_runs(experiment, Scale.STEPS, chance, rank_share)


@check("lengths_as_stored", rests_on=("length_over_time", "length_within_steps"))
def lengths_as_stored(experiment: Experiment, *, chance: float, rank_share: float) -> Outcomes:
    """Without the data set's lengths there is no finding, and order.length_trend says so."""
    for run in experiment.runs:
        for choice in filter(None, (epoch.choice for epoch in run.lengths)):
            effects = _among_files(choice, experiment, run.passes[0]).effects(
                Scale.CHOICE, rank_share
            )
            outcomes = judge(effects, chance / len(experiment.runs), _CAUSES[Scale.CHOICE])
            outcome = outcomes[0] if effects else passed("all samples have one length")
            yield outcome._replace(path=run.path)


@check("no_cut_off")
def no_cut_off(experiment: Experiment) -> Outcomes:
    if not any(epoch.choice for run in experiment.runs for epoch in run.lengths):
        return
    cut_offs = [run.cut_off for run in experiment.runs if run.cut_off is not None]
    if len(cut_offs) < len(experiment.runs):
        cut_offs = list(filter(_is_certain, cut_offs))
    if not cut_offs:
        yield passed("no run leaves out or cuts all sequences over some length")
        return
    cut_off = max(cut_offs, key=lambda each: each.max_length)
    yield broken(
        f"{counted(len(cut_offs), 'run')} {'dropped' if cut_off.dropped else 'truncated'} every "
        f"sequence longer than {cut_off.max_length:,}: {cut_off.longer:,} of {cut_off.total:,}, "
        f"or {cut_off.longer / cut_off.total:.1%}. The other rules judge the data that is left"
    )


@check("steady_lengths", rests_on=("distinct_orders",))
def steady_lengths(experiment: Experiment) -> Outcomes:
    if sum(one.key_lengths is not None for one in experiment.passes) < 2:
        return
    worst = max(experiment.pairs, key=lambda pair: pair.changed_lengths)
    if not worst.changed_lengths:
        yield passed("each sample that was compared has one length in all runs and epochs")
        return
    message = (
        f"{worst.changed_lengths / worst.shared:.1%} of the ids that {worst.first.name} and "
        f"{worst.second.name} share change their length, as with augmentation, or with ids that "
        "name other samples each time"
    )
    yield broken(message, worst.second.path)


def _among_files(choice: Profile, experiment: Experiment, one: Pass) -> Profile:
    """A run that picks files makes no more choices than it opens files."""
    if experiment.units.unit is not Unit.FILES or one.reading.files is None:
        return choice
    files = min(choice.unseen.files, effective_count(one.reading.files.shares))
    return replace(choice, unseen=choice.unseen._replace(files=files))


def _is_certain(cut_off: CutOff) -> bool:
    return cut_off.is_whole_epoch or cut_off.log_chance < _CERTAIN_LOG_CHANCE


def _judge_runs(experiment: Experiment, scale: Scale, chance: float, least: float) -> Outcomes:
    """One outcome for each run's lengths, and one for each of its covariates."""
    if not experiment.runs:
        yield skipped(NO_TRACES)
    for run in experiment.runs:
        by_name = defaultdict(list)
        for one, epoch in zip(run.passes, run.lengths, strict=True):
            for quantity in epoch.quantities:
                by_name[quantity.name].append((one, quantity))
        if LENGTH not in by_name:
            yield skipped(_NO_LENGTHS, run.path)
        for name, epochs in by_name.items():
            profiles = [quantity.profile for _, quantity in epochs if quantity.profile]
            if profiles and not any(profile.groupings for profile in profiles):
                yield passed(f"all samples have one {brief(name)}", run.path)
                continue
            effects = [
                effect._replace(seen=f"epoch {one.epoch}: {effect.seen}")
                if len(epochs) > 1
                else effect
                for one, quantity in epochs
                for effect in _effects(experiment, one, quantity, scale, least)
            ]
            (outcome,) = judge(effects, chance / len(experiment.runs), _CAUSES[scale])
            lacks_data = experiment.population.histogram is None
            if scale is Scale.RUN and name == LENGTH and outcome.status == "pass" and lacks_data:
                note = ". Without --source it cannot see which lengths were left out"
                outcome = outcome._replace(message=outcome.message + note)
            yield outcome._replace(path=run.path)


def _effects(
    experiment: Experiment, one: Pass, quantity: Quantity, scale: Scale, least: float
) -> list[Effect]:
    effects = [] if quantity.profile is None else quantity.profile.effects(scale, least)
    files = one.reading.files
    opens_few = files is not None and len(files.names) <= experiment.units.files / 2
    is_a_choice = opens_few or one.reading.stretches is not None
    # A short run may keep a few such files open throughout, so that time shows nothing.
    if scale is Scale.STEPS and is_a_choice and quantity.share_of_files > least * quantity.files:
        seen = (
            f"the run reads about {quantity.files:.0f} files or ranges of ids, which explain {{}} "
            f"of the variation in {brief(quantity.name)}"
        )
        limits = (lambda _: honest.SORTED_FILE_SHARE, lambda _: honest.FILE_SHARE)
        effects.append(Effect(seen, quantity.share_of_files, *limits))
    return effects
