"""Recognises local response normalisation where it is spelled out, as PyTorch does it.

The squares get a new axis 1, which makes their channels a spatial axis, to be padded and averaged.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pytiml._layers.merge import Mul
from pytiml._layers.norm import LRN
from pytiml._onnx.importer.call import Call, Value
from pytiml._onnx.importer.flows import Flow, UnsupportedError, View


@dataclass(frozen=True, eq=False)
class Divisor(Flow):
    """(k + alpha * the mean of x² over `size` channels) ** beta. Until `averaged`, it is only the padded squares."""

    x: str
    size: int
    averaged: bool = False
    alpha: float = 1
    k: float = 0
    beta: float = 1

    def refusal(self) -> ValueError:
        return UnsupportedError("it pads channels, which is supported only within an LRN", self.origin)


def follow_lrn(call: Call) -> Value:
    """The result of a node that is a step of an LRN, or None if it is no such node."""
    first, last = call.inputs[0], call.inputs[-1]
    if call.op == "Pad" and isinstance(first, View):
        return _padded(call, first)
    if call.op == "AveragePool" and isinstance(first, Divisor) and not first.averaged:
        return _averaged(call, first)
    if call.op == "Div" and isinstance(first, View) and isinstance(last, Divisor) and last.averaged:
        is_lrn = first.layer == last.x and first.dims == last.dims == call.context.view(last.x).dims
        return call.add(LRN(last.size, last.alpha, last.beta, last.k)) if is_lrn else None
    is_scalar = isinstance(last, np.ndarray) and last.size == 1
    if isinstance(first, Divisor) and first.averaged and first.beta == 1 and is_scalar:
        if call.op == "Mul":
            return replace(first, alpha=first.alpha * call.number(1), k=first.k * call.number(1))
        if call.op == "Add":
            return replace(first, k=first.k + call.number(1))
        if call.op == "Pow":
            return replace(first, beta=call.number(1))
    return None


def _padded(call: Call, squares: View) -> Divisor | None:
    node, dims = call.draft.nodes.get(squares.layer), squares.dims
    if not node or not isinstance(node.layer, Mul) or node.sources != node.sources[:1] * 2:
        return None
    if dims[:3] != (call.batch, 1, node.x.channels) or len(dims) != node.x.axes + 3 or call.given(3):
        return None
    pads = call.integers(1) or []
    size, expected = sum(pads) + 1, [0] * 2 * len(dims)
    expected[2], expected[len(dims) + 2] = size // 2, (size - 1) // 2
    if pads != expected or call.attribute("mode", "constant") != "constant" or call.number(2):
        return None
    return Divisor((*dims[:2], dims[2] + size - 1, *dims[3:]), node.sources[0], size, origin=call.title)


def _averaged(call: Call, padded: Divisor) -> Divisor | None:
    dims, channels = padded.dims, call.draft.shapes[padded.x].channels
    call.ignore("ceil_mode", "count_include_pad")  # neither matters at a stride of 1 without padding
    fits = (
        dims[:3] == (call.batch, 1, channels + padded.size - 1)
        and call.attribute("kernel_shape") == (padded.size, *(1 for _ in dims[3:]))
        and call.attribute("auto_pad", "NOTSET") in ("NOTSET", "VALID")
        and not any(call.attribute("pads", ()))
        and math.prod(call.attribute("strides", ()) + call.attribute("dilations", ())) == 1
    )
    return replace(padded, dims=(*dims[:2], channels, *dims[3:]), averaged=True) if fits else None
