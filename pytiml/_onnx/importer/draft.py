"""The layers of an import in progress. They go by numbers until those that no output needs are dropped."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytiml._base.shape import Array, Shape
from pytiml._layers.activation import _Clamp, _Curve, _OverChannels
from pytiml._layers.base import INPUT, Layer, Node
from pytiml._layers.conv import Conv
from pytiml._layers.dropout import Dropout
from pytiml._layers.linear import Flatten, Linear
from pytiml._layers.merge import Add, Concat, Mul
from pytiml._layers.norm import LRN, BatchNorm, Normalize
from pytiml._layers.pool import GlobalAvgPool, MaxUnpool
from pytiml._layers.resize import Pad, Upsample
from pytiml._model.graph import Graph, named
from pytiml._model.sizing import compact
from pytiml._runtime.param_block import ParamBlock

from .sizes import Sizes, varies

UNCHANGED_INPUT = "0"  # a layer, for a model whose output is its input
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
    def __init__(self, input_shape: Sequence[int]) -> None:
        self._graph = Graph([Normalize(name=UNCHANGED_INPUT)], input_shape)
        self.nodes, self.shapes = self._graph.nodes, self._graph.shapes
        self.params: dict[str, Mapping[str, Array]] = {}
        self.labels: dict[str, str | None] = {}
        self.sizes = Sizes(self.shapes)
        self._unflattened: dict[tuple[str, int], str | None] = {}

    def add(self, layer: Layer, sources: Sequence[str], label: str | None = None, **params: Array) -> str:
        key = str(len(self.shapes))
        node = Node(replace(layer, name=key, inputs=tuple(sources)), INPUT, self._graph.nodes, self._graph.shapes)
        for name, param in node.params.items():
            if params[name].shape != param.shape:
                raise ValueError(
                    f"its {name} has the shape {params[name].shape}, but the input {node.x} needs {param.shape}"
                )
            if params[name].dtype.kind != "f":
                raise ValueError(f"its {name} is {params[name].dtype}, and not floating-point")
            if not np.isfinite([params[name].min(), params[name].max()]).all():
                raise ValueError(f"its {name} has values that are not finite")
        self.nodes[key], self.shapes[key], self.params[key], self.labels[key] = node, node.shape, params, label
        self._trace(node)
        return key

    def _trace(self, node: Node) -> None:
        """Which of the layer's sizes can vary, and whether they are those of its input."""
        dims = self.sizes.dims
        can_vary = isinstance(node.layer, Upsample | Pad | MaxUnpool) or any(
            varies(dims[each]) for each in node.sources
        )
        if isinstance(node.layer, Linear | GlobalAvgPool) or not can_vary:
            dims[node.name] = node.shape.public
        elif isinstance(node.layer, (LRN, *_SAME_ON_A_PIXEL)) and len(node.sources) == 1:
            dims[node.name] = dims[node.sources[0]]
        else:
            self.sizes.vary(node.name)

    def settle(self, node: str, since: int) -> None:
        """Ends a node, before which there were so many layers."""
        self.sizes.settle(node, str(len(self.shapes) - 1) if len(self.shapes) > since else None)

    def stand_in(self, shape: tuple[int, ...]) -> str:
        """Takes the place of a refused node, so that those after it can be checked too."""
        key = str(len(self.shapes))
        self.shapes[key] = Shape.of(tuple(map(int, shape)))
        self.sizes.vary(key)
        return key

    def layer(self, key: str) -> Layer | None:
        return self.nodes[key].layer if key in self.nodes else None

    def reshaped(self, key: str, shape: tuple[int, ...]) -> str | None:
        """A layer that gives the same values in that shape, if there can be one."""
        if self.shapes[key].public == shape:
            return key
        if len(shape) == 1:
            return self.add(Flatten(), [key])
        if len(shape) <= 3 and shape[0] == self.shapes[key].size:
            return self._as_pixel(key, len(shape) - 1)
        return None

    def _as_pixel(self, key: str, axes: int) -> str | None:
        """No layer unflattens, so the flat layers that lead to `key` are made again, on maps of one pixel."""
        if (key, axes) not in self._unflattened:
            self._unflattened[key, axes] = self._remake(key, axes)
        return self._unflattened[key, axes]

    def _remake(self, key: str, axes: int) -> str | None:
        if self.shapes[key].axes or key not in self.nodes:
            return key if self.shapes[key] == Shape(self.shapes[key].size, axes=axes) else None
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
        return self.add(layer, sources, self.labels[key], **params)

    def finish(self, outputs: Sequence[str]) -> Imported:
        keys = self._needed_for(outputs)
        labels = _distinct([self.labels.get(key) for key in keys])
        labelled = [replace(self.nodes[key].layer, name=label) for key, label in zip(keys, labels, strict=True)]
        names = {INPUT: INPUT} | {key: str(layer.name) for key, layer in zip(keys, named(tuple(labelled)), strict=True)}
        layers = []
        for key, previous in zip(keys, (INPUT, *keys), strict=False):
            node = self.nodes[key]
            inputs = None if node.sources == (previous,) else tuple(names[source] for source in node.sources)
            wiring: dict[str, Any] = {"pool": names[node.layer.pool]} if isinstance(node.layer, MaxUnpool) else {}
            layers.append(replace(node.layer, name=names[key], inputs=inputs and compact(inputs, 1), **wiring))
        params = {f"{names[key]}.{name}": values for key in keys for name, values in self.params.get(key, {}).items()}
        graph = Graph(layers, self._graph.input.public, self.sizes.record(names))
        return Imported(graph, params, tuple(names[key] for key in outputs))

    def _needed_for(self, outputs: Sequence[str]) -> list[str]:
        needed = set(outputs)
        for key, node in reversed(self.nodes.items()):
            if key in needed:
                needed.update(node.sources, [node.layer.pool] if isinstance(node.layer, MaxUnpool) else [])
        return [key for key in self.nodes if key in needed]


def _distinct(labels: Sequence[str | None]) -> list[str | None]:
    """The second `fc` becomes `fc_2`."""
    taken, names, counts = {INPUT}, list(labels), Counter[str]()
    for i, label in enumerate(labels):
        if label:
            name = label
            while name in taken:
                counts[label] += 1
                name = f"{label}_{counts[label] + 1}"
            taken.add(name)
            names[i] = name
    return names
