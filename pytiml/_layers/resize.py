"""Upsampling, and the base of the layers that resample each axis on its own."""

import math
from typing import Any, Literal

import numpy as np

from pytiml._base import checks
from pytiml._base.records import record, replace
from pytiml._base.shape import Array, Shape, Sizes
from pytiml._ir.axis_taps import AxisTaps, resample
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder

from .base import Layer, Node
from .conv import AXIS_NAMES

PASS_COST = 4  # in taps, of writing a value and reading it again
CUBIC_COEFFICIENTS = {False: -0.75, True: -0.5}  # PyTorch's, by `antialias`, with which it follows Pillow


@record(frozen=True)
class Nearest(AxisTaps):
    step: float  # input cells per output cell

    def sources(self) -> Array:
        # In single precision, as other runtimes do it: at a tie, double precision can pick the next cell.
        cells = np.arange(self.count, dtype=np.float32) * np.float32(self.step)
        return np.minimum(cells.astype(np.int64), self.size - 1)[:, None]


def unchanged(size: int) -> AxisTaps:
    return Nearest(size, size, 1)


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


class Resampler(Layer, abstract=True):
    def _taps(self, node: Node) -> tuple[AxisTaps, AxisTaps]:
        """For the rows and the columns."""
        raise NotImplementedError

    def _fill(self) -> float | None:
        """The value of the cells that have no taps, if there can be such cells."""
        return None

    def _shape(self, node: Node) -> Shape:
        rows, cols = self._taps(node)
        return node.x._replace(rows=rows.count, cols=cols.count)

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        (rows, cols), fill = self._taps(node), self._fill()
        ways = [[(rows, cols)]]
        if fill is None and rows.most * cols.most > 4:  # a wide filter may be cheaper one axis at a time
            ways.append([(rows, unchanged(cols.size)), (unchanged(rows.count), cols)])
            ways.append([(unchanged(rows.size), cols), (rows, unchanged(cols.count))])
        for taps in min(ways, key=_cost):
            x = resample(builder, x, taps, fill or 0)
        return x


def _cost(passes: list[tuple[AxisTaps, AxisTaps]]) -> int:
    return sum(rows.count * cols.count * (rows.most * cols.most + PASS_COST) for rows, cols in passes)


class Upsample(Resampler):
    """Resizes by the factor `scale`, to `size`, or to the height and width of the earlier layer named by `like`.

    With `antialias`, an axis that shrinks is averaged over all of its cells, and not only those next to a sample.

    It is PyTorch's `interpolate`, and `mode` is "nearest", "bilinear" or "bicubic". It takes `align_corners` or
    `antialias`, but not both.
    """

    scale: float | tuple[float, ...] | None = None
    size: Sizes | None = None
    mode: Literal["nearest", "bilinear", "bicubic"] = "nearest"
    align_corners: bool = False
    antialias: bool = False
    like: str | None = None

    _checks = {
        "scale": checks.optional(checks.one_or_several(checks.positive, 1, 2)),
        "size": checks.optional(checks.sizes),
        "mode": checks.one_of("nearest", "bilinear", "bicubic"),
        "align_corners": checks.flag,
        "antialias": checks.flag,
        "like": checks.optional(checks.text),
    }

    def _validate(self) -> None:
        if (self.scale, self.size, self.like).count(None) != 2:
            raise ValueError("give one of scale, size and like")
        for name in ("align_corners", "antialias"):
            if getattr(self, name) and self.mode == "nearest":
                raise ValueError(f"{name} applies to mode='bilinear' and mode='bicubic' only")
        if self.align_corners and self.antialias:
            raise ValueError("antialias does not go with align_corners")

    def _taps(self, node: Node) -> tuple[AxisTaps, AxisTaps]:
        layer = self
        if self.like:
            node.x.require_axes()
            if (other := node.shape_of(self.like)).axes != node.x.axes:
                raise ValueError(f"its input {node.x} has other axes than {self.like}, whose shape is {other}")
            layer = replace(self, size=other.extents, like=None)
        return layer._axis_taps(node.x, 0), layer._axis_taps(node.x, 1)

    def _keeps_channels(self, node: Node) -> bool:
        return self.mode != "bicubic"  # which overshoots

    def _axis_taps(self, x: Shape, axis: int) -> AxisTaps:
        size = (x.rows, x.cols)[axis]
        if self.scale is None:
            count = x.per_axis("size", self.size)[axis]
            scale, step = count / size, size / count
        else:
            scale = x.per_axis("scale", self.scale)[axis]
            if not 1 <= size * scale <= checks.MAX_SIZE:
                raise ValueError(f"a scale of {scale} gives {size * scale:g} {AXIS_NAMES[axis]} from the input {x}")
            count, step = math.floor(size * scale), 1 / scale
        is_plain_cubic = self.mode == "bicubic" and not self.antialias
        if count == size and (scale == 1 or not is_plain_cubic):  # PyTorch's other modes copy such an axis
            return unchanged(size)
        if self.mode == "nearest":
            return Nearest(size, count, step)
        if self.mode == "bilinear" and not (self.antialias and scale < 1):
            return Interpolation(size, count, step, self.align_corners)
        from pytiml._ir.filter_taps import Filter, Grid  # here, to keep start-up short

        grid = Grid(size, count, scale, "align_corners" if self.align_corners else "half_pixel")
        cubic = CUBIC_COEFFICIENTS[self.antialias] if self.mode == "bicubic" else None
        return Filter(size, count, grid, cubic, self.antialias, exclude_outside=self.antialias)
