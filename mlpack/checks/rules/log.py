"""`log.*`: each log on its own. The first four checks make up the official compliance verdict."""

from __future__ import annotations

from mlpack.checks.rules.for_sets import for_all_logs
from mlpack.checks.rules.outcome import Outcome, Outcomes, broken, passed, skipped, warned
from mlpack.checks.rules.registry import check
from mlpack.errors import brief
from mlpack.submission.compliance import Kind
from mlpack.submission.events import Log
from mlpack.submission.progress import evaluation_marks
from mlpack.submission.result_set import ResultSet

_MAX_LINES_SHOWN = 3  # per log

# The MLPerf Training rules, under Quality measure, give BERT's evaluation interval as a share of
# the samples that a batch size is expected to need, rounded down.
_BERT_BASE_SAMPLES = 3_000_000
_BERT_SAMPLES_PER_BATCH_SIZE = 230.23
_BERT_INTERVAL_SHARE = 0.05
_BERT_INTERVAL_UNIT = 25_000


@check("readable")
def readable(results: ResultSet) -> Outcomes:
    faults = []
    for log in results.logs:
        for line in log.broken[:_MAX_LINES_SHOWN]:
            message = line.cause
            if len(log.broken) > _MAX_LINES_SHOWN:
                message += f" ({len(log.broken):,} such lines)"
            faults.append(broken(message, log.path, line.line))
    return for_all_logs(results, faults, "every MLLOG line can be read")


@check("required_keys")
def required_keys(results: ResultSet) -> Outcomes:
    return _official_violations(results, "keys", "every required key is logged")


@check("allowed_values")
def allowed_values(results: ResultSet) -> Outcomes:
    return _official_violations(results, "values", "every value and the order of events is allowed")


@check("target_quality")
def target_quality(results: ResultSet) -> Outcomes:
    failed = sum(not results.is_compliant(log) for log in results.logs)
    has_olympic_mean = results.location.whole and len(results.logs) > 2 * results.dropped_runs
    failures_are_dropped = has_olympic_mean and failed <= results.dropped_runs
    for outcome in _official_violations(results, "quality", "the target quality is reached"):
        if outcome.status == "fail" and failures_are_dropped:
            message = f"{outcome.message}. Olympic scoring drops this run"
            yield warned(message, outcome.path, outcome.line)
        else:
            yield outcome


def _official_violations(results: ResultSet, kind: Kind, success: str) -> Outcomes:
    if results.logs and not any(log.events for log in results.logs):
        yield skipped("no log has an event to check")
        return
    faults = [
        broken(violation.message, path, violation.line)
        for path, violations in results.violations.items()
        for violation in violations
        if violation.kind == kind
    ]
    yield from for_all_logs(results, faults, success)


@check("one_whole_run")
def one_whole_run(results: ResultSet) -> Outcomes:
    faults = []
    for log in results.logs:
        second_start = _line_of_second_start(log)
        if second_start is not None:
            first_start = log.all("run_start")[0].lineno
            message = f"a second run starts here; the first started at line {first_start}"
            faults.append(broken(message, log.path, second_start))
        elif log.events and not log.all("run_stop"):
            message = "the run has no end: run_stop is never logged"
            faults.append(broken(message, log.path, log.events[-1].lineno))
    return for_all_logs(results, faults, "there is one run, with an end,")


def _line_of_second_start(log: Log) -> int | None:
    """Every rank may log the start, so a second run starts only after the first got somewhere."""
    starts = [event.lineno for event in log.all("run_start")]
    if not starts:
        return None
    results = log.all("run_stop") + log.all("eval_accuracy")
    progress = [event.lineno for event in results if event.lineno > starts[0]]
    if not progress:
        return None
    first_progress = min(progress)
    return min((line for line in starts if line > first_progress), default=None)


@check("evaluation_schedule")
def evaluation_schedule(results: ResultSet, *, tolerance: float, widest_gap: float) -> Outcomes:
    """Every log that fails is reported. Otherwise one log speaks for the set."""
    outcomes = [_judge_schedule(log, tolerance, widest_gap) for log in results.logs if log.events]
    failures = [outcome for outcome in outcomes if outcome.status == "fail"]
    skips = [outcome for outcome in outcomes if outcome.status == "skip"]
    yield from failures or skips[:1] or outcomes[:1]


def _judge_schedule(log: Log, tolerance: float, widest_gap: float) -> Outcome:
    marks = evaluation_marks(log)
    batch_size = log.number("global_batch_size") or 0
    if not marks or batch_size <= 0:
        remedy = "log the samples seen in epoch_num"
        return skipped(f"epoch_num counts epochs, or the batch size is missing: {remedy}")
    interval = _bert_interval(batch_size)
    required = f"batch size {batch_size:,.10g} requires one every {interval:,}"

    # An evaluation waits for its step to end, so each may be one batch late.
    previous = 0.0
    for mark in marks:
        if mark.samples - previous > widest_gap * interval + batch_size:
            gap = f"between {previous:,.0f} and {mark.samples:,.0f} samples"
            return broken(f"there is no evaluation {gap}, and {required}", log.path, mark.line)
        previous = mark.samples

    regular = marks[:-1] or marks  # the last may be at the end of training
    mean_interval = regular[-1].samples / len(regular)
    figure = f"evaluations come every {mean_interval:,.0f} samples, and {required}"
    if abs(mean_interval / interval - 1) > max(tolerance, batch_size / interval):
        return broken(f"{figure}, within {tolerance:.0%}", log.path, marks[0].line)
    return passed(figure)


def _bert_interval(batch_size: float) -> int:
    expected_samples = _BERT_SAMPLES_PER_BATCH_SIZE * batch_size + _BERT_BASE_SAMPLES
    units = _BERT_INTERVAL_SHARE * expected_samples // _BERT_INTERVAL_UNIT
    return int(units) * _BERT_INTERVAL_UNIT


@check("different_first_files")
def different_first_files(results: ResultSet, *, fewest_runs: float) -> Outcomes:
    first_events = [log.all("data_file")[0] for log in results.logs if log.all("data_file")]
    runs = len(first_events)
    names = {repr(event.logged) for event in first_events}
    if runs < fewest_runs:
        yield skipped(f"fewer than {fewest_runs:g} logs say which data_file they open")
    elif len(names) == 1:
        yield broken(f"all {runs} runs open the same data_file first, {brief(names.pop())}")
    else:
        yield passed(f"{runs} runs open {len(names)} different files first")


@check("no_packing")
def no_packing(results: ResultSet) -> Outcomes:
    faults = []
    for log in results.logs:
        if log.packing_sign is not None:
            line, text = log.packing_sign
            message = f"{text!r} is a sign of packing, and this benchmark's reference does not pack"
            faults.append(broken(message, log.path, line))
    return for_all_logs(results, faults, "there is no sign of packing")
