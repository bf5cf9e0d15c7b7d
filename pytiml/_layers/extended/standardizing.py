"""Normalisation within each image, which is the same in training and at inference."""

import math
from typing import Any

import numpy as np

from pytiml._base import checks
from pytiml._base.shape import Shape, Sizes
from pytiml._ir.algebra import activated, combined, expanded, summed
from pytiml._ir.buffers import Activation, Map
from pytiml._ir.builder import OpBuilder, Operands
from pytiml._ir.params import Param
from pytiml._ir.parts import number
from pytiml._ir.views import View, as_map, innermost, reshaped, stored_as
from pytiml._layers.base import AnyOrder, Node
from pytiml._layers.bias import scale_and_shift

from .arithmetic import affine_params

INVERSE_ROOT = Activation("POWER", -0.5)


class _Standardizing(AnyOrder, abstract=True):
    _checks = {"eps": checks.non_negative, "affine": checks.flag}

    def _flops(self, node: Node) -> int:
        return 7 * node.shape.size


def _axes_not_sizes(value: Any) -> Any:
    try:
        return checks.axes(value)
    except ValueError as error:
        raise ValueError(f"{error} (sizes are inferred: PyTorch's LayerNorm(n) is LayerNorm())") from None


class LayerNorm(_Standardizing):
    """Gives the values along `axes` a mean of 0 and a variance of 1. It takes axes, and not their sizes.

    PyTorch's takes the last axes. With `axes=1` it normalises the channels of each pixel, as in ConvNeXt.

    If it is `affine`, it then applies a `weight` and a `bias`, which have the shape of those axes.
    """

    axes: Sizes = -1
    eps: float = 1e-5
    affine: bool = True
    bias: bool = True

    _checks = {"axes": _axes_not_sizes, "bias": checks.flag}

    def _params(self, node: Node) -> dict[str, Param]:
        shape = tuple(node.x.public[axis] for axis in node.x.distinct_axes(self.axes))
        return affine_params(shape, self.bias) if self.affine else {}

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        (x,), axes = inputs, node.x.distinct_axes(self.axes)
        order, width = innermost(x, axes), math.prod(x.dims[axis] for axis in axes)
        y = self._standardized(builder, stored_as(builder, x, order, Shape(width, 1, x.size // width, 1)))
        return View.dense(scale_and_shift(builder, y) if self.affine else y, x.dims, order)

    def _standardized(self, builder: OpBuilder, x: Map) -> Map:
        def derive(dy: Map) -> Map:
            reads: Operands = {"output": y, "inverse_stds": inverse_stds}
            return builder.compute("StandardizeGradient", None, dy=dy, reads=reads, epilogue=True, overwrites=("dy",))

        inverse_stds = builder.buffer(builder.batch * x.shape.pixels)
        kept = {"inverse_stds": inverse_stds}
        y = builder.compute("Standardize", x, may_write=kept, epilogue=True, overwrites=("x",), eps=self.eps)
        builder.on_backward(y, x, derive)
        return y


def _by_groups(builder: OpBuilder, x: View, groups: int, eps: float, affine: bool) -> View:
    """Sums run over the pixels first, and maps meet only a value per channel, so that the vectors stay full."""

    def per_group(values: View, squares: bool) -> View:
        means = summed(builder, values, [1], groups / x.size, squares)
        return summed(builder, reshaped(builder, means, (groups, channels // groups)), [1])

    def per_channel(values: View) -> View:
        return reshaped(builder, expanded(builder, values, (groups, channels // groups)), (channels, 1))

    channels = x.dims[0]
    image = reshaped(builder, View.of(as_map(builder, x)), (channels, x.size // channels))
    centred = combined(builder, "SUBTRACT", image, per_channel(per_group(image, squares=False)))
    variances = combined(builder, "ADD", per_group(centred, squares=True), number(builder, eps, 2))
    y = combined(builder, "MULTIPLY", centred, per_channel(activated(builder, variances, INVERSE_ROOT)))
    y = reshaped(builder, y, x.dims)
    return View.of(scale_and_shift(builder, as_map(builder, y))) if affine else y


class GroupNorm(_Standardizing):
    """Gives each of so many groups of channels a mean of 0 and a variance of 1.

    If it is `affine`, it then applies a `weight` and a `bias` for each channel.
    """

    groups: int
    eps: float = 1e-5
    affine: bool = True

    _checks = {"groups": checks.size}

    def _params(self, node: Node) -> dict[str, Param]:
        if node.x.channels % self.groups:
            raise ValueError(f"groups={self.groups} must divide the {node.x.channels} channels")
        _refuse_channel_count(self.eps, node, f"GroupNorm({self.groups})")
        return affine_params((node.x.channels,)) if self.affine else {}

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return _by_groups(builder, inputs[0], self.groups, self.eps, self.affine)


class InstanceNorm(_Standardizing):
    """Gives each channel of an image a mean of 0 and a variance of 1. It keeps no running statistics.

    If it is `affine`, it then applies a `weight` and a `bias` for each channel.
    """

    eps: float = 1e-5
    affine: bool = False

    def _params(self, node: Node) -> dict[str, Param]:
        if not node.x.axes:
            node.x.require_axes()
        _refuse_channel_count(self.eps, node, "InstanceNorm()")
        return affine_params((node.x.channels,)) if self.affine else {}

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return _by_groups(builder, inputs[0], node.x.channels, self.eps, self.affine)


def _refuse_channel_count(eps: float, node: Node, call: str) -> None:
    if 1 < eps == node.x.channels:  # where PyTorch has that argument
        raise ValueError(f"eps is {eps:g}, the number of channels; those are inferred, so write {call}")


class L2Norm(AnyOrder):
    """Divides the values along `axis` by their Euclidean length, or by `eps` if that is larger."""

    axis: int = 1
    eps: float = 1e-12

    _checks = {"axis": checks.axis, "eps": checks.non_negative}

    def _shape(self, node: Node) -> Shape:
        node.x.axis(self.axis)
        return node.x

    def _flops(self, node: Node) -> int:
        return 3 * node.shape.size

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        squares = summed(builder, inputs[0], [node.x.axis(self.axis)], squares=True)
        least = self.eps and max(self.eps * self.eps, float(np.finfo(builder.build.dtype).tiny))  # it may underflow
        squares = activated(builder, squares, Activation("CLIP", low=least, high=math.inf))
        return combined(builder, "DIVIDE", inputs[0], activated(builder, squares, Activation("POWER", 0.5)))
