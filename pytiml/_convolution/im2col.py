"""Convolution as an explicit im2col matrix and a 1×1 convolution of it."""

from typing import Any

import numpy as np

from pytiml._base.records import record
from pytiml._base.shape import Array, Shape
from pytiml._ir.axis_taps import gather
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.program import Op
from pytiml._ir.storage import StateBuffer
from pytiml._machine.builds import Build

from . import passes
from .geometry import Geometry


@record()
class Columns(StateBuffer):
    """The last image's im2col matrix: a row per (channel, tap) and a column per position."""

    shape: Shape

    def stored_as(self, build: Build, batch: int) -> tuple[np.dtype[Any], int]:
        return build.dtype, self.shape.size

    def to_public(self, stored: Array, build: Build) -> Array:
        return stored.reshape(-1, self.shape.channels).T.copy()

    def from_public(self, values: Array, stored: Array, build: Build) -> None:
        stored[...] = values.T.ravel()


def convolve(builder: OpBuilder, x: Map, geometry: Geometry, weight: str, adjoint: bool = False) -> Map:
    def unfold(image: Map) -> Map:
        return gather(builder, "Unfold", image, axes, channels=product.inputs, epilogue=False)

    def fold(matrix: Map) -> Map:
        return gather(builder, "Fold", matrix, axes, reverse=True, channels=geometry.inputs, epilogue=False)

    axes, product = (geometry.rows, geometry.cols), geometry.unfolded
    if adjoint:
        columns = passes.convolve(builder, x, product, weight, adjoint=True)
        y = fold(columns)
        builder.on_backward(y, columns, unfold)
    else:
        columns = unfold(x)
        builder.on_backward(columns, x, fold)
        y = passes.convolve(builder, columns, product, weight)
    if builder.inspects:
        kept = builder.own("prev_feature_map_reshape" + weight.removeprefix("weight"), Columns(columns.shape))
        builder.emit(Op("KeepLastImage", columns.buffer, y=kept, settings={"size": kept.count}))
    return y
