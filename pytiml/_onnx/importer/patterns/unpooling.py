"""Follows a MaxPool's indices to the MaxUnpool or the ScatterND that uses them.

ONNX counts indices over the whole batch, and a layer within one plane. PyTorch writes the one
conversion after each pool and the other before each unpool, so all that is tracked is each plane's offset.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pytiml._base import checks
from pytiml._base.shape import Array
from pytiml._layers.pool import MaxPool, MaxUnpool
from pytiml._onnx.importer.call import Call, Translator, Value
from pytiml._onnx.importer.flows import Flow, UnsupportedError, View
from pytiml._onnx.importer.operators.reshaping import slices


@dataclass(frozen=True, eq=False)
class Indices(Flow):
    pool: str
    offsets: Array  # for each (image, channel) plane, what is added to row * columns + column

    def refusal(self) -> ValueError:
        return UnsupportedError("its indices are supported only as those of an unpool", self.origin)


def indices_of(call: Call, pooled: View) -> Indices:
    return Indices(pooled.dims, pooled.layer, _plane_starts(call, pooled.layer), origin=call.title)


def _plane_starts(call: Call, pool: str) -> Array:
    x = call.draft.nodes[pool].x
    return np.arange(checks.checked("batch * channels", call.batch * x.channels, checks.size)) * x.pixels


def follow_indices(call: Call) -> Value:
    """The result of a node that converts indices, or None if it is no such node."""
    x = call.inputs[0]
    if not isinstance(x, Indices) or math.prod(x.dims[:2]) != x.offsets.size:
        return None
    planes = (*x.dims[:2], *(1 for _ in x.dims[2:]))
    if call.op in ("Add", "Sub") and call.dims(1) == planes:
        shift = call.constant(1).ravel()
        return replace(x, offsets=x.offsets + shift if call.op == "Add" else x.offsets - shift)
    if call.op == "Slice" and call.draft.nodes[x.pool].layer == _one_cell_pool(call, x.pool):
        taken = [range(size)[each] for size, each in zip(x.dims, slices(call), strict=True)]
        if taken == list(map(range, planes)):  # the first cell of each plane
            return x.offsets.reshape(planes)
    return None


def _one_cell_pool(call: Call, key: str) -> MaxPool:
    return MaxPool(1, 1, name=key, inputs=call.draft.nodes[key].sources)


def _tied_pool(call: Call) -> str:
    indices = call.inputs[1]
    if not isinstance(indices, Indices) or not np.array_equal(indices.offsets, _plane_starts(call, indices.pool)):
        raise ValueError("its indices must be those of a MaxPool, and its output the size of that pool's input")
    return indices.pool


def _max_unpool(call: Call) -> View:
    kernel = call.attribute("kernel_shape")
    strides, pads = call.attribute("strides", (1,) * len(kernel)), call.attribute("pads", (0, 0) * len(kernel))
    pool = _tied_pool(call)
    y = call.add(MaxUnpool(pool))
    per_axis = zip(call.dims()[2:], kernel, strides, pads[: len(kernel)], pads[len(kernel) :], strict=True)
    inferred = [(count - 1) * stride + size - before - after for count, size, stride, before, after in per_axis]
    dims = tuple(call.integers(2) or (*call.dims()[:2], *inferred))
    if dims != y.dims:
        raise ValueError(f"its output {dims} must have the shape of its pool's input, {y.dims}")
    call.followed.add(2)
    call.draft.sizes.match(dims, call.context.view(call.draft.nodes[pool].sources[0]).dims)
    return y


def scattered(call: Call) -> View:
    """max_unpool as PyTorch writes it: the flattened values, scattered into a row of zeros."""
    pool, zeros, values = _tied_pool(call), call.constant(0), call.view(2)
    pooled, cells = call.context.view(pool).dims, call.batch * call.draft.nodes[pool].x.size
    count = math.prod(pooled)
    if (zeros.shape, call.dims(1), values.dims) != ((cells,), (count, 1), (count,)) or _any(zeros):
        raise ValueError(f"it must scatter {count} values into {cells} zeros, the size of its pool's input")
    y = call.add(MaxUnpool(pool), call.context.layer_of(replace(values, dims=pooled)))
    return replace(y, dims=zeros.shape, origin=call.title)


def _any(row: Array) -> bool:
    return bool((row if row.strides[0] else row[:1]).any())


OPERATORS: dict[str, Translator] = {"MaxUnpool": _max_unpool}
