"""Resizing."""

import math
from typing import Any, Literal

import numpy as np

from pytiml._base import checks
from pytiml._base.records import record
from pytiml._base.shape import Array, Shape, Sizes
from pytiml._ir.axis_taps import AxisTaps, resample
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder

from .base import Layer, Node
from .conv import AXIS_NAMES


@record(frozen=True)
class Nearest(AxisTaps):
    step: float  # input cells per output cell

    def sources(self) -> Array:
        # In single precision, as other runtimes do it: at a tie, double precision can pick the next cell.
        cells = np.arange(self.count, dtype=np.float32) * np.float32(self.step)
        return np.minimum(cells.astype(np.int64), self.size - 1)[:, None]


@record(frozen=True)
class Interpolation(AxisTaps):
    step: float
    align_corners: bool

    @property
    def most(self) -> int:
        return 2

    def _places(self) -> Array:
        cells = np.arange(self.count)[:, None]
        aligned = cells * ((self.size - 1) / max(self.count - 1, 1))
        places: Array = np.clip(aligned if self.align_corners else (cells + 0.5) * self.step - 0.5, 0, self.size - 1)
        return places

    def sources(self) -> Array:
        below: Array = self._places().astype(np.int64)
        return np.hstack([below, np.minimum(below + 1, self.size - 1)])

    def weights(self) -> Array:
        beyond = self._places() % 1
        return np.hstack([1 - beyond, beyond])


class _Resize(Layer, abstract=True):
    def _axis_taps(self, x: Shape, axis: int) -> AxisTaps:
        raise NotImplementedError

    def _shape(self, node: Node) -> Shape:
        return node.x._replace(rows=self._axis_taps(node.x, 0).count, cols=self._axis_taps(node.x, 1).count)

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        return resample(builder, x, (self._axis_taps(node.x, 0), self._axis_taps(node.x, 1)))


class Upsample(_Resize):
    """Resizes by the factor `scale`, or to `size`."""

    scale: float | tuple[float, ...] | None = None
    size: Sizes | None = None
    mode: Literal["nearest", "bilinear"] = "nearest"
    align_corners: bool = False

    _checks = {
        "scale": checks.optional(checks.one_or_several(checks.positive, 1, 2)),
        "size": checks.optional(checks.sizes),
        "mode": checks.one_of("nearest", "bilinear"),
        "align_corners": checks.flag,
    }

    def _validate(self) -> None:
        if (self.scale is None) == (self.size is None):
            raise ValueError("give either scale or size")
        if self.align_corners and self.mode == "nearest":
            raise ValueError("align_corners applies to mode='bilinear' only")

    def _axis_taps(self, x: Shape, axis: int) -> AxisTaps:
        size = (x.rows, x.cols)[axis]
        if self.scale is None:
            count = x.per_axis("size", self.size)[axis]
            step = size / count
        else:
            scale = x.per_axis("scale", self.scale)[axis]
            if not 1 <= size * scale <= checks.MAX_SIZE:
                raise ValueError(f"a scale of {scale} gives {size * scale:g} {AXIS_NAMES[axis]} from the input {x}")
            count = math.floor(size * scale)
            step = 1 / scale
        if count == size:
            return Nearest(size, count, 1)
        return (
            Nearest(size, count, step)
            if self.mode == "nearest"
            else Interpolation(size, count, step, self.align_corners)
        )
