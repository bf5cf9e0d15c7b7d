"""Padding, which where it is negative, crops."""

import math
from typing import Any, Literal

import numpy as np

from pytiml._base import checks
from pytiml._base.records import record
from pytiml._base.shape import Array, Shape, Sizes
from pytiml._ir.axis_taps import AxisTaps, resample
from pytiml._ir.builder import OpBuilder
from pytiml._ir.parts import filled, place, sliced
from pytiml._ir.views import View, as_map, stored_as, stored_shape

from .base import AnyOrder, Node
from .conv import AXIS_NAMES

Margins = dict[int, tuple[int, int]]  # before and after, by the place in the public shape


@record(frozen=True)
class Padded(AxisTaps):
    before: int
    mode: str

    def sources(self) -> Array:
        margins = (self.before, self.count - self.size - self.before)
        if self.mode == "constant":
            return np.arange(self.count)[:, None] - self.before
        mode: Any = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[self.mode]
        cut = [max(-margin, 0) for margin in margins]
        cells, added = np.arange(self.size), [max(margin, 0) for margin in margins]
        if mode == "wrap":  # PyTorch wraps what is left, but mirrors and repeats before it crops
            padded: Array = np.pad(cells[cut[0] : self.size - cut[1]], added, mode)
            return padded[:, None]
        padded = np.pad(cells, added, mode)
        return padded[cut[0] : cut[0] + self.count, None]


class Pad(AnyOrder):
    """Adds margins, whose `mode` is "constant" for `value`, "reflect", "replicate" or "circular". A negative one crops.

    It pads the spatial axes, or those in `axes`. `padding` is a number, one per axis, or all the margins before and
    then all those after.
    """

    padding: Sizes
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant"
    value: float = 0
    axes: Sizes | None = None

    _checks = {
        "padding": checks.one_or_several(checks.integer(-checks.MAX_SIZE)),
        "mode": checks.one_of("constant", "reflect", "replicate", "circular"),
        "value": checks.bound,
        "axes": checks.optional(checks.axes),
    }

    def _validate(self) -> None:
        if self.value and self.mode != "constant":
            raise ValueError("value applies to mode='constant' only")
        if isinstance(self.padding, tuple):
            count = 2 if self.axes is None else np.size(self.axes)
            checks.checked("padding", self.padding, checks.several(int, *sorted({1, count, 2 * count})))

    def _margins(self, x: Shape) -> Margins:
        if self.axes is None:
            return dict(enumerate(x.margins(self.padding)[2 - x.axes :], 1))
        axes = x.distinct_axes(self.axes)
        padding = np.resize(self.padding, (2, len(axes))).tolist()
        return {axis: (before, after) for axis, before, after in zip(axes, *padding, strict=True)}

    def _shape(self, node: Node) -> Shape:
        x, sizes = node.x, {}
        for axis, margins in self._margins(x).items():
            size = x.public[axis]
            cells = AXIS_NAMES[axis + 1 - x.axes] if self.axes is None else f"cells of axis {axis + 1}"
            left = size + sum(min(margin, 0) for margin in margins)
            if left < 1:
                raise ValueError(f"padding of {margins} leaves none of the {size} {cells} of the input {x}")
            widest = {"reflect": size - 1, "circular": left}.get(self.mode, checks.MAX_SIZE)
            if max(margins) > widest:
                raise ValueError(
                    f"mode={self.mode!r} can add {widest} {cells} to a side of the input {x}, not {max(margins)}"
                )
            sizes[axis] = size + sum(margins)
        return x.resized(sizes)

    def _keeps_channels(self, node: Node) -> bool:
        return 0 <= self.value <= 1 and 0 not in self._margins(node.x)

    def _taps(self, size: int, margins: tuple[int, int] = (0, 0)) -> Padded:
        return Padded(size, size + sum(margins), margins[0], self.mode)

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        (x,), shape = inputs, node.x
        if self.axes is None:
            rows, cols = map(self._taps, (shape.rows, shape.cols), shape.margins(self.padding))
            return View.of(resample(builder, as_map(builder, x), (rows, cols), self.value))
        margins = {axis: each for axis, each in self._margins(shape).items() if any(each)}
        if self.mode == "constant":
            return self._framed(builder, x, margins, node.shape.public)
        for axis, each in margins.items():
            x = self._along(builder, x, axis, each)
        return x

    def _framed(self, builder: OpBuilder, x: View, margins: Margins, dims: tuple[int, ...]) -> View:
        kept = {axis: range(max(-first, 0), x.dims[axis] + min(last, 0)) for axis, (first, last) in margins.items()}
        x = sliced(builder, x, kept)
        if x.dims == dims:
            return x
        y = View.dense(filled(builder, stored_shape(dims, x.order), self.value, x.map.grid), dims, x.order)
        firsts = {axis: max(first, 0) for axis, (first, _) in margins.items()}
        place(builder, x, y, {axis: range(first, first + x.dims[axis]) for axis, first in firsts.items()})
        return y

    def _along(self, builder: OpBuilder, x: View, axis: int, margins: tuple[int, int]) -> View:
        """Takes the axes outside of that one for rows, and those inside for channels."""
        order, size = x.order, x.dims[axis]
        outer = math.prod(x.dims[each] for each in order[: order.index(axis)])
        image = stored_as(builder, x, order, Shape(x.size // (outer * size), outer, size, 2))
        y = resample(builder, image, (self._taps(outer), self._taps(size, margins)))
        return View.dense(y, (*x.dims[:axis], y.shape.cols, *x.dims[axis + 1 :]), order)
