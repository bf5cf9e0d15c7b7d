"""Follows sizes through the nodes that are computed during the import, from a Shape to where they are used."""

from copy import copy

import numpy as np

from pytiml._base.arithmetic import ELEMENTWISE, elementwise
from pytiml._base.shape import Array
from pytiml._model.sizing import UNTRACED
from pytiml._onnx.importer.call import SHORT_LIST, Call
from pytiml._onnx.importer.context import Loose, Trace
from pytiml._onnx.importer.formulas import combined, formula_of, is_traced
from pytiml._onnx.importer.operators.reshaping import NEW_DIMS
from pytiml._onnx.importer.patterns.unpooling import Indices

from .folding import Folder

_REARRANGING = frozenset({*NEW_DIMS, "Concat", "Expand", "Gather", "Slice", "Split", "Tile", "Transpose"})
_BROADCASTING = frozenset({"Add", "Sub", "Mul", "Div", "Sum"})
_REDUCTIONS = {"ReduceProd": "Mul", "ReduceSum": "Add", "ReduceMin": "Min", "ReduceMax": "Max"}


def trace_of_sizes(sizes: tuple[int, ...], result: Array) -> Trace:
    """For Shape and Size."""
    return _array(list(map(formula_of, sizes)), result.shape)


def traces_of_folded(call: Call, results: tuple[Array, ...], folder: Folder) -> list[Trace]:
    traces = call.traces[:1] if call.op == "CastLike" else call.traces
    if all(trace is None for trace in traces):
        return [None] * len(results)
    is_elementwise = call.op in ELEMENTWISE or call.op in ("Cast", "CastLike", "Clip")
    # The values come from the first so many inputs. The others say where they go.
    count = len(traces) if is_elementwise or call.op == "Concat" else int(call.op != "ConstantOfShape")
    if (is_elementwise or call.op in (*NEW_DIMS, "ConstantOfShape", "Expand")) and all(
        trace is None or trace is Loose.SHAPE for trace in traces[:count]
    ):
        return [Loose.SHAPE]
    given = list(filter(call.given, range(count)))
    is_placed = all(trace is None for trace in traces[count:]) and not any(isinstance(each, Loose) for each in traces)
    if is_placed and max(each.size for each in (*results, *map(call.constant, given))) <= SHORT_LIST:
        operands = {i: _array(call.formulas(i), call.constant(i).shape) for i in given}
        if call.op == "Clip":
            return [_clipped(call, operands)]
        if is_elementwise:
            return [_each(operation_of(call, results[0]), results[0], *operands.values())]
        if call.op in _REDUCTIONS and results[0].size == 1:
            return [_reduced(_REDUCTIONS[call.op], call.constant(0), operands[0]).reshape(results[0].shape)]
        if call.op in _REARRANGING:
            return _rearranged(call, operands, folder)
    return [Loose.VALUES] * len(results)


def operation_of(call: Call, result: Array) -> str:
    """What formulas call an elementwise node."""
    return result.dtype.name if "Cast" in call.op else "FMod" if call.attribute("fmod") else call.op


def _each(operation: str, result: Array, *operands: Array) -> Array:
    columns = (np.broadcast_to(each, result.shape).flat for each in operands)
    return _array([combined(operation, *row) for row in zip(result.flat, *columns, strict=True)], result.shape)


def _clipped(call: Call, operands: dict[int, Array]) -> Array:
    values, formulas = call.constant(0), operands[0]
    for position, operation in ((1, "Max"), (2, "Min")):
        if position in operands:
            values = elementwise(operation, values, call.constant(position))
            formulas = _each(operation, values, formulas, operands[position])
    return formulas


def _reduced(operation: str, values: Array, formulas: Array) -> Array:
    values, formulas = values.reshape(-1, 1), formulas.reshape(-1, 1)
    total, trace = values[0], formulas[0]
    for value, formula in zip(values[1:], formulas[1:], strict=True):
        total = elementwise(operation, total, value)
        trace = _each(operation, total, trace, formula)
    return np.asarray(trace)


def _rearranged(call: Call, operands: dict[int, Array], folder: Folder) -> list[Trace]:
    """Runs the node again on the numbers of the formulas, to see where each goes."""
    formulas, again = [formula for each in operands.values() for formula in each.flat], copy(call)
    again.inputs, first = list(call.inputs), 0
    for position, each in operands.items():
        again.inputs[position], first = np.arange(first, first + each.size).reshape(each.shape), first + each.size
    return [_array([formulas[number] for number in numbers.flat], numbers.shape) for numbers in folder.fold(again)]


def _array(formulas: list[object], shape: tuple[int, ...]) -> Array:
    return np.fromiter(formulas, object, len(formulas)).reshape(shape)


def tidy(trace: Trace) -> Trace:
    return None if isinstance(trace, np.ndarray) and not any(map(is_traced, trace.flat)) else trace


def keep_constants(call: Call) -> None:
    """A constant that a node has used without following it must be the same at any other size."""
    if call.op != "MaxUnpool" and any(isinstance(each, Indices) for each in call.inputs):
        return  # the pattern has checked that they only convert indices
    for position, trace in enumerate(call.traces):
        if position in call.followed or trace is None or (call.op, position) == ("CastLike", 1):
            continue
        if isinstance(trace, np.ndarray):
            pairs = zip(trace.flat, call.constant(position).flat, strict=True)
            call.draft.sizes.require(*(("Equal", formula, formula_of(value)) for formula, value in pairs))
        elif trace is Loose.VALUES or call.op not in _BROADCASTING:
            call.draft.sizes.require((UNTRACED, True))
