"""Masks that are drawn from COCO's polygons and run lengths when they are needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytiml._base.shape import Array

Outline = list[Array] | Array  # polygons of (x, y) rows, or the lengths of runs down the columns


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
        mask = np.zeros(self.size[::-1], np.uint8 if highest < 255 else np.int32)
        for label, outline in self.objects:
            if isinstance(outline, list):
                for polygon in outline:
                    _fill(mask, polygon, label)
            else:
                mask.T[np.repeat(np.arange(len(outline)) % 2 == 1, outline).reshape(self.size)] = label
        return mask


def checked_outline(given: Any, size: tuple[int, int]) -> Outline:
    if isinstance(given, dict):
        runs = np.array(_unpacked(given["counts"]) if isinstance(given["counts"], str) else given["counts"], int)
        if runs.ndim != 1 or not 0 <= runs.min() <= runs.max() <= runs.sum() == size[0] * size[1]:
            raise ValueError(f"its runs do not cover a picture of {size[0]}×{size[1]} pixels")
        return runs
    polygons = [np.array(each, float) for each in (given if isinstance(given[0], list) else [given])]
    for polygon in polygons:
        if polygon.size % 2 or not (np.abs(polygon) <= 2 * max(size)).all():
            raise ValueError("a polygon needs an x and a y for each point, near its picture")
        if polygon.size and 0 < polygon.max() <= 1 and (polygon % 1).any():
            raise ValueError("a polygon is in shares of the picture, and not in pixels")
    return [polygon.reshape(-1, 2) for polygon in polygons if polygon.size >= 6]


def _unpacked(text: str) -> list[int]:
    """A character has five bits of a signed number, and one that says if more follow. From the fourth on, a number
    is added to the one two places before it."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if shift > 60:
            raise ValueError("its runs are damaged")
        if not code & 32:
            runs.append(value - (bool(code & 16) << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def _fill(mask: Array, polygon: Array, label: int) -> None:
    """The pixels whose centres lie inside: those with an odd number of edges to their left."""
    starts, ends = polygon, np.roll(polygon, -1, axis=0)
    (left, top), (right, bottom) = (
        np.ceil(corner - 0.5).clip(0, mask.shape[::-1]).astype(int) for corner in (polygon.min(0), polygon.max(0))
    )
    centres = np.arange(top, bottom)[:, None] + 0.5
    rows, edges = np.nonzero((starts[:, 1] <= centres) != (ends[:, 1] <= centres))
    way = ends[edges] - starts[edges]
    crossings = starts[edges, 0] + (centres[rows, 0] - starts[edges, 1]) * way[:, 0] / way[:, 1]
    flips = np.zeros((bottom - top, right - left + 1), int)
    np.add.at(flips, (rows, np.ceil(crossings - 0.5).clip(left, right).astype(int) - left), 1)
    mask[top:bottom, left:right][flips.cumsum(axis=1)[:, :-1] % 2 == 1] = label
