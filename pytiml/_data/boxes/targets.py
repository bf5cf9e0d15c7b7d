"""Boxes as `CentreLoss` takes them, and as corners."""

import numpy as np

from pytiml._base.shape import Array
from pytiml._model.losses.centres import LABEL_SIZE


def as_targets(labels: Array, corners: Array, rows: int | None) -> Array:
    """Of boxes in shares of an image's sides, as far as they lie within it. With `rows`, as `CentreLoss` takes them."""
    corners = corners.clip(0, 1)
    sides = corners[:, 2:] - corners[:, :2]
    boxes = np.column_stack([labels, corners[:, :2] + sides / 2, sides])[(sides > 0).all(axis=1)][:rows]
    return boxes if rows is None else np.concatenate([boxes, np.full((rows - len(boxes), LABEL_SIZE), -1.0)])


def corners_of(targets: Array) -> tuple[Array, Array]:
    """The reverse."""
    boxes = targets[targets[:, 0] >= 0]
    return boxes[:, 0].astype(int), np.hstack([boxes[:, 1:3] - boxes[:, 3:] / 2, boxes[:, 1:3] + boxes[:, 3:] / 2])
