"""Sums, means and extremes over any axes."""

import math

from pytiml._base import checks
from pytiml._base.shape import Shape, Sizes
from pytiml._ir.algebra import extreme, summed
from pytiml._ir.builder import OpBuilder
from pytiml._ir.views import Dims, View, reshaped
from pytiml._layers.base import AnyOrder, Node, Picking


class _Reduction(AnyOrder, abstract=True):
    axes: Sizes
    keepdims: bool = True

    _checks = {"axes": checks.axes, "keepdims": checks.flag}

    def _shape(self, node: Node) -> Shape:
        axes = node.x.distinct_axes(self.axes)
        if self.keepdims:
            return node.x.resized(dict.fromkeys(axes, 1))
        return Shape.of(tuple(size for axis, size in enumerate(node.x.public) if axis not in axes) or (1,))

    def _flops(self, node: Node) -> int:
        return node.x.size

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return reshaped(builder, self._reduced(builder, inputs[0], node.x.distinct_axes(self.axes)), node.shape.public)

    def _reduced(self, builder: OpBuilder, x: View, axes: Dims) -> View:
        raise NotImplementedError


class ReduceSum(_Reduction):
    """Takes the sum over `axes`, which stay with one cell each unless `keepdims` is False.

    If no axis is left, the shape is (1,). That holds for the other reductions too.
    """

    def _reduced(self, builder: OpBuilder, x: View, axes: Dims) -> View:
        return summed(builder, x, axes)


class _WithinRange(_Reduction, Picking, abstract=True):
    def _axis_after(self, node: Node, axis: int) -> int | None:
        axes = node.x.distinct_axes(self.axes)
        return None if axis in axes else axis - (0 if self.keepdims else sum(each < axis for each in axes))


class ReduceMean(_WithinRange):
    """Takes the mean over `axes`, which stay with one cell each unless `keepdims` is False."""

    def _reduced(self, builder: OpBuilder, x: View, axes: Dims) -> View:
        return summed(builder, x, axes, 1 / math.prod(x.dims[axis] for axis in axes))


class ReduceMax(_WithinRange):
    """Takes the largest value over `axes`, which stay with one cell each unless `keepdims` is False."""

    def _reduced(self, builder: OpBuilder, x: View, axes: Dims) -> View:
        return extreme(builder, "MAXIMUM", x, axes)


class ReduceMin(_WithinRange):
    """Takes the smallest value over `axes`, which stay with one cell each unless `keepdims` is False."""

    def _reduced(self, builder: OpBuilder, x: View, axes: Dims) -> View:
        return extreme(builder, "MINIMUM", x, axes)
