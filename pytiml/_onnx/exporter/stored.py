"""The nodes of the maps that come from no input. What learns is an initializer, and what does not is a node."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from pytiml._layers.base import Layer, Node
from pytiml._layers.extended.computed import Computed, evaluated, results_of
from pytiml._layers.extended.constant import Constant, Parameter

from .arithmetic import BROADCASTING
from .writer import Writer


def _stored(out: Writer, layer: Constant | Parameter) -> None:
    is_new = out.node.keys["value"] not in out.stored
    values = out.param("value")
    if is_new and isinstance(layer, Constant):
        out.step("Constant", value=out.tensors.pop())
        out.nodes[-1].output[0] = values
    _batched(out, values)


def _computed(out: Writer, layer: Computed) -> None:
    if not (steps := out.followed("steps")):
        _batched(
            out, out.step("Constant", value=onnx.numpy_helper.from_array(evaluated(layer.steps).astype(out.dtype)))
        )
        return
    dtypes, tensors = [each.dtype for each in results_of(layer.steps)], list[str]()
    for (operation, shape, inputs, arguments), dtype in zip(steps, dtypes, strict=True):
        tensors.append(_step(out, operation, shape, [(tensors[i], dtypes[i]) for i in inputs], arguments, dtype))
    _batched(out, out.cast(tensors[-1], dtypes[-1], out.dtype))


def _step(
    out: Writer,
    operation: str,
    shape: Sequence[Any],
    operands: Sequence[tuple[str, np.dtype[Any]]],
    arguments: Sequence[Any],
    dtype: np.dtype[Any],
) -> str:
    def reshaped(x: str, dims: Sequence[Any]) -> str:
        return out.step("Reshape", x, out.vector("shape", dims, np.int64), allowzero=1)

    inputs = [tensor for tensor, _ in operands]
    match operation:
        case "Constant":
            return reshaped(out.vector("values", arguments[1:], dtype), shape)
        case "Range":
            count = reshaped(out.vector("count", shape, np.int64), ())
            numbers = out.step("Range", out.constant("zero", 0, np.int64), count, out.constant("one", 1, np.int64))
            start, delta = (reshaped(out.cast(*each, dtype), ()) for each in operands)
            return out.step("Add", start, out.step("Mul", out.cast(numbers, np.dtype(np.int64), dtype), delta))
        case "Reshape":
            return reshaped(inputs[0], shape)
        case "Expand":
            return out.step("Expand", inputs[0], out.vector("shape", shape, np.int64))
        case "Transpose":
            return out.transposed(inputs[0], arguments)
        case "Concat" | "Gather":
            return out.step(operation, *inputs, axis=arguments[0])
        case "CumSum":
            return out.step("CumSum", inputs[0], out.constant("axis", arguments[0], np.int64))
    return out.elementwise(operation, operands, dtype)


def _batched(out: Writer, values: str) -> None:
    """A batch of 1 will do where all readers broadcast it."""
    name = out.node.name
    if name not in out.outputs and all(_brings_a_batch(out, each) for each in out.readers[name]):
        out.step("Unsqueeze", values, out.integers("axis", [0]))
    else:
        batch = out.step("Shape", next(iter(out.graph.inputs)), end=1)
        ones = out.integers("ones", [1] * (out.node.shape.axes + 1))
        out.step("Expand", values, out.step("Concat", batch, ones, axis=0))


def _brings_a_batch(out: Writer, reader: Node) -> bool:
    has_batch = (source in out.graph.inputs or out.graph.nodes[source].sources for source in reader.sources)
    return isinstance(reader.layer, BROADCASTING) and any(has_batch)


WRITERS: dict[type[Layer], Callable[..., Any]] = {Computed: _computed, Constant: _stored, Parameter: _stored}
