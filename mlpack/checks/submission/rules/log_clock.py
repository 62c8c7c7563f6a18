"""A log's time stamps, from which its score is made."""

from __future__ import annotations

from pathlib import Path

from mlpack.checks.engine.outcome import Outcomes, broken, passed
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.logs.clock import Reversal
from mlpack.checks.submission.logs.progress import unit_of
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import for_measured_logs, once_for_set
from mlpack.common.choices import Division
from mlpack.common.errors import brief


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


@check("stop_at_target")
def stop_at_target(results: ResultSet, *, tolerance: float) -> Outcomes:
    faults = []
    for run in results.measured_runs:
        if run.overshoot is None:
            continue
        field, reached_at, went_on_to, line = run.overshoot
        unit = unit_of(results.benchmark, field, went_on_to)
        step = (results.batch_size or 0) if unit == "samples" else 0
        if went_on_to - reached_at > max(step, tolerance * reached_at):  # it may stop a step late
            message = (
                f"the target is reached at {reached_at:,.10g} {unit}, but training goes on to "
                f"{went_on_to:,.10g}. That can make a run look slow enough for the RCP"
            )
            faults.append(broken(message, run.path, line))
    return for_measured_logs(results, once_for_set(results, faults), "training ends at the target")


@check("start_in_time")
def start_in_time(results: ResultSet, *, closed_minutes: float, open_minutes: float) -> Outcomes:
    if mlperf.is_hpc(results.ruleset):  # whose rules set no such limit
        return
    limit = open_minutes if results.division == Division.OPEN else closed_minutes
    faults = []
    for run in results.measured_runs:
        minutes = run.minutes_to_run_start
        if minutes is not None and minutes > limit:
            waited = minutes - (run.minutes_to_init_stop or minutes)
            message = (
                f"run_start comes {minutes:,.1f} minutes after init_start, {waited:,.1f} of them "
                f"after init_stop, where initialisation may take {limit:g}"
            )
            faults.append(broken(message, run.path, run.log.all("run_start")[0].lineno))
    success = f"the clock starts within {limit:g} minutes"
    yield from for_measured_logs(results, once_for_set(results, faults), success)


@check("data_on_the_clock")
def data_on_the_clock(results: ResultSet, *, slack_seconds: float) -> Outcomes:
    logs = [run.log for run in results.measured_runs if run.log.all("run_start")]
    logs = [log for log in logs if log.all("data_file")]
    faults = []
    for log in logs:
        opened = log.all("data_file")[0]
        start = log.all("run_start")[0]
        seconds = (start.timestamp - opened.timestamp) / mlperf.ticks_per_second(results.ruleset)
        if seconds > slack_seconds or opened.lineno < start.lineno:
            message = (
                f"the data_file {brief(opened.logged)} is opened before the clock starts: "
                f"run_start, at line {start.lineno}, is stamped {seconds:+,.1f} s from it"
            )
            faults.append(broken(message, log.path, opened.lineno))
    if logs:
        yield from once_for_set(results, faults) or [passed("the data is opened on the clock")]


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
