"""Passes around a loss that the user computes in Python, one micro-batch at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._model.losses.custom import CustomLoss

from ..bundle import Bundle, Images
from ..engine import Engine


def loss_of(engine: Engine, outputs: Sequence[Array], y: Images) -> tuple[float, list[Array]]:
    loss = engine.options.loss
    assert isinstance(loss, CustomLoss)
    targets: Any = y.copy().arrays if isinstance(y, Bundle) else y.copy()
    return loss._call([each[: len(y)].copy() for each in outputs], targets, isinstance(engine.options.outputs, tuple))


def summed_loss(engine: Engine, x: Images, y: Images, scale: float) -> float:
    """Adds `scale` times the gradient of that sum over the images."""
    total, layout, dtype = 0.0, engine.layout, engine.arena.build.dtype
    inputs = layout.graph.inputs.values() if engine.options.input_grad else ()
    for first in range(0, len(x), engine.micro_batch):
        rows = slice(first, first + engine.micro_batch)
        count = len(images := x[rows])
        outputs = [np.empty((count, *shape), dtype) for shape in layout.output_shapes]
        engine.forward(images, outputs)
        loss, deltas = loss_of(engine, outputs, y[rows])
        unwanted = [np.empty((count, *shape.public), dtype) for shape in inputs]
        with np.errstate(over="ignore", invalid="ignore"):  # the update refuses what is not finite
            engine.backward([delta * (scale * count) for delta in deltas], unwanted)
        total += loss * count
    return total
