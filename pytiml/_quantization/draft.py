"""A network while it is being quantised."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.records import replace
from pytiml._base.shape import Array
from pytiml._ir.grids import Grid
from pytiml._layers.base import Layer, Node
from pytiml._layers.int8.description import Int8
from pytiml._layers.int8.roles import Role, role_of
from pytiml._layers.int8.weights import float_weights
from pytiml._model.graph import Graph
from pytiml._model.limits import Shapes, resized
from pytiml._model.options import Options

from .products import Filters, along

INT8_PARAMS = ("weight", "weight_scale", "input_gain")


class Draft:
    """Its `graph` is all in float, and each layer has `params` of its own. What is in int8 is noted beside that.

    A layer that has `int8_params` also has the float weights that those stand for. Arrays are replaced, and never
    changed in place. `kept` names the layers that are to stay in float.
    """

    def __init__(self, net: CNN, outputs: Collection[str] = (), kept: Collection[str] = ()) -> None:
        self.original, self.outputs, self.kept = net._graph, outputs, kept
        self.threads = net._options.threads
        nodes, values = self.original.nodes, net.get_params()
        self.int8: dict[str, Int8] = {name: node.layer.int8 for name, node in nodes.items() if node.layer.int8}
        self.params = {name: {each: values[key] for each, key in node.keys.items()} for name, node in nodes.items()}
        self.int8_params: dict[str, dict[str, Array]] = {}
        self._connect([replace(layer, shares=None, int8=None) for layer in net.layers], self.original.sizing)
        for name, params in self.params.items():
            if "weight_scale" in params:
                self.set_int8_params(name, {each: params.pop(each) for each in INT8_PARAMS if each in params})

    def _connect(self, layers: list[Layer], sizing: Mapping[str, Any] | None) -> None:
        self.graph = Graph(layers, self.original.input_shape, sizing)
        self._sizes: dict[object, Graph] = {}
        self.readers: dict[str, list[str]] = {name: [] for name in self.graph.shapes}
        self.constants: set[str] = set()
        for name, node in self.graph.nodes.items():
            for source in dict.fromkeys(node.sources):
                self.readers[source].append(name)
            if self.constants.issuperset(node.sources):
                self.constants.add(name)

    def swap(self, layers: Mapping[str, Layer]) -> None:
        """Puts those layers in the place of the ones that have their names."""
        sizing = self.graph.sizing
        if sizing:
            gone = {name for name, layer in layers.items() if type(layer) is not type(self.graph.nodes[name].layer)}
            sizing = {**sizing, "layers": {name: each for name, each in sizing["layers"].items() if name not in gone}}
        self._connect([layers.get(name, node.layer) for name, node in self.graph.nodes.items()], sizing)

    def at(self, shapes: Shapes) -> Graph:
        """The graph for inputs of those shapes."""
        if (key := tuple(shapes.values())) not in self._sizes:
            self._sizes[key] = resized(self.graph, shapes)
        return self._sizes[key]

    def role(self, name: str) -> Role | None:
        """None for an input, and for a layer that cannot compute in int8 or is not to."""
        node = self.graph.nodes.get(name)
        if not node or name in self.constants or (name in self.kept and name not in self.int8):
            return None
        return None if _has_pole(node.layer) else role_of(node)

    def only_reader(self, name: str) -> Node | None:
        """The layer that alone needs that map."""
        readers = self.readers[name]
        return self.graph.nodes[readers[0]] if len(readers) == 1 and name not in self.outputs else None

    def filters(self, name: str) -> Filters:
        return Filters(self.graph.nodes[name])

    def set_int8_params(self, name: str, params: dict[str, Array]) -> None:
        self.int8_params[name] = params
        self.params[name]["weight"] = float_weights(self.graph.nodes[name], params)

    def as_read(self, name: str, x: Array) -> Array:
        """A batch of maps, as that product rounds them."""
        grid, gains = self.int8[name].input, self.int8_params[name].get("input_gain", np.ones(1, np.float32))
        assert grid
        gains = along(gains, 1, x.ndim)
        read: Array = grid.values(grid.codes(x * gains)) / gains
        return read

    def grids(self) -> dict[str, Grid]:
        """Of each map that is stored as bytes."""
        grids: dict[str, Grid] = {}
        for name, node in self.graph.nodes.items():
            if int8 := self.int8.get(name):
                inherited = {grids.get(source) for source in node.sources} if role_of(node) is Role.MOVE else set()
                if grid := int8.output or (inherited.pop() if len(inherited) == 1 else None):
                    grids[name] = grid
        return grids

    def built(self, options: Options) -> CNN:
        """The network in int8. Parameters that were shared still are, wherever their values have stayed equal."""
        layers = {name: replace(node.layer, int8=self.int8.get(name)) for name, node in self.graph.nodes.items()}
        apart = Graph(list(layers.values()), self.graph.input_shape)
        values = {name: params | self.int8_params.get(name, {}) for name, params in self.params.items()}
        users: dict[str, list[str]] = {}
        for name, node in self.original.nodes.items():
            shares = []
            for param, key in node.keys.items():
                if param in values[name]:
                    equals = (each for each in users.get(key, ()) if _can_share(apart, values, each, name, param))
                    if owner := next(equals, None):
                        shares.append(f"{owner}.{param}")
                    else:
                        users.setdefault(key, []).append(name)
            layers[name] = replace(layers[name], shares=tuple(shares) or None)
        return filled(Graph(list(layers.values()), self.graph.input_shape, self.graph.sizing), options, values)


def filled(graph: Graph, options: Options, values: Mapping[str, Mapping[str, Array]]) -> CNN:
    """`values` has the parameters of each layer."""

    def fill(block: Any, key: str) -> None:
        layer, _, name = key.rpartition(".")
        with block.converting(key):
            block.set(key, values[layer][name])

    return CNN._filled(graph, options, graph.params, fill)


def _can_share(graph: Graph, values: Mapping[str, Mapping[str, Array]], owner: str, user: str, param: str) -> bool:
    is_alike = graph.nodes[owner].uses[param] == graph.nodes[user].uses[param]
    return is_alike and np.array_equal(values[owner][param], values[user][param])


def _has_pole(layer: Any) -> bool:
    """Whether it is infinite at zero, to which small values would be rounded."""
    kind = type(layer).__name__
    return kind == "Log" or (kind == "Pow" and (layer.exponent or 0) < 0)
