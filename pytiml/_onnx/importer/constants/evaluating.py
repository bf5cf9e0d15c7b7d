"""Asks onnx what a node gives: its shapes by inference, and on constants, its values by the reference evaluator."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from pytiml._base.shape import Array
from pytiml._onnx.importer.call import SHORT_LIST, Call
from pytiml._onnx.importer.flows import Dims, Flow
from pytiml._onnx.importer.reading import DEFAULT_DOMAINS

PYTHON_TURN = 16  # values that NumPy computes in the time that the evaluator takes for one turn of a loop
PRODUCTS = 256  # multiplications of a matrix product that take as long as one value


class Inferred(NamedTuple):
    element_type: int
    dims: Dims | None  # None where it depends on values


def inferred(call: Call) -> list[Inferred]:
    """For each output. It also checks the node against the operator's schema."""
    model, types, data = call.context.model, {}, {}
    for name, value in zip(call.node.input, call.inputs, strict=True):
        if isinstance(value, Flow):
            dtype, dims = np.dtype(model.dtype), value.dims
        elif value is not None:
            dtype, dims = value.dtype, value.shape
            if value.size <= SHORT_LIST:
                data[name] = onnx.numpy_helper.from_array(value, name)
        else:
            continue
        types[name] = onnx.helper.make_tensor_type_proto(
            onnx.helper.np_dtype_to_tensor_dtype(dtype), list(map(int, dims))
        )
    try:
        schema = onnx.defs.get_schema(call.op, _opset(call))
        opsets = [onnx.helper.make_opsetid("", _opset(call))]
        found = onnx.shape_inference.infer_node_outputs(schema, call.node, types, data, opset_imports=opsets)
    except Exception as error:  # onnx's errors share no base class
        raise ValueError(f"it is malformed ({first_line(error)})") from None
    tensors = (found.get(name, onnx.TypeProto()).tensor_type for name in call.node.output)
    return [Inferred(each.elem_type, _dims(each)) for each in tensors]


def gives_indices(call: Call) -> list[bool]:
    """For each output, whether the operator's schema allows it no floats."""
    is_known = call.node.domain in DEFAULT_DOMAINS and isinstance(call.op, str) and onnx.defs.has(call.op, _opset(call))
    outputs = onnx.defs.get_schema(call.op, _opset(call)).outputs if is_known else []
    return [i < len(outputs) and "tensor(float)" not in outputs[i].types for i in range(len(call.node.output))]


def _dims(tensor: onnx.TypeProto.Tensor) -> Dims | None:
    is_known = tensor.HasField("shape") and all(each.HasField("dim_value") for each in tensor.shape.dim)
    dims = tuple(each.dim_value for each in tensor.shape.dim)
    return dims if is_known and min(dims, default=0) >= 0 else None


def _opset(call: Call) -> int:
    return min(call.context.model.opset, onnx.defs.onnx_opset_version())


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]


def cost_of(call: Call) -> int:
    """A bound on the memory and the time that evaluating takes, in values."""
    inputs = [each for each in call.inputs if isinstance(each, np.ndarray)]
    if any(each.dtype.kind == "O" for each in inputs):
        raise ValueError("it works on text")
    outputs = [each.dims for each, name in zip(inferred(call), call.node.output, strict=True) if name]
    read = sum(each.size for each in inputs)
    if call.op in _SELECTING:
        return read * (4 + inputs[0].ndim)
    if None in outputs:
        raise ValueError("the size of its result is not known beforehand")
    sizes = [dims for dims in outputs if dims is not None]
    # An empty axis must not hide the others, which the evaluator may loop over.
    values = max(read, sum(math.prod(max(size, 1) for size in dims) for dims in sizes))
    return values + OPERATORS[call.op](call, values, sizes[0])


def evaluated(call: Call) -> tuple[Array, ...]:
    from onnx.reference import ReferenceEvaluator  # here, since it loads every operator

    call.ignore(*call.unread)
    feeds = {name: value for name, value in zip(call.node.input, call.inputs, strict=True) if name}
    node = onnx.NodeProto()
    node.CopyFrom(call.node)
    node.domain = ""
    try:
        results = ReferenceEvaluator(node, opsets={"": _opset(call)}).run(None, feeds)
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"onnx cannot compute it ({first_line(error)})") from None
    return tuple(map(np.asarray, results))


# What operators cost besides the values that they read or write


def _product(call: Call, values: int, dims: Dims) -> int:
    depth = max(call.dims(0)[-2:]) if call.op == "Gemm" else call.dims(0)[-1]
    return math.prod(dims) * depth // (PRODUCTS if call.constant(0).dtype.kind == "f" else 1)


def _einsum(call: Call, values: int, dims: Dims) -> int:
    """A loop for each letter, and for each axis under an ellipsis."""
    lengths: dict[str | int, int] = {}
    for position, term in enumerate(call.attribute("equation").replace(" ", "").split("->")[0].split(",")):
        shape, (before, after, *_) = call.dims(position), (*re.split(r"\.+", term), "")
        labels: Sequence[str | int] = [*before, *range(len(before) + len(after) - len(shape), 0), *after]
        lengths |= {label: max(size, lengths.get(label, 1)) for label, size in zip(labels, shape, strict=True)}
    return math.prod(lengths.values()) // PYTHON_TURN


def _resize(call: Call, values: int, dims: Dims) -> int:
    """It goes axis by axis, with up to four taps."""
    return 4 * math.prod(map(max, call.dims(), dims)) + 8 * PYTHON_TURN * sum(dims)


def _windows(call: Call, values: int, dims: Dims) -> int:
    """They pad the map, dilate the kernel, and loop over the windows."""
    is_pool = "Pool" in call.op
    kernel = call.attribute("kernel_shape", ()) if is_pool else call.dims(1)[2:]
    taps = math.prod(kernel) * math.prod(call.attribute("dilations") or ())
    margin = sum(map(abs, call.attribute("pads") or ()))
    padded = math.prod(call.dims()[:2]) * math.prod(size + margin for size in call.dims()[2:])
    if call.op == "Conv":
        return padded + taps * (
            call.dims()[1] * math.prod(dims) // max(min(dims[1], PRODUCTS), 1) + call.constant(1).size
        )
    return PYTHON_TURN * (padded + values) * taps * (1 if is_pool else dims[1])


def _padding(call: Call, values: int, dims: Dims) -> int:
    """It may pad far, and then crop."""
    return (
        math.prod(size + int(abs(call.constant(1)).sum()) for size in call.dims()) if call.constant(1).min() < 0 else 0
    )


_SELECTING = ("Compress", "NonZero", "Unique")  # only the size of their input bounds that of their result
_VECTORISED = """
    Acos Acosh ArgMax ArgMin Asin Asinh Atan Atanh BatchNormalization BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor BlackmanWindow Cast CastLike Celu Clip Cosh CumProd CumSum DepthToSpace DequantizeLinear
    DynamicQuantizeLinear Elu Expm1 EyeLike GlobalAveragePool GlobalMaxPool GroupNormalization HammingWindow HannWindow
    HardSigmoid HardSwish Hardmax InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Log1p LogSoftmax
    LpNormalization Mean MeanVarianceNormalization Mish OneHot PRelu QuantizeLinear RMSNormalization ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Selu Shrink
    Sigmoid Sign Sinh Softmax Softplus Softsign SpaceToDepth Split Sum Swish Tan Tanh ThresholdedRelu Tile TopK Trilu
    Xor
"""
_LOOPING = "AffineGrid Erf GatherElements GatherND Gelu ReverseSequence ScatterElements ScatterND"

# Not among them: random numbers, loops, sequences, text, and whatever has a cost that is not bounded here.
OPERATORS: dict[str, Callable[[Call, int, Dims], int]] = {
    **dict.fromkeys((*_VECTORISED.split(), *_SELECTING), lambda call, values, dims: 0),
    **dict.fromkeys(_LOOPING.split(), lambda call, values, dims: PYTHON_TURN * values),
    **dict.fromkeys(("Gemm", "MatMul", "MatMulInteger"), _product),
    **dict.fromkeys(("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool"), _windows),
    "Det": lambda call, values, dims: values * call.dims()[-1] // PRODUCTS,
    "Einsum": _einsum,
    "Pad": _padding,
    "Resize": _resize,
}
