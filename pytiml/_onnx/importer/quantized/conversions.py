"""QuantizeLinear and DequantizeLinear, and the operators that work on the bytes between them."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
import onnx

from pytiml._base.shape import Array
from pytiml._ir.grids import Grid
from pytiml._layers.extended.rearranging import Identity
from pytiml._layers.int8.description import LEAST_SCALE, MOST_SCALE, Int8
from pytiml._onnx.importer.call import Call, Value
from pytiml._onnx.importer.flows import Codes, Pending, UnsupportedError
from pytiml._onnx.importer.operators.scaling import affine
from pytiml._onnx.importer.reading import MOVING

BYTES = (np.dtype(np.uint8), np.dtype(np.int8))
_ON_BYTES = MOVING | {"Clip", "Max", "MaxPool", "Min", "Pad", "ReduceMax", "ReduceMin", "Resize"}


def translate(call: Call, in_float: Callable[[Call], Sequence[Value]]) -> Sequence[Value]:
    """For a node that converts a map, or reads one of bytes."""
    if call.op in _CONVERSIONS:
        return [_CONVERSIONS[call.op](call)]
    first = next(each for each in call.inputs if isinstance(each, Codes))
    if call.op not in _ON_BYTES:
        raise UnsupportedError("the operator is not supported on bytes")
    if call.op == "Resize" and call.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise UnsupportedError("tf_crop_and_resize is not supported on bytes")
    # These operators do the same to the bytes as to their values on any one grid.
    twin = _with_filling(call, first) if call.op == "Pad" and not call.given(2) else copy(call)
    twin.inputs = [_as_values(call, each, first) for each in twin.inputs]
    return [_codes(call, y, first.grid, first.dtype) if isinstance(y, Pending) else y for y in in_float(twin)]


def _with_filling(call: Call, x: Codes) -> Call:
    """A Pad's default is the byte 0, and not the value 0."""
    twin, name = copy(call), f"{call.node.output[0]}/filling"
    twin.node = onnx.NodeProto()
    twin.node.CopyFrom(call.node)
    twin.node.input[2:] = [name, *call.node.input[3:]]
    twin.inputs = [*call.inputs[:2], np.zeros((), x.dtype), *call.inputs[3:]]
    twin.traces = [*call.traces[:2], None, *call.traces[3:]]
    return twin


def _as_values(call: Call, x: Value, like: Codes) -> Value:
    if isinstance(x, np.ndarray) and x.dtype == like.dtype:
        return np.asarray(like.grid.values(x.astype(np.int16) - np.iinfo(x.dtype).min))
    return _read_on(call, x, like.grid) if isinstance(x, Codes) else x


# Maps


def _quantize(call: Call) -> Codes:
    dtype = _type_of_codes(call)
    if dtype not in BYTES:
        raise UnsupportedError(f"it rounds a map to {dtype}, and only int8 and uint8 are supported")
    return _codes(call, call.flow(), _grid(call, dtype), dtype)


def _dequantize(call: Call) -> Pending:
    if isinstance(x := call.inputs[0], Codes):
        return _read_on(call, x, _grid(call, x.dtype))
    scale, zero_point = _numbers(call)  # it reads an input of whole numbers, which the network takes as floats
    y = affine(call, call.flow(), scale, -zero_point * scale)
    dtype = call.constant(2).dtype if call.given(2) else call.context.model.pixel_type
    return _rounded(call, y, _grid(call, dtype)) if dtype in BYTES else y


def _dynamic(call: Call) -> Value:
    raise UnsupportedError("dynamic quantisation is not supported, so quantise the float model with fixed scales")


def _codes(call: Call, x: Pending, grid: Grid, dtype: np.dtype[Any]) -> Codes:
    return Codes(x.dims, _rounded(call, x, grid), grid, dtype, origin=call.title)


def _rounded(call: Call, x: Pending, grid: Grid) -> Pending:
    return call.pointwise(Identity(int8=Int8(output=grid)), x)


def _read_on(call: Call, x: Codes, grid: Grid) -> Pending:
    """What the bytes stand for on that grid."""
    if grid == x.grid:
        return x.values
    shift = (x.grid.zero_point - grid.zero_point) * grid.scale
    return _rounded(call, affine(call, x.values, grid.scale / x.grid.scale, shift), grid)


def _grid(call: Call, dtype: np.dtype[Any]) -> Grid:
    scale, zero_point = _numbers(call)
    if call.given(2) and call.constant(2).dtype != dtype:
        raise ValueError(f"its zero point is {call.constant(2).dtype}, and its bytes are {dtype}")
    if not LEAST_SCALE <= scale <= MOST_SCALE:
        raise ValueError(f"its scale {call.node.input[1]!r} is {scale:g}, outside {LEAST_SCALE:g} to {MOST_SCALE:g}")
    return Grid(scale, zero_point - np.iinfo(dtype).min)


def _numbers(call: Call) -> tuple[float, int]:
    """A map's scale and zero point."""
    scales = _scales(call)
    if scales.size > 1:
        raise UnsupportedError(f"it has {scales.size} scales for a map, and only weights may have several")
    if not _is_float32(call):
        raise UnsupportedError("it converts a map in another precision than float32")
    call.ignore("axis", "block_size")
    return float(scales.item()), int(call.number(2, 0))


_CONVERSIONS: dict[str, Callable[[Call], Value]] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic,
}

# Constants


def folded(call: Call) -> Array | None:
    """A constant's conversion. None leaves blocks, short floats and the like to onnx's evaluator."""
    if call.attribute("block_size"):
        return None
    x, scales = call.constant(0), _scales(call)
    dtype = _type_of_codes(call) if call.op == "QuantizeLinear" else x.dtype
    if dtype.kind not in "iu" or not _is_float32(call):
        return None
    shape, axis = [1] * x.ndim, call.attribute("axis", 1)
    zero_points = call.constant(2) if call.given(2) else np.zeros(scales.shape, dtype)
    if scales.size > 1:
        shape[call.axis(axis, x.ndim)] = x.shape[axis]
    if {scales.size, zero_points.size} != {np.prod(shape)}:
        raise ValueError(f"its {scales.size} scales and {zero_points.size} zero points do not fit the shape {x.shape}")
    scales, zero_points = scales.reshape(shape), zero_points.reshape(shape).astype(np.float32)
    if call.op == "QuantizeLinear":
        return np.asarray(np.clip(np.rint(x / scales) + zero_points, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
    values = x.astype(np.float32)
    if zero_points.any():
        values -= zero_points
    values *= scales
    return values


# Both


def _scales(call: Call) -> Array:
    scales = call.constant(1)
    if (wrong := scales[~(np.isfinite(scales) & (scales > 0))]).size:
        raise ValueError(f"its scale {call.node.input[1]!r} must be positive and finite, but has {float(wrong[0]):g}")
    return scales


def _type_of_codes(call: Call) -> np.dtype[Any]:
    """What a QuantizeLinear gives."""
    call.ignore("saturate")  # it concerns 8-bit floats
    named = call.attribute("output_dtype") or onnx.TensorProto.UINT8
    return call.constant(2).dtype if call.given(2) else onnx.helper.tensor_dtype_to_np_dtype(named)


def _is_float32(call: Call) -> bool:
    precision = call.attribute("precision" if call.op == "QuantizeLinear" else "output_dtype", 0)
    return call.constant(1).dtype == np.float32 and precision in (0, onnx.TensorProto.FLOAT)
