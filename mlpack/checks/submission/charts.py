"""The numbers behind a result set's pictures: its convergence curves, and its place at the RCP."""

from __future__ import annotations

from mlpack.checks.submission.logs.events import Event, as_number
from mlpack.checks.submission.logs.progress import POSITION_FIELDS, fields_of, position_in, unit_of
from mlpack.checks.submission.logs.run import LogRun
from mlpack.checks.submission.result_set import ResultSet
from mlpack.common.choices import Division
from mlpack.common.results import Chart

_MAX_POINTS = 300  # in one chart, shared among its runs
_MAX_CURVES = 50


def charts_of_result_set(results: ResultSet) -> list[Chart]:
    runs = [run for run in results.runs[:_MAX_CURVES] if run.target is not None]
    levels = next((run.target.levels for run in runs if run.target), {})
    charts = [_curves(results, runs, metric, levels.get(metric)) for metric in levels or [""]]
    charts.append(_spread(results))
    return [chart for chart in charts if chart is not None]


def _curves(
    results: ResultSet, runs: list[LogRun], metric: str, level: float | None
) -> Chart | None:
    evaluations = [run.target.evaluations for run in runs if run.target]
    if not evaluations:
        return None
    first = evaluations[0][0]
    field = next((name for name in POSITION_FIELDS if name in fields_of(first)), "")
    curves = [_points(events, field, metric, _MAX_POINTS // len(runs)) for events in evaluations]
    if not any(curves):
        return None
    name = metric or first.key
    faded = [not run.is_measured for run in runs]
    caption = (
        "The rules give no target." if level is None else f"Near the target of {level:g}, dashed."
    )
    if any(faded):
        caption += " Runs that do not count are grey."
    return Chart(
        kind="curves",
        title=f"{name} in each run",
        caption=caption,
        x_label=unit_of(results.benchmark, field, max(curve[-1][0] for curve in curves if curve)),
        x=[[position for position, _ in curve] for curve in curves],
        y=[[value for _, value in curve] for curve in curves],
        level=level,
        faded=faded,
    )


def _points(events: list[Event], field: str, metric: str, most: int) -> list[tuple[float, float]]:
    """Evenly chosen, counting back from the last, which ended the run."""
    values = {}
    for event in events:
        position = position_in(event, field)
        value = as_number(fields_of(event).get(metric) if metric else event.logged)
        if position is not None and value is not None:
            values[position] = value
    points = sorted(values.items())
    stride = len(points) // most + 1
    return points[::-stride][::-1]


def _spread(results: ResultSet) -> Chart | None:
    comparison = results.convergence.comparison if results.convergence else None
    if comparison is None or results.division == Division.OPEN:
        return None
    side = "within" if comparison.ok else "faster than"
    return Chart(
        kind="spread",
        title="Where the runs converged",
        caption=f"Their olympic mean is {side} the limit of {comparison.point.name}.",
        x_label=comparison.unit,
        x=sorted(comparison.lengths),
        level=comparison.lowest,
        marks={"reference": comparison.point.mean, "olympic mean": comparison.mean},
    )
