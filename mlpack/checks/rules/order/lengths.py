"""Within a run: does length bear on whether a sample is seen, or when, or with which others?"""

from __future__ import annotations

from collections import defaultdict

from mlpack.checks.rules.for_runs import NO_TRACES
from mlpack.checks.rules.length_limits import LengthLimits
from mlpack.checks.rules.outcome import Outcome, Outcomes, broken, counted, passed, skipped, warned
from mlpack.checks.rules.registry import check
from mlpack.errors import brief
from mlpack.evidence.runs.cut_off import CutOff
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.pass_lengths import LENGTH, Quantity
from mlpack.evidence.runs.passes import Pass
from mlpack.evidence.runs.run import Run

# Of a run's epochs, one that fails is shown before one that passes, and that before a skip.
_PRECEDENCE = ("fail", "warn", "pass", "skip")
# One run's files may lack the longest sequences by luck, though not by this much.
_CERTAIN_LOG_CHANCE = -50
_SORTED_SHARE = 0.65  # files that explain less may be domains that the loader mixes evenly
_NO_LENGTHS = "no lengths: add a length column to the trace, or give --source or --packed"


@check("length_over_time")
def length_over_time(
    experiment: Experiment,
    *,
    chance: float,
    rank_share: float,
    class_share: float,
    packer_share: float,
    packer_window: float,
    file_share: float,
    start_share: float,
) -> Outcomes:
    limits = LengthLimits(
        chance=chance,
        rank_share=rank_share,
        class_share=class_share,
        packer_share=packer_share,
        packer_window=packer_window,
        file_share=file_share,
        start_share=start_share,
    )
    return _judge_runs(experiment, limits, over_time=True)


@check("length_within_steps")
def length_within_steps(
    experiment: Experiment,
    *,
    chance: float,
    rank_share: float,
    class_share: float,
    packer_share: float,
    packer_window: float,
    file_share: float,
) -> Outcomes:
    limits = LengthLimits(
        chance=chance,
        rank_share=rank_share,
        class_share=class_share,
        packer_share=packer_share,
        packer_window=packer_window,
        file_share=file_share,
    )
    return _judge_runs(experiment, limits, over_time=False)


@check("lengths_as_stored")
def lengths_as_stored(
    experiment: Experiment,
    *,
    chance: float,
    rank_share: float,
    class_share: float,
    file_share: float,
) -> Outcomes:
    """Without the data set's lengths there is no finding, and order.length_trend says so."""
    limits = LengthLimits(
        chance=chance, rank_share=rank_share, class_share=class_share, file_share=file_share
    )
    for run in experiment.runs:
        for epoch in run.lengths:
            if epoch.selection is not None:
                yield limits.judge(epoch.selection)._replace(path=run.path)


@check("no_cut_off")
def no_cut_off(experiment: Experiment) -> Outcomes:
    if not any(epoch.selection for run in experiment.runs for epoch in run.lengths):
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


@check("steady_lengths")
def steady_lengths(experiment: Experiment) -> Outcomes:
    if sum(one.key_lengths is not None for one in experiment.passes) < 2:
        return
    worst = max(experiment.pairs, key=lambda pair: pair.changed_lengths)
    if not worst.changed_lengths:
        yield passed("each sample that was compared has one length in all runs and epochs")
        return
    share = worst.changed_lengths / (worst.overlap * worst.compared)
    message = (
        f"{share:.1%} of the ids that {worst.first.name} and {worst.second.name} share change "
        "their length, as with augmentation, or with ids that name other samples each time"
    )
    yield broken(message, worst.second.path)


def _is_certain(cut_off: CutOff) -> bool:
    return cut_off.is_whole_epoch or cut_off.log_chance < _CERTAIN_LOG_CHANCE


def _judge_runs(experiment: Experiment, limits: LengthLimits, *, over_time: bool) -> Outcomes:
    """One outcome for each run's lengths, and one for each of its covariates."""
    if not experiment.runs:
        yield skipped(NO_TRACES)
    for run in experiment.runs:
        by_quantity = _judge_epochs(experiment, run, limits, over_time=over_time)
        if LENGTH not in by_quantity:
            yield skipped(_NO_LENGTHS, run.path)
        for name, outcomes in by_quantity.items():
            outcome = min(outcomes, key=lambda outcome: _PRECEDENCE.index(outcome.status))
            lacks_data = experiment.population.histogram is None
            if over_time and name == LENGTH and outcome.status == "pass" and lacks_data:
                note = ". Without --source it cannot see which lengths were left out"
                outcome = outcome._replace(message=outcome.message + note)
            yield outcome._replace(path=run.path)


def _judge_epochs(
    experiment: Experiment, run: Run, limits: LengthLimits, *, over_time: bool
) -> dict[str, list[Outcome]]:
    by_quantity = defaultdict(list)
    for one, epoch in zip(run.passes, run.lengths, strict=True):
        for quantity in epoch.quantities:
            if quantity.profile is None:
                by_quantity[quantity.name].append(skipped("too few samples or steps to tell"))
                continue
            outcome = limits.judge(quantity.profile, over_time, brief(quantity.name))
            if not over_time and outcome.status != "fail":
                outcome = _sorted_files(experiment, one, quantity, limits) or outcome
            if run.tally.epochs > 1:
                outcome = outcome._replace(message=f"epoch {epoch.epoch}: {outcome.message}")
            by_quantity[quantity.name].append(outcome)
    return by_quantity


def _sorted_files(
    experiment: Experiment, one: Pass, quantity: Quantity, limits: LengthLimits
) -> Outcome | None:
    """A short run may keep a few such files open throughout, so that time shows nothing."""
    likeness = quantity.in_chosen_files
    if likeness is None or likeness.share <= limits.file_share:
        return None
    files = one.reading.files
    opens_few = files is not None and len(files) <= experiment.file_list.count / 2
    if not (opens_few or one.reading.stretches is not None):
        return None
    if likeness.share / likeness.files <= limits.rank_share:
        return None
    name = brief(quantity.name)
    outcome = broken if likeness.share > _SORTED_SHARE else warned
    return outcome(
        f"the run reads about {likeness.files:.0f} files, which differ as if they were sorted by "
        f"{name} or held one recipe each: the file explains {min(likeness.share, 1):.0%} of the "
        f"variation, where the limit is {limits.file_share:.0%}"
    )
