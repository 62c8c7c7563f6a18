"""Within a run: does length predict when a sample is seen, or which others it is seen with?"""

from __future__ import annotations

from mlpack.checks.rules.for_runs import each_run
from mlpack.checks.rules.length_limits import LengthLimits
from mlpack.checks.rules.outcome import Outcome, Outcomes, skipped
from mlpack.checks.rules.registry import check
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.run import Run

# Of a run's epochs, one that fails is shown before one that passes, and that before a skip.
_PRECEDENCE = ("fail", "pass", "skip")


@check("length_over_time")
def length_over_time(
    experiment: Experiment,
    *,
    chance: float,
    rank_share: float,
    class_share: float,
    packer_share: float,
    packer_window: float,
) -> Outcomes:
    limits = LengthLimits(
        chance=chance,
        rank_share=rank_share,
        class_share=class_share,
        packer_share=packer_share,
        packer_window=packer_window,
    )
    return each_run(experiment, lambda run: _judge_run(run, limits, over_time=True))


@check("length_within_steps")
def length_within_steps(
    experiment: Experiment,
    *,
    chance: float,
    rank_share: float,
    class_share: float,
    packer_share: float,
    packer_window: float,
) -> Outcomes:
    limits = LengthLimits(
        chance=chance,
        rank_share=rank_share,
        class_share=class_share,
        packer_share=packer_share,
        packer_window=packer_window,
    )
    return each_run(experiment, lambda run: _judge_run(run, limits, over_time=False))


def _judge_run(run: Run, limits: LengthLimits, *, over_time: bool) -> Outcome:
    if not run.has_lengths:
        return skipped("no lengths: add a length column to the trace, or give --packed")
    if not run.length_profiles:
        return skipped("too few samples or steps to tell")
    outcomes = []
    for epoch, profile in run.length_profiles.items():
        outcome = limits.judge(profile, over_time=over_time)
        if run.tally.epochs > 1:
            outcome = outcome._replace(message=f"epoch {epoch}: {outcome.message}")
        outcomes.append(outcome)
    return min(outcomes, key=lambda outcome: _PRECEDENCE.index(outcome.status))
