"""Makes a constant that depends on the size into a map that follows it.

One that comes from sizes and a few numbers, such as a grid of anchors, becomes a `Computed` layer. One that comes from
a stored tensor, such as a resized position embedding, becomes that tensor and the layers for the nodes after it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np

from pytiml._base.shape import Array
from pytiml._model.sizing import Formulas
from pytiml._onnx.importer.call import Call, Value
from pytiml._onnx.importer.context import Context, Loose
from pytiml._onnx.importer.flows import Dims, Flow, Pending, View, padded
from pytiml._onnx.importer.formulas import formula_of

from .steps import Step, in_order, listed, step_of, unknown, unrepeated

MAX_DEPTH = 64  # of the nodes after a stored tensor
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Min", "Max", "Pow")


class Follower:
    """`translate` gives the outputs of a node that has a map among its inputs."""

    def __init__(self, context: Context, translate: Callable[[Call], Sequence[Value]]) -> None:
        self._context, self._translate = context, translate
        self._steps: dict[str, Step] = {}  # of the constants whose trace is Loose
        self._sources: dict[str, Call] = {}  # likewise, the nodes that give them
        self._maps: dict[
            tuple[str, Dims], Flow | None
        ] = {}  # by a constant's name and the axes whose repeats are left out

    def note(self, call: Call, results: Sequence[Array]) -> None:
        """For a folded node, once its outputs have their traces."""
        for name, result in zip(call.node.output, results, strict=False):
            if isinstance(self._context.traces.get(name), Loose):
                inputs = [self._step(call, position) for position in range(len(call.inputs)) if call.given(position)]
                step = step_of(self.with_sizes(call), inputs, result) if len(results) == 1 else None
                self._steps[name] = step if step and step.dims == result.shape else unknown(result)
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
            return self._steps.get(name) or unknown(value)
        if call.traces[position] is None:
            return listed(value)
        return Step("Constant", value.shape, (), (value.dtype.name, *call.formulas(position)))

    def follow_numbers(self, call: Call) -> None:
        """Makes a map of an operand that comes from the size, such as a divisor. An argument would not follow."""
        flows = [each for each in call.inputs if isinstance(each, Flow)]
        if call.op not in _ARITHMETIC or not all(isinstance(each, Pending) for each in flows):  # as within a pattern
            return
        for position, trace in enumerate(call.traces):
            if trace is None or trace is Loose.SHAPE:
                continue
            values, step = call.constant(position), self._step(call, position)
            dims = np.broadcast_shapes(*(each.dims for each in flows))
            for axis in range(-min(values.ndim, len(dims)), 0):
                if values.shape[axis] == dims[axis] and unrepeated(step, axis % values.ndim):
                    values = values[(slice(None),) * (axis % values.ndim) + (slice(1),)]
            has_batch = values.ndim >= max(len(dims), 1) and len(values) > 1
            if not has_batch and (view := self.map_of(call, position, values)):
                call.inputs[position], call.traces[position] = view, None

    def map_of(self, call: Call, position: int, values: Array) -> View | None:
        """A constant input as a map that follows the size, if there can be one. `values` may lack its repeats."""
        if call.traces[position] is None or call.learns(position):
            return None
        constant = call.constant(position)
        rank = max(values.ndim, constant.ndim)
        wanted, whole = padded(values.shape, rank), padded(constant.shape, rank)
        repeats = tuple(axis - rank for axis in range(rank) if wanted[axis] != whole[axis])
        if any(wanted[axis] != 1 for axis in repeats) or not (values == constant).all():
            return None
        if not (flow := self._map(call, position, MAX_DEPTH, repeats)):
            return None
        view = self._context.settled(flow)
        dims = padded(view.dims, rank)[rank - values.ndim :]
        return replace(view, dims=dims) if dims == values.shape else None

    def _map(self, call: Call, position: int, depth: int, repeats: Dims = ()) -> Flow | None:
        name, step = call.node.input[position], self._step(call, position)
        if (name, repeats) not in self._maps:
            for axis in repeats:
                step = unrepeated(step, axis % len(step.dims)) or Step(None, step.dims)
            self._maps[name, repeats] = None
            with suppress(ValueError, TypeError, LookupError):  # then it holds for the size of the import alone
                self._maps[name, repeats] = self._computed(step) or (None if repeats else self._replayed(name, depth))
        return self._maps[name, repeats]

    def _computed(self, result: Step) -> View | None:
        from pytiml._layers.extended.computed import Computed

        has_one = len(result.dims) > 1 and type(result.dims[0]) is int and result.dims[0] == 1
        shape = result.dims[has_one:] or (1,)
        numbers = in_order(result if shape == result.dims else Step("Reshape", shape, [result]))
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
