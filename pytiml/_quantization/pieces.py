"""Runs some of a draft's layers in float, as a small network of their own."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.records import replace
from pytiml._base.shape import Array
from pytiml._layers.base import Layer, Node
from pytiml._layers.extended.rearranging import Reshape
from pytiml._layers.extended.slicing import Slice
from pytiml._model.graph import MAX_INPUTS, Graph
from pytiml._model.options import Options

from .draft import Draft, filled

PACKED = "<all inputs>"


def needed(graph: Graph, results: Collection[str], given: Collection[str]) -> tuple[list[Node], list[str]]:
    """The layers that lead from the `given` maps and the network's inputs to the results, and which maps they read."""
    nodes: dict[str, Node] = {}
    waiting = list(results)
    while waiting:
        if (name := waiting.pop()) not in nodes:
            nodes[name] = node = graph.nodes[name]
            waiting += [source for source in node.sources if source not in given and source in graph.nodes]
            waiting += node.layer._pools_followed()  # a pool's map does not tell its winners
    ordered = sorted(nodes.values(), key=lambda node: node.number)
    reads = (source for node in ordered for source in node.sources if source in given or source in graph.inputs)
    return ordered, list(dict.fromkeys(reads))


class Piece:
    """Computes the `results` from the `given` maps. `graph` is the draft's at the size of those.

    A product rounds the given map that it reads, unless that is on its grid already. Nothing else is rounded.
    """

    def __init__(self, draft: Draft, graph: Graph, results: Sequence[str], given: Collection[str], batch: int) -> None:
        nodes, reads = needed(graph, results, given)
        self._draft, grids = draft, draft.grids()
        self._feeds: dict[str, tuple[str, str | None]] = {}  # a map, and the product that rounds it

        def wired(node: Node, source: str) -> str:
            if source not in reads:
                return source
            int8 = draft.int8.get(node.name)
            rounds = int8 and int8.input and (int8.equalized or int8.input != grids.get(source))
            feed = f"<input of {node.name}>" if rounds else f"<{source}>"
            self._feeds[feed] = source, node.name if rounds else None
            return feed

        layers = [_alone(node, [wired(node, source) for source in node.sources]) for node in nodes]
        shapes = {feed: graph.shapes[source].public for feed, (source, _) in self._feeds.items()}
        if len(shapes) > MAX_INPUTS:
            layers, shapes = [*_unpacking(shapes), *layers], {PACKED: (sum(map(math.prod, shapes.values())),)}
        options = Options(max_batch=batch, threads=draft.threads, outputs=tuple(results))
        self._net: CNN = filled(Graph(layers, shapes or (1,)), options, draft.params)
        self.reads = reads

    def __call__(self, maps: Mapping[str, Array]) -> tuple[Array, ...]:
        feeds = [self._draft.as_read(by, maps[name]) if by else maps[name] for name, by in self._feeds.values()]
        if len(feeds) > MAX_INPUTS:
            feeds = [np.hstack([each.reshape(len(each), -1) for each in feeds])]
        results: tuple[Array, ...] = self._net.predict(tuple(feeds) or np.zeros((1, 1)))
        return results


def _alone(node: Node, sources: list[str]) -> Layer:
    """The layer on those sources, without what it owes to any other layer."""
    layer: Any = node.layer
    if like := getattr(layer, "like", None):
        layer = replace(layer, like=None, size=node.shape_of(like).extents)
    if terms := getattr(layer, "terms", None):
        layer = replace(layer, terms=[replace(term, inputs=None) for term in terms])
    alone: Layer = replace(layer, inputs=tuple(sources) or None)
    return alone


def _unpacking(shapes: Mapping[str, tuple[int, ...]]) -> list[Layer]:
    layers: list[Layer] = []
    first = 0
    for name, shape in shapes.items():
        layers += [Slice(first, first + math.prod(shape), inputs=PACKED, name=f"<{name}>"), Reshape(shape, name=name)]
        first += math.prod(shape)
    return layers
