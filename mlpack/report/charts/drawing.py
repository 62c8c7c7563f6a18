"""Lay out each kind of chart as shapes."""

from __future__ import annotations

from mlpack.common.results import Chart
from mlpack.report.charts import convergence
from mlpack.report.charts.canvas import (
    BOTTOM,
    LEFT,
    RIGHT,
    TOP,
    Axis,
    Drawing,
    Label,
    Outline,
    across,
    upwards,
)

_BAR_GAP = 0.08  # on each side, as a share of a bar's place
_LINE_MARGIN = 0.1  # above and below, as a share of the values' range

_SHARE_FIRST_TOP = 36
_SHARE_SPACING = 96
_SHARE_HEIGHT = 46

_MIN_PACK_ROWS = 8  # a few packs are not stretched to fill the plot
_PACK_HEIGHT = 0.8  # as a share of its row
_SEQUENCE_STYLES = ("data", "second", "third")


def draw(chart: Chart) -> Drawing:
    drawing = Drawing()
    _PAINTERS[chart.kind](chart, drawing)
    return drawing


def _bars(chart: Chart, drawing: Drawing) -> None:
    """`x` has the first whole number of each bin, and `y` its count."""
    bin_width = chart.x[1] - chart.x[0] if len(chart.x) > 1 else 1
    edges = [first - 0.5 for first in chart.x]
    x = across(edges[0], edges[-1] + bin_width)
    y = upwards(0, max(chart.y))
    drawing.add_x_axis(x, chart.x_label)
    drawing.add_y_axis(y, chart.y_label)
    gap = _BAR_GAP * bin_width
    for edge, count in zip(edges, chart.y, strict=True):
        left = x(edge + gap)
        right = x(edge + bin_width - gap)
        drawing.add_box("data", left=left, right=right, top=y(count), bottom=BOTTOM)


def _shares(chart: Chart, drawing: Drawing) -> None:
    """`x` names each bar, and `y` has the share of it that is tokens."""
    x = Axis(0, max(1, *chart.y), start=LEFT + 10, end=RIGHT)
    for index, (name, share) in enumerate(zip(chart.x, chart.y, strict=True)):
        top = _SHARE_FIRST_TOP + _SHARE_SPACING * index
        bottom = top + _SHARE_HEIGHT
        if share <= 1:
            style = "data"
            caption = f"{share:.1%} tokens, {1 - share:.1%} padding"
        else:
            style = "over"
            caption = f"{share:.1%}: more tokens than fit"
        drawing.add_box("padding", left=x(0), right=x(1), top=top, bottom=bottom)
        drawing.add_box(style, left=x(0), right=x(share), top=top, bottom=bottom)
        drawing.labels.append(Label(name, x=x(0) - 8, y=(top + bottom) / 2 + 4, anchor="end"))
        drawing.labels.append(Label(caption, x=x(0), y=bottom + 18, anchor="start"))


def _packs(chart: Chart, drawing: Drawing) -> None:
    """`y` has each pack's lengths, and `level` is the max length."""
    max_length = chart.level or 1
    x = across(0, max(max_length, *map(sum, chart.y)))
    drawing.add_x_axis(x, chart.x_label)
    drawing.add_y_title(chart.y_label)
    row_height = (BOTTOM - TOP) / max(len(chart.y), _MIN_PACK_ROWS)
    for row, lengths in enumerate(chart.y):
        top = TOP + row * row_height
        bottom = top + _PACK_HEIGHT * row_height
        drawing.add_box("padding", left=x(0), right=x(max_length), top=top, bottom=bottom)
        start = 0
        for index, length in enumerate(lengths):
            end = start + length
            style = "over" if end > max_length else _SEQUENCE_STYLES[index % len(_SEQUENCE_STYLES)]
            drawing.add_box(style, left=x(start), right=x(end), top=top, bottom=bottom)
            start = end


def _line(chart: Chart, drawing: Drawing) -> None:
    """A line, over the `band` that chance allows and beside the expected `level`."""
    lower, upper = chart.band or ([], [])
    values = [*chart.y, *lower, *upper]
    if chart.level:
        values.append(chart.level)
    margin = max((max(values) - min(values)) * _LINE_MARGIN, 1)
    x = across(0, max(chart.x))
    y = upwards(max(min(values) - margin, 0), max(values) + margin)
    drawing.add_x_axis(x, chart.x_label)
    drawing.add_y_axis(y, chart.y_label)

    def points(heights: list[float]) -> list[str]:
        return [f"{x(at)},{y(height)} " for at, height in zip(chart.x, heights, strict=True)]

    if chart.band:
        drawing.paths.append(Outline("band", ["M", *points(lower), *reversed(points(upper))]))
    drawing.paths.append(Outline("line", ["M", *points(chart.y)]))
    if chart.level:
        drawing.add_line_across("level", y(chart.level))


def _scatter(chart: Chart, drawing: Drawing) -> None:
    x = across(0, max(chart.x))
    y = upwards(0, max(chart.y))
    drawing.add_x_axis(x, chart.x_label)
    drawing.add_y_axis(y, chart.y_label)
    # A stroke of no length with round ends is the shortest way to write a dot.
    dots = [f"M{x(at)} {y(height)}h0" for at, height in zip(chart.x, chart.y, strict=True)]
    drawing.paths.append(Outline("dots", dots))


_PAINTERS = {
    "bars": _bars,
    "shares": _shares,
    "packs": _packs,
    "line": _line,
    "scatter": _scatter,
    "curves": convergence.curves,
    "spread": convergence.spread,
}
