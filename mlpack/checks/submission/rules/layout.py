"""A result set has the right logs, under the right names."""

from __future__ import annotations

from mlpack.checks.engine.outcome import Outcomes, broken, or_else, passed, skipped, warned
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.official.rejections import is_passed_over, rejections_of
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import NOT_WHOLE, for_all_logs, needs_whole_set
from mlpack.checks.submission.tree import is_result_name
from mlpack.common.choices import Division
from mlpack.common.errors import brief
from mlpack.common.wording import counted


@check("run_count", official=True)
def run_count(results: ResultSet) -> Outcomes:
    required = mlperf.required_runs(results.benchmark)
    is_rejected = rejections_of(results).run_count
    if not results.location.whole:
        yield skipped(NOT_WHOLE)
    elif not results.logs:
        yield broken("this folder has no result_*.txt").rejected_if(is_rejected)
    elif required is None:
        message = "the benchmark is unknown, and so is the number of runs that it needs"
        yield skipped(message).rejected_if(is_rejected)
    else:
        runs = sum(is_result_name(log.path) for log in results.logs)
        is_right = runs >= required if results.is_weak_scaling else runs == required
        needed = f"at least {required}" if results.is_weak_scaling else required
        figure = (
            f"{counted(runs, 'log')} named result_*.txt, where {results.benchmark} needs {needed}"
        )
        yield passed(figure) if is_right else broken(figure).rejected_if(is_rejected)


@check("file_names")
@needs_whole_set
def file_names(results: ResultSet) -> Outcomes:
    message = "this log is not named result_*.txt, so the official tools pass it over"
    faults = (broken(message, path) for path in results.misnamed_logs)
    return or_else(faults, passed("every log is named result_*.txt"))


@check("one_benchmark", official=True)
def one_benchmark(results: ResultSet) -> Outcomes:
    faults = [
        *_logs_that_differ(results, "submission_benchmark", results.benchmark),
        *_logs_that_differ(results, "submission_division", results.logged_division),
        *_folder_that_differs(results),
        *_system_that_differs(results),
    ]
    return for_all_logs(results, faults, "there is one benchmark and one division")


def _logs_that_differ(results: ResultSet, key: str, usual: str | None) -> Outcomes:
    for log in [run.log for run in results.runs if key not in run.refused_keys]:
        value = log.text(key)
        if value not in (None, usual):
            message = f"{key} is {_quoted(value)} here, but {_quoted(usual)} in the others"
            yield broken(message, log.path, log.all(key)[0].lineno)


def _folder_that_differs(results: ResultSet) -> Outcomes:
    """A copy may lie in a folder of any name, but not in that of another benchmark."""
    folder = results.folder_name
    unchecked = ""
    if results.location.is_beside_results:
        unchecked = "it is not in results/<system>/<benchmark>, so the official tools skip it"
    elif is_passed_over(results):
        unchecked = (
            f"{_quoted(folder)} is no benchmark of this round, so the official checker skips it"
        )
    if results.benchmark in (None, folder):
        if unchecked:
            yield warned(unchecked)
        return
    message = f"the logs are of {_quoted(results.benchmark)}, but their folder is {_quoted(folder)}"
    if unchecked:
        message += f"; {unchecked}"
    if folder in mlperf.benchmarks():
        # The official checker notices only if that benchmark has another number of runs.
        yield broken(message).rejected_if(rejections_of(results).run_count)
    elif results.location.whole:
        is_in_submission = results.system.path is not None
        yield broken(message) if is_in_submission else warned(message)


def _system_that_differs(results: ResultSet) -> Outcomes:
    if results.logged_division and results.division != results.logged_division:
        message = (
            f"the logs say {_quoted(results.logged_division)}, "
            f"but the system description says {results.division!r}"
        )
        # Closed logs also meet the open division's rules.
        yield broken(message) if results.division == Division.CLOSED else warned(message)


def _quoted(text: str | None) -> str:
    return repr(brief(text, 40))
