"""Line charts as SVG, for a page that needs no other file."""

import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from pytiml._base.shape import Array

WIDTH, HEIGHT = 340, 230
LEFT, TOP, RIGHT, BOTTOM = 44, 10, 328, 194
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#777777")
MOST_POINTS = 400
TRACE_HEIGHT = 110

Lines = Sequence[tuple[str, Sequence[float] | Array, Sequence[float] | Array]]  # a name, and the points' x and y


def chart(title: str, x_title: str, lines: Lines, top: float | None = None) -> str:
    """Both axes start at zero. Points that are not finite are left out."""
    points = [_finite(x, y) for _, x, y in lines]
    widest, highest = np.concatenate([np.zeros((1, 2)), *points]).max(axis=0)
    x_ticks, y_ticks = _ticks(widest, least_step=1 if x_title == "epoch" else 0), _ticks(top or highest)
    steps = (RIGHT - LEFT) / x_ticks[-1], (TOP - BOTTOM) / y_ticks[-1]
    parts = [_tag("text", f"{tick:g}", x=LEFT + tick * steps[0], y=BOTTOM + 15) for tick in x_ticks]
    for tick in y_ticks:
        y = BOTTOM + tick * steps[1]
        parts += [
            _tag("line", "", x1=LEFT, x2=RIGHT, y1=y, y2=y),
            _tag("text", f"{tick:g}", x=LEFT - 6, y=y + 4, style="text-anchor:end"),
        ]
    parts.append(_tag("text", x_title, x=(LEFT + RIGHT) / 2, y=HEIGHT - 4))
    legend = []
    for (name, *_), each, colour in zip(lines, points, COLOURS, strict=False):
        path = " ".join(
            f"{x:.1f},{y:.1f}" for x, y in np.repeat(each * steps + (LEFT, BOTTOM), 1 + (len(each) == 1), 0)
        )
        parts.append(_tag("polyline", "", points=path, stroke=colour))
        legend.append(f'<span><i style="background:{colour}"></i>{escape(name)}</span>')
    svg = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
    return f'<figure class="chart"><h3>{escape(title)}</h3>{svg}<figcaption>{" ".join(legend)}</figcaption></figure>'


def _finite(x: Sequence[float] | Array, y: Sequence[float] | Array) -> Array:
    points: Array = np.column_stack([x, y]).astype(float)
    points = points[np.isfinite(points).all(axis=1)]
    return points.take(np.linspace(0, len(points) - 1, min(len(points), MOST_POINTS)).round().astype(int), axis=0)


def _ticks(highest: float, least_step: float = 0) -> list[float]:
    """Round numbers, of which the last is at least the highest."""
    highest = min(max(highest, 1e-30), 1e30) if highest else 1
    power = 10 ** math.floor(math.log10(highest / 5))
    step = max(next(power * digit for digit in (1, 2, 5, 10) if 5 * power * digit >= highest), least_step)
    return [step * number for number in range(math.ceil(highest / step - 1e-9) + 1)]


def _tag(name: str, text: str, **attributes: float | str) -> str:
    spelled = (f'{key}="{value if isinstance(value, str) else round(value, 1)}"' for key, value in attributes.items())
    return f"<{name} {' '.join(spelled)}>{escape(text)}</{name}>"


def history_lines(history: Sequence[Mapping[str, float]], names: Mapping[str, str]) -> Lines:
    """For the figures of those names that the history has, under their titles."""
    epochs = [figures.get("epoch", math.nan) for figures in history]
    return [
        (title, epochs, [figures.get(name, math.nan) for figures in history])
        for name, title in names.items()
        if history and name in history[-1]
    ]


def trace(signal: Array) -> str:
    """Each channel of a (C, L) signal on a scale of its own. Where samples share a place, it spans their range."""
    starts, lines = np.unique(np.linspace(0, signal.shape[1] - 1, WIDTH).astype(int)), []
    for values, colour in zip(np.nan_to_num(signal.astype(float)), COLOURS, strict=False):
        heights = TRACE_HEIGHT - 4 - (values - values.min()) / (np.ptp(values) or 1) * (TRACE_HEIGHT - 8)
        ends = np.column_stack([np.minimum.reduceat(heights, starts), np.maximum.reduceat(heights, starts)])
        places = np.linspace(0, WIDTH, len(starts)).repeat(2)
        path = " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(places, ends.flat, strict=True))
        lines.append(_tag("polyline", "", points=path, stroke=colour, fill="none"))
    return f'<svg width="{WIDTH}" height="{TRACE_HEIGHT}" role="img" aria-label="the signal">{"".join(lines)}</svg>'
