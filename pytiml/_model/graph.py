"""Connects a list of layers, names them, and works out every shape."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from pytiml._base import checks
from pytiml._base.errors import about, unknown
from pytiml._base.records import replace
from pytiml._base.shape import Shape
from pytiml._ir.params import Param
from pytiml._layers.base import INPUT, Layer, Node, within_limits

MAX_LAYERS = 1 << 12
MAX_CONNECTIONS = 1 << 14  # the inputs of all layers together


class Graph:
    """`sizing` is what imported layers owe to the size of their input, as sizing.py describes it."""

    def __init__(self, layers: object, input_shape: object, sizing: Mapping[str, Any] | None = None) -> None:
        given = checks.checked("layers", layers, checks.several(checks.instance(Layer, "a layer")))
        if len(given) > MAX_LAYERS:
            raise ValueError(f"a network may have {MAX_LAYERS:,} layers at most, got {len(given):,}")
        self.input, self.sizing = _input_of(input_shape), sizing
        self.nodes: dict[str, Node] = {}
        self.shapes = {INPUT: self.input}
        previous, connections = INPUT, 0
        for layer in named(given):
            with about(layer.name):
                node = Node(layer, previous, self.nodes, self.shapes)
            connections += len(node.sources)
            if connections > MAX_CONNECTIONS:
                raise ValueError(f"{node.name}: a network's layers may have {MAX_CONNECTIONS:,} inputs in all at most")
            self.nodes[node.name], self.shapes[node.name], previous = node, node.shape, node.name
        self.params: dict[str, Param] = {
            f"{node.name}.{name}": param for node in self.nodes.values() for name, param in node.params.items()
        }

    @property
    def layers(self) -> list[Layer]:
        return [node.layer for node in self.nodes.values()]

    def behind(self, first: Layer) -> "Graph":
        """This graph with a layer between it and the input."""
        *_, front = named((*self.layers, first))
        assert front.name
        layers = [front, *(layer._rewired(INPUT, front.name) for layer in self.layers)]
        return Graph(layers, self.input.public, self.sizing)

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
            layers[name] = replace(layer, name=name, inputs=layer.inputs or layers[name].inputs)
        x = self.input if input_shape is None else _input_of(input_shape)
        if self.sizing:
            from .sizing import refitted, without  # here, to keep start-up short

            sizing = without(self.sizing, swaps)
            graph = Graph(refitted(layers.values(), x, sizing), x.public, sizing)
        else:
            graph = Graph(list(layers.values()), x.public)
        kept = {key for key in graph.params if key.rpartition(".")[0] not in swaps}
        for key, param in graph.params.items():
            if key in kept and param.shape != self.params[key].shape:
                raise ValueError(f"{key} would have the shape {param.shape}, but it has {self.params[key].shape}")
        return graph, kept


def _input_of(input_shape: object) -> Shape:
    public = checks.checked("input_shape", input_shape, checks.several(checks.size, 1, 2, 3))
    with about("input_shape"):
        return within_limits(Shape.of(public))


def named(layers: tuple[Layer, ...]) -> list[Layer]:
    """The layers, each with a name. The third Conv is `conv3`, or the next such name that is free."""
    taken = Counter(layer.name for layer in layers if layer.name)
    for name, uses in taken.items():
        if name == INPUT:
            raise ValueError(f"no layer may be named {INPUT!r}, which stands for the network's input")
        if uses > 1:
            raise ValueError(f"{uses} layers are named {name!r}; names must differ")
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
