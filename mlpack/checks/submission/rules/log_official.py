"""Each log against the official compliance rules. A run that does not count is one finding."""

from __future__ import annotations

from collections.abc import Iterable

from mlpack.checks.engine.outcome import Outcome, Outcomes, broken, skipped, warned
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.logs.run import LogRun, LossKind
from mlpack.checks.submission.official.compliance import Kind
from mlpack.checks.submission.official.rejections import is_rejected_for
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import for_all_logs, once_for_set

_MAX_LINES_SHOWN = 3  # per log


@check("readable", official=True)
def readable(results: ResultSet) -> Outcomes:
    faults = []
    for run in results.runs:
        for line in run.broken[:_MAX_LINES_SHOWN]:
            message = line.cause
            if len(run.broken) > _MAX_LINES_SHOWN:
                message += f" ({len(run.broken):,} such lines)"
            faults.append(_about(results, run, broken(message, run.path, line.line)))
    return for_all_logs(results, faults, "every MLLOG line can be read")


@check("required_keys", official=True)
def required_keys(results: ResultSet) -> Outcomes:
    renamed = (fault._replace(status="warn") for fault in _violations(results, "renamed"))
    faults = [*_violations(results, "missing", "conflict"), *once_for_set(results, renamed)]
    return _unless_empty(results, faults, "every required key is logged")


@check("allowed_values", official=True)
def allowed_values(results: ResultSet) -> Outcomes:
    faults = [*_violations(results, "value", "time_limit"), *_losses(results, "time_limit")]
    return _unless_empty(results, faults, "every value and the order of events is allowed")


@check("target_quality", official=True)
def target_quality(results: ResultSet) -> Outcomes:
    faults = [*_violations(results, "quality"), *_losses(results, "quality"), *_aborted(results)]
    finished = sum(run.loss is None for run in results.runs)
    success = "the target quality is reached"
    if finished < len(results.runs):
        success += ", wherever the run counts,"
    return _unless_empty(results, faults, success)


@check("one_whole_run", official=True)
def one_whole_run(results: ResultSet) -> Outcomes:
    faults = [*_restarts(results), *_losses(results, "unfinished")]
    return for_all_logs(results, faults, "there is one run, with an end,")


def _aborted(results: ResultSet) -> Outcomes:
    """Runs that reach the target but say that they failed. The RCP check reports too many."""
    if results.convergence is not None and results.convergence.unconverged:
        return
    for run in results.measured_runs:
        if run.gave_up:
            message = (
                "the run reaches the target, but the status of run_stop is not 'success', so it "
                "counts in the score, and as not converged for the RCP"
            )
            yield warned(message, run.path, run.log.all("run_stop")[-1].lineno)


def _restarts(results: ResultSet) -> Outcomes:
    for run in results.runs:
        if run.restart is None:
            continue
        line, first_line, is_certain = run.restart
        if is_certain:
            message = f"a second run starts here; the first started at line {first_line}"
            yield _about(results, run, broken(message, run.path, line))
        else:
            message = (
                f"initialisation starts again here, well after it did at line {first_line}: "
                "this is a second run, or a node that came late"
            )
            yield warned(message, run.path, line)


def _violations(results: ResultSet, *kinds: Kind) -> Outcomes:
    for run in results.runs:
        for violation in run.violations:
            if violation.kind in kinds:
                yield _about(results, run, broken(violation.message, run.path, violation.line))


def _losses(results: ResultSet, kind: LossKind) -> Outcomes:
    for run in results.runs:
        if run.loss is None or run.loss.kind != kind:
            continue
        message = run.loss.message
        if results.can_drop_failed_runs:
            message += ". Olympic scoring drops this run as the slowest"
        elif results.lost_runs > results.allowance:
            message += (
                f". {results.lost_runs} runs do not count, "
                f"where olympic scoring drops {results.allowance}"
            )
        judge = warned if results.can_drop_failed_runs else broken
        yield _about(results, run, judge(message, run.path, run.loss.line))


def _about(results: ResultSet, run: LogRun, outcome: Outcome) -> Outcome:
    return outcome.rejected_if(is_rejected_for(results, run))


def _unless_empty(results: ResultSet, faults: Iterable[Outcome], success: str) -> Outcomes:
    if results.logs and not any(log.events for log in results.logs):
        yield skipped("no log has an event to check")
    else:
        yield from for_all_logs(results, faults, success)
