"""What every layer is, and what a new one has to say."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pytiml._base import checks
from pytiml._base.description import Description
from pytiml._base.errors import unknown
from pytiml._base.records import field, replace
from pytiml._base.shape import MAX_AXES, Shape
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.params import Param
from pytiml._ir.views import View

if TYPE_CHECKING:
    from .int8.description import Int8

INPUT = "input"
MAX_MAP_SIZE = 1 << 31  # values in one image's feature map


def _int8(value: Any) -> "Int8":
    from .int8.description import Int8  # here, to keep start-up short

    return checks.instance(Int8, "an Int8")(value)


class Layer(Description, abstract=True):
    """This is the base of all layers, each of which is an immutable description without buffers.

    `name` defaults to the kind and a counter, such as `conv1`. `inputs` names earlier layers, or
    `"input"` for the network's input, and defaults to the layer before. `shares` names an earlier layer whose
    parameters this one uses in place of its own, or lists single ones, such as `["conv1.weight"]`.
    With `int8`, it computes in 8 bits.
    """

    name: str | None = field(default=None, kw_only=True)
    inputs: str | tuple[str, ...] | list[str] | None = field(default=None, kw_only=True)
    shares: str | tuple[str, ...] | list[str] | None = field(default=None, kw_only=True)
    int8: "Int8 | None" = field(default=None, kw_only=True)

    _takes_inputs: ClassVar[bool] = True
    _checks: ClassVar[Mapping[str, checks.Check]] = {
        "name": checks.optional(checks.text),
        "inputs": checks.optional(checks.one_or_several(checks.text)),
        "shares": checks.optional(checks.one_or_several(checks.text)),
        "int8": checks.optional(_int8),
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
        if not self._takes_inputs:
            if self.inputs:
                raise ValueError("takes no inputs")
            return ()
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

    @property
    def _is_elementwise(self) -> bool:
        """Whether it treats all values alike, so that `_lower` may get its input in any order and shape."""
        return False

    def _keeps_channels(self, node: "Node") -> bool:
        """Whether it only picks or averages pixels, so that each channel's probabilities are still that channel's."""
        return False

    def _pools_followed(self) -> tuple[str, ...]:
        """The pools whose winners decide where this layer's values go."""
        return ()

    def _stages(self, node: "Node") -> bool:
        """Whether it collects statistics of each channel while it trains, for the next update."""
        return False

    def _lower_update(self, builder: OpBuilder) -> None:
        """Emits what an update does to the layer besides the optimizer's step."""


class AnyOrder(Layer, abstract=True):
    """A layer that takes its inputs in whichever order they are stored, and chooses that of its output."""

    def _lower_views(self, builder: OpBuilder, node: "Node", *inputs: View) -> View:
        raise NotImplementedError


class Picking(AnyOrder, abstract=True):
    """A layer whose values are some of its input's, or means of them. So probabilities stay probabilities."""

    _keeps_order: ClassVar[bool] = False  # it gives all values, in the same public order

    def _axis_after(self, node: "Node", axis: int) -> int | None:
        """Where an axis of the input's public shape is in the output's, if it is still there, whole."""
        return axis if node.shape.axes == node.x.axes and node.shape.public[axis] == node.x.public[axis] else None


class Node:
    """A layer in its place in a network.

    `uses` has all parameters that it computes with, and `keys` their keys. `params` has those that are its own.
    """

    def __init__(self, layer: Layer, previous: str, earlier: Mapping[str, "Node"], shapes: Mapping[str, Shape]) -> None:
        assert layer.name
        self.layer, self.name = layer, layer.name
        self.earlier, self.number, self._shapes = earlier, len(earlier), shapes
        self.sources = layer._sources(previous)
        self.inputs = tuple(map(self.shape_of, self.sources))
        self.x = self.inputs[0] if self.inputs else Shape(1)
        self.shape = within_limits(layer._shape(self))
        in_float = layer._params(self)
        self.params = self.uses = layer.int8._params(self, in_float) if layer.int8 else in_float
        self.keys = {name: f"{self.name}.{name}" for name in self.uses}
        self.owners: tuple[str, ...] = ()  # of the parameters that it shares
        if layer.shares:
            self._share(layer.shares)

    def shape_of(self, name: str) -> Shape:
        if name not in self._shapes:
            raise ValueError(f"{unknown('input', name, self._shapes)} (inputs are earlier layers)")
        return self._shapes[name]

    def _share(self, shares: str | tuple[str, ...] | list[str]) -> None:
        if isinstance(shares, str) and (shares in self.earlier or "." not in shares):
            if not (names := [name for name in self.uses if name in self._owner(shares).uses]):
                raise ValueError(f"shares: it has no parameter in common with {shares}")
            shares = [f"{shares}.{name}" for name in names]
        for key in [shares] if isinstance(shares, str) else shares:
            layer, _, name = key.rpartition(".")
            owner = self._owner(layer or name)
            for node in (self, owner):
                if name not in node.uses:
                    raise ValueError(f"shares: {node.name} has an {unknown('parameter', name, node.uses)}")
            ours, theirs = self.uses[name], owner.uses[name]
            if ours.shape != theirs.shape:
                raise ValueError(f"shares: {key} has the shape {theirs.shape}, and this layer needs {ours.shape}")
            if ours != theirs:
                packing = " or another dilation, or only one is in int8" * bool(self.layer.int8 or owner.layer.int8)
                raise ValueError(
                    f"shares: {key} belongs to another kind of layer, or to one with other groups{packing}"
                )
            if self.keys[name] != f"{self.name}.{name}":
                raise ValueError(f"shares: both {self.keys[name]} and {key} are given for its {name}")
            self.keys[name] = owner.keys[name]
        self.params = {name: param for name, param in self.uses.items() if self.keys[name] == f"{self.name}.{name}"}
        self.owners = tuple(
            {key.rpartition(".")[0]: None for name, key in self.keys.items() if name not in self.params}
        )

    def _owner(self, name: str) -> "Node":
        if name not in self.earlier:
            raise ValueError(f"shares: {unknown('layer', name, self.earlier)} (it must be an earlier layer)")
        return self.earlier[name]

    @cached_property
    def flops(self) -> int:
        """Per image at inference."""
        return self.layer._flops(self)


def within_limits(shape: Shape) -> Shape:
    if shape.axes >= MAX_AXES:
        raise ValueError(f"the shape {shape} has more than {MAX_AXES} axes")
    if shape.size > MAX_MAP_SIZE or max(shape.cols, *(shape.stacked or (shape.rows,))) > checks.MAX_SIZE:
        raise ValueError(
            f"the shape {shape} is beyond the limits: {MAX_MAP_SIZE:,} values, and {checks.MAX_SIZE:,} along an axis"
        )
    return shape
