"""One node as its translator sees it."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from pytiml._base.shape import Array
from pytiml._layers.base import Layer
from pytiml._layers.extended.constant import Parameter
from pytiml._machine.memory import require
from pytiml._model.sizing import UNTRACED, Formula

from .context import Context, Loose
from .flows import Dims, Flow, Operand, Pending, Place, Transposed, UnsupportedError, View, padded
from .formulas import formula_of, traced
from .naming import label_of, label_of_tensor
from .weights import address, is_mask

SHORT_LIST = 64  # values, such as sizes or axes

Value = Array | Flow | None  # a constant is an array; None is an input left out, or a refused constant
Translator = Callable[["Call"], Value | tuple[Value, ...]]


class Call:
    def __init__(self, node: onnx.NodeProto, title: str, inputs: list[Value], context: Context) -> None:
        self.node, self.title, self.inputs, self.context = node, title, inputs, context
        self.op, self.draft, self.batch = node.op_type, context.draft, context.batch
        self._attributes = {each.name: each for each in node.attribute}
        self.unread = set(self._attributes)
        self.traces = [context.traces.get(name) for name in node.input]
        self.followed: set[int] = set()  # the constants that may change with the size, by position
        self.index = len(context.calls)  # later nodes have greater ones
        context.calls.update(dict.fromkeys(node.output[:1], self))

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
        if not -rank <= axis < rank:
            raise ValueError(f"there is no axis {axis} in {rank} dimensions")
        return axis % rank

    def cast_type(self) -> np.dtype[Any]:
        """What a Cast or a CastLike gives."""
        self.ignore("saturate", "round_mode")  # they concern 8-bit floats, which only onnx's evaluator makes
        if self.op == "Cast":
            return onnx.helper.tensor_dtype_to_np_dtype(self.attribute("to"))
        like = self.inputs[1]
        return like.dtype if isinstance(like, np.ndarray) else np.dtype(self.context.model.dtype)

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

    def flow(self, position: int = 0) -> Pending:
        """For operators that leave a transpose pending."""
        value = self.inputs[position]
        if not isinstance(value, Flow):
            raise ValueError(f"its input {position} must be computed from the network's input")
        if not isinstance(value, View | Transposed):
            raise value.refusal()
        return value

    def view(self, position: int = 0) -> View:
        return self.context.settled(self.flow(position))

    def source(self, position: int = 0) -> str:
        return self.context.layer_of(self.view(position))

    def require_room(self, *shapes: Dims) -> None:
        """Before a constant is computed, whose shape is what those broadcast to."""
        require(math.prod(np.broadcast_shapes(*shapes)) * 8, f"{self.context.model.path}: a constant for {self.title}")

    def is_only_reader(self, position: int) -> bool:
        return self.context.model.readers[self.node.input[position]] == 1

    def before(self, position: int, *operators: str) -> "Call | None":
        """The node that gives an input, if it is one of those operators."""
        call = self.context.calls.get(self.node.input[position]) if self.given(position) else None
        return call if call and call.op in operators else None

    # Constants as weights and as maps

    def weight(self, position: int, values: Array | None = None) -> Array:
        """A constant, or `values` that are made from it, for a parameter. Layers that read one tensor will share it."""
        values = self.constant(position) if values is None else values
        origin, origins = self.context.weights.origin(self.node.input[position]), self.draft.origins
        if origins.get(address(values), origin) != origin:
            values = values.copy()
        self.draft.note(values, origin)
        return values

    def learns(self, position: int) -> bool:
        """Whether a constant that is added, multiplied or joined to a map is a parameter of the original model."""
        weights, name = self.context.weights, self.node.input[position]
        is_for_any_size = self.traces[position] is None or self.traces[position] is Loose.SHAPE
        if not weights.is_stored(name) or self.constant(position).dtype.kind != "f" or not is_for_any_size:
            return False
        if self.draft.has_int8 and self.before(position, "DequantizeLinear"):
            return False
        if self.context.model.is_ours:
            return weights.origin(name).endswith((".weight", ".bias", ".value"))
        maps = (each.view if isinstance(each, Transposed) else each for each in self.inputs)
        layers = {each.layer for each in maps if isinstance(each, View) and each.blocks is not None}
        follows_weights = bool(layers & self.draft.after_weights if layers else self.draft.after_weights)
        is_between = follows_weights and self.node.output[0] in weights.leading_to_weights
        return is_between and self.constant(position).size > 1 and not is_mask(self.constant(position))

    def constant_map(self, position: int, values: Array) -> View:
        """A constant input as a map that all images share. `values` is one image's part of it."""
        if (follower := self.context.follower) and (view := follower.map_of(self, position, values)):
            self.followed.add(position)
            return view
        if not self.learns(position):
            return self.fixed_map(values, self.label_of(position) if self.context.model.is_ours else None)
        value = self.weight(position, values.reshape(_layer_shape(values.shape)))
        key = self.draft.add(Parameter(shape=value.shape), [], self.label_of(position), value=value)
        return View(values.shape, key, None)

    def fixed_map(self, values: Array, label: str | None = None) -> View:
        """Numbers that were worked out here, as a map that all images share."""
        shape, model = values.shape, self.context.model
        values = values.astype(model.dtype, copy=False).reshape(_layer_shape(shape))
        return View(shape, self.draft.constant(values, label), None)

    # Results

    @property
    def label(self) -> str | None:
        return label_of(self.node, self.context.model)

    def label_of(self, position: int) -> str | None:
        """For a layer whose parameter is that constant."""
        return label_of_tensor(self.context.weights.origin(self.node.input[position]), self.context.model)

    def add(
        self,
        layer: Layer,
        *sources: str,
        params: Mapping[str, Array] | None = None,
        follows: Mapping[str, Sequence[Any]] | None = None,
        shape: Dims | None = None,
    ) -> View:
        """Adds a layer on `sources`, or else on the node's first input, and gives its output with the batch in front.

        `follows` has arguments that may be traced, and `shape` is the layer's with the formulas, where they are known.
        """
        key = self.draft.add(layer, sources or [self.source()], self.label, shape, **(params or {}))
        self.draft.sizes.follow(key, follows or {})
        return self.context.view(key)

    def apply(
        self,
        layer: Layer,
        x: Operand,
        image: Dims | None = None,
        params: Mapping[str, Array] | None = None,
        follows: Mapping[str, Sequence[Any]] | None = None,
    ) -> View:
        """Adds a layer that keeps the axes of `x`, wherever the batch is. `image` has their new sizes."""
        image = x.image if image is None else image
        y = self.add(layer, x.source, params=params, follows=follows, shape=image[1 - x.shift :] or (1,))
        return self.seen(y.layer, padded(y.dims[1:], len(image)) if image else (), x.place)

    def seen(self, layer: str, image: Dims, place: Place | None) -> View:
        return self.context.seen(layer, image, place, self.title)

    def pointwise(self, layer: Layer, x: Pending | None = None) -> Pending:
        """Adds a layer that treats all values alike, whatever shape they are seen in. The result is like `x`."""
        x = x or self.flow()
        if isinstance(x, Transposed):
            return replace(x, view=self.context.settled(self.pointwise(layer, x.view)))
        return replace(x, layer=self.add(layer, x.layer, shape=self.draft.sizes.dims[x.layer]).layer)


def _layer_shape(image: Dims) -> Dims:
    return image[1:] if len(image) > 1 and image[0] == 1 else image or (1,)


def decimal(value: Any) -> float:
    """The shortest number that rounds to a NumPy scalar: 1e-05, and not 9.999999747378752e-06."""
    return float(str(value)) if isinstance(value, np.floating) else float(value)
