"""Collects the nodes and tensors of a graph that is being exported."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from pytiml._base.shape import Array
from pytiml._layers.base import Node
from pytiml._layers.pool import AvgPool, MaxPool, MaxUnpool
from pytiml._model.graph import Graph


class Writer:
    """A layer's output has the layer's name, and so has the node that gives it."""

    node: Node  # the layer that is being written

    def __init__(self, graph: Graph, params: Mapping[str, Array], dtype: str) -> None:
        self.dtype, self._params = np.dtype(dtype), params
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[onnx.TensorProto] = []
        self._taken, self._repeats = set(graph.shapes), Counter[str]()
        pools = (layer.pool for layer in graph.layers if isinstance(layer, MaxUnpool))
        self.indices = {pool: self.fresh(f"{pool}.indices") for pool in dict.fromkeys(pools)}
        self.pool_inputs: dict[str, str] = {}  # what each MaxPool's indices point into
        self.pooled: set[str] = set()  # what a pool reads, perhaps through layers that a runtime drops
        for node in reversed(graph.nodes.values()):
            if isinstance(node.layer, MaxPool | AvgPool) or (node.name in self.pooled and node.shape == node.x):
                self.pooled.update(node.sources)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted] + 1}"
        self._taken.add(name)
        return name

    def constant(self, name: str, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        with np.errstate(over="ignore"):  # a bound beyond float32 is infinite, in the layer too
            array = np.asarray(values).astype(dtype or self.dtype, copy=False)
        self.tensors.append(onnx.numpy_helper.from_array(array, self.fresh(f"{self.node.name}.{name}")))
        return self.tensors[-1].name

    def param(self, name: str, shape: tuple[int, ...] | None = None) -> str:
        values = self._params[f"{self.node.name}.{name}"]
        return self.constant(name, values.reshape(shape or values.shape))

    def step(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = self.fresh(f"{self.node.name}.{op.lower()}")
        self.nodes.append(onnx.helper.make_node(op, inputs, [output], output, **attributes))
        return output

    def close_layer(self) -> None:
        last = self.nodes[-1]
        last.name = last.output[0] = self.node.name
        if self.node.name in self.indices:
            last.output.append(self.indices[self.node.name])
