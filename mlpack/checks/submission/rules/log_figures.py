"""What the logs state, against the values that the rules or the data fix."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlpack.checks.engine.figures import Figure, figures_for
from mlpack.checks.engine.outcome import Outcomes, broken, or_else, passed
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.logs.run import LogRun
from mlpack.checks.submission.official.requirements import show
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import once_for_set

_FLOAT32_ROUNDING = 1e-6


@check("fixed_values")
def fixed_values(results: ResultSet, *, figures: Sequence[Figure]) -> Outcomes:
    faults = []
    stated = []
    for key, figure in figures_for(figures, results.benchmark, results.ruleset).items():
        # Where the official rules have already refused a value, that is the finding.
        runs = [run for run in results.runs if run.log.all(key) and key not in run.refused_keys]
        if runs and not figure.varies:
            stated.append(f"{key} is {show(figure.value)}")
            faults += once_for_set(results, _departures(runs, figure))
    if stated:
        yield from or_else(faults, passed(", ".join(stated)))


def _departures(runs: list[LogRun], figure: Figure) -> Outcomes:
    for run in runs:
        for event in run.log.all(figure.key):
            if not _is_equal(event.logged, figure.value):
                message = (
                    f"{figure.key} is {show(event.logged)}, where it is {show(figure.value)} "
                    f"by {figure.source}"
                )
                yield broken(message, run.path, event.lineno)


def _is_equal(logged: object, value: float) -> bool:
    """Some trainers log their numbers as text. A count must be exact."""
    try:
        number = float(logged)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return False
    return math.isclose(number, value, rel_tol=0 if isinstance(value, int) else _FLOAT32_ROUNDING)
