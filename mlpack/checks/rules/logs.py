"""`log.*`: each log on its own. The first four checks together are the official compliance verdict."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

from mlpack.checks.rules.outcome import (
    Outcome,
    Outcomes,
    broken,
    counted,
    or_else,
    passed,
    skipped,
    warned,
)
from mlpack.checks.rules.registry import check
from mlpack.errors import brief
from mlpack.submission import official
from mlpack.submission.events import Log, as_number
from mlpack.submission.result_set import ResultSet

_FEWEST_SAMPLES = 10_000  # below this, epoch_num counts epochs
_LINES_SHOWN = 3


def for_all_logs(found: Iterable[Outcome], results: ResultSet, success: str) -> Outcomes:
    if results.logs:
        yield from or_else(found, passed(f"{success} in {counted(len(results.logs), 'log')}"))


@check("readable")
def readable(results: ResultSet) -> Outcomes:
    found = [
        broken(
            line.cause + f" ({len(log.broken):,} such lines)" * (len(log.broken) > _LINES_SHOWN),
            log.path,
            line.line,
        )
        for log in results.logs
        for line in log.broken[:_LINES_SHOWN]
    ]
    yield from for_all_logs(found, results, "every MLLOG line can be read")


def _official(results: ResultSet, kind: str, success: str) -> Outcomes:
    found = [
        broken(v.message, path, v.line)
        for path, violations in results.violations.items()
        for v in violations
        if v.kind == kind
    ]
    if not found and results.logs and not any(log.events for log in results.logs):
        yield skipped("no log has an event to check")
    else:
        yield from for_all_logs(found, results, success)


@check("required_keys")
def required_keys(results: ResultSet) -> Outcomes:
    return _official(results, "keys", "every required key is logged")


@check("allowed_values")
def allowed_values(results: ResultSet) -> Outcomes:
    return _official(results, "values", "every value and the order of events is allowed")


@check("target_quality")
def target_quality(results: ResultSet) -> Outcomes:
    failed = sum(not results.is_compliant(log) for log in results.logs)
    dropped = official.tolerated_runs(results.benchmark)
    tolerated = results.location.whole and failed <= dropped and len(results.logs) > 2 * dropped
    for outcome in _official(results, "quality", "the target quality is reached"):
        if outcome.status == "fail" and tolerated:
            outcome = warned(
                f"{outcome.message}. Olympic scoring drops this run", outcome.path, outcome.line
            )
        yield outcome


@check("one_whole_run")
def one_whole_run(results: ResultSet) -> Outcomes:
    found = []
    for log in results.logs:
        starts, stops = log.all("run_start"), log.all("run_stop")
        progress = min(
            (
                event.lineno
                for event in stops + log.all("eval_accuracy")
                if starts and event.lineno > starts[0].lineno
            ),
            default=None,
        )
        # Every rank may log the start; a second run is one that starts after the first has got somewhere.
        if again := next(
            (event for event in starts if progress is not None and event.lineno > progress), None
        ):
            found.append(
                broken(
                    f"a second run starts here; the first started at line {starts[0].lineno}",
                    log.path,
                    again.lineno,
                )
            )
        elif log.events and not stops:
            found.append(
                broken(
                    "the run has no end: run_stop is never logged", log.path, log.events[-1].lineno
                )
            )
    yield from for_all_logs(found, results, "there is one run, with an end,")


def evaluation_marks(log: Log) -> list[tuple[float, int]]:
    """The sample count and line of each evaluation; empty where `epoch_num` counts epochs."""
    marks: dict[float, int] = {}
    for event in log.all("eval_accuracy"):
        if (mark := as_number(event.metadata.get("epoch_num"))) and mark > 0:
            marks.setdefault(mark, event.lineno)
    return sorted(marks.items()) if max(marks, default=0) >= _FEWEST_SAMPLES else []


def bert_interval(batch_size: float) -> int:
    return int(0.05 * (230.23 * batch_size + 3_000_000) // 25_000) * 25_000


@check("evaluation_schedule")
def evaluation_schedule(results: ResultSet, *, tolerance: float, widest_gap: float) -> Outcomes:
    judged = [_judge_schedule(log, tolerance, widest_gap) for log in results.logs if log.events]
    if failures := [outcome for outcome in judged if outcome.status == "fail"]:
        yield from failures
    else:
        yield from [outcome for outcome in judged if outcome.status == "skip"][:1] or judged[:1]


def _judge_schedule(log: Log, tolerance: float, widest_gap: float) -> Outcome:
    marks, batch_size = evaluation_marks(log), log.number("global_batch_size")
    if not marks or not batch_size or batch_size < 0:
        return skipped(
            "epoch_num counts epochs, or the batch size is missing: log the samples seen in epoch_num"
        )
    interval = bert_interval(batch_size)
    required = f"batch size {batch_size:,.10g} requires one every {interval:,}"
    for (before, _), (mark, line) in pairwise([(0, 0), *marks]):
        if mark - before > widest_gap * interval + batch_size:
            return broken(
                f"there is no evaluation between {before:,.0f} and {mark:,.0f} samples, and {required}",
                log.path,
                line,
            )
    regular = marks[:-1] or marks  # the last may be at the end of training
    mean = regular[-1][0] / len(regular)
    figure = f"evaluations come every {mean:,.0f} samples, and {required}"
    if abs(mean / interval - 1) > max(
        tolerance, batch_size / interval
    ):  # an evaluation waits for its step to end
        return broken(f"{figure}, within {tolerance:.0%}", log.path, marks[0][1])
    return passed(figure)


@check("different_first_files")
def different_first_files(results: ResultSet, *, fewest_runs: float) -> Outcomes:
    opened = [log.all("data_file")[0] for log in results.logs if log.all("data_file")]
    names = {repr(event.logged) for event in opened}
    if len(opened) < fewest_runs:
        yield skipped(f"fewer than {fewest_runs:g} logs say which data_file they open")
    elif len(names) == 1:
        yield broken(f"all {len(opened)} runs open the same data_file first, {brief(names.pop())}")
    else:
        yield passed(f"{len(opened)} runs open {len(names)} different files first")
