"""A log's time stamps, from which its score is made."""

from __future__ import annotations

from pathlib import Path

from mlpack.checks.engine.outcome import Outcomes, broken
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.clock import Reversal
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import for_measured_logs


@check("stop_after_target")
def stop_after_target(results: ResultSet, *, slack_seconds: float) -> Outcomes:
    faults = []
    for run in results.measured_runs:
        if run.early_stop is not None and run.early_stop.seconds > slack_seconds:
            seconds, stop, evaluation = run.early_stop
            message = (
                f"run_stop is stamped {seconds:,.0f} s before the evaluation that reached the "
                f"target, at line {evaluation.lineno}, so its time leaves that out"
            )
            faults.append(broken(message, run.path, stop.lineno))
    return for_measured_logs(results, faults, "the clock runs until the target is reached")


@check("time_runs_forward")
def time_runs_forward(results: ResultSet, *, slack_seconds: float) -> Outcomes:
    reversals = {run.path: run.reversal for run in results.measured_runs}
    return for_measured_logs(results, _backwards(reversals, slack_seconds), "time runs forward")


@check("training_time_runs_forward")
def training_time_runs_forward(results: ResultSet, *, slack_seconds: float) -> Outcomes:
    reversals = {run.path: run.training_reversal for run in results.measured_runs}
    return for_measured_logs(results, _backwards(reversals, slack_seconds), "time runs forward")


def _backwards(reversals: dict[Path, Reversal | None], slack_seconds: float) -> Outcomes:
    for path, reversal in reversals.items():
        if reversal is not None and reversal.seconds > slack_seconds:
            seconds, event, first = reversal
            message = (
                f"the clock runs backwards: {event.key} is stamped {seconds:,.0f} s before "
                f"the {first.key} at line {first.lineno}"
            )
            yield broken(message, path, event.lineno)
