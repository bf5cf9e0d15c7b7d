"""Connects a list of layers, names them, and works out every shape."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from pytiml._base import checks
from pytiml._base.errors import about, unknown
from pytiml._base.records import replace
from pytiml._base.shape import Shape
from pytiml._ir.params import Param
from pytiml._layers.base import INPUT, Layer, Node, within_limits

MAX_LAYERS = 1 << 12
MAX_INPUTS = 64
MAX_CONNECTIONS = 1 << 14  # the inputs of all layers together


class Graph:
    """`input_shape` is a shape, or a dict from the names of several inputs to theirs.

    `sizing` is what imported layers owe to the size of their input, as sizing.py describes it.
    """

    def __init__(self, layers: object, input_shape: object, sizing: Mapping[str, Any] | None = None) -> None:
        given = checks.checked("layers", layers, checks.several(checks.instance(Layer, "a layer")))
        if len(given) > MAX_LAYERS:
            raise ValueError(f"a network may have {MAX_LAYERS:,} layers at most, got {len(given):,}")
        self.inputs, self.sizing = _inputs_of(input_shape), sizing
        self.nodes: dict[str, Node] = {}
        self.shapes = dict(self.inputs)
        previous, connections = next(iter(self.inputs)), 0
        self.input = self.inputs[previous]
        for layer in named(given, self.inputs):
            with about(layer.name):
                node = Node(layer, previous, self.nodes, self.shapes)
            connections += len(node.sources)
            if connections > MAX_CONNECTIONS:
                raise ValueError(f"{node.name}: a network's layers may have {MAX_CONNECTIONS:,} inputs in all at most")
            self.nodes[node.name], self.shapes[node.name], previous = node, node.shape, node.name
        self.params: dict[str, Param] = {
            f"{node.name}.{name}": param for node in self.nodes.values() for name, param in node.params.items()
        }
        self.has_int8 = any(layer.int8 for layer in given)

    @property
    def layers(self) -> list[Layer]:
        return [node.layer for node in self.nodes.values()]

    @property
    def input_shape(self) -> Any:
        """As users give it."""
        return _public(self.inputs)

    def behind(self, first: Layer) -> "Graph":
        """This graph with a layer between it and the input."""
        source, *others = self.inputs
        if others:
            raise ValueError(f"{first!r} can go in front of one input, but the network has {', '.join(self.inputs)}")
        *_, front = named((*self.layers, first), self.inputs)
        assert front.name
        layers = [front, *(layer._rewired(source, front.name) for layer in self.layers)]
        return Graph(layers, self.input_shape, self.sizing)

    def varied(self, input_shape: object, replacements: object) -> tuple["Graph", set[str]]:
        """This graph on another input or with some layers swapped, and the keys of the parameters it keeps."""
        swaps = checks.checked("replace", replacements or {}, checks.instance(dict, "a dict from names to layers"))
        if input_shape is None and not swaps:
            return self, set(self.params)
        layers = {name: node.layer for name, node in self.nodes.items()}
        for name, layer in swaps.items():
            if name not in layers:
                raise ValueError(f"replace: {unknown('layer', name, layers)}")
            checks.checked(f"replace[{name!r}]", layer, checks.instance(Layer, "a layer"))
            if layer.name not in (None, name):
                raise ValueError(
                    f"replace: a layer takes the name of the one it replaces, {name!r}, not {layer.name!r}"
                )
            inherited = layers[name].inputs if layer._takes_inputs else None
            layers[name] = replace(layer, name=name, inputs=layer.inputs or inherited)
        if swaps and self.has_int8:
            from .freezing import float_behind  # here, to keep start-up short

            layers = float_behind(self, layers, swaps)
        inputs = self.inputs if input_shape is None else self.inputs_for(input_shape)
        if self.sizing:
            from .sizing import refitted, without  # here, to keep start-up short

            sizing = without(self.sizing, swaps)
            graph = Graph(refitted(layers.values(), inputs, sizing), _public(inputs), sizing)
        else:
            graph = Graph(list(layers.values()), _public(inputs))
        kept = {key for key in graph.params if key.rpartition(".")[0] not in swaps}
        for key, param in graph.params.items():
            if key in kept and key not in self.params:
                kept.remove(key)  # it was shared with a layer that no longer has it
            elif key in kept and param.shape != self.params[key].shape:
                raise ValueError(f"{key} would have the shape {param.shape}, but it has {self.params[key].shape}")
        return graph, kept

    def inputs_for(self, input_shape: object) -> dict[str, Shape]:
        """Other shapes for its inputs: by name, in their order, or for a single one, just that."""
        if isinstance(input_shape, list | tuple) and all(isinstance(each, list | tuple) for each in input_shape):
            if len(input_shape) == len(self.inputs):
                input_shape = dict(zip(self.inputs, input_shape, strict=True))
            elif len(self.inputs) > 1:
                raise ValueError(f"input_shape has {len(input_shape)} shapes for {', '.join(self.inputs)}")
        given = _inputs_of(input_shape)
        if len(given) == len(self.inputs) == 1:
            return dict(zip(self.inputs, given.values(), strict=True))
        if given.keys() != self.inputs.keys():
            raise ValueError(f"input_shape must be a dict with a shape for each of {', '.join(self.inputs)}")
        return {name: given[name] for name in self.inputs}


def _inputs_of(input_shape: object) -> dict[str, Shape]:
    if not isinstance(input_shape, Mapping):
        if isinstance(input_shape, list | tuple) and input_shape and isinstance(input_shape[0], list | tuple):
            raise TypeError('input_shape is one shape, or a dict for several inputs: {"left": (3, 8, 8), ...}')
        return {INPUT: _shape_of("input_shape", input_shape)}
    if not 1 <= len(input_shape) <= MAX_INPUTS:
        raise ValueError(f"a network has from 1 to {MAX_INPUTS} inputs, got {len(input_shape)}")
    return {
        checks.checked("an input's name", name, checks.text): _shape_of(f"input_shape[{name!r}]", shape)
        for name, shape in input_shape.items()
    }


def _shape_of(what: str, given: object) -> Shape:
    public = checks.checked(what, given, checks.shape)
    with about(what):
        return within_limits(Shape.of(public))


def _public(inputs: Mapping[str, Shape]) -> Any:
    return inputs[INPUT].public if list(inputs) == [INPUT] else {name: shape.public for name, shape in inputs.items()}


def named(layers: tuple[Layer, ...], inputs: Collection[str] = (INPUT,)) -> list[Layer]:
    """The layers, each with a name. The third Conv is `conv3`, or the next such name that is free."""
    taken = Counter(layer.name for layer in layers if layer.name)
    for name, uses in taken.items():
        if name in inputs:
            raise ValueError(f"no layer may be named {name!r}, which stands for the network's input")
        if uses > 1:
            raise ValueError(f"{uses} layers are named {name!r}; names must differ")
    taken.update(iter(inputs))
    counters: Counter[str] = Counter()
    result = []
    for layer in layers:
        kind = layer._kind()
        counters[kind] += 1
        while not layer.name and taken[f"{kind}{counters[kind]}"]:
            counters[kind] += 1
        result.append(layer if layer.name else replace(layer, name=f"{kind}{counters[kind]}"))
        taken[result[-1].name or ""] += 1
    return result
