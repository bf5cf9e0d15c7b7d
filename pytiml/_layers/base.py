"""What every layer is, and what a new one has to say."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

from pytiml._base import checks
from pytiml._base.description import Description
from pytiml._base.errors import unknown
from pytiml._base.records import field, replace
from pytiml._base.shape import Shape
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.params import Param

INPUT = "input"
MAX_MAP_SIZE = 1 << 31  # values in one image's feature map


class Layer(Description, abstract=True):
    """An immutable description of one layer, without buffers.

    `name` defaults to the kind and a counter, such as `conv1`. `inputs` names earlier layers, or
    `"input"` for the network's input, and defaults to the layer before.
    """

    name: str | None = field(default=None, kw_only=True)
    inputs: str | tuple[str, ...] | list[str] | None = field(default=None, kw_only=True)

    _checks: ClassVar[Mapping[str, checks.Check]] = {
        "name": checks.optional(checks.text),
        "inputs": checks.optional(checks.one_or_several(checks.text)),
    }

    @classmethod
    def _kind(cls) -> str:
        return cls.__name__.lower()

    def _named_inputs(self, previous: str) -> tuple[str, ...]:
        inputs = self.inputs or previous
        return (inputs,) if isinstance(inputs, str) else tuple(inputs)

    def _rewired(self, old: str, new: str) -> Self:
        """The same layer, reading `new` wherever it names `old`."""
        if self.inputs is None:
            return self
        return replace(self, inputs=tuple(new if name == old else name for name in self._named_inputs(old)))

    def _sources(self, previous: str) -> tuple[str, ...]:
        """The layers whose maps `_lower` gets."""
        sources = self._named_inputs(previous)
        if len(sources) != 1:
            raise ValueError(f"takes one input, got {len(sources)}: {', '.join(sources)}")
        return sources

    def _shape(self, node: "Node") -> Shape:
        """The output's shape. This is the place to refuse inputs that do not fit."""
        return node.x

    def _params(self, node: "Node") -> dict[str, Param]:
        return {}

    def _flops(self, node: "Node") -> int:
        """Per image at inference."""
        return node.shape.size

    def _lower(self, builder: OpBuilder, node: "Node", x: Map, *others: Any) -> Map:
        """Emits the forward operations, and records their gradient rules with `builder.on_backward`."""
        raise NotImplementedError(f"{type(self).__name__} does not define _lower")

    def _pools_followed(self) -> tuple[str, ...]:
        """The pools whose winners decide where this layer's values go."""
        return ()

    def _lower_update(self, builder: OpBuilder) -> None:
        """Emits what an update does to the layer besides the optimizer's step."""


class Node:
    """A layer in its place in a network."""

    def __init__(self, layer: Layer, previous: str, earlier: Mapping[str, "Node"], shapes: Mapping[str, Shape]) -> None:
        assert layer.name
        self.layer, self.name = layer, layer.name
        self.earlier, self.number = earlier, len(earlier)
        self.sources = layer._sources(previous)
        for source in self.sources:
            if source not in shapes:
                raise ValueError(f"{unknown('input', source, shapes)} (inputs are earlier layers)")
        self.inputs = tuple(shapes[source] for source in self.sources)
        self.x = self.inputs[0]
        self.shape = within_limits(layer._shape(self))
        self.params = layer._params(self)

    @cached_property
    def flops(self) -> int:
        """Per image at inference."""
        return self.layer._flops(self)


def within_limits(shape: Shape) -> Shape:
    if shape.size > MAX_MAP_SIZE or max(shape.rows, shape.cols) > checks.MAX_SIZE:
        raise ValueError(
            f"the shape {shape} is beyond the limits: {MAX_MAP_SIZE:,} values, and {checks.MAX_SIZE:,} along an axis"
        )
    return shape
