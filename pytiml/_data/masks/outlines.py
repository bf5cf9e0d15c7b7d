"""Masks that are drawn from COCO's polygons and run lengths when they are needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._machine.memory import require

Outline = list[Array] | Array  # polygons of (x, y) rows, or the lengths of runs down the columns
MOST_CROSSINGS = 1 << 22  # of a polygon's edges with rows of pixels


@dataclass(frozen=True, eq=False)
class Outlines:
    """It stands in for a mask's path. A later object lies on top of an earlier one."""

    name: str
    size: tuple[int, int]  # the width and the height
    objects: Sequence[tuple[int, Outline]]  # each with its class

    def __str__(self) -> str:
        return self.name

    def drawn(self) -> Array:
        highest = max((label for label, _ in self.objects), default=0)
        require(8 * self.size[0] * self.size[1], self.name)
        mask = np.zeros(self.size[::-1], np.uint8 if highest < 255 else np.int32)
        for label, outline in self.objects:
            if isinstance(outline, list):
                for polygon in outline:
                    _fill(mask, polygon, label)
            else:
                _fill_runs(mask, outline, label)
        return mask


def checked_outline(given: Any, size: tuple[int, int]) -> Outline:
    if isinstance(given, dict):
        return _checked_runs(given, size)
    is_one = not isinstance(given[0], list) or all(len(each) == 2 for each in given)  # flat, or a list of points
    polygons = [np.array(each, float) for each in ([given] if is_one else given)]
    for polygon in polygons:
        if polygon.size % 2 or not (np.abs(polygon) <= 2 * max(size)).all():
            raise ValueError("a polygon needs an x and a y for each point, near its picture")
        if polygon.size and 0 < polygon.max() <= 1 and (polygon % 1).any():
            raise ValueError("a polygon is in shares of the picture, and not in pixels")
        is_vast = polygon.size * 2 * max(size) > MOST_CROSSINGS
        if is_vast and np.abs(np.diff(polygon.ravel()[1::2])).sum() > MOST_CROSSINGS:
            raise ValueError(f"a polygon's edges may cross {MOST_CROSSINGS:,} rows of pixels at most")
    return [polygon.reshape(-1, 2) for polygon in polygons if polygon.size >= 6]


def _checked_runs(given: dict[str, Any], size: tuple[int, int]) -> Array:
    (width, height), counts = size, given["counts"]
    runs = np.array(_unpacked(counts) if isinstance(counts, str) else counts, float)
    are_lengths = runs.ndim == 1 and ((runs >= 0) & (runs <= width * height)).all() and not (runs % 1).any()
    if not are_lengths or runs.sum() != width * height:
        raise ValueError(f"its runs do not cover a picture of {width}×{height} pixels")
    if width != height and list(map(int, given.get("size") or ())) == [width, height]:
        raise ValueError(f"its runs are for a height of {width} and a width of {height}, so its picture is turned")
    return runs.astype(int)


def _unpacked(text: str) -> list[int]:
    """A character has five bits of a signed number, and one that says if more follow. From the fourth on, a number
    is added to the one two places before it."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if shift > 60 or not 0 <= code < 64:
            raise ValueError("its runs are damaged")
        if not code & 32:
            runs.append(value - (bool(code & 16) << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def _fill_runs(mask: Array, runs: Array, label: int) -> None:
    """Only in the columns that the object touches. Every second run is of it."""
    height, inside = len(mask), runs[: len(runs) // 2 * 2].copy()
    if len(inside):
        first, inside[0] = divmod(inside[0], height)
        marks = np.repeat(np.arange(len(inside) + 1) % 2 == 1, [*inside, -inside.sum() % height]).reshape(-1, height)
        mask.T[first : first + len(marks)][marks] = label


def _fill(mask: Array, polygon: Array, label: int) -> None:
    """The pixels whose centres lie inside: those with an odd number of edges to their left."""
    starts, ends = polygon, np.roll(polygon, -1, axis=0)
    (left, top), (right, bottom) = (
        np.ceil(corner - 0.5).clip(0, mask.shape[::-1]).astype(int) for corner in (polygon.min(0), polygon.max(0))
    )
    firsts, lasts = np.ceil(np.sort([starts[:, 1], ends[:, 1]], axis=0) - 0.5).clip(top, bottom).astype(int)
    edges = np.repeat(np.arange(len(polygon)), lasts - firsts)  # once for each row that it crosses
    rows = np.arange(len(edges)) + (lasts - (lasts - firsts).cumsum())[edges]
    way = ends[edges] - starts[edges]
    crossings = starts[edges, 0] + (rows + 0.5 - starts[edges, 1]) * way[:, 0] / way[:, 1]
    flips = np.zeros((bottom - top, right - left + 1), bool)
    np.logical_xor.at(flips, (rows - top, np.ceil(crossings - 0.5).clip(left, right).astype(int) - left), True)
    mask[top:bottom, left:right][np.logical_xor.accumulate(flips, axis=1)[:, :-1]] = label
