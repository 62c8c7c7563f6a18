"""Draw a chart as inline SVG. It stays sharp, small and searchable, and needs no plotting library."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from mlpack.report.escaping import printable
from mlpack.results import Chart

_WIDTH, _HEIGHT = 480, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 462, 12, 206


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        return round(
            self.start + (value - self.low) / (self.high - self.low or 1) * (self.end - self.start),
            1,
        )

    def ticks(self) -> list[int]:
        rough = max((self.high - self.low) / 5, 1)
        step = next(
            m * 10 ** int(math.log10(rough))
            for m in (1, 2, 5, 10)
            if m * 10 ** int(math.log10(rough)) >= rough
        )
        return list(range(math.ceil(self.low / step) * step, math.floor(self.high) + 1, step))


def draw(chart: Chart) -> str:
    marks = {"bars": _bars, "shares": _shares, "packs": _packs, "line": _line, "scatter": _scatter}[
        chart.kind
    ](chart)
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(chart.title)}">{"".join(marks)}</svg>'


def _text(x: float, y: float, text: object, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{extra}>{escape(printable(text))}</text>'


def _rect(left: float, top: float, right: float, bottom: float, style: str) -> str:
    return (
        f'<rect class="{style}" x="{left:.1f}" y="{top:.1f}" '
        f'width="{max(right - left, 0.4):.1f}" height="{max(bottom - top, 0):.1f}"/>'
    )


def _short(value: int) -> str:
    return next(
        (
            f"{value / size:g}{unit}"
            for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k"))
            if value >= 10 * size or (value >= size > 1e3)
        ),
        f"{value:,}",
    )


def _frame(chart: Chart, x: _Axis, y: _Axis | None) -> Iterator[str]:
    for tick in y.ticks() if y else ():
        assert y is not None
        yield f'<path class="grid" d="M{_LEFT} {y(tick)}H{_RIGHT}"/>' + _text(
            _LEFT - 6, y(tick) + 4, _short(tick), "end"
        )
    for tick in x.ticks():
        yield f'<path class="grid" d="M{x(tick)} {_BOTTOM}v5"/>' + _text(
            x(tick), _BOTTOM + 18, _short(tick)
        )
    yield _text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, chart.x_label[-60:])
    yield _text(-(_TOP + _BOTTOM) / 2, 14, chart.y_label[-30:], extra=' transform="rotate(-90)"')


def _bars(chart: Chart) -> Iterator[str]:
    width = chart.x[1] - chart.x[0] if len(chart.x) > 1 else 1
    x, y = (
        _Axis(chart.x[0] - 0.5, chart.x[-1] + width - 0.5, _LEFT, _RIGHT),
        _Axis(0, max(chart.y), _BOTTOM, _TOP),
    )
    yield from _frame(chart, x, y)
    for start, count in zip(chart.x, chart.y, strict=True):
        yield _rect(
            x(start - 0.5 + 0.08 * width), y(count), x(start - 0.5 + 0.92 * width), _BOTTOM, "data"
        )


def _shares(chart: Chart) -> Iterator[str]:
    x = _Axis(0, max(1, *chart.y), _LEFT + 10, _RIGHT)
    for index, (label, share) in enumerate(zip(chart.x, chart.y, strict=True)):
        top = 36 + 96 * index
        yield _rect(x(0), top, x(1), top + 46, "padding") + _rect(
            x(0), top, x(share), top + 46, "data" if share <= 1 else "over"
        )
        figure = (
            f"{share:.1%} tokens, {1 - share:.1%} padding"
            if share <= 1
            else f"{share:.1%}: more tokens than fit"
        )
        yield _text(x(0) - 8, top + 27, label, "end") + _text(x(0), top + 64, figure, "start")


def _packs(chart: Chart) -> Iterator[str]:
    limit = chart.level or 1
    x, height = (
        _Axis(0, max(limit, *map(sum, chart.y)), _LEFT, _RIGHT),
        (_BOTTOM - _TOP) / max(len(chart.y), 8),
    )
    yield from _frame(chart, x, None)
    for row, lengths in enumerate(chart.y):
        top, start = _TOP + row * height, 0
        yield _rect(x(0), top, x(limit), top + 0.8 * height, "padding")
        for index, length in enumerate(lengths):
            style = "over" if start + length > limit else ("data", "second", "third")[index % 3]
            yield _rect(x(start), top, x(start + length), top + 0.8 * height, style)
            start += length


def _line(chart: Chart) -> Iterator[str]:
    values = [
        *chart.y,
        *(value for edge in chart.band or () for value in edge),
        *([chart.level] if chart.level else []),
    ]
    margin = max((max(values) - min(values)) * 0.1, 1)
    x, y = (
        _Axis(0, max(chart.x), _LEFT, _RIGHT),
        _Axis(max(min(values) - margin, 0), max(values) + margin, _BOTTOM, _TOP),
    )
    yield from _frame(chart, x, y)

    def points(heights: list[float]) -> list[str]:
        return [f"{x(at)},{y(height)}" for at, height in zip(chart.x, heights, strict=True)]

    if chart.band:
        yield f'<polygon class="band" points="{" ".join(points(chart.band[0]) + points(chart.band[1])[::-1])}"/>'
    yield f'<polyline class="line" points="{" ".join(points(chart.y))}"/>'
    if chart.level:
        yield f'<path class="level" d="M{_LEFT} {y(chart.level)}H{_RIGHT}"/>'


def _scatter(chart: Chart) -> Iterator[str]:
    x, y = _Axis(0, max(chart.x), _LEFT, _RIGHT), _Axis(0, max(chart.y), _BOTTOM, _TOP)
    yield from _frame(chart, x, y)
    yield f'<path class="dots" d="{"".join(f"M{x(a)} {y(b)}h0" for a, b in zip(chart.x, chart.y, strict=True))}"/>'
