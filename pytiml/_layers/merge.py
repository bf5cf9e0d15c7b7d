"""Layers that join branches."""

from functools import partial, reduce
from typing import TYPE_CHECKING, ClassVar

from pytiml._base import checks
from pytiml._base.shape import Shape
from pytiml._ir.builder import OpBuilder
from pytiml._ir.views import Dims, View

from .base import AnyOrder, Node

if TYPE_CHECKING:
    from pytiml._ir.algebra import Operation


class _Merge(AnyOrder, abstract=True):
    _takes_more: ClassVar[bool] = True  # than two inputs

    def _sources(self, previous: str) -> tuple[str, ...]:
        sources = self._named_inputs(previous)
        if len(sources) < 2 or (len(sources) > 2 and not self._takes_more):
            raise ValueError(f"needs two {'or more ' * self._takes_more}layers in inputs=[...]")
        return sources

    @staticmethod
    def _mismatch(node: Node, rule: str) -> ValueError:
        shapes = ", ".join(f"{source} gives {shape}" for source, shape in zip(node.sources, node.inputs, strict=True))
        return ValueError(f"{rule}, but {shapes}")


def broadcast(*shapes: Dims) -> Dims | None:
    """As NumPy's, at any size. None if they do not fit."""
    rank = max(map(len, shapes))
    columns = [{*sizes} - {1} for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)]
    return None if any(len(sizes) > 1 for sizes in columns) else tuple(max(sizes, default=1) for sizes in columns)


class _Broadcasting(_Merge, abstract=True):
    _operation: ClassVar["Operation"]

    def _shape(self, node: Node) -> Shape:
        if len(set(node.inputs)) == 1:
            return node.x
        if not (dims := broadcast(*(shape.public for shape in node.inputs))):
            raise self._mismatch(node, "along each axis, counted from the last, the inputs must have one size or 1")
        return Shape.of(dims)

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        from pytiml._ir.algebra import combined  # here, to keep start-up short

        if self._operation in ("ADD", "MULTIPLY"):
            inputs = tuple(sorted(inputs, key=lambda x: -x.size))
        return reduce(partial(combined, builder, self._operation), inputs)


class Add(_Broadcasting):
    """Adds two or more `inputs`, which broadcast against each other."""

    _operation = "ADD"

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        x = inputs[0]
        if all((each.layout, each.map.shape, each.map.shared) == (x.layout, x.map.shape, False) for each in inputs):
            return x.over(reduce(builder.add, (each.map for each in inputs)))
        return super()._lower_views(builder, node, *inputs)


class Mul(_Broadcasting):
    """Multiplies two or more `inputs`, which broadcast against each other."""

    _operation = "MULTIPLY"


class Concat(_Merge):
    """Joins its `inputs` one after the other along `axis`. By default, it joins their channels."""

    axis: int = 1

    _checks = {"axis": checks.axis}

    def _shape(self, node: Node) -> Shape:
        axis = node.x.axis(self.axis)
        if len({shape.resized({axis: 1}) for shape in node.inputs}) > 1:
            raise self._mismatch(
                node, f"the inputs may differ {f'along axis {self.axis}' if axis else 'in their channels'} only"
            )
        return node.x.resized({axis: sum(shape.public[axis] for shape in node.inputs)})

    def _flops(self, node: Node) -> int:
        return 0

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        from pytiml._ir.parts import joined  # here, to keep start-up short

        return joined(builder, inputs, node.shape.public, node.x.axis(self.axis))
