"""What a result set's logs say of its data and its runs, for judging its traces."""

from __future__ import annotations

from collections.abc import Iterable

from mlpack.checks.engine.figures import Figure, figures_for
from mlpack.checks.runs.logged import LoggedRun, LoggedSize
from mlpack.checks.submission.logs.events import EVALUATION_KEYS
from mlpack.checks.submission.logs.progress import position_in, unit_of
from mlpack.checks.submission.logs.run import LogRun
from mlpack.checks.submission.result_set import ResultSet

_SIZE_KEY = "train_samples"
_MAX_SIZE = 2**40  # as for the numbers in a trace


def data_size(results: ResultSet, figures: Iterable[Figure]) -> LoggedSize:
    """Logs also put budgets and steps under this key, so a rule file must vouch for it."""
    figure = figures_for(figures, results.benchmark, results.ruleset).get(_SIZE_KEY)
    if figure is None or figure.value < 1:
        return LoggedSize()
    logged = {log.number(_SIZE_KEY) or 0 for log in results.logs}
    is_usable = len(logged) == 1 and 1 <= min(logged) <= _MAX_SIZE and not figure.varies
    return LoggedSize(int(min(logged) if is_usable else figure.value), is_sure=not figure.varies)


def logged_runs(results: ResultSet) -> tuple[LoggedRun, ...]:
    return tuple(_logged_run(run, results.benchmark) for run in results.runs)


def _logged_run(run: LogRun, benchmark: str | None) -> LoggedRun:
    counts = run.is_measured and not run.gave_up
    evaluations = run.log.among(EVALUATION_KEYS) if counts else []
    marks = {}  # by their unit
    for field in ("epoch_num", "samples_count"):
        positions = [position_in(event, field) for event in evaluations]
        if known := [position for position in positions if position is not None]:
            marks[unit_of(benchmark, field, max(known))] = known
    samples = max(marks.get("samples", [0]))
    steps = None
    if samples and run.progress is not None:
        samples = max(samples, run.progress.samples)
        steps = samples / run.progress.samples_per_step
    epochs = _epochs_done(marks.get("epochs", []))
    return LoggedRun(run.path, run.log.number("seed"), counts, samples or None, steps, epochs)


def _epochs_done(marks: list[float]) -> tuple[float, ...]:
    """Whole epochs may be counted from 0, which only an evaluation at 0 would show."""
    if not marks:
        return ()
    is_whole = all(float(mark).is_integer() for mark in marks)
    return (max(marks), max(marks) + 1) if is_whole else (max(marks),)
