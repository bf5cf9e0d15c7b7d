"""Activations. All of them pass a NaN on."""

import math
from typing import Any, ClassVar

from pytiml._base import checks
from pytiml._base.records import replace
from pytiml._base.shape import Shape
from pytiml._ir.buffers import Activation, Clamp, Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.program import ClampMask
from pytiml._ir.views import View, innermost, stored_as

from .base import AnyOrder, Layer, Node


class _Elementwise(Layer, abstract=True):
    @property
    def _is_elementwise(self) -> bool:
        return True


class _Clamp(_Elementwise, abstract=True):
    """Runs in an epilogue both ways, since its output alone tells where the gradient passes."""

    _range: ClassVar[Clamp]

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        y = replace(builder.pointwise(x, clamp=self._range), clamp=self._range, derivable=x.derivable and not x.clamp)
        builder.on_backward(
            y, x, lambda dy: dy if dy.masked_by is y.buffer else clamp_mask(builder, dy, y, self._range)
        )
        return y


def clamp_mask(builder: OpBuilder, dy: Map, y: Map, clamp: Clamp) -> Map:
    """The delta, with zeros where y is at an end of the range."""
    return builder.pointwise(dy, clamp_mask=ClampMask(y.buffer, clamp))


class ReLU(_Clamp):
    """Replaces each negative value by zero."""

    _range = Clamp(0, math.inf)


class ReLU6(_Clamp):
    """Limits each value to the range from 0 to 6."""

    _range = Clamp(0, 6)


class _Curve(_Elementwise, abstract=True):
    _curve: ClassVar[str]  # a member of Curve in curves.pxi

    def _settings(self) -> dict[str, Any]:
        return {}

    def _activation(self) -> Activation:
        return Activation(self._curve, **self._settings())

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        return builder.activated(x, self._activation())


class LeakyReLU(_Curve):
    """Gives x where it is positive, and x * slope elsewhere."""

    slope: float = 0.01

    _curve = "LEAKY_RELU"
    _checks = {"slope": checks.finite}

    def _settings(self) -> dict[str, Any]:
        return {"slope": self.slope}


class Sigmoid(_Curve):
    """Computes 1 / (1 + exp(-x)) of each value, which lies between 0 and 1."""

    _curve = "SIGMOID"


class Tanh(_Curve):
    """Gives the hyperbolic tangent of each value, which lies between -1 and 1."""

    _curve = "TANH"


class SiLU(_Curve):
    """Computes x * sigmoid(x) of each value, which is also called swish."""

    _curve = "SILU"


class HardSigmoid(_Curve):
    """Computes relu6(x + 3) / 6 of each value, which is a cheap likeness of `Sigmoid`."""

    _curve = "HARD_SIGMOID"


class HardSwish(_Curve):
    """Computes x * relu6(x + 3) / 6 of each value, which is a cheap likeness of `SiLU`."""

    _curve = "HARD_SWISH"


class Clip(_Curve):
    """Limits each value to the range from `low` to `high`. None leaves that side open."""

    low: float | None = None
    high: float | None = None

    _curve = "CLIP"
    _checks = {"low": checks.optional(checks.bound), "high": checks.optional(checks.bound)}

    def _settings(self) -> dict[str, Any]:
        return {
            "low": -math.inf if self.low is None else self.low,
            "high": math.inf if self.high is None else self.high,
        }

    def _validate(self) -> None:
        if self.low is None and self.high is None:
            raise ValueError("give low, high or both")
        if self._settings()["low"] > self._settings()["high"]:
            raise ValueError(f"low is {self.low}, which is above high, {self.high}")


class _OverChannels(AnyOrder, abstract=True):
    axis: int = 1

    _logarithm: ClassVar[bool]
    _checks = {"axis": checks.axis}

    def _shape(self, node: Node) -> Shape:
        node.x.axis(self.axis)
        return node.x

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        order = innermost(inputs[0], [node.x.axis(self.axis)])
        return View.dense(self._lower(builder, node, stored_as(builder, inputs[0], order)), node.x.public, order)

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        def derive(dy: Map) -> Map:
            return builder.compute(
                "SoftmaxGradient", None, dy=dy, reads={"output": y}, overwrites=("dy",), logarithm=self._logarithm
            )

        kernel = "LogSoftmax" if self._logarithm else "Softmax"
        y = builder.compute(kernel, x, overwrites=("x",), scratch_bytes=builder.column_bytes(x.shape))
        builder.on_backward(y, x, derive)
        return y


class Softmax(_OverChannels):
    """Turns the values along `axis` into probabilities. By default, those are the channels of each pixel."""

    _logarithm = False


class LogSoftmax(_OverChannels):
    """Gives the logarithm of `Softmax`. To `CrossEntropy`, it makes no difference."""

    _logarithm = True
