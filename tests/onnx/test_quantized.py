"""Quantised files, as ONNX Runtime's quantiser writes them and as written by hand, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_files import (
    assert_agree,
    normal,
    outputs_of,
    quantize_file,
    steps_from_runtime,
    unoptimized_run,
    write,
)

import pytiml as tm

PRODUCTS = (tm.Conv, tm.ConvTranspose, tm.Linear)
FORMS = ["QDQ", "QOperator"]
SHAPE = (3, 8, 8)
SAMPLES = normal(6, *SHAPE, seed=1)


def weights(*shape, seed=0):
    """Each output channel has its own range, so that scales on the wrong axis show."""
    ranges = np.linspace(0.1, 0.4, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    return normal(*shape, seed=seed) * ranges


TENSORS = {
    **{
        "stem": weights(8, 3, 3, 3),
        "mix": weights(8, 8, 1, 1),
        "depth": weights(8, 1, 3, 3),
        "up": weights(8, 2, 2, 2),
    },
    **{"fc": weights(8, 8, seed=2), "wide": weights(5, 128), "b": normal(8), "b2": normal(8, seed=3), "b5": normal(5)},
    **{"shifts": normal(8, 1, 1, seed=4), "grid": normal(1, 8, 8, 8), "spread": abs(normal(8, seed=5)) + 0.5},
    **{"zero": 0.0, "six": 6.0, "nine": 9.0, "double": [1.0, 1.0, 2.0, 2.0], "margins": [0, 0, 1, 0, 0, 0, 2, 1]},
    **{"tokens": [0, 8, 64], "groups": [0, 2, 4, 8, 8], "whole": [0, 8, 8, 8], "cells": [5, 0, 2], "last": [2]},
    "mask": normal(8, 1, 1) > 0,
}
STEM = "c = Conv<pads=[1,1,1,1]>(x, stem, b) "
POOL = "<kernel_shape=[2,2], strides=[2,2]>"
CLASSIFIER = (
    f"{STEM} r = Relu(c) p = MaxPool{POOL}(r) d = Conv<group=8, pads=[1,1,1,1]>(p, depth) e = Clip(d, zero, six) "
    "f = Conv(e, mix, b2) a = Add(f, p) h = Relu(a) i = Flatten(h) y = Gemm<transB=1>(i, wide, b5)"
)
GRAPHS = {
    "gate": "s = Sigmoid(c) m = Mul(c, s) g = GlobalAveragePool(m) e = Conv(g, mix) h = HardSigmoid(e) y = Mul(m, h)",
    "concat": f"l = LeakyRelu<alpha=0.2>(c) p = AveragePool{POOL}(l) u = Resize(p, , double) "
    "y = Concat<axis=1>(u, c, l)",
    "bilinear": 'u = Resize<mode="linear">(c, , double) y = Conv(u, mix)',
    "shuffle": "r = Reshape(c, groups) t = Transpose<perm=[0,2,1,3,4]>(r) s = Reshape(t, whole) "
    "a, d = Split<axis=1, num_outputs=2>(s) j = Concat<axis=1>(d, a) y = Conv(j, mix)",
    "pads": 'p = Pad(c, margins) q = Pad<mode="reflect">(p, margins) r = Pad(q, margins, nine) y = Conv(r, mix)',
    "attention": "r = Reshape(c, tokens) t = Transpose<perm=[0,2,1]>(r) q = MatMul(t, fc) a = Add(q, b2) "
    "s = MatMul(a, r) p = Softmax(s) v = MatMul(p, t) y = LayerNormalization(v, spread)",
    "head": "g = GlobalAveragePool(c) s = Flatten(g) f = Gemm(s, fc, b2) u = Unsqueeze(f, last) y = Softmax<axis=1>(u)",
    "constants": "a = Add(c, shifts) m = Mul(a, six) g = Add(m, grid) i = Gather<axis=2>(g, cells) y = Conv(i, mix)",
    "norm": "n = BatchNormalization(c, spread, b2, b2, spread) r = Relu(n) h = HardSwish(r) y = Conv(h, mix)",
    "transposed": "y = ConvTranspose<group=2, strides=[2,2]>(c, up)",
    "unpool": f"p, i = MaxPool{POOL}(c) m = Conv(p, mix) u = MaxUnpool{POOL}(m, i) y = Conv<group=8>(u, depth)",
    "where": "m = Conv(c, mix) y = Where(mask, c, m)",
}
OPTIONS = [
    {},
    {"per_channel": True},
    {"types": ("QInt8", "QInt8")},
    {"types": ("QInt8", "QInt8"), "per_channel": True, "ActivationSymmetric": True},
    {"types": ("QUInt8", "QUInt8"), "WeightSymmetric": True},
    {"types": ("QUInt8", "QUInt8"), "reduce_range": True, "per_channel": True},
    {"per_channel": True, "reduce_range": True, "WeightSymmetric": False},
    {"ForceQuantizeNoInputCheck": True, "QDQKeepRemovableActivations": True},
    {"DedicatedQDQPair": True, "AddQDQPairToWeight": True, "per_channel": True},
    {"OpTypesToExcludeOutputQuantization": ["Conv", "Gemm"], "QuantizeBias": False},
    {"op_types_to_quantize": ["Conv", "Gemm"], "UseQDQContribOps": True},
]


def quantized(path, body, shape="N, 3, 8, 8", **options):
    """Each node is named after its output, and each constant as PyTorch names a weight."""
    words = set(body.replace(",", " ").replace("(", " ").replace(")", " ").split())
    model = onnx.load(write(path, body.replace(", ,", ', "",'), shape, **{k: TENSORS[k] for k in words & set(TENSORS)}))
    for each in model.graph.initializer:
        each.name += ".weight"
    for node in model.graph.node:
        node.name, node.input[:] = (
            node.output[0],
            [f"{name}.weight" if name in TENSORS else name for name in node.input],
        )
    onnx.save(model, path)
    return quantize_file(path, path.with_name("quantized.onnx"), SAMPLES, **options)


def check(path, x=SAMPLES[:2] * 1.2, **options):  # beyond the ranges that it was made for
    """Each layer is within a step of ONNX Runtime's, and few values differ at all."""
    net = tm.from_onnx(path, threads=1, **options)
    steps, ours, theirs = steps_from_runtime(path, x[0], path.with_name("shown.onnx"), threads=1, **options)
    assert {name: each.max() for name, each in steps.items() if each.max() > 1} == {}
    resized = {node.output[0] for node in onnx.load(path).graph.node if node.op_type == "Resize"}  # it truncates bytes
    assert max((each.mean() for name, each in steps.items() if name not in resized), default=0) < 0.15
    assert_agree(ours, theirs)
    assert_agree([each[:1] for each in outputs_of(net, x)], ours, 1e-6)
    return net


def in_float(net):
    return [layer.name for layer in net.layers if isinstance(layer, PRODUCTS) and not (layer.int8 and layer.int8.input)]


def outline(net):
    """The kinds of layers: < marks int8 weights, > an output grid, and ! a layer without `int8`."""

    def word(layer):
        int8 = layer.int8 or tm.Int8()
        return "<" * bool(int8.input) + type(layer).__name__ + ">" * bool(int8.output) + "!" * (not layer.int8)

    return " ".join(map(word, net.layers))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_each_option_of_the_quantizer(form, options, path):
    net = check(quantized(path, CLASSIFIER, form=form, **options))
    assert [layer.name for layer in net.layers if isinstance(layer, PRODUCTS)] == ["stem", "depth", "mix", "wide"]
    assert in_float(net) == []
    assert {net.get_params()[f"{name}.weight"].dtype.name for name in ("stem", "depth", "mix", "wide")} == {"int8"}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("maps", ["QUInt8", "QInt8"])
@pytest.mark.parametrize("name", GRAPHS)
def test_each_operator(name, maps, form, path):
    options = {"types": (maps, "QInt8"), "per_channel": maps == "QInt8", "ForceQuantizeNoInputCheck": name == "where"}
    net = check(quantized(path, STEM + GRAPHS[name], form=form, **options))
    assert in_float(net) == (["up"] if (name, form) == ("transposed", "QOperator") else [])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{}, {"DedicatedQDQPair": True}], ids=str)
def test_conversions_leave_no_layers(form, options, path):
    net = tm.from_onnx(quantized(path, CLASSIFIER, form=form, **options))
    assert outline(net) == "<Conv> MaxPool <Conv> <Conv> Add> <Linear>"


@pytest.mark.parametrize("form", FORMS)
def test_a_node_that_is_left_out_runs_in_float(form, path):
    assert in_float(check(quantized(path, CLASSIFIER, form=form, nodes_to_exclude=["d", "y"]))) == ["depth", "wide"]


@pytest.mark.parametrize("form", FORMS)
def test_weights_whose_zero_point_does_not_fit_run_in_float(form, path):
    file = quantized(path, CLASSIFIER, form=form, types=("QUInt8", "QUInt8"))
    with pytest.warns(
        UserWarning, match="of the quantised layers will run in float, .* such as 'stem.weight_quantized'"
    ):
        assert "stem" in in_float(check(file))


@pytest.mark.parametrize("form", FORMS)
def test_gemm_with_factors(form, path):
    body = f"{STEM} g = GlobalAveragePool(c) s = Flatten(g) y = Gemm<alpha=0.3, beta=2.0>(s, fc, b2)"
    assert in_float(check(quantized(path, body, form=form, per_channel=True))) == []


@pytest.mark.parametrize("form", FORMS)
def test_a_weight_that_two_nodes_read_is_stored_once(form, path):
    net = check(quantized(path, f"{STEM} d = Conv(c, mix) y = Conv(d, mix)", form=form, per_channel=True))
    assert [layer.shares for layer in net.layers] == [None, None, "mix"]
    assert in_float(net) == []


@pytest.mark.parametrize("form", FORMS)
def test_other_sizes(form, path):
    file = quantized(path, STEM + GRAPHS["concat"], "N, 3, H, W", form=form)
    net = tm.from_onnx(file, max_input_shape=(3, 16, 16))
    x = normal(1, 3, 6, 12)
    np.testing.assert_array_equal(net.predict(x), check(file, x, input_shape=x.shape[1:]).predict(x))


def test_a_new_head_learns_on_an_imported_backbone(path):
    file = quantized(path, CLASSIFIER)
    net = tm.from_onnx(file, replace={"wide": tm.Linear(3)}, max_batch=6, optimizer=tm.AdamW(1e-2), seed=0)
    losses = [net.train_step(SAMPLES, np.arange(6) % 3) for _ in range(30)]
    assert losses[-1] < losses[0] / 4


# Graphs written by hand

BYTES = {
    **{"s": 0.02, "t": 0.05, "u0": np.uint8(100), "u1": np.uint8(7), "i0": np.int8(-20), "high": np.uint8(200)},
    **{"w": np.random.default_rng(0).integers(-128, 128, (3, 3, 3, 3), np.int8), "ws": [0.002, 0.003, 0.001]},
    **{"margins": TENSORS["margins"], "double": TENSORS["double"], "short": np.int16(0), "two": np.uint8([1, 2, 3])},
}
PAIR = "q = QuantizeLinear(x, s, u0) d = DequantizeLinear(q, s, u0) "
WEIGHT = "k = DequantizeLinear<axis=0>(w, ws) "
ROUNDED = " r = QuantizeLinear(e, t, u1) y = DequantizeLinear(r, t, u1)"
CONV = "Conv<pads=[1,1,1,1]>"


def by_hand(path, body, opset=21, **changes):
    return write(path, body, "N, 3, 8, 8", opset=opset, **BYTES | changes)


@pytest.mark.parametrize(
    ("body", "layers"),
    [
        # As after training with quantisation: only the products' inputs are rounded.
        (f"{PAIR}{WEIGHT} c = {CONV}(d, k) a = Add(c, d) e = Relu(a){ROUNDED}", "Identity> <Conv Add ReLU>"),
        (f"{PAIR}{WEIGHT} c = {CONV}(d, k) a = Add(c, x) y = Tanh(a)", "<Conv Add! Tanh!"),
        (f"{PAIR} e = Identity(d){ROUNDED}", "Identity> Identity>"),
        ("e = Relu(x) q = QuantizeLinear(e, s) y = DequantizeLinear(q, s)", "ReLU>"),
        ("q = QuantizeLinear<output_dtype=3>(x, s) y = DequantizeLinear(q, s)", "Identity>"),
        ("q = QuantizeLinear(x, s, u0) y = DequantizeLinear(q, t, u1)", "Identity> Normalize>"),
        ("q = QuantizeLinear(x, s, i0) p = Pad(q, margins) y = DequantizeLinear(p, s, i0)", "Identity> Pad"),
        ("q = QuantizeLinear(x, s, u0) p = Clip(q, u1, high) y = DequantizeLinear(p, s, u0)", "Identity> Clip>"),
        (
            f"{PAIR} r = QuantizeLinear(x, t, u1) j = Concat<axis=1>(q, r) y = DequantizeLinear(j, s, u0)",
            "Identity> Identity> Normalize> Concat",
        ),
        (f"{WEIGHT} e = {CONV}(x, k){ROUNDED}", "Conv>"),
        (f"{WEIGHT} y = {CONV}(x, k)", "Conv!"),
    ],
)
def test_graphs_that_other_tools_write(body, layers, path):
    assert outline(check(by_hand(path, body))) == layers


def test_scales_along_a_weights_input_channels_are_not_taken_for_its_outputs(path):
    with pytest.warns(UserWarning, match="1 of the quantised layers will run in float"):
        net = check(by_hand(path, f"{PAIR} k = DequantizeLinear<axis=1>(w, ws) e = {CONV}(d, k){ROUNDED}"))
    assert outline(net) == "Identity> Conv>"


@pytest.mark.parametrize("external", [False, True])
def test_weights_of_4_bits_become_int8(external, path):
    codes = (BYTES["w"] // 16).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    expected = check(by_hand(path, f"{PAIR}{WEIGHT} e = {CONV}(d, k){ROUNDED}", w=codes)).predict(SAMPLES)
    onnx.save(onnx.load(path), path, save_as_external_data=external, location="data", size_threshold=0)
    net = tm.from_onnx(path)
    np.testing.assert_array_equal(net.get_params()["conv1.weight"], BYTES["w"] // 16)
    np.testing.assert_array_equal(net.predict(SAMPLES), expected)


@pytest.mark.parametrize(("zero", "dtype"), [(", u0", np.uint8), (", i0", np.int8), ("", np.uint8), ("", np.int8)])
def test_an_input_of_bytes(zero, dtype, path):
    model = onnx.load(by_hand(path, f"d = DequantizeLinear(x, s{zero}) {WEIGHT} y = {CONV}(d, k)"))
    model.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    onnx.save(model, path)
    net, x = tm.from_onnx(path), np.random.default_rng(0).integers(0, 256, (2, *SHAPE), np.uint8).view(dtype)
    assert in_float(net) == []
    assert_agree([net.predict(x)], unoptimized_run(model, {"x": x}, ["y"]).values())


@pytest.mark.parametrize("bad", [0.0, -0.5, np.inf, np.nan])
@pytest.mark.parametrize("form", FORMS)
def test_each_bad_scale_is_refused_by_name(form, bad, path):
    file = quantized(path, f"{STEM} y = Add(c, shifts)", form=form, per_channel=True)
    model = onnx.load(file)
    scales = [each for each in model.graph.initializer if each.name.endswith("_scale")]
    scales = [each for each in scales if any(each.name in node.input for node in model.graph.node)]
    assert len(scales) >= 5
    for tensor in scales:
        name, good = tensor.name, onnx.numpy_helper.to_array(tensor)
        values = good.copy()
        values.flat[-1] = bad
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, name))
        onnx.save(model, file)
        with pytest.raises(ValueError, match=f"its scale '{name}' must be positive and finite, but has {bad:g}"):
            tm.from_onnx(file)
        tensor.CopyFrom(onnx.numpy_helper.from_array(good, name))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("q = QuantizeLinear(x, s, short) y = DequantizeLinear(q, s, short)", "to int16, and only int8 and uint8"),
        ("q = QuantizeLinear<output_dtype=22>(x, s) y = DequantizeLinear(q, s)", "to int4, and only int8 and uint8"),
        ("q = QuantizeLinear(x, ws, two) y = DequantizeLinear(q, ws, two)", "3 scales for a map"),
        ("q = QuantizeLinear(x, s, u0) y = DequantizeLinear(q, s, i0)", "zero point is int8, and its bytes are uint8"),
        ("q = QuantizeLinear(x, tiny) y = DequantizeLinear(q, tiny)", "its scale 'tiny' is 1e-35, outside 1e-30 to"),
        (f"{PAIR} a = Add(q, q) y = DequantizeLinear(a, s)", "Add at 'a': the operator is not supported on bytes"),
        ("e = Relu(x) y = QuantizeLinear(e, s)", r"must go through DequantizeLinear. Pass outputs=\['e'\]"),
        (f"k = DequantizeLinear<axis=0>(w, double) y = {CONV}(x, k)", "4 scales and 4 zero points do not fit"),
    ],
)
def test_refusals(body, reason, path):
    with pytest.raises(ValueError, match=f"cannot import 1 node.*{reason}"):
        tm.from_onnx(by_hand(path, body, tiny=1e-35))


def test_dynamic_quantization_is_refused(path):
    from onnxruntime.quantization import quantize_dynamic

    quantized(path, CLASSIFIER)
    quantize_dynamic(path, path)
    with pytest.raises(ValueError, match="dynamic quantisation is not supported") as refusal:
        tm.from_onnx(path)
    assert len(str(refusal.value)) < len(str(path)) + 400
