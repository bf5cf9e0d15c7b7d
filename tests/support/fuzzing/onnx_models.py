"""ONNX files. Where both pytiml and ONNX Runtime accept one, they must compute the same."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from samples import SHAPE, every_layer

import pytiml as tm

from .mutations import NUMBERS, another_integer, damaged
from .networks import LONGEST_RUN
from .verdicts import may_refuse

# What other exporters write and pytiml's own does not: arithmetic on shapes, and constants that are computed.
FOREIGN = """
    <ir_version: 9, opset_import: ["": 19]> model (float[N, 3, 8, 8] x) => (float[A, B] y)
    <int64[4] sizes = {4, 3, 3, 3}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] rest = {-1},
     int64[8] pads = {0, 0, 1, 0, 0, 0, 0, 1}, float[4] scales = {1, 1, 2, 2}, float[4, 1, 1] shift = {1, 2, 3, 4},
     int64[2] matrix = {64, 5}, float[5] row = {1, -2, 3, -4, 5}>
    {
        filters = ConstantOfShape<value = float[1] {0.1}>(sizes)
        padded = Pad<mode = "edge">(x, pads)
        a = Conv<strides = [2, 2], auto_pad = "SAME_UPPER", dilations = [1, 1], group = 1>(padded, filters)
        b = Sub(a, shift)
        c = Resize<mode = "linear">(b, , scales)
        d = MaxPool<kernel_shape = [3, 2], strides = [2, 2], pads = [0, 0, 0, 0], ceil_mode = 0>(c)
        e = AveragePool<kernel_shape = [1, 2], strides = [1, 1], count_include_pad = 0>(d)
        shape = Shape(e)
        batch = Slice(shape, zero, one)
        flat = Concat<axis = 0>(batch, rest)
        f = Reshape(e, flat)
        weights = Expand(row, matrix)
        y = Gemm<alpha = 0.5, beta = 2.0, transB = 0>(f, weights, row)
    }
"""


@cache
def _originals():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.onnx")
        tm.to_onnx(tm.CNN(every_layer()[:-1], SHAPE, classes=list("abcd"), preprocess=tm.Preprocess(0.9)), path)
        return path.read_bytes(), onnx.parser.parse_model(FOREIGN).SerializeToString()


def onnx_bytes(random, folder):
    _check(damaged(random.pick(*_originals()), random, head=2000), random, folder)


def onnx_graph(random, folder):
    model = onnx.ModelProto.FromString(random.pick(*_originals()))
    for _ in range(random.pick(1, 1, 2)):
        random.pick(*[_change_attribute] * 3, _change_constant, _change_constant, _rewire, _change_frame)(model, random)
    _check(model.SerializeToString(), random, folder)


def _change_attribute(model, random):
    node = random.pick(*(node for node in model.graph.node if node.attribute))
    attribute = random.pick(*node.attribute)
    if not random.between(0, 7):
        node.attribute.remove(attribute)
    elif attribute.ints:
        _change_list(attribute.ints, random)
    elif attribute.type == attribute.INT:
        attribute.i = _int64(attribute.i, random)
    elif attribute.type == attribute.FLOAT:
        attribute.f = random.pick(*NUMBERS)
    else:
        attribute.s = random.pick(b"", b"\xff", b"SAME_LOWER", b"VALID", b"nearest", b"wrap", b"align_corners")


def _change_constant(model, random):
    tensor = random.pick(*model.graph.initializer)
    if not random.between(0, 3):
        _change_list(tensor.dims, random)
        return
    values = np.array(onnx.numpy_helper.to_array(tensor)) if _is_whole(tensor) else np.zeros(1)
    if values.size:
        at = random.between(0, values.size - 1)
        values.flat[at] = _int64(int(values.flat[at]), random) if values.dtype == "i8" else random.pick(-1, 0, 0.5, 3)
    tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))


def _is_whole(tensor):
    return any(tensor == each for original in _originals() for each in _initializers(original))


@cache
def _initializers(original):
    return onnx.ModelProto.FromString(original).graph.initializer


def _rewire(model, random):
    node, other = random.pick(*model.graph.node), random.pick(*model.graph.node)
    match random.pick("input", "operator", "drop", "extra"):
        case "input" if node.input:
            node.input[random.between(0, len(node.input) - 1)] = random.pick("", *other.input, *other.output)
        case "operator":
            node.op_type = other.op_type
        case "drop":
            del node.input[-1:]
        case _:
            random.pick(node.input, node.output).append(random.pick("more", *other.input))


def _change_frame(model, random):
    target = random.pick(*model.graph.input[0].type.tensor_type.shape.dim, model.opset_import[0])
    name = "version" if target is model.opset_import[0] else "dim_value"
    setattr(target, name, _int64(getattr(target, name), random))


def _change_list(values, random):
    if values and random.between(0, 5):
        at = random.between(0, len(values) - 1)
        values[at] = _int64(values[at], random)
    else:
        values[:] = random.pick(values[1:], [*values, 1])


def _int64(value, random):
    return min(max(another_integer(value, random), -(1 << 63)), (1 << 63) - 1)


def _check(data, random, folder):
    path = folder / "net.onnx"
    path.write_bytes(data)
    with may_refuse(ValueError, path):
        net = tm.from_onnx(path, threads=1)
    if sum(node.flops for node in net._engine.graph.nodes.values()) > LONGEST_RUN:
        return
    x = random.values(2, *net.input_shape).astype("f4")
    ours = net.predict(x)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(data, options, enable_fallback=False)
        (theirs,) = session.run(None, {session.get_inputs()[0].name: x})
    except Exception:  # it is stricter about what changes no result, and its errors share no base class
        return
    if all(abs(values).max() < 1e3 for values in net.get_params().values()) and np.isfinite(theirs).all():
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * max(1, abs(theirs).max()))
