"""Arithmetic between maps, and with a learnt number per channel."""

from pytiml._base import checks
from pytiml._base.shape import Shape
from pytiml._ir.algebra import combined, product
from pytiml._ir.builder import OpBuilder
from pytiml._ir.params import Param
from pytiml._ir.views import View, innermost, stored_as
from pytiml._layers.base import AnyOrder, Node
from pytiml._layers.bias import scale_and_shift
from pytiml._layers.merge import _Broadcasting, _Merge, broadcast

from .constant import parameter_view


class Sub(_Broadcasting):
    """Subtracts the second of its two `inputs` from the first. They broadcast against each other."""

    _operation, _takes_more = "SUBTRACT", False


class Div(_Broadcasting):
    """Divides the first of its two `inputs` by the second. They broadcast against each other."""

    _operation, _takes_more = "DIVIDE", False


class Min(_Broadcasting):
    """Takes the smallest of its `inputs`, which broadcast against each other. Two equal values share the gradient."""

    _operation = "MINIMUM"


class Max(_Broadcasting):
    """Takes the largest of its `inputs`, which broadcast against each other. Two equal values share the gradient."""

    _operation = "MAXIMUM"


class MatMul(_Merge):
    """Multiplies its two `inputs` as matrices, over their last two axes. The axes before those broadcast."""

    _takes_more = False

    def _shape(self, node: Node) -> Shape:
        a, b = (shape.public for shape in node.inputs)
        if min(len(a), len(b)) < 2 or a[-1] != b[-2]:
            raise self._mismatch(node, "the inputs' shapes must end in (m, k) and (k, n)")
        if not (dims := broadcast((*a[:-1], 1), (*b[:-2], 1, b[-1]))):
            raise self._mismatch(node, "the axes before the last two must have one size or 1")
        return Shape.of(dims)

    def _flops(self, node: Node) -> int:
        return 2 * node.shape.size * node.x.public[-1]

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return product(builder, *inputs)


class PReLU(AnyOrder):
    """Gives x where it is positive, and x times a learnt slope elsewhere.

    There is one slope, or with `per_channel`, one for each cell of `axis`. They are the parameter `weight`, and start
    at `value`.
    """

    per_channel: bool = False
    value: float = 0.25
    axis: int = 1

    _checks = {"per_channel": checks.flag, "value": checks.finite_float32, "axis": checks.axis}

    def _params(self, node: Node) -> dict[str, Param]:
        count = node.x.public[node.x.axis(self.axis)]
        return {"weight": Param((count if self.per_channel else 1,), ("constant", self.value))}

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        trailing = (1,) * (node.x.axes - node.x.axis(self.axis))
        slopes = parameter_view(builder, "weight", node.uses["weight"].shape + trailing)
        return combined(builder, "RECTIFY", inputs[0], slopes)


class Scale(AnyOrder):
    """Multiplies each cell of `axis` by a learnt `weight` that starts as `value`, and may add a learnt `bias`."""

    value: float = 1
    bias: bool = False
    axis: int = 1

    _checks = {"value": checks.finite_float32, "bias": checks.flag, "axis": checks.axis}

    def _params(self, node: Node) -> dict[str, Param]:
        return affine_params((node.x.public[node.x.axis(self.axis)],), self.bias, self.value)

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        order = innermost(inputs[0], [node.x.axis(self.axis)])
        return View.dense(scale_and_shift(builder, stored_as(builder, inputs[0], order)), node.x.public, order)


def affine_params(shape: tuple[int, ...], bias: bool = True, value: float = 1) -> dict[str, Param]:
    return {"weight": Param(shape, ("constant", value))} | ({"bias": Param(shape, ("constant", 0))} if bias else {})
