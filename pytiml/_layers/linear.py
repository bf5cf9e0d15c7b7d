"""Flattening, and the fully connected layer."""

from collections.abc import Callable
from typing import Any, Literal

from pytiml._base import checks
from pytiml._base.shape import Shape
from pytiml._convolution import passes
from pytiml._convolution.geometry import Geometry
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.params import Param, Weights
from pytiml._ir.views import View, innermost, stored_as

from .base import AnyOrder, Node
from .bias import add_bias, bias_start, weight_start


class Flatten(AnyOrder):
    """Makes each image a row of features, in (channel, row, column) order."""

    def _shape(self, node: Node) -> Shape:
        return Shape(node.x.size)

    def _flops(self, node: Node) -> int:
        return 0

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return View.of(_flatten(builder, inputs[0]))


def _bias_flag(value: Any) -> bool:
    if type(value) is int and value > 1:
        raise TypeError(f"True or False (input features are inferred: PyTorch's Linear(n, {value}) is Linear({value}))")
    return checks.flag(value)


class Linear(AnyOrder):
    """Connects each input value to each of `features` outputs. It flattens its input, unless it has an `axis`.

    PyTorch's has `axis=-1`. The `weight` has the shape (out, in). With `transposed` it is (in, out), as for a decoder
    that shares an encoder's. `init` is "uniform" or "he", as for `Conv`.
    """

    features: int
    bias: bool = True
    init: Literal["uniform", "he"] = "uniform"
    axis: int | None = None
    transposed: bool = False

    _checks = {
        "features": checks.size,
        "bias": _bias_flag,
        "init": checks.one_of("uniform", "he"),
        "axis": checks.optional(checks.axis),
        "transposed": checks.flag,
    }

    def _shape(self, node: Node) -> Shape:
        return Shape(self.features) if self.axis is None else node.x.resized({node.x.axis(self.axis): self.features})

    def _fan_in(self, x: Shape) -> int:
        return x.size if self.axis is None else x.public[x.axis(self.axis)]

    def _params(self, node: Node) -> dict[str, Param]:
        fan_in = self._fan_in(node.x)
        shape = (fan_in, self.features) if self.transposed else (self.features, fan_in)
        params: dict[str, Param] = {"weight": Weights(shape, weight_start(self.init, fan_in))}
        if self.bias:
            params["bias"] = Param((self.features,), bias_start(self.init, fan_in))
        return params

    def _flops(self, node: Node) -> int:
        return 2 * self.features * node.x.size

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        def project(rows: Map) -> Map:
            y = passes.convolve(builder, rows, self._geometry(node.x), "weight", adjoint=self.transposed)
            return add_bias(builder, y) if self.bias else y

        return self._on_rows(builder, node, inputs[0], project)

    def _on_rows(self, builder: OpBuilder, node: Node, x: View, project: Callable[[Map], Map]) -> View:
        if self.axis is None:
            return View.of(project(_flatten(builder, x)))
        order, fan_in = innermost(x, [node.x.axis(self.axis)]), self._fan_in(node.x)
        rows = stored_as(builder, x, order, Shape(fan_in, 1, node.x.size // fan_in, 1))
        return View.dense(project(rows), node.shape.public, order)

    def _geometry(self, x: Shape) -> Geometry:
        """For the layer's input, as rows of features."""
        fan_in = self._fan_in(x)
        rows = Shape(x.size) if self.axis is None else Shape(fan_in, 1, x.size // fan_in, 1)
        if self.transposed:
            return Geometry.pointwise(rows._replace(channels=self.features), fan_in)
        return Geometry.pointwise(rows, self.features)


def _flatten(builder: OpBuilder, x: View) -> Map:
    return stored_as(builder, x, tuple(range(len(x.dims))), Shape(x.size))
