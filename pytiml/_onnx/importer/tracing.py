"""Follows sizes through the nodes that are computed during the import, from a Shape to where they are used."""

from copy import copy

import numpy as np

from pytiml._base.shape import Array
from pytiml._model.sizing import ELEMENTWISE, UNTRACED

from .call import SHORT_LIST, Call
from .context import Loose, Trace
from .folding import Folder
from .formulas import combined, formula_of, is_traced
from .operators.reshaping import NEW_DIMS, measured
from .patterns.unpooling import Indices

_REARRANGING = frozenset({*NEW_DIMS, "Expand", "Gather", "Slice", "Transpose"})  # their first input
_BROADCASTING = frozenset({"Add", "Sub", "Mul", "Div", "Sum"})


def trace_of_measure(call: Call, result: Array) -> Trace:
    """For Shape and Size."""
    if isinstance(call.traces[0], Loose):
        return Loose.VALUES
    return _array([formula_of(size) for size in measured(call)], result.shape)


def trace_of_folded(call: Call, result: Array, folder: Folder) -> Trace:
    traces = call.traces[:1] if call.op == "CastLike" else call.traces
    if all(trace is None for trace in traces):
        return None
    is_elementwise = call.op in ELEMENTWISE or call.op in ("Mod", "Cast", "CastLike")
    # The values come from the first so many inputs. The others say where they go.
    count = len(traces) if is_elementwise or call.op == "Concat" else int(call.op != "ConstantOfShape")
    if (is_elementwise or call.op in (*NEW_DIMS, "ConstantOfShape", "Expand")) and all(
        trace is None or trace is Loose.SHAPE for trace in traces[:count]
    ):
        return Loose.SHAPE
    is_placed = all(trace is None for trace in traces[count:]) and not any(isinstance(each, Loose) for each in traces)
    if not is_placed or max(result.size, *(call.constant(i).size for i in range(count))) > SHORT_LIST:
        return Loose.VALUES
    operands = [_array(call.formulas(i), call.dims(i)) for i in range(count)]
    if is_elementwise:
        operation = result.dtype.name if "Cast" in call.op else "FMod" if call.attribute("fmod") else call.op
        columns = (np.broadcast_to(each, result.shape).flat for each in operands)
        return _array([combined(operation, *row) for row in zip(result.flat, *columns, strict=True)], result.shape)
    if call.op == "ReduceProd" and result.size == 1:
        product, formula = result.dtype.type(1), 1
        for value, factor in zip(call.constant(0).flat, operands[0].flat, strict=True):
            product *= value
            formula = combined("Mul", product, formula, factor)
        return _array([formula], result.shape)
    return _rearranged(call, operands, folder) if call.op in (*_REARRANGING, "Concat") else Loose.VALUES


def _rearranged(call: Call, operands: list[Array], folder: Folder) -> Trace:
    """Runs the node again on the numbers of the formulas, to see where each goes."""
    formulas, again = [formula for each in operands for formula in each.flat], copy(call)
    again.inputs, first = list(call.inputs), 0
    for position, each in enumerate(operands):
        again.inputs[position], first = np.arange(first, first + each.size).reshape(each.shape), first + each.size
    numbers = np.asarray(folder.operators[call.op](again))
    return _array([formulas[number] for number in numbers.flat], numbers.shape)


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
