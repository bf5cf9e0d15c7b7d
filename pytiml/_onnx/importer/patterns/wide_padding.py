"""Recognises pools whose padding `to_onnx` had to spell out, since ONNX Runtime takes none as wide as the kernel.

An average is taken over the padded map, and then scaled as if the padding had not counted.
An unpool fills the padded map, which is then cropped.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from pytiml._base.shape import Array
from pytiml._ir.axis_taps import Window
from pytiml._layers.base import Node
from pytiml._layers.padding import Pad
from pytiml._layers.pool import AvgPool, MaxPool, MaxUnpool
from pytiml._onnx.importer.call import Call
from pytiml._onnx.importer.flows import View


def uncounting(windows: Sequence[Window]) -> Array:
    """For each pixel, the factor from the mean of a whole window to that of the cells that count."""
    factors: Array = reduce(np.multiply.outer, (window.kernel * window.weights()[:, 0] for window in windows))
    return factors


def follow_wide_padding(call: Call) -> View | None:
    """The result of the last node of such a pool, or None if it is no such node."""
    x = call.inputs[0]
    if not isinstance(x, View) or not (node := call.draft.nodes.get(x.layer)) or x.dims[1:] != node.shape.public:
        return None
    if call.op == "Mul" and isinstance(node.layer, AvgPool) and isinstance(call.inputs[-1], np.ndarray):
        return _average(call, node.layer, node)
    if call.op == "Pad" and isinstance(node.layer, MaxUnpool) and not call.given(3):
        return _unpool(call, node, call.draft.nodes[node.layer.pool])
    return None


def _margins(call: Call, pool: Node, value: float) -> tuple[Pad, Node] | None:
    """The Pad with that value, if it gives the pool all of its padding."""
    node = call.draft.nodes.get(pool.sources[0])
    if not node or not isinstance(node.layer, Pad) or (node.layer.mode, node.layer.value) != ("constant", value):
        return None
    is_followed = not call.draft.sizes.followers.keys().isdisjoint((node.name, pool.name))
    return None if is_followed or getattr(pool.layer, "padding", None) else (node.layer, node)


def _average(call: Call, pool: AvgPool, node: Node) -> View | None:
    if not (found := _margins(call, node, 0)) or call.dims(1) != node.shape.extents:
        return None
    pad, padded = found
    layer = replace(pool, padding=pad.padding, count_include_pad=False)
    try:
        factors = uncounting(layer._windows(padded.x)[2 - node.x.axes :])
    except ValueError:  # no pool has such padding
        return None
    if not np.array_equal(factors.astype(call.constant(1).dtype), call.constant(1)):
        return None
    call.draft.sizes.keep(*call.draft.sizes.dims[padded.sources[0]])
    return call.add(layer, *padded.sources)


def _unpool(call: Call, node: Node, pool: Node) -> View | None:
    if not (found := _margins(call, pool, -math.inf)) or not isinstance(pool.layer, MaxPool):
        return None
    pad, padded = found
    before, after = zip(*padded.x.margins(pad.padding)[2 - node.x.axes :], strict=True)
    if call.integers(1) != [-cells for cells in (0, 0, *before, 0, 0, *after)]:
        return None
    call.ignore("mode")  # it adds nothing
    unpadded = call.add(replace(pool.layer, padding=pad.padding), *padded.sources)
    call.draft.labels[unpadded.layer] = call.draft.labels[pool.name]
    call.draft.sizes.match(unpadded.dims, call.context.view(pool.name).dims)
    return call.add(MaxUnpool(unpadded.layer), *node.sources)
