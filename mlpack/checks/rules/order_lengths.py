"""`order.*` within a run: does length predict when a sample is seen, or whom it is seen with?"""

from __future__ import annotations

from collections.abc import Callable

from mlpack.checks.rules.length_limits import LengthLimits
from mlpack.checks.rules.order import NO_TRACES
from mlpack.checks.rules.outcome import Outcome, Outcomes, or_else, skipped
from mlpack.checks.rules.registry import check
from mlpack.evidence.runs.experiment import Experiment, Run


def _length_check(name: str, over_time: bool) -> Callable[..., Outcomes]:
    @check(name)
    def judge(
        experiment: Experiment,
        *,
        chance: float,
        rank_share: float,
        class_share: float,
        packer_share: float,
        packer_window: float,
    ) -> Outcomes:
        limits = LengthLimits(chance, rank_share, class_share, packer_share, packer_window)
        return or_else(
            (_judge_lengths(run, limits, over_time) for run in experiment.runs), skipped(NO_TRACES)
        )

    return judge


def _judge_lengths(run: Run, limits: LengthLimits, over_time: bool) -> Outcome:
    if not run.has_lengths:
        return skipped("no lengths: add a length column to the trace, or give --packed", run.path)
    outcomes = [
        limits.judge(profile, over_time, f"epoch {epoch}: " * (run.tally.epochs > 1))
        for epoch, profile in run.profiles.items()
    ]
    order = {"fail": 0, "pass": 1, "skip": 2}
    worst = min(
        outcomes,
        key=lambda outcome: order[outcome.status],
        default=skipped("too few samples or steps to tell"),
    )
    return worst._replace(path=run.path)


_length_check("length_over_time", True)
_length_check("length_within_steps", False)
