"""Computes the nodes whose inputs are all constants, such as an exporter's arithmetic on shapes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx

from pytiml._base.shape import Array
from pytiml._model.sizing import ELEMENTWISE

from .call import Call
from .operators.reshaping import NEW_DIMS, permutation, slices

SPARE_VALUES = 1 << 25  # that folding may compute besides a few copies of the weights


class Folder:
    """It counts the values that it makes, so that a small file cannot fill the memory."""

    def __init__(self, weights: int) -> None:
        self._allowance = SPARE_VALUES + 4 * weights
        self.operators: dict[str, Callable[[Call], Any]] = {
            **{op: partial(self._elementwise, function) for op, function in ELEMENTWISE.items()},
            **dict.fromkeys(NEW_DIMS, self._reshape),
            "Cast": self._cast,
            "CastLike": self._cast,
            "Concat": self._concat,
            "Constant": _constant,
            "ConstantOfShape": _constant_of_shape,
            "Expand": _expand,
            "Gather": self._gather,
            "Mod": lambda call: self._elementwise(np.fmod if call.attribute("fmod") else np.mod, call),
            "Range": self._range,
            "ReduceProd": self._product,
            "Slice": lambda call: call.constant(0)[slices(call)],
            "Transpose": lambda call: call.constant(0).transpose(permutation(call)),
        }

    def _spend(self, values: int) -> None:
        if values > self._allowance:
            raise ValueError(f"it makes a constant of {values:,} values, which is beyond the limit")
        self._allowance -= values

    def _elementwise(self, function: Callable[..., Any], call: Call) -> Any:
        operands = _operands(call)
        if isinstance(function, np.ufunc) and len(operands) != function.nin:  # one more would be written to
            raise ValueError(f"it takes {function.nin} inputs, but has {len(operands)}")
        self._spend(math.prod(np.broadcast_shapes(*(each.shape for each in operands))))
        return function(*operands)

    def _reshape(self, call: Call) -> Array:
        values = call.constant(0)
        if any(values.strides) and not values.flags.c_contiguous:
            self._spend(values.size)
        return values.reshape(NEW_DIMS[call.op](call))

    def _cast(self, call: Call) -> Array:
        values, dtype = call.constant(0), cast_type(call)
        self._spend(values.size)
        return values.astype(dtype)

    def _concat(self, call: Call) -> Array:
        self._spend(sum(each.size for each in _operands(call)))
        return np.concatenate(_operands(call), call.attribute("axis"))

    def _gather(self, call: Call) -> Any:
        (values, indices), axis = _operands(call), call.attribute("axis", 0)
        self._spend(values.size + indices.size * max(values.size // values.shape[axis], 1))
        return np.take(values, indices, axis)

    def _range(self, call: Call) -> Array:
        start, end, step = (each.item() for each in _operands(call))
        self._spend(max(math.ceil((end - start) / step), 0))
        return np.arange(start, end, step, dtype=call.constant(0).dtype)

    def _product(self, call: Call) -> Any:
        values, axes = call.constant(0), tuple(call.integers(1, "axes") or ())
        self._spend(values.size)
        call.attribute("noop_with_empty_axes", 0, among=[0])
        return values.prod(axes or None, keepdims=bool(call.attribute("keepdims", 1)))


def cast_type(call: Call) -> np.dtype[Any]:
    call.ignore("saturate", "round_mode")  # they concern 8-bit floats, which the next lines refuse
    if call.op == "Cast":
        dtype = onnx.helper.tensor_dtype_to_np_dtype(call.attribute("to"))
    else:
        like = call.inputs[1]
        dtype = like.dtype if isinstance(like, np.ndarray) else np.dtype(call.context.model.dtype)
    if dtype.kind not in "biuf" or (dtype.kind == "f" and dtype.itemsize == 1):
        raise ValueError(f"it casts to {dtype}")
    return dtype


def _operands(call: Call) -> list[Array]:
    return [call.constant(position) for position in range(len(call.inputs))]


def _constant(call: Call) -> Any:
    types = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}
    for name, dtype in {"value": None, **types}.items():
        if call.has(name):
            return np.asarray(call.attribute(name), dtype)
    raise ValueError("it holds no dense numbers")


def _constant_of_shape(call: Call) -> Array:
    value = np.asarray(call.attribute("value", np.float32(0)))
    return np.broadcast_to(value.reshape(()), call.integers(0) or ())


def _expand(call: Call) -> Array:
    return np.broadcast_to(call.constant(0), np.broadcast_shapes(call.dims(), tuple(call.integers(1) or ())))
