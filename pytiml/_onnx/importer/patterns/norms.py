"""Recognises layer norms and L2 norms where they are spelled out. The Mul and Add after one become its parameters."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.extended.standardizing import L2Norm, LayerNorm
from pytiml._model.sizing import compact
from pytiml._onnx.importer.call import Call
from pytiml._onnx.importer.flows import Pending, View, through
from pytiml._onnx.importer.operators.reductions import TINY, reduced_axes


def layer_norm(
    call: Call, x: Pending, axes: Sequence[int], eps: float, params: Mapping[str, Array] | None = None
) -> Pending:
    def apply(view: View, *axes: int) -> View:
        operand = call.context.operand(view, axes)
        listed = [axis + operand.shift for axis in sorted(axes)]
        along = -1 if axes == (len(view.dims) - 1,) else compact(listed, 1)
        return call.apply(LayerNorm(along, eps, bool(params), not params or "bias" in params), operand, params=params)

    return through(x, axes, apply) if len(axes) == 1 or not params else apply(call.context.settled(x), *axes)


def l2_norm(call: Call, x: Pending, axis: int, eps: float) -> Pending:
    def apply(view: View, axis: int) -> View:
        operand = call.context.operand(view, [axis])
        return call.apply(L2Norm(axis + operand.shift, eps), operand)

    return through(x, [axis], apply)


def as_norm(call: Call) -> Pending | None:
    """The result of a Mul or a Div, if it ends a norm."""
    for position in (0, 1) if call.op == "Mul" else (0,):
        if isinstance(call.inputs[position], Pending) and (y := _as_layer_norm(call, position)):
            return y
    return _as_l2_norm(call) if call.op == "Div" and isinstance(call.inputs[0], Pending) else None


def _as_layer_norm(call: Call, position: int) -> Pending | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x))²) + eps)."""
    centred = call.before(position, "Sub")
    under_root = _under_power(call, 1 - position, 0.5 if call.op == "Div" else -0.5)
    if not centred or not under_root or not (total := under_root.before(0, "Add")):
        return None
    side = int(isinstance(total.inputs[0], np.ndarray))
    eps, variance = _number(total, 1 - side), total.before(side, "ReduceMean")
    if not eps or eps < 0 or not variance or not (square := _under_power(variance, 0, 2)):
        return None
    if not (found := _centring(centred)) or found != _centring(square.before(0, "Sub")):
        return None
    return layer_norm(call, centred.flow(), found[1], eps) if _kept_axes(variance) == found[1] else None


def _centring(call: Call | None) -> tuple[str, list[int]] | None:
    """The name of x and the axes, for x - mean(x)."""
    mean = call.before(1, "ReduceMean") if call else None
    if not call or not mean or mean.node.input[0] != call.node.input[0] or not isinstance(call.inputs[0], Pending):
        return None
    return (call.node.input[0], axes) if (axes := _kept_axes(mean)) else None


def _as_l2_norm(call: Call) -> Pending | None:
    """x / max(‖x‖, eps), or without the limit."""
    reader, position, eps = call, 1, TINY
    if expand := reader.before(position, "Expand"):
        reader, position = expand, 0
    if limit := reader.before(position, "Clip", "Max"):
        if not (low := _number(limit, 1)) or low < 0 or (limit.given(2) and _number(limit, 2) != math.inf):
            return None
        reader, position, eps = limit, 0, low
    if norm := reader.before(position, "ReduceL2"):
        first = norm
    else:
        root = _under_power(reader, position, 0.5)
        norm = root.before(0, "ReduceSum") if root else None
        if not norm or not (square := _under_power(norm, 0, 2)):
            return None
        first = square.before(0, "Abs") or square
    axes = _kept_axes(norm)
    is_norm = first.node.input[0] == call.node.input[0] and len(axes) == 1
    is_wider = np.broadcast_shapes(call.dims(0), call.dims(1)) != call.dims(0)
    return l2_norm(call, call.flow(), axes[0], eps) if is_norm and not is_wider else None


def _kept_axes(reduction: Call) -> list[int]:
    return reduced_axes(reduction) if reduction.attribute("keepdims", 1) else []


def _number(call: Call, position: int) -> float | None:
    """An input that is one number, and leaves the shape as it is."""
    x = call.inputs[position] if call.given(position) else None
    is_number = isinstance(x, np.ndarray) and x.size == 1 and x.ndim <= len(call.dims(0 if position else 1))
    return call.number(position) if is_number else None


def _under_power(call: Call, position: int, exponent: float) -> Call | None:
    """If an input is some tensor to that power, the node that has the tensor for its first input."""
    if power := call.before(position, "Pow"):
        return power if _number(power, 1) == exponent else None
    if exponent == 2:
        square = call.before(position, "Mul")
        return square if square and square.node.input[0] == square.node.input[1] else None
    if exponent == 0.5:
        return call.before(position, "Sqrt")
    if inverse := call.before(position, "Reciprocal"):
        return _under_power(inverse, 0, -exponent)
    quotient = call.before(position, "Div")
    return _under_power(quotient, 1, -exponent) if quotient and _number(quotient, 0) == 1 else None
