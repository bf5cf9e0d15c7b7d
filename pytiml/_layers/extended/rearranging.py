"""Layers that give the same values another shape or order. They move nothing until a later kernel needs that."""

import math
from functools import partial

from pytiml._base import checks
from pytiml._base.shape import Shape
from pytiml._ir.algebra import expanded
from pytiml._ir.builder import OpBuilder
from pytiml._ir.views import Dims, View, reshaped
from pytiml._layers.base import MAX_MAP_SIZE, Node, Picking
from pytiml._layers.merge import broadcast


class _Rearranging(Picking, abstract=True):
    def _flops(self, node: Node) -> int:
        return 0


class Identity(_Rearranging):
    """Gives its input as it is. It keeps a name in a network, such as that of a batch norm which was folded away."""

    _keeps_order = True

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return inputs[0]


class Reshape(_Rearranging):
    """Gives each image that shape. One size may be -1, for what is left, and a 0 keeps the input's size there."""

    shape: tuple[int, ...] | list[int]

    _checks = {"shape": partial(checks.shape, check=checks.integer(-1, MAX_MAP_SIZE))}
    _keeps_order = True

    def _validate(self) -> None:
        if self.shape.count(-1) > 1:
            raise ValueError(f"only one size may be -1, got {self.shape}; the batch is left out")

    def _shape(self, node: Node) -> Shape:
        old = node.x.public
        dims = [size or (old[axis] if axis < len(old) else 0) for axis, size in enumerate(self.shape)]
        if -1 in dims and all(dims):
            dims[dims.index(-1)] = node.x.size // -math.prod(dims)
        if math.prod(dims) != node.x.size:
            raise ValueError(f"the {node.x.size:,} values of the input {node.x} do not make the shape {self.shape}")
        return Shape.of(tuple(dims))

    def _axis_after(self, node: Node, axis: int) -> int | None:
        old, new = node.x.public, node.shape.public
        same = (i for i, size in enumerate(new) if (size, math.prod(new[:i])) == (old[axis], math.prod(old[:axis])))
        return next(same, None)

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return reshaped(builder, inputs[0], node.shape.public)


class Transpose(_Rearranging):
    """Puts the axes in that order, which starts with the batch's 0: (0, 2, 3, 1) makes the channels last."""

    order: tuple[int, ...] | list[int]

    _checks = {"order": checks.several(checks.axis)}

    def _axes(self, x: Shape) -> Dims:
        if len(self.order) != x.axes + 2 or self.order[0] % len(self.order):
            raise ValueError(
                f"order must list all {x.axes + 2} axes of a batch of {x}, and start with 0; got {self.order}"
            )
        return x.distinct_axes(tuple(self.order[1:]))

    def _shape(self, node: Node) -> Shape:
        return Shape.of(tuple(node.x.public[axis] for axis in self._axes(node.x)))

    def _axis_after(self, node: Node, axis: int) -> int | None:
        return self._axes(node.x).index(axis)

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return inputs[0].transposed(self._axes(node.x))


class Expand(_Rearranging):
    """Repeats axes of one cell, as broadcasting against that shape would."""

    shape: tuple[int, ...] | list[int]

    _checks = {"shape": checks.shape}

    def _shape(self, node: Node) -> Shape:
        if not (dims := broadcast(node.x.public, tuple(self.shape))):
            raise ValueError(f"the input {node.x} does not broadcast to the shape {self.shape}")
        return Shape.of(dims)

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return expanded(builder, inputs[0], node.shape.public)


class _Shuffle(_Rearranging, abstract=True):
    def _steps(self, x: Shape) -> tuple[Dims, Dims]:
        """The shape that the input is split into, and the order in which those axes make the output."""
        raise NotImplementedError

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        dims, order = self._steps(node.x)
        return reshaped(builder, reshaped(builder, inputs[0], dims).transposed(order), node.shape.public)


def _require_multiple(count: int, factor: int, what: str, x: Shape) -> None:
    if count % factor:
        raise ValueError(f"the {count} {what} of the input {x} are no multiple of {factor}")


class ChannelShuffle(_Shuffle):
    """Deals the channels of so many groups out in turn, so that each group of the output has some of each."""

    groups: int

    _checks = {"groups": checks.size}

    def _shape(self, node: Node) -> Shape:
        _require_multiple(node.x.channels, self.groups, "channels", node.x)
        return node.x

    def _steps(self, x: Shape) -> tuple[Dims, Dims]:
        return (self.groups, x.channels // self.groups, x.pixels), (1, 0, 2)


class PixelShuffle(_Shuffle):
    """Spreads each pixel's channels over `scale` by `scale` pixels, or along a signal, over `scale` cells."""

    scale: int

    _checks = {"scale": checks.size}

    def _shape(self, node: Node) -> Shape:
        x, (down, across) = node.x, node.x.per_axis("scale", self.scale)
        _require_multiple(x.channels, down * across, "channels", x)
        return Shape(x.channels // (down * across), x.rows * down, x.cols * across, x.axes)

    def _steps(self, x: Shape) -> tuple[Dims, Dims]:
        down, across = x.per_axis("scale", self.scale)
        return (x.channels // (down * across), down, across, x.rows, x.cols), (0, 3, 1, 4, 2)


class PixelUnshuffle(_Shuffle):
    """Gathers each `scale` by `scale` pixels into the channels of one, which undoes `PixelShuffle`."""

    scale: int

    _checks = {"scale": checks.size}

    def _shape(self, node: Node) -> Shape:
        x, (down, across) = node.x, node.x.per_axis("scale", self.scale)
        _require_multiple(x.rows, down, "rows", x)
        _require_multiple(x.cols, across, "columns", x)
        return Shape(x.channels * down * across, x.rows // down, x.cols // across, x.axes)

    def _steps(self, x: Shape) -> tuple[Dims, Dims]:
        down, across = x.per_axis("scale", self.scale)
        return (x.channels, x.rows // down, down, x.cols // across, across), (0, 2, 4, 1, 3)
