"""The axes and shapes of a chart, which `templates/chart.svg` writes.

SVG stays sharp, small and searchable, and needs no plotting library. Positions are in pixels from
the top left, and each shape's `style` is a class in `templates/style.css`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

_WIDTH = 480
_HEIGHT = 250

# The plot's edges, which leave room for the axes' labels.
LEFT = 66
RIGHT = 462
TOP = 12
BOTTOM = 206

_MAX_TICKS = 5
_MIN_STEP = 1e-6  # between ticks, where all values are the same
_MAX_X_LABEL_CHARACTERS = 60
_MAX_Y_LABEL_CHARACTERS = 30
_MIN_BOX_WIDTH = 0.4  # so that the thinnest still shows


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
class Axis:
    """Maps the values from `low` to `high` to the pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    is_whole: bool = True  # whether it counts things

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low or 1)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        """Multiples of 1, 2 or 5 times a power of ten."""
        min_step = max((self.high - self.low) / _MAX_TICKS, 1 if self.is_whole else _MIN_STEP)
        power = 10 ** math.floor(math.log10(min_step))
        step = min(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_step)
        first = math.ceil(self.low / step)
        return [index * step for index in range(first, math.floor(self.high / step) + 1)]


def across(low: float, high: float, *, is_whole: bool = True) -> Axis:
    return Axis(low, high, start=LEFT, end=RIGHT, is_whole=is_whole)


def upwards(low: float, high: float, *, is_whole: bool = True) -> Axis:
    return Axis(low, high, start=BOTTOM, end=TOP, is_whole=is_whole)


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
        self.paths.append(Outline(style, [f"M{LEFT} {y}H{RIGHT}"]))

    def add_x_axis(self, x: Axis, title: str) -> None:
        for tick in x.ticks():
            self.paths.append(Outline("grid", [f"M{x(tick)} {BOTTOM}v5"]))
            self.labels.append(Label(_short_number(tick), x=x(tick), y=BOTTOM + 18))
        title = title[-_MAX_X_LABEL_CHARACTERS:]  # a path's end says the most
        self.labels.append(Label(title, x=(LEFT + RIGHT) / 2, y=_HEIGHT - 8))

    def add_y_axis(self, y: Axis, title: str) -> None:
        for tick in y.ticks():
            self.add_line_across("grid", y(tick))
            self.labels.append(Label(_short_number(tick), x=LEFT - 6, y=y(tick) + 4, anchor="end"))
        self.add_y_title(title)

    def add_y_title(self, title: str) -> None:
        title = title[-_MAX_Y_LABEL_CHARACTERS:]
        self.labels.append(Label(title, x=14, y=(TOP + BOTTOM) / 2, is_upright=True))


def _short_number(value: float) -> str:
    if value >= 1e9:
        return f"{value / 1e9:g}G"
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    if value >= 1e4:
        return f"{value / 1e3:g}k"
    return f"{value:,g}"
