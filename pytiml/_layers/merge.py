"""Layers that join branches."""

from functools import partial, reduce
from typing import Any

from pytiml._base.shape import Shape
from pytiml._ir.axis_taps import Window, weighted_sums
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder, rows_of
from pytiml._ir.program import Op

from .base import Layer, Node


class _Merge(Layer, abstract=True):
    def _sources(self, previous: str) -> tuple[str, ...]:
        sources = self._named_inputs(previous)
        if len(sources) < 2:
            raise ValueError("needs two or more layers in inputs=[...]")
        return sources

    @staticmethod
    def _mismatch(node: Node, rule: str) -> ValueError:
        shapes = ", ".join(f"{source} gives {shape}" for source, shape in zip(node.sources, node.inputs, strict=True))
        return ValueError(f"{rule}, but {shapes}")


class _Elementwise(_Merge, abstract=True):
    def _shape(self, node: Node) -> Shape:
        largest = max(node.inputs, key=lambda shape: shape.pixels)
        if not set(node.inputs) <= {largest, largest._replace(rows=1, cols=1)}:
            raise self._mismatch(node, "the inputs must have the same shape, or one pixel of the same channels")
        return largest

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        return reduce(partial(self._combine, builder), sorted((x, *others), key=lambda each: -each.shape.pixels))

    def _combine(self, builder: OpBuilder, a: Map, b: Map) -> Map:
        """`b` has the shape of `a`, or one pixel."""
        raise NotImplementedError


def _whole(shape: Shape) -> tuple[Window, Window]:
    """Taps from all pixels to one."""
    return Window(shape.rows, 1, kernel=shape.rows), Window(shape.cols, 1, kernel=shape.cols)


class Add(_Elementwise):
    """The sum of its `inputs`. One with a single pixel is added to every pixel."""

    def _combine(self, builder: OpBuilder, a: Map, b: Map) -> Map:
        if b.shape == a.shape:
            return builder.add(a, b)
        spread = weighted_sums(builder, b, _whole(a.shape), reverse=True)
        builder.on_backward(spread, b, lambda dy: weighted_sums(builder, dy, _whole(a.shape)))
        return builder.add(a, spread)


class Mul(_Elementwise):
    """The product of its `inputs`. One with a single pixel multiplies every pixel."""

    def _combine(self, builder: OpBuilder, a: Map, b: Map) -> Map:
        def times(x: Map, factor: Map) -> Map:
            return builder.compute(
                "Multiply",
                x,
                reads={"factor": factor},
                epilogue=True,
                overwrites=("x",),
                per_image=factor.shape != x.shape,
            )

        def derive_b(dy: Map) -> Map:
            return times(dy, a) if b.shape == a.shape else weighted_sums(builder, times(dy, a), _whole(a.shape))

        y = times(a, b)
        builder.on_backward(y, a, lambda dy: times(dy, b))
        builder.on_backward(y, b, derive_b)
        return y


class Concat(_Merge):
    """The channels of its `inputs`, one after the other."""

    def _shape(self, node: Node) -> Shape:
        if len({shape.extents for shape in node.inputs}) > 1:
            raise self._mismatch(node, "the inputs may differ in their channels only")
        return node.x._replace(channels=sum(shape.channels for shape in node.inputs))

    def _flops(self, node: Node) -> int:
        return 0

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        def copy(source: Map, target: Map, part: Shape, x_first: int = 0, y_first: int = 0) -> Map:
            op = Op("CopyChannels", source.buffer, y=target.buffer, rows=rows_of(part))
            op.settings.update(
                x_channels=source.shape.channels, x_first=x_first, y_channels=target.shape.channels, y_first=y_first
            )
            builder.emit(op)
            return target

        def cut(part: Shape, first: int, dy: Map) -> Map:
            return copy(dy, builder.map(part), part, x_first=first)

        y, first = builder.map(node.shape), 0
        for part in (x, *others):
            copy(part, y, part.shape, y_first=first)
            builder.on_backward(y, part, partial(cut, part.shape, first))
            first += part.shape.channels
        return y
