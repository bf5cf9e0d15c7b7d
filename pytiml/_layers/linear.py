"""Flattening, and the fully connected layer."""

from typing import Any, Literal

from pytiml._base import checks
from pytiml._base.shape import Shape
from pytiml._convolution import passes
from pytiml._convolution.geometry import Geometry
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.params import Param, Weights

from .base import Layer, Node
from .bias import add_bias, bias_start, weight_start


class Flatten(Layer):
    """Makes each image a row of features, in (channel, row, column) order."""

    def _shape(self, node: Node) -> Shape:
        return Shape(node.x.size)

    def _flops(self, node: Node) -> int:
        return 0

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        return _flatten(builder, x)


def _bias_flag(value: Any) -> bool:
    if type(value) is int and value > 1:
        raise TypeError(f"True or False (input features are inferred: PyTorch's Linear(n, {value}) is Linear({value}))")
    return checks.flag(value)


class Linear(Layer):
    """A fully connected layer. It flattens its input as `Flatten` does."""

    features: int
    bias: bool = True
    init: Literal["uniform", "he"] = "uniform"

    _checks = {"features": checks.size, "bias": _bias_flag, "init": checks.one_of("uniform", "he")}

    def _shape(self, node: Node) -> Shape:
        return Shape(self.features)

    def _params(self, node: Node) -> dict[str, Param]:
        params: dict[str, Param] = {
            "weight": Weights((self.features, node.x.size), weight_start(self.init, node.x.size))
        }
        if self.bias:
            params["bias"] = Param((self.features,), bias_start(self.init, node.x.size))
        return params

    def _flops(self, node: Node) -> int:
        return 2 * self.features * node.x.size

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        flat = _flatten(builder, x)
        y = passes.convolve(builder, flat, Geometry.pointwise(flat.shape, self.features), "weight")
        return add_bias(builder, y) if self.bias else y


def _flatten(builder: OpBuilder, x: Map) -> Map:
    y = Map(builder.relayout(x.buffer, x.shape, to_channels_last=False), Shape(x.shape.size))
    builder.on_backward(y, x, lambda dy: Map(builder.relayout(dy.buffer, x.shape, to_channels_last=True), x.shape))
    return y
