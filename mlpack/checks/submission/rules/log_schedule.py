"""When the runs evaluate, against their benchmark's schedule."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise

from mlpack.checks.engine.outcome import Outcome, Outcomes, broken, passed, skipped
from mlpack.checks.engine.registry import check
from mlpack.checks.engine.schedules import Schedule
from mlpack.checks.submission.logs.events import Log
from mlpack.checks.submission.logs.progress import EvaluationMark, bert_marks, evaluation_marks
from mlpack.checks.submission.logs.run import LogRun
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import once_for_set

# The MLPerf Training rules, under Quality measure, give BERT's evaluation interval as a share of
# the samples that a batch size is expected to need, rounded down.
_BERT_BASE_SAMPLES = 3_000_000
_BERT_SAMPLES_PER_BATCH_SIZE = 230.23
_BERT_INTERVAL_SHARE = 0.05
_BERT_INTERVAL_UNIT = 25_000
_EARLIEST_SECONDS = 1.5e9  # in 2017, before the first round
_LATEST_SECONDS = 1e10
_COUNTED_IN = {"samples": "samples_count", "epochs": "epoch_num"}


@check("evaluation_interval")
def evaluation_interval(
    results: ResultSet, *, schedules: Sequence[Schedule], tolerance: float
) -> Outcomes:
    own = [each for each in schedules if each.is_for(results.benchmark)]
    schedule = next((each for each in own if each.holds_in(results.ruleset)), None)
    # Where the official rules have already refused a log's evaluations, that is the finding.
    runs = [run for run in results.measured_runs if "eval_accuracy" not in run.refused_keys]
    if schedule is None or not runs:
        return
    outcome = _for_set(results, [_judge(run, schedule, tolerance) for run in runs])
    day = _last_day(runs, results.ruleset)
    for earlier in own if outcome.status == "fail" else ():
        is_kept = all(_judge(run, earlier, tolerance).status == "pass" for run in runs)
        if is_kept and day and day <= earlier.until:
            excuse = f"The logs date from {day}, and keep the schedule that held then"
            outcome = outcome._replace(message=f"{outcome.message}. {excuse}")
            break
    yield outcome


def _for_set(results: ResultSet, outcomes: list[Outcome]) -> Outcome:
    faults = once_for_set(results, (each for each in outcomes if each.status == "fail"))
    skips = [each for each in outcomes if each.status == "skip"]
    return (faults or skips or outcomes)[0]


def _last_day(runs: list[LogRun], ruleset: str) -> str | None:
    """None where the logs' clock is not the calendar's."""
    ticks = max((run.span[1] for run in runs if run.span), default=0)
    seconds = ticks / mlperf.ticks_per_second(ruleset)
    if not _EARLIEST_SECONDS < seconds < _LATEST_SECONDS:
        return None
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()


def _off_schedule(log: Log, mark: EvaluationMark, comparison: str, *, is_early: bool) -> Outcome:
    message = f"the run evaluates {'more' if is_early else 'less'} often than it should"
    return broken(f"{message}: {comparison}", log.path, mark.line)


def _judge(run: LogRun, schedule: Schedule, tolerance: float) -> Outcome:
    log = run.log
    unit = schedule.unit
    marks = evaluation_marks(log, _COUNTED_IN[unit])
    batch_size = log.number("global_batch_size") or 0
    if not marks or batch_size < 1:
        return skipped(f"log global_batch_size, and {_COUNTED_IN[unit]} with each evaluation")
    interval = schedule.interval(batch_size)
    # An evaluation waits for its step to end, so each may be off by less than a batch.
    step = batch_size if unit == "samples" else 0
    slack = max(step, tolerance * schedule.every)
    required = f"the rule is every {interval:,.10g}"

    reached = run.target.first_reached if run.target else None
    for before, mark in pairwise(marks):
        gap = mark.position - before.position
        # A last look after the target was reached changes no score.
        is_extra = mark is marks[-1] and reached is not None and 0 < reached.lineno <= before.line
        if abs(gap - schedule.every) >= slack and gap != interval and not is_extra:
            figure = f"evaluations come {gap:,.7g} {unit} apart, where {required}"
            return _off_schedule(log, mark, figure, is_early=gap < interval)

    first = marks[0]
    number = schedule.first_number(batch_size)
    latest = number * interval
    earliest = min(latest, number * schedule.every) if schedule.skip else latest
    if schedule.may_skip_fewer:
        earliest = schedule.every
    # A trainer may count its steps from 0, but with one for each step that is another schedule.
    leeway = slack if interval > step else 0
    if not earliest - leeway <= first.position <= latest + leeway:
        figure = f"the first evaluation comes at {first.position:,.10g} {unit}"
        rule = f"at batch size {batch_size:,.10g} the rule puts it at {latest:,.10g}"
        return _off_schedule(
            log, first, f"{figure}, where {rule}", is_early=first.position < latest
        )
    return passed(f"evaluations come every {interval:,.10g} {unit}, from {first.position:,.10g}")


@check("evaluation_schedule")
def bert_schedule(results: ResultSet, *, tolerance: float, widest_gap: float) -> Outcomes:
    if outcomes := [_judge_bert(run.log, tolerance, widest_gap) for run in results.measured_runs]:
        yield _for_set(results, outcomes)


def _judge_bert(log: Log, tolerance: float, widest_gap: float) -> Outcome:
    marks = bert_marks(log)
    batch_size = log.number("global_batch_size") or 0
    if not marks or batch_size <= 0:
        remedy = "log the samples seen in epoch_num"
        return skipped(f"epoch_num counts epochs, or the batch size is missing: {remedy}")
    interval = _bert_interval(batch_size)
    required = f"batch size {batch_size:,.10g} requires one every {interval:,}"

    # An evaluation waits for its step to end, so each may be one batch late.
    previous = 0.0
    for mark in marks:
        if mark.position - previous > widest_gap * interval + batch_size:
            gap = f"between {previous:,.0f} and {mark.position:,.0f} samples"
            return _off_schedule(
                log, mark, f"there is no evaluation {gap}, and {required}", is_early=False
            )
        previous = mark.position

    regular = marks[:-1] or marks  # the last may be at the end of training
    mean_interval = regular[-1].position / len(regular)
    figure = f"evaluations come every {mean_interval:,.0f} samples, and {required}"
    if abs(mean_interval / interval - 1) > max(tolerance, batch_size / interval):
        figure += f", within {tolerance:.0%}"
        return _off_schedule(log, marks[0], figure, is_early=mean_interval < interval)
    return passed(figure)


def _bert_interval(batch_size: float) -> int:
    expected_samples = _BERT_SAMPLES_PER_BATCH_SIZE * batch_size + _BERT_BASE_SAMPLES
    units = _BERT_INTERVAL_SHARE * expected_samples // _BERT_INTERVAL_UNIT
    return int(units) * _BERT_INTERVAL_UNIT
