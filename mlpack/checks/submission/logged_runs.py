"""What a result set's logs say of its data and its runs, for judging its traces."""

from __future__ import annotations

from collections.abc import Iterable

from mlpack.checks.engine.figures import Figure, figures_for
from mlpack.checks.runs.logged import LoggedRun, LoggedSize
from mlpack.checks.submission.events import EVALUATION_KEYS
from mlpack.checks.submission.progress import position_in, unit_of
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.run import Run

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


def _logged_run(run: Run, benchmark: str | None) -> LoggedRun:
    counts = run.is_measured and not run.gave_up
    reached = {}
    for field in ("epoch_num", "samples_count") if counts else ():
        events = run.log.among([*EVALUATION_KEYS, "run_stop"])
        if last := max((position_in(event, field) or 0 for event in events), default=0):
            reached[unit_of(benchmark, field, last)] = last
    samples = reached.get("samples")
    steps = None
    if samples and run.progress is not None:  # whose last count may be of an earlier moment
        steps = samples / run.progress.samples_per_step
    return LoggedRun(
        run.path, run.log.number("seed"), counts, samples, steps, reached.get("epochs")
    )
