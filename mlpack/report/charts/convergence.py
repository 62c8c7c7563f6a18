"""Lay out a result set's two charts: its convergence curves, and its runs beside the RCP."""

from __future__ import annotations

from collections import Counter
from statistics import median

from mlpack.common.results import Chart
from mlpack.report.charts.canvas import BOTTOM, LEFT, TOP, Drawing, Label, Outline, across, upwards

# The first evaluations lie far from the target and would flatten the rest. So the plot reaches
# this many times as far from the target as a typical evaluation does.
_REACH = 4
_MARGIN = 0.08  # on each side, as a share of the values' range
_SPREAD_MARGIN = 0.2
_MIN_SPREAD = 0.05  # as a share of the values, where they are all alike
_FAR = 9999  # pixels
_LINE_STYLES = ("level", "reference", "mean")
_LEGEND_HEIGHT = 20
_LEGEND_SPACING = 125
_SAMPLE_WIDTH = 24
_MAX_DOT_SPACING = 10


def curves(chart: Chart, drawing: Drawing) -> None:
    """`x` and `y` have a list for each run, and `level` is the target."""
    low, high = _range_near([value for run in chart.y for value in run], chart.level)
    margin = (high - low) * _MARGIN or abs(high) * _MIN_SPREAD or 1
    x = across(0, max(max(run, default=0) for run in chart.x), is_whole=False)
    y = upwards(low - margin, high + margin, is_whole=False)
    drawing.add_x_axis(x, chart.x_label)
    drawing.add_y_axis(y, chart.y_label)
    ends: dict[bool, list[str]] = {False: [], True: []}
    for positions, values, is_faded in zip(chart.x, chart.y, chart.faded, strict=True):
        if not values:
            continue
        # The style sheet hides what lies beyond the plot, but an end stays in sight, at the edge.
        heights = [min(max(y(value), -_FAR), _FAR) for value in values]
        pixels = zip(map(x, positions), heights, strict=True)
        points = [f"{at:.0f},{height:.0f} " for at, height in pixels]
        drawing.paths.append(Outline("curve faded" if is_faded else "curve", ["M", *points]))
        ends[is_faded].append(f"M{x(positions[-1])} {min(max(heights[-1], TOP), BOTTOM)}h0")
    if chart.level is not None:
        drawing.add_line_across("level", y(chart.level))
    drawing.paths.append(Outline("ends", ends[False]))
    drawing.paths.append(Outline("ends faded", ends[True]))


def _range_near(values: list[float], target: float | None) -> tuple[float, float]:
    if target is None:
        return min(values), max(values)
    reach = _REACH * median(abs(value - target) for value in values)
    near = [target, *(value for value in values if abs(value - target) <= reach)]
    return min(near), max(near)


def spread(chart: Chart, drawing: Drawing) -> None:
    """`x` has each run's length, `level` is the shortest allowed mean, and `marks` the means."""
    limit = max(chart.level or 0, 0)
    values = [*chart.x, limit, *chart.marks.values()]
    margin = max((max(values) - min(values)) * _SPREAD_MARGIN, max(values) * _MIN_SPREAD)
    x = across(min(values) - margin, max(values) + margin, is_whole=False)
    drawing.add_x_axis(x, chart.x_label)
    drawing.add_line_across("grid", BOTTOM)
    top = TOP + _LEGEND_HEIGHT
    drawing.add_box("refused", left=LEFT, right=x(limit), top=top, bottom=BOTTOM)

    # The lines often lie close together, so a legend names them.
    left = LEFT
    lines = {"limit": limit, **chart.marks}
    for (name, value), style in zip(lines.items(), _LINE_STYLES, strict=False):
        sample = f"M{left} {TOP}h{_SAMPLE_WIDTH}"
        drawing.paths.append(Outline(style, [f"M{x(value)} {top}V{BOTTOM}", sample]))
        drawing.labels.append(Label(name, x=left + _SAMPLE_WIDTH + 6, y=TOP + 4, anchor="start"))
        left += _LEGEND_SPACING

    # Runs that converged at the same evaluation are stacked.
    stacks = Counter(round(x(length)) for length in chart.x)
    spacing = min((BOTTOM - top) / (max(stacks.values(), default=0) + 1), _MAX_DOT_SPACING)
    dots = [
        f"M{at} {BOTTOM - spacing * height:.0f}h0"
        for at, runs in stacks.items()
        for height in range(1, runs + 1)
    ]
    drawing.paths.append(Outline("ends", dots))
