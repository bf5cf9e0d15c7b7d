"""Makes a constant that depends on the size into a map that follows it.

One that comes from sizes and a few numbers, such as a grid of anchors, becomes a `Computed` layer. One that comes from
a stored tensor, such as a resized position embedding, becomes that tensor and the layers for the nodes after it.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytiml._base.arithmetic import ELEMENTWISE
from pytiml._base.shape import Array
from pytiml._model.sizing import UNTRACED, Formula, Formulas
from pytiml._onnx.importer.call import Call, Value
from pytiml._onnx.importer.context import Context, Loose
from pytiml._onnx.importer.flows import Dims, Flow, View
from pytiml._onnx.importer.formulas import computed, formula_of, is_traced, traced
from pytiml._onnx.importer.operators.reshaping import NEW_DIMS, broadcast_dims, permutation, slices

from .tracing import operation_of

MAX_LISTED = 1 << 10  # values that a step holds as text
MAX_DEPTH = 64  # of the nodes after a stored tensor
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Min", "Max", "Pow")


@dataclass(frozen=True, eq=False)
class Step:
    """As in a `Computed` layer, with formulas. Without an operation, only its shape is known."""

    operation: str | None
    dims: Dims
    inputs: Sequence["Step"] = ()
    arguments: Sequence[Formula] = ()


class Follower:
    """`translate` gives the outputs of a node that has a map among its inputs."""

    def __init__(self, context: Context, translate: Callable[[Call], Sequence[Value]]) -> None:
        self._context, self._translate = context, translate
        self._steps: dict[str, Step] = {}  # of the constants whose trace is Loose
        self._sources: dict[str, Call] = {}  # likewise, the nodes that give them
        self._maps: dict[str, Flow | None] = {}

    def note(self, call: Call, results: Sequence[Array]) -> None:
        """For a folded node, once its outputs have their traces."""
        for name, result in zip(call.node.output, results, strict=False):
            if isinstance(self._context.traces.get(name), Loose):
                inputs = [self._step(call, position) for position in range(len(call.inputs)) if call.given(position)]
                step = _step_of(self.with_sizes(call), inputs, result) if len(results) == 1 else None
                self._steps[name] = step if step and step.dims == result.shape else _unknown(result)
                self._sources[name] = call

    def with_sizes(self, call: Call) -> Call:
        """The same node, with formulas in the shape of its first input."""
        if not call.inputs or not isinstance(call.traces[0], Loose):
            return call
        call = copy(call)
        call.inputs = [Flow(self._step(call, 0).dims), *call.inputs[1:]]
        return call

    def _step(self, call: Call, position: int) -> Step:
        value, name = call.inputs[position], call.node.input[position]
        if not isinstance(value, np.ndarray):
            return Step(None, ())
        if isinstance(call.traces[position], Loose):
            return self._steps.get(name) or _unknown(value)
        if value.size > MAX_LISTED or value.dtype.kind not in "biuf" or not np.isfinite(value).all():
            return Step(None, value.shape)
        numbers = value.ravel().tolist() if call.traces[position] is None else call.formulas(position)
        return Step("Constant", value.shape, (), (value.dtype.name, *numbers))

    def follow_numbers(self, call: Call) -> None:
        """Makes a map of an operand that comes from the size, such as a divisor. As an argument, it would not follow."""
        for position, trace in enumerate(call.traces if call.op in _ARITHMETIC else ()):
            if trace is None or trace is Loose.SHAPE:
                continue
            values, rank = call.constant(position), max(len(call.dims(each)) for each in range(len(call.inputs)))
            has_batch = values.ndim == rank > 0 and len(values) > 1
            if not has_batch and (view := self.map_of(call, position, values)):
                call.inputs[position], call.traces[position] = view, None

    def map_of(self, call: Call, position: int, values: Array) -> View | None:
        """A constant input as a map that follows the size, if there can be one. `values` is how the node sees it."""
        constant = call.constant(position)
        if call.traces[position] is None or call.learns(position):
            return None
        if values.size != constant.size or not np.array_equal(values.reshape(constant.shape), constant):
            return None
        if not (flow := self._map(call, position, MAX_DEPTH)):
            return None
        view = self._context.settled(flow)
        added = values.ndim - len(view.dims)
        dims = (1,) * added + view.dims[max(-added, 0) :]
        return replace(view, dims=dims) if dims == values.shape else None

    def _map(self, call: Call, position: int, depth: int) -> Flow | None:
        name = call.node.input[position]
        if name not in self._maps:
            self._maps[name] = None
            with suppress(ValueError, TypeError, LookupError):  # then it holds for the size of the import alone
                self._maps[name] = self._computed(self._step(call, position)) or self._replayed(name, depth)
        return self._maps[name]

    def _computed(self, result: Step) -> View | None:
        from pytiml._layers.extended.computed import Computed

        has_one = len(result.dims) > 1 and type(result.dims[0]) is int and result.dims[0] == 1
        shape = result.dims[has_one:] or (1,)
        numbers = _in_order(result if shape == result.dims else Step("Reshape", shape, [result]))
        if not all(step.operation for step in numbers):
            return None
        formulas = [
            [
                step.operation,
                list(map(formula_of, step.dims)),
                [numbers[each] for each in step.inputs],
                [*step.arguments],
            ]
            for step in numbers
        ]
        draft = self._context.draft
        key = draft.add(Computed(Formulas(draft.shapes).steps(formulas)), [], None, shape)
        draft.sizes.followers[key] = {"steps": formulas}
        return View(result.dims, key, None)

    def _replayed(self, name: str, depth: int) -> Flow | None:
        """Translates the node that gave a constant once more, on maps."""
        if name not in self._sources or not depth:
            return None
        call = copy(self._sources[name])
        call.inputs, call.traces, call.followed = list(call.inputs), list(call.traces), set()
        call.unread = {each.name for each in call.node.attribute}
        for position, trace in enumerate(call.traces):
            values = call.inputs[position]
            if (
                isinstance(values, np.ndarray)
                and values.dtype.kind == "f"
                and (isinstance(trace, Loose) or not position)
            ):
                flow = call.constant_map(position, values) if trace is None else self._map(call, position, depth - 1)
                if not flow:
                    return None
                call.inputs[position], call.traces[position] = flow, None
        result = self._translate(call)[list(call.node.output).index(name)]
        return result if isinstance(result, Flow) else None


def _unknown(values: Array) -> Step:
    return Step(None, tuple(traced(size, (UNTRACED, size)) for size in values.shape))


def _in_order(result: Step) -> dict[Step, int]:
    """The steps that lead to a result, each numbered after its inputs."""
    numbers: dict[Step, int] = {}
    waiting = [result]
    while waiting:
        if missing := [each for each in waiting[-1].inputs if each not in numbers]:
            waiting += reversed(missing)
        else:
            numbers.setdefault(waiting.pop(), len(numbers))
    return numbers


def _step_of(call: Call, inputs: list[Step], result: Array) -> Step | None:
    op, x = call.op, inputs[0]
    if op in ELEMENTWISE or "Cast" in op:
        operands = inputs[:1] if "Cast" in op else inputs
        return Step(operation_of(call, result), broadcast_dims(*(each.dims for each in operands)), operands)
    if op in NEW_DIMS:
        return Step("Reshape", NEW_DIMS[op](call), [x])
    match op:
        case "ConstantOfShape" if not isinstance(call.traces[0], Loose):
            value = np.asarray(call.attribute("value", np.float32(0)))
            fill = Step("Constant" if np.isfinite(value).all() else None, (), (), (value.dtype.name, value.item()))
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
