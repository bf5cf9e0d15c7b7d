"""The layers that an export records in its metadata, so that an import gives back the very same ones.

Nodes cannot say all that layers do: that twenty slices are one adaptive pool, or that a size is another map's. The
record comes with a digest of the file without its parameters. So it counts only while nobody has changed the nodes.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from pytiml._base.shape import Array
from pytiml._files.schema import graph_from, graph_table
from pytiml._model.graph import Graph

from .metadata import PRODUCER

RECORD, DIGEST = f"{PRODUCER}.network", f"{PRODUCER}.digest"


class Recorded(NamedTuple):
    graph: Graph
    outputs: tuple[str, ...]
    dtype: str
    tensors: dict[str, str]  # the name of each parameter's, by its key

    def params(self, graph: onnx.GraphProto, array: Callable[[onnx.TensorProto], Array]) -> dict[str, Array]:
        stored = {each.name: each for each in graph.initializer}
        stored |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        return {key: array(stored[name]).reshape(self.graph.params[key].shape) for key, name in self.tensors.items()}


def record_of(
    model: onnx.ModelProto, graph: Graph, outputs: Sequence[str], tensors: Mapping[str, str]
) -> dict[str, str]:
    """Entries for the model's metadata."""
    renamed = {key: name for key, name in tensors.items() if name != key}
    text = json.dumps({"graph": graph_table(graph), "outputs": outputs, "tensors": renamed}, separators=(",", ":"))
    return {RECORD: text, DIGEST: _digest(model, text, tensors)}


def recorded_in(model: onnx.ModelProto) -> Recorded | None:
    """None if there is no record, or if it no longer fits. The nodes then speak for themselves."""
    metadata = {each.key: each.value for each in model.metadata_props}
    try:
        table = json.loads(metadata[RECORD])
        graph = graph_from(table["graph"])
        tensors = {key: table["tensors"].get(key, key) for key in graph.params}
        is_intact = _digest(model, metadata[RECORD], tensors) == metadata[DIGEST]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
        return Recorded(graph, tuple(table["outputs"]), dtype.name, tensors) if is_intact else None
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ):  # or a later version's
        return None


def _digest(model: onnx.ModelProto, record: str, tensors: Mapping[str, str]) -> str:
    graph, params, digest = model.graph, set(tensors.values()), hashlib.sha256(record.encode())
    parts: list[Any] = [*model.opset_import, *graph.input, *graph.output, *graph.node]
    for each in graph.initializer:
        parts.append(
            onnx.TensorProto(name=each.name, dims=each.dims, data_type=each.data_type) if each.name in params else each
        )
    for part in parts:
        digest.update(part.SerializeToString(deterministic=True))
    return digest.hexdigest()
