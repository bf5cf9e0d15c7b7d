"""Pictures, each with any number of boxes."""

import unicodedata
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.errors import FormatError, unknown
from pytiml._base.shape import Array
from pytiml._model.losses.centres import CentreLoss
from pytiml._model.tasks.boxes import Boxes

from ..account import remarked
from ..dataset import Dataset, Pictures, objects
from .targets import as_targets

SLACK = 0.01  # of a side, by which rounding may have moved a box out of its picture


class Box(NamedTuple):
    label: int
    corners: tuple[float, ...]  # left, top, right and bottom, in the picture's pixels
    origin: str  # its file and line
    is_crowd: bool = False  # a region of many objects, in which a guess is neither right nor wrong


class Scene(NamedTuple):
    size: tuple[int, int]  # of the picture, as its width and height
    boxes: Sequence[Box]

    def arrays(self) -> tuple[Array, Array, Array]:
        """The boxes' labels, their corners, and which are crowds."""
        labels, corners = [box.label for box in self.boxes], [box.corners for box in self.boxes]
        crowds = [box.is_crowd for box in self.boxes]
        return np.array(labels, int), np.array(corners, float).reshape(-1, 4), np.array(crowds, bool)


def checked_box(label: int, corners: Sequence[float], size: tuple[int, int], origin: str) -> Box:
    (left, top, right, bottom), (width, height) = corners, size
    across, down = max(SLACK * width, 1), max(SLACK * height, 1)
    spelled = f"from ({left:.6g}, {top:.6g}) to ({right:.6g}, {bottom:.6g})"
    if not (left >= -across and top >= -down and right <= width + across and bottom <= height + down):
        raise FormatError(f"{origin}: the box {spelled} lies outside its picture of {width}×{height} pixels")
    if not (max(left, 0) < min(right, width) and max(top, 0) < min(bottom, height)):
        raise FormatError(f"{origin}: the box {spelled} has no area")
    return Box(label, (left, top, right, bottom), origin)


class Scenes(Pictures):
    """An item's target has a row for each box: its class, and its centre and size as shares of the image's sides."""

    _task = "detect"
    _rows: int | None = None  # of a target, for a network that trains

    def __init__(self, paths: Sequence[Path], scenes: Sequence[Scene], classes: Sequence[str], are_named: bool) -> None:
        super().__init__(objects(paths), objects(scenes), classes)
        self._are_named = are_named
        empty = sum(not scene.boxes for scene in scenes)
        remarked(
            self, {}, ["the classes' counts are of boxes", *["pictures without a box are background"] * bool(empty)]
        )

    @property
    def _has_masks(self) -> bool:
        return False

    @property
    def _class_numbers(self) -> Array:
        return np.array([box.label for scene in self._y for box in scene.boxes], int)

    @property
    def _most_boxes(self) -> int:
        return max(len(scene.boxes) for scene in self._y)

    def _name(self, index: int) -> str:
        return str(self._x[index])

    def _target(self, index: Any) -> Array:
        scene: Scene = self._y[index]
        (labels, corners, are_crowds), size = scene.arrays(), scene.size
        if self._framing:
            corners, size = self._framing.boxes_in_input(corners, size), self._framing.size
        return as_targets(labels[~are_crowds], corners[~are_crowds] / np.tile(size, 2), self._rows)

    def prepared_for(self, net: CNN) -> Dataset:
        if not isinstance(net.task, Boxes):
            raise ValueError("it has boxes, but the model is no detector")
        prepared, loss, count = copy(self), net._options.loss._lead, net._options.class_count(net._scores.shape)
        prepared._framing, prepared._rows = net._framing(), loss.max_boxes if isinstance(loss, CentreLoss) else None
        if self._are_named and net.classes and not (net.classes == numbered(count) and self.classes != numbered(count)):
            names, numbers = self.classes or [], {_composed(name): number for number, name in enumerate(net.classes)}
        else:
            names, numbers = numbered(len(self.classes or ())), {str(number): number for number in range(count)}

        def renumbered(box: Box) -> Box:
            if (name := _composed(names[box.label])) not in numbers:
                raise FormatError(f"{box.origin}: the model has no such class: {unknown('class', name, numbers)}")
            return box._replace(label=numbers[name])

        prepared._y = objects([each._replace(boxes=list(map(renumbered, each.boxes))) for each in self._y])
        prepared.classes = net.classes or (self.classes if len(names) == count else numbered(count))
        return prepared


def numbered(count: int) -> list[str]:
    return list(map(str, range(count)))


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
