"""`submission.*`: a result set as a whole."""

from __future__ import annotations

from pathlib import Path
from statistics import mode

from mlpack.checks.rules.for_sets import NOT_WHOLE, for_all_logs, needs_whole_set
from mlpack.checks.rules.outcome import (
    Outcomes,
    broken,
    counted,
    few,
    or_else,
    passed,
    skipped,
    warned,
)
from mlpack.checks.rules.registry import check
from mlpack.choices import Division
from mlpack.errors import brief
from mlpack.submission import official
from mlpack.submission.result_set import ResultSet
from mlpack.submission.side_files import SCALING_FILE
from mlpack.submission.tree import POWER_FOLDER, is_result_name

_SCALING_ROUNDING = 1e-6  # `scaling.json` may hold fewer digits than the RCP check gives
_MAX_RUNS_NAMED = 5


@check("run_count")
def run_count(results: ResultSet) -> Outcomes:
    required = official.required_runs(results.benchmark)
    if not results.location.whole:
        yield skipped(NOT_WHOLE)
    elif not results.logs:
        yield broken("this folder has no result_*.txt")
    elif required is None:
        yield skipped("the benchmark is unknown, and so is the number of runs that it needs")
    else:
        runs = sum(is_result_name(log.path) for log in results.logs)
        figure = (
            f"{counted(runs, 'log')} named result_*.txt, where {results.benchmark} needs {required}"
        )
        yield passed(figure) if runs == required else broken(figure)


@check("file_names")
@needs_whole_set
def file_names(results: ResultSet) -> Outcomes:
    message = "this log is not named result_*.txt, so the official tools pass it over"
    faults = (broken(message, path) for path in results.misnamed_logs)
    return or_else(faults, passed("every log is named result_*.txt"))


@check("one_benchmark")
def one_benchmark(results: ResultSet) -> Outcomes:
    faults = [
        *_logs_that_differ(results, "submission_benchmark", results.benchmark),
        *_logs_that_differ(results, "submission_division", results.logged_division),
        *_folder_that_differs(results),
        *_system_that_differs(results),
    ]
    return for_all_logs(results, faults, "there is one benchmark and one division")


def _logs_that_differ(results: ResultSet, key: str, usual: str | None) -> Outcomes:
    for log in results.logs:
        value = log.text(key)
        if value not in (None, usual):
            message = f"{key} is {_quoted(value)} here, but {_quoted(usual)} in the others"
            yield broken(message, log.path, log.all(key)[0].lineno)


def _folder_that_differs(results: ResultSet) -> Outcomes:
    """A copy may lie in a folder of any name, but not in that of another benchmark."""
    folder = results.folder_name
    if results.benchmark in (None, folder):
        return
    message = f"the logs are of {_quoted(results.benchmark)}, but their folder is {_quoted(folder)}"
    if folder in official.benchmarks():
        yield broken(message)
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


@check("different_runs")
@needs_whole_set
def different_runs(results: ResultSet) -> Outcomes:
    """Two runs never log the same evaluations at the same times, whatever else was edited."""
    first_with_timeline: dict[tuple[tuple[float, str], ...], Path] = {}
    faults = []
    for log in results.logs:
        events = log.all("run_start") + log.all("eval_accuracy") + log.all("run_stop")
        timeline = tuple((event.timestamp, repr(event.logged)) for event in events)
        first = first_with_timeline.setdefault(timeline, log.path)
        if timeline and first != log.path:
            faults.append(broken(f"this is the same run as {first.name}", log.path))
    return for_all_logs(results, faults, "no run is handed in twice")


@check("score")
@needs_whole_set
def score(results: ResultSet) -> Outcomes:
    scaling = results.stored_scaling
    if scaling is None:
        path = results.location.folder / SCALING_FILE
        yield broken('it must be JSON like {"scaling_factor": 1.02}', path)
        return
    if results.minutes is None:
        cause = "there are too few runs"
        if results.failed_runs > results.dropped_runs:
            cause = f"{results.failed_runs} runs do not comply, where {results.dropped_runs} may"
        yield broken(f"there is no score: {cause}")
        return
    figure = f"the score is {results.minutes:.3f} minutes"
    if scaling != 1:
        figure += f", scaled by {scaling:.4f}"
    required = None if results.division == Division.OPEN else results.required_scaling
    if required is not None and required > scaling * (1 + _SCALING_ROUNDING):
        yield warned(
            f"{figure}, but the RCP check scales it by {required:.4f}, "
            f"which {SCALING_FILE} does not say"
        )
    else:
        yield passed(figure)


@check("bypasses")
def no_bypass(results: ResultSet) -> Outcomes:
    name = results.location.folder.name
    for bypass, path in results.bypasses.items():
        yield broken(f"{bypass} is set for {name}, so the committee must review that check", path)


@check("power_files")
@needs_whole_set
def power_files(results: ResultSet) -> Outcomes:
    counts = results.power_files
    if counts is None:
        return
    folder = results.location.folder / POWER_FOLDER
    usual = mode(counts.values()) if counts else None
    runs = [log.path.stem for log in results.logs]
    odd_runs = [run for run in runs if run not in counts or counts[run] != usual]
    if not odd_runs:
        yield passed("every run has the same number of power files", folder)
        return
    message = (
        f"the power files of {few(odd_runs[:_MAX_RUNS_NAMED], len(odd_runs))} are missing, "
        "or differ in number from the other runs'"
    )
    noncompliant_runs = [log.path.stem for log in results.logs if not results.is_compliant(log)]
    if len({*odd_runs, *noncompliant_runs}) > results.dropped_runs:
        yield broken(message, folder)
    else:
        yield warned(message, folder)
