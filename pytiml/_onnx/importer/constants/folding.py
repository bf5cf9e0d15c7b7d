"""Computes the nodes whose inputs are all constants.

An exporter's arithmetic on shapes comes by the hundred, and is done here: onnx's evaluator takes longer to load than
most imports take, and it would copy the weights that these operators only view. The evaluator does all the rest.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pytiml._base.arithmetic import ELEMENTWISE, elementwise
from pytiml._base.shape import Array
from pytiml._onnx.importer.call import Call
from pytiml._onnx.importer.operators.reshaping import NEW_DIMS, permutation, slices

from . import evaluating

SPARE_VALUES = 1 << 25  # that folding may compute besides a few copies of the weights


class Folder:
    """It counts the values that it makes, so that a small file can neither fill the memory nor take long."""

    def __init__(self, weights: int) -> None:
        self._allowance = SPARE_VALUES + 4 * weights
        self._operators: dict[str, Callable[[Call], Any]] = {
            **dict.fromkeys(evaluating.OPERATORS, self._evaluate),
            **dict.fromkeys(ELEMENTWISE - {"FMod"}, self._elementwise),
            **dict.fromkeys(NEW_DIMS, self._reshape),
            "Cast": self._cast,
            "CastLike": self._cast,
            "Concat": self._concat,
            "Constant": self._constant,
            "ConstantOfShape": _constant_of_shape,
            "DequantizeLinear": self._convert,
            "Expand": _expand,
            "Gather": self._gather,
            "QuantizeLinear": self._convert,
            "Range": self._range,
            "Slice": lambda call: call.constant(0)[slices(call)],
            "Transpose": lambda call: call.constant(0).transpose(permutation(call)),
        }

    def __contains__(self, op: str) -> bool:
        return op in self._operators

    def fold(self, call: Call) -> tuple[Array, ...]:
        results = self._operators[call.op](call)
        return results if isinstance(results, tuple) else (np.asarray(results),)

    def _spend(self, values: int) -> None:
        if values > self._allowance:
            raise ValueError(f"it computes {values:,} constant values, which is beyond the limit")
        self._allowance -= values

    def _evaluate(self, call: Call) -> tuple[Array, ...]:
        self._spend(evaluating.cost_of(call))
        return evaluating.evaluated(call)

    def _elementwise(self, call: Call) -> Array:
        operands = _operands(call)
        self._spend(math.prod(np.broadcast_shapes(*(each.shape for each in operands))))
        return elementwise("FMod" if call.op == "Mod" and call.attribute("fmod") else call.op, *operands)

    def _reshape(self, call: Call) -> Array:
        values = call.constant(0)
        if any(values.strides) and not values.flags.c_contiguous:
            self._spend(values.size)
        return values.reshape(NEW_DIMS[call.op](call))

    def _cast(self, call: Call) -> Any:
        values, dtype = call.constant(0), call.cast_type()
        if dtype.kind not in "biuf" or (dtype.kind == "f" and dtype.itemsize == 1):  # NumPy's rules do not hold
            return self._evaluate(call)
        self._spend(values.size)
        return values.astype(dtype)

    def _concat(self, call: Call) -> Array:
        self._spend(sum(each.size for each in _operands(call)))
        return np.concatenate(_operands(call), call.attribute("axis"))

    def _constant(self, call: Call) -> Array:
        """Some exporters keep their weights in these nodes."""
        types = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}
        for name, dtype in {"value": None, **types}.items():
            if call.has(name):
                values = np.asarray(call.attribute(name), dtype)
                self._allowance += 4 * values.size
                return values
        raise ValueError("it holds no dense numbers")

    def _convert(self, call: Call) -> Any:
        from pytiml._onnx.importer.quantized.conversions import folded

        self._spend(call.constant(0).size)
        return self._evaluate(call) if (values := folded(call)) is None else values

    def _gather(self, call: Call) -> Any:
        (values, indices), axis = _operands(call), call.attribute("axis", 0)
        self._spend(values.size + indices.size * max(values.size // values.shape[axis], 1))
        return np.take(values, indices, axis)

    def _range(self, call: Call) -> Array:
        start, end, step = (each.item() for each in _operands(call))
        self._spend(max(math.ceil((end - start) / step), 0))
        return np.arange(start, end, step, dtype=call.constant(0).dtype)


def _operands(call: Call) -> list[Array]:
    return [call.constant(position) for position in range(len(call.inputs))]


def _constant_of_shape(call: Call) -> Array:
    value = np.asarray(call.attribute("value", np.float32(0)))
    return np.broadcast_to(value.reshape(()), call.integers(0) or ())


def _expand(call: Call) -> Array:
    return np.broadcast_to(call.constant(0), np.broadcast_shapes(call.dims(), tuple(call.integers(1) or ())))
