"""Maps that come from no input, and are the same for every image."""

from typing import Any, ClassVar

import numpy as np

from pytiml._base import checks
from pytiml._base.shape import Array, Shape
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.params import Param, Start
from pytiml._ir.views import Dims, View
from pytiml._layers.base import AnyOrder, Node
from pytiml._layers.bias import add_bias_gradient
from pytiml._layers.merge import broadcast

MAX_LISTED = 1 << 16  # values in a description, which files hold as text


def _values(given: Any) -> Any:
    """A number, or nested tuples."""

    def nested(values: Any) -> Any:
        return tuple(map(nested, values)) if isinstance(values, list) else values

    try:
        array: Array = checks.real_array("value", given)
    except (ValueError, TypeError):
        raise TypeError("a number or an array of numbers") from None
    if not 1 <= array.size <= MAX_LISTED:
        raise ValueError(f"from 1 to {MAX_LISTED:,} numbers (for more, give shape= and use set_params)")
    array = array.astype(np.float64)
    if not checks.fits_float32(np.abs(array).max()):
        raise ValueError("finite in float32")
    return nested(array.tolist())


def parameter_view(builder: OpBuilder, name: str, dims: Dims) -> View:
    """A parameter as a map. Its gradient is the sum of all images' deltas."""
    values = builder.param(name)
    x = Map(values, Shape(values.count), shared=True)
    builder.on_backward(x, None, lambda dy: add_bias_gradient(builder, dy, name))
    return View.dense(x, dims)


class _Stored(AnyOrder, abstract=True):
    value: Any = 0
    shape: tuple[int, ...] | list[int] | None = None

    _learns: ClassVar[bool]
    _takes_inputs = False
    _checks = {"value": _values, "shape": checks.optional(checks.shape)}

    def _validate(self) -> None:
        given = np.shape(self.value)
        if self.shape and broadcast(given, tuple(self.shape)) != self.shape:
            raise ValueError(f"a value of the shape {given} does not broadcast to the shape {self.shape}")

    def _shape(self, node: Node) -> Shape:
        return Shape.of(tuple(self.shape or np.shape(self.value) or (1,)))

    def _start(self) -> Start:
        return "constant", self.value

    def _params(self, node: Node) -> dict[str, Param]:
        return {"value": Param(node.shape.public, self._start(), self._learns)}

    def _flops(self, node: Node) -> int:
        return 0

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return parameter_view(builder, "value", node.shape.public)


class Constant(_Stored):
    """Gives the same map for every image: `value`, broadcast to `shape`. Its parameter `value` never trains."""

    _learns = False


class Parameter(_Stored):
    """Gives a map that learns. It starts as `value`, broadcast to `shape`, or with `std`, as normal values around zero.

    The map is the parameter `value`, and is the same for every image.
    """

    std: float = 0

    _learns = True
    _checks = {"std": checks.number("from 0 to 1e30", lambda std: 0 <= std <= 1e30)}  # so that what is drawn is finite

    def _validate(self) -> None:
        super()._validate()
        if self.std and np.any(self.value):
            raise ValueError("give either value or std")

    def _start(self) -> Start:
        return ("normal", self.std) if self.std else super()._start()
