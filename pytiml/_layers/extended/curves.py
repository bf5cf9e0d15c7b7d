"""Further functions of each value. All of them pass a NaN on."""

from typing import Any, Literal

from pytiml._base import checks
from pytiml._ir.algebra import activated
from pytiml._ir.buffers import Activation
from pytiml._ir.builder import OpBuilder
from pytiml._ir.views import View
from pytiml._layers.activation import _Curve
from pytiml._layers.base import Layer, Node
from pytiml._layers.merge import _Broadcasting


class GELU(_Curve):
    """Multiplies x by the normal distribution's share below x, or with `approximate="tanh"`, by an estimate of that."""

    approximate: Literal["none", "tanh"] = "none"

    _curve = "GELU"
    _checks = {"approximate": checks.one_of("none", "tanh")}

    def _activation(self) -> Activation:
        return Activation("GELU" if self.approximate == "none" else "GELU_BY_TANH")


class ELU(_Curve):
    """Gives x where it is positive, and alpha * (exp(x) - 1) elsewhere."""

    alpha: float = 1

    _curve = "ELU"
    _checks = {"alpha": checks.finite}

    def _settings(self) -> dict[str, Any]:
        return {"slope": self.alpha}


class Mish(_Curve):
    """Computes x * tanh(softplus(x)) of each value."""

    _curve = "MISH"


class Softplus(_Curve):
    """Computes log(1 + exp(beta * x)) / beta, or just x where beta * x is above the threshold."""

    beta: float = 1
    threshold: float = 20

    _curve = "SOFTPLUS"
    _checks = {"beta": checks.positive, "threshold": checks.bound}

    def _settings(self) -> dict[str, Any]:
        return {"slope": self.beta, "high": self.threshold}


class Abs(_Curve):
    """Gives the absolute value of each cell. Its slope at zero is zero."""

    _curve = "ABSOLUTE"


class Exp(_Curve):
    """Applies the exponential function to each value."""

    _curve = "EXPONENTIAL"


class Log(_Curve):
    """Gives the natural logarithm of each value, which is minus infinity at zero, and NaN below."""

    _curve = "LOGARITHM"


class Sqrt(_Curve):
    """Gives the square root of each value, which is NaN below zero."""

    _curve = "POWER"

    def _settings(self) -> dict[str, Any]:
        return {"slope": 0.5}


class Erf(_Curve):
    """Applies the Gauss error function to each value."""

    _curve = "ERROR_FUNCTION"


class Sin(_Curve):
    """Gives the sine of each value, as an angle in radians."""

    _curve = "SINE"


class Cos(_Curve):
    """Gives the cosine of each value, as an angle in radians."""

    _curve = "COSINE"


class Pow(_Broadcasting):
    """Raises each value to the power of `exponent`. Without one, it raises the first of two `inputs` to the second."""

    exponent: float | None = None

    _operation, _takes_more = "RAISE", False
    _checks = {"exponent": checks.optional(checks.finite)}

    def _sources(self, previous: str) -> tuple[str, ...]:
        if self.exponent is not None:
            return Layer._sources(self, previous)
        if len(self._named_inputs(previous)) != 2:
            raise ValueError("needs an exponent, or two layers in inputs=[...]")
        return super()._sources(previous)

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        if self.exponent is None:
            return super()._lower_views(builder, node, *inputs)
        return activated(builder, inputs[0], Activation("POWER", self.exponent))
