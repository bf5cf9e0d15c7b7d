"""The layers of an import in progress. They go by numbers until those that no output needs are dropped."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytiml._base.shape import Array, Shape
from pytiml._layers.activation import _Clamp, _Curve, _OverChannels
from pytiml._layers.base import INPUT, Layer, Node
from pytiml._layers.conv import Conv
from pytiml._layers.dropout import Dropout
from pytiml._layers.extended.constant import Constant
from pytiml._layers.extended.rearranging import Reshape, Transpose
from pytiml._layers.linear import Flatten, Linear
from pytiml._layers.merge import Add, Concat, Mul
from pytiml._layers.norm import LRN, BatchNorm, Normalize
from pytiml._layers.padding import Pad
from pytiml._layers.pool import GlobalAvgPool, MaxUnpool
from pytiml._layers.resize import Upsample
from pytiml._model.graph import Graph, named
from pytiml._model.sizing import SIZE, UNTRACED, Formula, compact
from pytiml._runtime.param_block import ParamBlock

from .flows import Dims
from .formulas import formula_of, traced
from .sizes import Sizes, varies
from .weights import Ties, address

SHORT_FORMULA = 16  # terms
# Programs rely on the layers that a model of these alone gets: its constants stay Normalize, its means stay pools.
BASIC = frozenset(
    {"Add", "AvgPool", "BatchNorm", "Clip", "Concat", "Conv", "ConvSum", "ConvTranspose", "Dropout", "Flatten"}
    | {"GlobalAvgPool", "HardSigmoid", "HardSwish", "LRN", "LeakyReLU", "Linear", "LogSoftmax", "MaxPool", "MaxUnpool"}
    | {"Mul", "Normalize", "Pad", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Softmax", "Tanh", "Upsample"}
)
_RESIZING = (Upsample, Pad, MaxUnpool)
_SAME_ON_A_PIXEL = (_Clamp, _Curve, _OverChannels, Dropout, Normalize, BatchNorm, Add, Mul, Concat)


@dataclass
class Imported:
    graph: Graph
    params: dict[str, Array]
    outputs: tuple[str, ...]

    def matches(self, other: "Imported") -> bool:
        return (self.graph.layers, self.outputs) == (other.graph.layers, other.outputs) and all(
            values is other.params[key] or np.array_equal(values, other.params[key], equal_nan=True)
            for key, values in self.params.items()
        )

    def hand_over(self, block: ParamBlock, key: str) -> None:
        """Lets each parameter go as a network takes it, so that none is held twice."""
        block.set(key, self.params.pop(key))


class Draft:
    """`inputs` has the shape of each input, under the name that the network will know it by."""

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = {name: tuple(shape) for name, shape in inputs.items()}
        self.nodes: dict[str, Node] = {}
        self.shapes = dict(Graph([Normalize()], self.inputs).inputs)
        self.params: dict[str, Mapping[str, Array]] = {}
        self.labels: dict[str, str | None] = {}
        self.sizes = Sizes(self.shapes)
        for name in inputs:
            self.sizes.vary(name)
        self.steady: set[str] = set()  # the layers that depend on no input
        self.after_weights: set[str] = set()  # those that have weights, or depend on one that has
        self.is_basic = True  # while all layers are among BASIC
        self.has_int8 = False
        self.origins: dict[int, str] = {}  # the tensor of the file that a parameter's values are, by their address
        self._noted: list[Array] = []  # which keeps those addresses taken
        self._made: dict[tuple[Any, ...], str] = {}
        self._unflattened: dict[tuple[str, int], str | None] = {}

    def _new_key(self) -> str:
        key = str(len(self.shapes))
        while key in self.shapes:  # an input may have a number for a name
            key += "'"
        return key

    def add(
        self, layer: Layer, sources: Sequence[str], label: str | None = None, shape: Dims | None = None, **params: Array
    ) -> str:
        """`shape` is the layer's, with the formulas."""
        key = self._new_key()
        layer = replace(layer, name=key, inputs=tuple(sources) or None)
        node = Node(layer, next(iter(self.inputs)), self.nodes, self.shapes)
        for name, param in node.params.items():
            _check(name, params[name], param.shape, node)
        self.nodes[key], self.shapes[key], self.params[key], self.labels[key] = node, node.shape, params, label
        self.sizes.dims[key] = self._traced(node, shape)
        if self.steady.issuperset(sources):
            self.steady.add(key)
        if any(param.trainable for param in node.params.values()) or not self.after_weights.isdisjoint(sources):
            self.after_weights.add(key)
        self.is_basic &= type(layer).__name__ in BASIC
        self.has_int8 |= bool(layer.int8)
        return key

    def _traced(self, node: Node, shape: Dims | None) -> Dims:
        """The layer's sizes. Those that can vary keep a short formula, or else stand for themselves."""
        layer, sizes = node.layer, node.shape.public
        own = tuple(traced(size, (SIZE, node.name, axis)) for axis, size in enumerate(sizes))
        if shape is not None:
            if shape != sizes:
                raise ValueError(f"it should give the shape {shape}, but its layer gives {sizes}")
            return tuple(given if _is_short(given) else new for given, new in zip(shape, own, strict=True))
        inputs = [self.sizes.dims[each] for each in node.sources]
        if isinstance(layer, (LRN, *_SAME_ON_A_PIXEL)) and len(inputs) == 1:
            return inputs[0]
        if isinstance(layer, Linear) or not (isinstance(layer, _RESIZING) or any(map(varies, inputs))):
            return sizes
        if not node.shape.axes:
            return own
        has_channels = bool(node.params) or not any(varies(each[:1]) for each in inputs)
        return (sizes if has_channels else own)[:1] + (sizes if isinstance(layer, GlobalAvgPool) else own)[1:]

    def note(self, values: Array, origin: str) -> None:
        self.origins[address(values)] = origin
        self._noted.append(values)

    def constant(self, values: Array, label: str | None = None) -> str:
        """A map that is the same for all images, and never learns."""
        largest = np.finfo(values.dtype).max  # it stands in for infinity, which no parameter may be
        values = values if np.isfinite([values.min(), values.max()]).all() else values.clip(-largest, largest)
        return self.add(Constant(shape=values.shape), [], label, value=values)

    def copied(self, key: str) -> str:
        """A layer that passes a map on as it is, for a model whose output is its input."""
        return self.add(Normalize(), [key])

    def settle(self, node: str, since: int) -> None:
        """Ends a node, before which there were so many layers."""
        self.sizes.settle(node, next(reversed(self.shapes)) if len(self.shapes) > since else None)

    def stand_in(self, shape: tuple[int, ...]) -> str:
        """Takes the place of a refused node, so that those after it can be checked too."""
        key = self._new_key()
        self.shapes[key] = Shape.of(tuple(map(int, shape)))
        self.sizes.vary(key)
        return key

    def layer(self, key: str) -> Layer | None:
        return self.nodes[key].layer if key in self.nodes else None

    def reshaped(self, key: str, shape: Dims) -> str:
        """A layer that gives the same values in that shape."""
        if self.shapes[key].public == shape:
            return key
        if len(shape) == 1:
            return self.add(Flatten(), [key])
        if len(shape) <= 3 and shape[0] == self.shapes[key].size and (pixel := self._as_pixel(key, len(shape) - 1)):
            return pixel
        recipe = (key, Reshape, *map(formula_of, shape))
        if recipe not in self._made:
            self._made[recipe] = self.add(Reshape(tuple(map(int, shape))), [key], shape=shape)
            self.sizes.follow(self._made[recipe], {"shape": shape})
        return self._made[recipe]

    def transposed(self, key: str, order: Dims) -> str:
        """A layer that gives the axes in that order, where 0 is the batch."""
        if isinstance(before := self.layer(key), Transpose):
            key, order = self.nodes[key].sources[0], tuple(before.order[axis] for axis in order)
        if list(order) == sorted(order):
            return key
        if (key, order) not in self._made:
            shape = tuple(self.sizes.dims[key][axis - 1] for axis in order[1:])
            self._made[key, order] = self.add(Transpose(order), [key], shape=shape)
        return self._made[key, order]

    def _as_pixel(self, key: str, axes: int) -> str | None:
        """The flat layers that lead to `key`, made again on maps of one pixel, as in squeeze-and-excitation."""
        if (key, axes) not in self._unflattened:
            self._unflattened[key, axes] = self._remake(key, axes)
        return self._unflattened[key, axes]

    def _remake(self, key: str, axes: int) -> str | None:
        if self.shapes[key].axes or key not in self.nodes:
            return key if self.shapes[key].extents == (1,) * axes else None
        node, params = self.nodes[key], dict(self.params[key])
        layer = node.layer
        if isinstance(layer, Flatten):
            return self._as_pixel(node.sources[0], axes)
        if isinstance(layer, Linear) and node.x.axes == axes:
            sources = list(node.sources)
        else:
            sources = list(filter(None, (self._as_pixel(source, axes) for source in node.sources)))
        if len(sources) < len(node.sources) or not isinstance(layer, (Linear, *_SAME_ON_A_PIXEL)):
            return None
        if isinstance(layer, Linear):
            x = self.shapes[sources[0]]
            self.sizes.keep(*self.sizes.dims[sources[0]])  # the Conv would slide over a larger map
            params["weight"] = params["weight"].reshape(-1, *x.public)
            layer = Conv(layer.features, x.extents, bias=layer.bias)
        return self.add(layer, sources, self.labels[key], None, **params)

    def rebuild(self, layers: Mapping[str, Layer], stand_ins: Mapping[str, str]) -> None:
        """Keeps only those layers, which have the keys and shapes of earlier ones. Some take the place of others."""
        self.nodes = {}
        for key, layer in layers.items():
            self.nodes[key] = Node(layer, next(iter(self.inputs)), self.nodes, self.shapes)
        for old, new in stand_ins.items():
            self.sizes.succeed(old, new)

    def finish(self, outputs: Sequence[str]) -> Imported:
        keys = self.needed_for(outputs)
        labels = _distinct([self.labels.get(key) for key in keys], self.inputs)
        labelled = [replace(self.nodes[key].layer, name=label) for key, label in zip(keys, labels, strict=True)]
        names = {name: name for name in self.inputs}
        names |= {key: str(layer.name) for key, layer in zip(keys, named(tuple(labelled), self.inputs), strict=True)}
        layers, ties = [], Ties(self.origins)
        for key, previous in zip(keys, (INPUT if len(self.inputs) == 1 else None, *keys), strict=False):
            node = self.nodes[key]
            inputs = None if node.sources in ((), (previous,)) else compact([names[each] for each in node.sources], 1)
            wiring: dict[str, Any] = {"pool": names[node.layer.pool]} if isinstance(node.layer, MaxUnpool) else {}
            layer = replace(node.layer, name=names[key], inputs=inputs, **wiring)
            layers.append(ties.add(layer, node.params, self.params[key], self.labels[key]))
        graph = Graph(layers, self.inputs, self.sizes.record(names))
        return Imported(graph, ties.params, tuple(names[key] for key in outputs))

    def needed_for(self, outputs: Sequence[str]) -> list[str]:
        needed = set(outputs)
        for key, node in reversed(self.nodes.items()):
            if key in needed:
                needed.update(node.sources, [node.layer.pool] if isinstance(node.layer, MaxUnpool) else [])
        return [key for key in self.nodes if key in needed]


def unknown(size: int, *causes: int) -> int:
    """For a new layer's shape: a size that has no formula, and varies if its causes do."""
    return traced(size, (UNTRACED, size)) if varies(causes) else size


def _check(name: str, values: Array, shape: Dims, node: Node) -> None:
    if values.shape != shape:
        raise ValueError(f"its {name} has the shape {values.shape}, but the input {node.x} needs {shape}")
    if values.dtype.kind != "f":
        raise ValueError(f"its {name} is {values.dtype}, and not floating-point")
    if not np.isfinite([values.min(), values.max()]).all():
        raise ValueError(f"its {name} has values that are not finite")


def _is_short(size: int) -> bool:
    """Whether a size's formula is worth keeping. It outlasts a layer that a pattern replaces."""

    def terms(formula: Formula) -> int:
        return sum(map(terms, formula)) if isinstance(formula, tuple) else 1

    formula = formula_of(size)
    return not isinstance(formula, tuple) or (formula[0] != UNTRACED and terms(formula) <= SHORT_FORMULA)


def _distinct(labels: Sequence[str | None], inputs: Collection[str]) -> list[str | None]:
    """The second `fc` becomes `fc_2`."""
    taken, names, counts = {INPUT, *inputs}, list(labels), Counter[str]()
    for i, label in enumerate(labels):
        if label:
            name = label
            while name in taken:
                counts[label] += 1
                name = f"{label}_{counts[label] + 1}"
            taken.add(name)
            names[i] = name
    return names
