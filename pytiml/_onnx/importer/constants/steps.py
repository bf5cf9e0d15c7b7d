"""Folded nodes as the steps of a `Computed` layer, with formulas in their shapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from pytiml._base.arithmetic import ELEMENTWISE
from pytiml._base.shape import Array
from pytiml._model.sizing import UNTRACED, Formula
from pytiml._onnx.importer.call import Call
from pytiml._onnx.importer.context import Loose
from pytiml._onnx.importer.flows import Dims, replaced
from pytiml._onnx.importer.formulas import computed, formula_of, is_traced, traced
from pytiml._onnx.importer.operators.reshaping import NEW_DIMS, broadcast_dims, permutation, slices

from .tracing import operation_of

MAX_LISTED = 1 << 10  # values that a step holds as text
_LARGEST = float(np.finfo(np.float32).max)  # it stands in for infinity, as in a Constant layer


@dataclass(frozen=True, eq=False)
class Step:
    """As in a `Computed` layer, with formulas. Without an operation, only its shape is known."""

    operation: str | None
    dims: Dims
    inputs: Sequence["Step"] = ()
    arguments: Sequence[Formula] = ()


def listed(values: Array) -> Step:
    """For a constant that depends on no size."""
    if values.size > MAX_LISTED or values.dtype.kind not in "biuf" or np.isnan(values).any():
        return Step(None, values.shape)
    finite = values.astype(np.float64).clip(-_LARGEST, _LARGEST) if values.dtype.kind == "f" else values
    return Step("Constant", values.shape, (), (values.dtype.name, *finite.ravel().tolist()))


def unknown(values: Array) -> Step:
    return Step(None, tuple(traced(size, (UNTRACED, size)) for size in values.shape))


def in_order(result: Step) -> dict[Step, int]:
    """The steps that lead to a result, each numbered after its inputs."""
    numbers: dict[Step, int] = {}
    waiting = [result]
    while waiting:
        if missing := [each for each in waiting[-1].inputs if each not in numbers]:
            waiting += reversed(missing)
        else:
            numbers.setdefault(waiting.pop(), len(numbers))
    return numbers


def step_of(call: Call, inputs: list[Step], result: Array) -> Step | None:
    op, x = call.op, inputs[0]
    if op in ELEMENTWISE or "Cast" in op:
        operands = inputs[:1] if "Cast" in op else inputs
        return Step(operation_of(call, result), broadcast_dims(*(each.dims for each in operands)), operands)
    if op in NEW_DIMS:
        return Step("Reshape", NEW_DIMS[op](call), [x])
    match op:
        case "ConstantOfShape" if not isinstance(call.traces[0], Loose):
            fill = listed(np.asarray(call.attribute("value", np.float32(0))).reshape(()))
            return Step("Expand", tuple(call.integers(0) or ()), [fill])
        case "Expand":
            return Step("Expand", broadcast_dims(x.dims, call.integers(1) or ()), [x])
        case "Range" if all(each.operation == "Constant" for each in inputs):
            start, end, delta = (("float64", each.arguments[1]) for each in inputs)
            count = ("Max", ("int64", ("Ceil", ("Div", ("Sub", end, start), delta))), 0)
            return Step("Range", (traced(len(result), count),), inputs[::2])
        case "Transpose":
            order = permutation(call)
            return Step("Transpose", tuple(x.dims[axis] for axis in order), [x], order)
        case "Concat":
            axis = call.axis(call.attribute("axis"), result.ndim)
            length = sum((each.dims[axis] for each in inputs[1:]), start=x.dims[axis])
            return Step("Concat", (*x.dims[:axis], length, *x.dims[axis + 1 :]), inputs, [axis])
        case "Gather":
            return _gathered(x, inputs[1], call.axis(call.attribute("axis", 0), len(x.dims)))
        case "Slice" if not any(map(is_traced, (each for step in inputs[3:] for each in step.arguments))):
            for axis, taken in enumerate(slices(call)):
                x = x if taken == slice(None) else _gathered(x, _cells(taken, x.dims[axis]), axis)
            return x
        case "Tile":
            return _tiled(x, call.integers(1) or [])
        case "CumSum" if call.traces[1] is None and not (call.attribute("exclusive") or call.attribute("reverse")):
            return Step("CumSum", x.dims, [x], [int(call.number(1))])
    return None


def _gathered(x: Step, cells: Step, axis: int) -> Step:
    return Step("Gather", (*x.dims[:axis], *cells.dims, *x.dims[axis + 1 :]), [x, cells], [axis])


def _cells(taken: Any, size: int) -> Step:
    """Those that a slice takes of an axis."""

    def bound(cell: int) -> int:
        counted = computed("Where", computed("Less", cell, 0), computed("Add", cell, size), cell)
        return computed("Min", computed("Max", counted, -(step < 0)), size - (step < 0))

    step = int(taken.step)
    start, stop = bound(taken.start), bound(taken.stop)
    span = computed("Max", stop - start if step > 0 else start - stop, 0)
    numbers = [Step("Constant", (), (), ("int64", formula_of(each))) for each in (start, step)]
    return Step("Range", ((span + abs(step) - 1) // abs(step),), numbers)


def _tiled(x: Step, repeats: Sequence[int]) -> Step:
    pairs = list(zip(repeats, x.dims, strict=True))
    spaced = Step("Reshape", tuple(each for size in x.dims for each in (1, size)), [x])
    repeated = Step("Expand", tuple(each for pair in pairs for each in pair), [spaced])
    return Step("Reshape", tuple(map(math.prod, pairs)), [repeated])


def unrepeated(result: Step, along: int) -> Step | None:
    """With one cell along an axis, if the steps show that all its cells are alike at any size."""

    @cache
    def one_of(step: Step, axis: int) -> Step:
        if axis < 0 or formula_of(step.dims[axis]) == 1:
            return step
        inputs, rank = list(step.inputs), len(step.dims)
        match step.operation:
            case "Transpose":
                inputs[0] = one_of(inputs[0], step.arguments[axis])
            case "Reshape" if axis == 0 and step.dims[:1] == inputs[0].dims[:1]:
                inputs[0] = one_of(inputs[0], 0)
            case "Gather" if axis < step.arguments[0]:
                inputs[0] = one_of(inputs[0], axis)
            case "Concat" | "CumSum" if axis != step.arguments[0] % rank:
                inputs = [one_of(each, axis) for each in inputs]
            case None | "Concat" | "Constant" | "CumSum" | "Gather" | "Range" | "Reshape":
                raise LookupError
            case _:  # it broadcasts
                inputs = [one_of(each, axis - rank + len(each.dims)) for each in inputs]
        return replace(step, dims=replaced(step.dims, {axis: 1}), inputs=inputs)

    try:
        return one_of(result, along)
    except (LookupError, RecursionError):
        return None
