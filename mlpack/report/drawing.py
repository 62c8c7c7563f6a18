"""Lay out a chart as shapes, which `templates/chart.svg` writes.

SVG stays sharp, small and searchable, and needs no plotting library. Positions are in pixels from
the top left, and each shape's `style` is a class in `templates/style.css`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from mlpack.results import Chart

_WIDTH = 480
_HEIGHT = 250

# The plot's edges, which leave room for the axes' labels.
_LEFT = 66
_RIGHT = 462
_TOP = 12
_BOTTOM = 206

_MAX_TICKS = 5
_MAX_X_LABEL_CHARACTERS = 60
_MAX_Y_LABEL_CHARACTERS = 30
_MIN_BOX_WIDTH = 0.4  # so that the thinnest still shows
_BAR_GAP = 0.08  # on each side, as a share of a bar's place
_LINE_MARGIN = 0.1  # above and below, as a share of the values' range

_SHARE_FIRST_TOP = 36
_SHARE_SPACING = 96
_SHARE_HEIGHT = 46

_MIN_PACK_ROWS = 8  # a few packs are not stretched to fill the plot
_PACK_HEIGHT = 0.8  # as a share of its row
_SEQUENCE_STYLES = ("data", "second", "third")


class Outline(NamedTuple):
    style: str
    moves: list[str]  # in SVG's path language


class Box(NamedTuple):
    style: str
    x: float
    y: float
    width: float
    height: float


class Label(NamedTuple):
    text: str
    x: float
    y: float
    anchor: str = "middle"
    is_upright: bool = False


@dataclass(frozen=True)
class _Axis:
    """Maps the values from `low` to `high` to the pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low or 1)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> range:
        """Whole multiples of 1, 2 or 5 times a power of ten."""
        min_step = max((self.high - self.low) / _MAX_TICKS, 1)
        power = 10 ** int(math.log10(min_step))
        step = min(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_step)
        return range(math.ceil(self.low / step) * step, math.floor(self.high) + 1, step)


def _across(low: float, high: float) -> _Axis:
    return _Axis(low, high, start=_LEFT, end=_RIGHT)


def _upwards(low: float, high: float) -> _Axis:
    return _Axis(low, high, start=_BOTTOM, end=_TOP)


@dataclass
class Drawing:
    width: int = _WIDTH
    height: int = _HEIGHT
    paths: list[Outline] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

    def add_box(self, style: str, *, left: float, right: float, top: float, bottom: float) -> None:
        width = round(max(right - left, _MIN_BOX_WIDTH), 1)
        height = round(max(bottom - top, 0), 1)
        self.boxes.append(Box(style, x=left, y=round(top, 1), width=width, height=height))

    def add_line_across(self, style: str, y: float) -> None:
        self.paths.append(Outline(style, [f"M{_LEFT} {y}H{_RIGHT}"]))

    def add_x_axis(self, x: _Axis, title: str) -> None:
        for tick in x.ticks():
            self.paths.append(Outline("grid", [f"M{x(tick)} {_BOTTOM}v5"]))
            self.labels.append(Label(_short_number(tick), x=x(tick), y=_BOTTOM + 18))
        title = title[-_MAX_X_LABEL_CHARACTERS:]  # a path's end says the most
        self.labels.append(Label(title, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 8))

    def add_y_axis(self, y: _Axis, title: str) -> None:
        for tick in y.ticks():
            self.add_line_across("grid", y(tick))
            self.labels.append(Label(_short_number(tick), x=_LEFT - 6, y=y(tick) + 4, anchor="end"))
        self.add_y_title(title)

    def add_y_title(self, title: str) -> None:
        title = title[-_MAX_Y_LABEL_CHARACTERS:]
        self.labels.append(Label(title, x=14, y=(_TOP + _BOTTOM) / 2, is_upright=True))


def draw(chart: Chart) -> Drawing:
    drawing = Drawing()
    _PAINTERS[chart.kind](chart, drawing)
    return drawing


def _short_number(value: int) -> str:
    if value >= 1e9:
        return f"{value / 1e9:g}G"
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    if value >= 1e4:
        return f"{value / 1e3:g}k"
    return f"{value:,}"


def _bars(chart: Chart, drawing: Drawing) -> None:
    """`x` has the first whole number of each bin, and `y` its count."""
    bin_width = chart.x[1] - chart.x[0] if len(chart.x) > 1 else 1
    edges = [first - 0.5 for first in chart.x]
    x = _across(edges[0], edges[-1] + bin_width)
    y = _upwards(0, max(chart.y))
    drawing.add_x_axis(x, chart.x_label)
    drawing.add_y_axis(y, chart.y_label)
    gap = _BAR_GAP * bin_width
    for edge, count in zip(edges, chart.y, strict=True):
        left = x(edge + gap)
        right = x(edge + bin_width - gap)
        drawing.add_box("data", left=left, right=right, top=y(count), bottom=_BOTTOM)


def _shares(chart: Chart, drawing: Drawing) -> None:
    """`x` names each bar, and `y` has the share of it that is tokens."""
    x = _Axis(0, max(1, *chart.y), start=_LEFT + 10, end=_RIGHT)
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
    x = _across(0, max(max_length, *map(sum, chart.y)))
    drawing.add_x_axis(x, chart.x_label)
    drawing.add_y_title(chart.y_label)
    row_height = (_BOTTOM - _TOP) / max(len(chart.y), _MIN_PACK_ROWS)
    for row, lengths in enumerate(chart.y):
        top = _TOP + row * row_height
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
    x = _across(0, max(chart.x))
    y = _upwards(max(min(values) - margin, 0), max(values) + margin)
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
    x = _across(0, max(chart.x))
    y = _upwards(0, max(chart.y))
    drawing.add_x_axis(x, chart.x_label)
    drawing.add_y_axis(y, chart.y_label)
    # A stroke of no length with round ends is the shortest way to write a dot.
    dots = [f"M{x(at)} {y(height)}h0" for at, height in zip(chart.x, chart.y, strict=True)]
    drawing.paths.append(Outline("dots", dots))


_PAINTERS = {"bars": _bars, "shares": _shares, "packs": _packs, "line": _line, "scatter": _scatter}
