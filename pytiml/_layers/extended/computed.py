"""A map that is worked out when the network is built, such as the grid of a detector's anchors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytiml._base import checks
from pytiml._base.arithmetic import elementwise
from pytiml._base.shape import Array, Shape
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.views import View
from pytiml._layers.base import AnyOrder, Node

MAX_STEPS = 1 << 10
MAX_VALUES = 1 << 25  # of all steps together
MAX_RANK = MAX_OPERANDS = 32  # of one step


def _listed(values: Any) -> tuple[Any, ...]:
    if isinstance(values, str | dict):
        raise TypeError("a list")
    return tuple(values)


def _steps(given: Any) -> tuple[Any, ...]:
    wording = f"from 1 to {MAX_STEPS} steps (operation, shape, numbers of earlier steps, arguments)"
    try:
        steps = tuple((name, *map(_listed, (shape, inputs, rest))) for name, shape, inputs, rest in given)
    except (TypeError, ValueError):
        raise TypeError(wording) from None
    is_sound = 1 <= len(steps) <= MAX_STEPS and all(
        isinstance(name, str)
        and len(shape) <= MAX_RANK
        and all(type(size) is int and size >= 0 for size in shape)
        and all(type(each) is int and 0 <= each < number for each in inputs)
        and all(type(each) in (bool, int, float) for each in arguments[name == "Constant" :])
        and (name != "Constant" or (arguments and isinstance(arguments[0], str)))
        for number, (name, shape, inputs, arguments) in enumerate(steps)
    )
    if not is_sound:
        raise ValueError(wording)
    return steps


class Computed(AnyOrder):
    """Gives a fixed map that `steps` work out. An import has one where its file computes a map from the input's size.

    A step is (operation, shape, inputs, arguments), and docs/reference/file-format.md lists the operations.
    """

    steps: Sequence[Any]

    _takes_inputs = False
    _checks = {"steps": _steps}

    def _validate(self) -> None:
        if (count := sum(math.prod(shape) for _, shape, _, _ in self.steps)) > MAX_VALUES:
            raise ValueError(f"its steps make {count:,} values, and the limit is {MAX_VALUES:,}")

    def _shape(self, node: Node) -> Shape:
        values = evaluated(self.steps)
        if not values.size or not values.ndim:
            raise ValueError(f"its last step must give a map, but has the shape {values.shape}")
        if not checks.fits_float32(max(-float(values.min()), float(values.max()))):
            raise ValueError("its values must be finite in float32")
        return Shape.of(values.shape)

    def _flops(self, node: Node) -> int:
        return 0

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        table = builder.table(node.shape.size, builder.build.dtype, _flat, self.steps)
        return View.dense(Map(table, Shape(node.shape.size), shared=True), node.shape.public)


def _flat(steps: Sequence[Any]) -> Array:
    return evaluated(steps).ravel()


def evaluated(steps: Sequence[Any]) -> Array:
    return results_of(steps)[-1]


def results_of(steps: Sequence[Any]) -> list[Array]:
    results: list[Array] = []
    for operation, shape, inputs, arguments in steps:
        try:
            with np.errstate(all="ignore"):
                result = _step(operation, shape, [results[each] for each in inputs], *arguments)
            if result.shape != shape:
                raise ValueError(f"it gives the shape {result.shape}, and not {shape}")
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise ValueError(f"step {len(results)}, {operation}: {error}") from None
        results.append(result)
    return results


def _step(operation: str, shape: tuple[int, ...], inputs: list[Array], *arguments: Any) -> Array:
    """Nothing is made that is larger than `shape`."""
    match operation:
        case "Constant":
            return elementwise(arguments[0], np.array(arguments[1:]).reshape(shape))
        case "Range":
            start, delta = inputs
            return np.asarray(start.reshape(()) + np.arange(math.prod(shape), dtype=start.dtype) * delta.reshape(()))
        case "Reshape":
            return inputs[0].reshape(shape)
        case "Expand":
            return np.broadcast_to(inputs[0], shape)
        case "Transpose":
            return inputs[0].transpose(arguments)
        case "Concat":
            return np.concatenate(inputs, arguments[0], out=np.empty(shape, inputs[0].dtype))
        case "Gather":
            return np.take(inputs[0], inputs[1], arguments[0], out=np.empty(shape, inputs[0].dtype))
        case "CumSum":
            return np.broadcast_to(inputs[0], shape).cumsum(arguments[0], inputs[0].dtype)
    if len(inputs) > MAX_OPERANDS:
        raise ValueError(f"it may have {MAX_OPERANDS} inputs at most, but has {len(inputs):,}")
    return elementwise(operation, *(np.broadcast_to(each, shape) for each in inputs))
