"""One node as its translator sees it, and the values that pass between nodes."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np
import onnx

from pytiml._base.shape import Array
from pytiml._layers.base import Layer
from pytiml._machine.memory import require
from pytiml._model.sizing import UNTRACED, Formula

from .draft import Draft
from .formulas import Traced, computed, formula_of, traced
from .naming import label_of
from .reading import Model
from .sizes import differing

Dims = tuple[int, ...]
ACROSS_BATCH = "it works across the batch axis"
SHORT_LIST = 64  # values, such as sizes or axes


class UnsupportedError(ValueError):
    """A refusal that holds whatever the shapes are. It is the fault of the node titled `culprit`, if one is given."""

    def __init__(self, reason: str, culprit: str = "") -> None:
        super().__init__(reason)
        self.culprit = culprit


@dataclass(frozen=True, eq=False)
class Flow:
    """A tensor that depends on the input. `dims` includes the batch."""

    dims: Dims
    origin: str = field(default="", kw_only=True)  # the node to blame if no layer can take the tensor

    def refusal(self) -> ValueError:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class View(Flow):
    """A layer's output, perhaps reshaped. Most reshapes are undone before any layer has to know of them."""

    layer: str


class Loose(Enum):
    """What depends on a size, in a constant that has no formulas."""

    SHAPE = auto()
    VALUES = auto()


Trace = Array | Loose | None  # of a constant: the formula of each value, or None if it depends on no size
Value = Array | Flow | None  # a constant is an array; None is an input left out, or a refused constant
Translator = Callable[["Call"], Value | tuple[Value, ...]]


@dataclass
class Context:
    model: Model
    draft: Draft
    batch: int
    traces: dict[str, Trace] = field(default_factory=dict)  # by the constant's name

    def view(self, layer: str) -> View:
        return View((self.batch, *self.draft.sizes.dims[layer]), layer)

    def layer_of(self, view: View) -> str:
        """A layer whose output has the view's very shape."""
        batched = len(view.dims) > 1 and view.dims[0] == self.batch
        if batched and (layer := self.draft.reshaped(view.layer, view.dims[1:])):
            self.require_reshaped(view.dims, self.view(layer).dims)
            return layer
        reason = "no layer gives that shape" if batched else ACROSS_BATCH
        raise ShapeError(f"it reshapes {self.view(view.layer).dims} to {view.dims}: {reason}", view.origin)

    def require_reshaped(self, dims: Dims, wanted: Dims) -> None:
        """At any size, the reshapes that led to `dims` must give `wanted`, which has as many values."""
        pairs = differing(dims, wanted)
        if not pairs or (len(pairs) == 1 and (isinstance(pairs[0][0], Traced) or self.model.is_fixed)):
            return  # the other axes leave a single one no choice
        # An export at a fixed size has that size in its reshapes. Where they fail, its layers may well run.
        fails = self.model.is_fixed and computed("Not", computed("Equal", math.prod(dims), math.prod(wanted)))
        self.draft.sizes.require(*(computed("Or", fails, computed("Equal", a, b)) for a, b in pairs))


class ShapeError(UnsupportedError):
    """A refusal that holds only if the shapes are known."""


class Call:
    def __init__(self, node: onnx.NodeProto, title: str, inputs: list[Value], context: Context, guessed: bool) -> None:
        self.node, self.title, self.inputs, self.context = node, title, inputs, context
        self.op, self.draft, self.batch = node.op_type, context.draft, context.batch
        self.guessed = guessed  # an earlier node was refused, and the shapes since then may be wrong
        self._attributes = {each.name: each for each in node.attribute}
        self.unread = set(self._attributes)
        self.traces = [context.traces.get(name) for name in node.input]
        self.followed: set[int] = set()  # the constants that may change with the size, by position

    # Attributes

    def attribute(self, name: str, default: Any = None, among: Collection[Any] | None = None) -> Any:
        self.unread.discard(name)
        value = self._plain(onnx.helper.get_attribute_value(self._attributes[name])) if self.has(name) else default
        if among is not None and value not in among:
            raise UnsupportedError(f"{name}={value!r} is not supported")
        return value

    def _plain(self, value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return self.context.model.array(value)
        if isinstance(value, float):
            return decimal(np.float32(value))
        if isinstance(value, bytes):
            return value.decode()
        return tuple(value) if isinstance(value, list) else value

    def has(self, name: str) -> bool:
        return name in self._attributes

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change the result."""
        self.unread.difference_update(names)

    def axis(self, axis: int, rank: int) -> int:
        """Counted from the front."""
        if not -rank <= axis < rank or (axis < 0 and self.guessed):
            raise ValueError(f"there is no axis {axis} in {rank} dimensions")
        return axis % rank

    def require_channel_axis(self, axis: int) -> None:
        if axis != 1:
            raise UnsupportedError(f"it works along axis {axis}, and not over channels" if axis else ACROSS_BATCH)

    # Inputs

    def given(self, position: int) -> bool:
        return position < len(self.node.input) and bool(self.node.input[position])

    def constant(self, position: int) -> Array:
        value = self.inputs[position] if self.given(position) else None
        if not isinstance(value, np.ndarray):
            raise ValueError(f"its input {position} must be a constant")
        if not value.flags.forc:  # a broadcast one takes no memory until it is used
            require(value.nbytes, f"{self.context.model.path}: input {position} of {self.title}")
        return value

    def number(self, position: int, default: Any = None) -> Any:
        if not self.given(position):
            return default
        values = self.constant(position)
        if values.size != 1:
            raise ValueError(f"its input {position} has {values.size} values, where one number belongs")
        return decimal(values.reshape(())[()])

    def integers(self, position: int, attribute: str = "") -> list[int] | None:
        """A list that older opsets may hold in an attribute."""
        if self.has(attribute):
            return list(self.attribute(attribute))
        if not self.given(position):
            return None
        values = self.constant(position)
        if values.size > SHORT_LIST:
            raise ValueError(f"its input {position} has {values.size} values, where a short list belongs")
        return [traced(int(value), each) for value, each in zip(values.flat, self.formulas(position), strict=True)]

    def formulas(self, position: int) -> list[Formula]:
        """For each value of a constant."""
        trace = self.traces[position]
        if isinstance(trace, np.ndarray):
            return list(trace.flat)
        numbers = map(formula_of, self.constant(position).flat)
        return [(UNTRACED, each) if trace is Loose.VALUES else each for each in numbers]

    def dims(self, position: int = 0) -> Dims:
        value = self.inputs[position]
        return value.dims if isinstance(value, Flow) else self.constant(position).shape

    def view(self, position: int = 0) -> View:
        value = self.inputs[position]
        if not isinstance(value, Flow):
            raise ValueError(f"its input {position} must be computed from the network's input")
        if not isinstance(value, View):
            raise value.refusal()
        return value

    def source(self, position: int = 0) -> str:
        return self.context.layer_of(self.view(position))

    def is_only_reader(self, position: int) -> bool:
        return self.context.model.readers[self.node.input[position]] == 1

    # Results

    @property
    def label(self) -> str | None:
        return label_of(self.node, self.context.model)

    def add(
        self,
        layer: Layer,
        *sources: str,
        params: Mapping[str, Array] | None = None,
        follows: Mapping[str, Sequence[int]] | None = None,
    ) -> View:
        """Adds a layer on `sources`, or else on the node's first input. `follows` has arguments that may be traced."""
        key = self.draft.add(layer, sources or [self.source()], self.label, **(params or {}))
        self.draft.sizes.follow(key, follows or {})
        return self.context.view(key)

    def pointwise(self, layer: Layer, x: View | None = None) -> View:
        """Adds a layer that treats all values alike, whatever shape they are seen in."""
        x = x or self.view()
        return replace(x, layer=self.add(layer, x.layer).layer)


def decimal(value: Any) -> float:
    """The shortest number that rounds to a NumPy scalar: 1e-05, and not 9.999999747378752e-06."""
    return float(str(value)) if isinstance(value, np.floating) else float(value)
