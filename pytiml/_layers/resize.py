"""Layers that make a map larger: upsampling and padding."""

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


@record(frozen=True)
class Margins(AxisTaps):
    before: int
    mode: str

    def sources(self) -> Array:
        margins = (self.before, self.count - self.size - self.before)
        if self.mode == "constant":
            return np.arange(self.count)[:, None] - self.before
        mode: Any = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[self.mode]
        padded: Array = np.pad(np.arange(self.size), margins, mode)
        return padded[:, None]


class _Resize(Layer, abstract=True):
    def _axis_taps(self, x: Shape, axis: int) -> AxisTaps:
        raise NotImplementedError

    def _shape(self, node: Node) -> Shape:
        return node.x._replace(rows=self._axis_taps(node.x, 0).count, cols=self._axis_taps(node.x, 1).count)

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        return resample(builder, x, (self._axis_taps(node.x, 0), self._axis_taps(node.x, 1)), getattr(self, "value", 0))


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


class Pad(_Resize):
    """Adds margins: of a constant `value`, mirrored, repeating the edge, or wrapped around."""

    padding: Sizes
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant"
    value: float = 0

    _checks = {
        "padding": checks.paddings,
        "mode": checks.one_of("constant", "reflect", "replicate", "circular"),
        "value": checks.bound,
    }

    def _validate(self) -> None:
        if self.value and self.mode != "constant":
            raise ValueError("value applies to mode='constant' only")

    def _axis_taps(self, x: Shape, axis: int) -> AxisTaps:
        size, (before, after) = (x.rows, x.cols)[axis], x.margins(self.padding)[axis]
        widest = {"reflect": size - 1, "circular": size}.get(self.mode, checks.MAX_SIZE)
        if max(before, after) > widest:
            raise ValueError(
                f"mode={self.mode!r} can add {widest} {AXIS_NAMES[axis]} to a side of the input {x}, "
                f"not {max(before, after)}"
            )
        return Margins(size, before + size + after, before, self.mode)
