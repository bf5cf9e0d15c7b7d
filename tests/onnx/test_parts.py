"""Inputs of any number and type, outputs from inside a file, and refusals."""

import ast
import re

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx_files import assert_agree, normal, outputs_of, runtime_outputs, write
from samples import assert_same

import pytiml as tm
from pytiml._cli import main

X = normal(2, 3, 6, 6)


def write_with(path, inputs, body, outputs="float y"):
    text = f'<ir_version: 9, opset_import: ["": 19]> model ({inputs}) => ({outputs}) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    onnx.save(model, path)
    return path


# Inputs

PAIR = "float[N, 3, H, W] left, float[N, 1, 6, 6] right"


@pytest.mark.parametrize(
    "shapes", [{"right": (1, 6, 6), "left": (3, 6, 6)}, {"left": (3, 6, 6)}, [(3, 6, 6), (1, 6, 6)]]
)
@pytest.mark.parametrize("option", ["input_shape", "max_input_shape"])
def test_several_inputs_keep_their_names_and_order(option, shapes, path):
    net, right = tm.from_onnx(write_with(path, PAIR, "y = Sub(right, left)"), **{option: shapes}), normal(2, 1, 6, 6)
    assert list(net.input_shape.items()) == [("left", (3, 6, 6)), ("right", (1, 6, 6))]
    assert_agree([net.predict((X, right)), net.predict({"right": right, "left": X})], [right - X] * 2)


def test_each_of_several_inputs_follows_its_own_size(path):
    body = 's = Shape<start=2>(a) r = Resize<mode="linear", axes=[2,3]>(b, "", "", s) y = Add(a, r)'
    write_with(path, "float[N, 3, H, W] a, float[N, 3, h, w] b", body)
    tm.from_onnx(path, input_shape=[(3, 6, 6), (3, 3, 3)]).save(saved := path.with_suffix(".safetensors"))
    x = {"a": normal(2, 3, 9, 7), "b": normal(2, 3, 4, 5)}
    net = tm.load(saved, max_input_shape={"a": (3, 9, 9), "b": (3, 5, 5)})
    assert_agree([net.predict(x)], onnxruntime.InferenceSession(path).run(None, x))


@pytest.mark.parametrize(
    ("inputs", "options", "wording"),
    [
        (PAIR, {}, r"the shape of its input 'left' is \(3, None, None\): pass input_shape="),
        (PAIR, {"input_shape": (3, 6, 6)}, r"input_shape has 1 shapes, but the inputs are \['left', 'right'\]"),
        (PAIR, {"max_input_shape": {"lefty": (3, 6, 6)}}, "max_input_shape: unknown input 'lefty'; did you mean"),
        (PAIR, {"input_shape": {"left": (3, 0, 6)}}, "input_shape must be"),
        ("float[2, 3] left, float[4, 3] right", {}, r"batch as their first axis, but those are \[2, 4\] long"),
        ("float[N, 3] left, float[3] right", {}, "'right' must have a batch axis and 1 to 7 more"),
        ("float[N, 3] left, float[N,1,1,1,1,1,1,1,3] right", {}, "'right' must have a batch axis and 1 to 7 more"),
        ("float[N, 3] left, double[N, 3] right", {}, "mix float and double"),
        ("float[N, 3] left, int64[N, 3] right", {}, "'right' must be float or double.* but it is int64"),
        ("uint8[N, 3] left, uint8[N, 3] right", {}, "'left' is uint8, and must be cast to float before Sub reads it"),
    ],
)
def test_inputs_that_do_not_fit(inputs, options, wording, path):
    with pytest.raises(ValueError, match=wording):
        tm.from_onnx(write_with(path, inputs, "y = Sub(right, left)"), **options)


def test_an_input_of_eight_axes(path):
    x = normal(2, 2, 1, 3, 2, 1, 2, 3)
    assert_same(tm.from_onnx(write(path, "y = Relu(x)", "N, 2, 1, 3, 2, 1, 2, 3")).predict(x), np.maximum(x, 0))


def test_a_single_input_may_be_given_by_its_name(path):
    net = tm.from_onnx(write(path, "y = Relu(x)", "N, 3, H, W"), max_input_shape={"x": (3, 8, 8)})
    assert net.input_shape == net.max_input_shape == (3, 8, 8)


def test_pixels_that_are_cast_to_float(path):
    body = "a = Transpose<perm=[0,3,1,2]>(x) f = Cast<to=1>(a) y = GlobalAveragePool(f)"
    x = np.random.default_rng(0).integers(256, size=(2, 5, 6, 3), dtype=np.uint8)
    net = tm.from_onnx(write_with(path, "uint8[N, 5, 6, 3] x", body))
    assert_agree([net.predict(x)], runtime_outputs(path, x))


# Outputs

CHAIN = "a = Conv(x, first_weight) features = Relu(a) d = Conv(features, second_weight) y = Tanh(d)"
WEIGHTS = {"first_weight": normal(4, 3, 3, 3), "second_weight": normal(2, 4, 3, 3)}


def test_an_inner_tensor_brings_only_what_it_needs(path):
    expected = runtime_outputs(write(path, CHAIN, outputs="features, float a", **WEIGHTS), X)
    write(path, CHAIN, **WEIGHTS)
    net = tm.from_onnx(path, outputs="features")
    assert list(net) == ["first", "relu1"]
    assert_agree([net.predict(X)], expected[:1])
    assert_agree(tm.from_onnx(path, outputs=["features", "a"]).predict(X), expected)
    assert type(tm.from_onnx(path, outputs=["a"]).predict(X)) is tuple


def test_a_layer_as_an_output_keeps_the_whole_model_even_if_a_tensor_has_its_name(path):
    net = tm.from_onnx(write(path, CHAIN, **WEIGHTS), outputs=["relu1", "a"])
    tm.to_onnx(whole := tm.from_onnx(path), exported := path.with_name("exported.onnx"))
    back = tm.from_onnx(exported, outputs=["relu1", "first"])
    assert list(net) == list(back) == list(whole)
    assert_same(net.predict(X), back.predict(X))


def test_a_tensor_that_would_be_folded_into_a_layer_stays_when_it_is_wanted(path):
    write(path, "a = Conv(x, w) y = Add(a, c)", outputs="a, float y", w=normal(4, 3, 3, 3), c=normal(4, 1, 1))
    expected = runtime_outputs(path, X)
    write(path, "a = Conv(x, w) y = Add(a, c)", w=normal(4, 3, 3, 3), c=normal(4, 1, 1))
    assert_agree(tm.from_onnx(path, outputs=["a", "y"]).predict(X), expected)


def test_what_is_not_needed_is_neither_refused_nor_required(path):
    body = "a = Relu(image) y = vendor.Decode(a, sizes, table)"
    model = onnx.load(write_with(path, "int64[2] sizes, float[N, 3, 6, 6] image", body))
    table = model.graph.initializer.add(name="table", data_type=1, dims=[4], data_location=onnx.TensorProto.EXTERNAL)
    table.external_data.add(key="location", value="absent.data")
    model.metadata_props.add(key="pytiml.classes", value='["cat", "dog"]')
    path.write_bytes(model.SerializeToString())
    net = tm.from_onnx(path, outputs="a")
    assert_same(net.predict(X), np.maximum(X, 0))
    assert net.classes is None


def test_an_unknown_output(path):
    with pytest.raises(ValueError, match="outputs: unknown layer or tensor 'feature'; did you mean 'features'"):
        tm.from_onnx(write(path, CHAIN, **WEIGHTS), outputs=["a", "feature"])


# Refusals

CONSTANTS = {
    **{"w": normal(4, 3, 3, 3), "cube": normal(1, 1, 2, 2, 2), "lw": normal(1, 8, 4), "lr": normal(1, 8, 2)},
    **{"rows": [0, 4, -1], "i0": [0], "i1": [1], "i2": [2], "k": [3], "n": 3, "go": True},
}
FEATURES = "a = Conv(x, w) f = Reshape(a, rows)"
UNSUPPORTED = "the operator is not supported"
# With what the message says of the nodes, and the outputs that it suggests.
REFUSED = {
    f"{FEATURES} t = Transpose<perm=[2,0,1]>(f) [first] l = LSTM<hidden_size=2>(t, lw, lr) s = Squeeze(l, i1) "
    "c = Concat<axis=2>(s, s) m = LSTM<hidden_size=2>(c, lw, lr) y = Softmax(m)": (
        f"2 nodes: 2 × LSTM at 'first' and later: {UNSUPPORTED}",
        ["f"],
    ),
    "a = Relu(x) l = Loop<body = step (int64 i, bool c) => (bool d, float o) { d = Identity(c) o = Neg(a) }>(n, go) "
    "y = ReduceMax<keepdims=0>(l, i0)": (f"1 node: 1 × Loop at 'l': {UNSUPPORTED}", ["a"]),
    "v = Unsqueeze(x, i1) a = Conv(v, cube) r = Relu(a) d = Conv(r, cube) y = Flatten(d)": (
        "2 nodes: 2 × Conv at 'a' and later: it has 3 spatial axes, and the limit is 2",
        ["v"],
    ),
    f"{FEATURES} boxes = Transpose<perm=[0,2,1]>(f) scores = Sigmoid(f) kept = NonMaxSuppression(boxes, scores, k) "
    "third = Gather<axis=1>(kept, i2) cells = Mod(third, k) found = Gather<axis=1>(boxes, cells) "
    "s = Shape(found) c = Gather(s, i1) fewer = Min(c, k) y, i = TopK<axis=1>(found, fewer)": (
        f"2 nodes: 1 × NonMaxSuppression at 'kept': {UNSUPPORTED}; 1 × TopK at 'y': {UNSUPPORTED}, except on constants",
        ["boxes", "scores"],
    ),
    'a = vendor.Fancy(x) d = MaxPool<kernel_shape=[2,2], auto_pad="SIDEWAYS">(x) e = Relu<leak=1>(d) y = Add(a, e)': (
        f"3 nodes: 1 × vendor.Fancy at 'a': {UNSUPPORTED}; 1 × MaxPool at 'd': auto_pad='SIDEWAYS' is not supported; "
        "1 × Relu at 'e': the attribute leak is not supported",
        None,
    ),
    "r = RandomNormal<shape=[3,1,1]>() s = Exp(r) a = Relu(x) y = Mul(a, s)": (
        f"1 node: 1 × RandomNormal at 'r': {UNSUPPORTED}",
        ["a"],
    ),
}


@pytest.mark.parametrize("body", REFUSED)
def test_a_refusal_names_each_operator_once_and_a_cut_that_works(body, path):
    (listing, cut), model = REFUSED[body], write(path, body, **CONSTANTS)
    with pytest.raises(ValueError, match="cannot import") as raised:
        tm.from_onnx(model)
    told, advice = str(raised.value).rsplit(". ", 1)
    assert told == f"{path}: cannot import {listing}"
    if not cut:
        assert advice.startswith("Export the model without them")
        return
    assert ast.literal_eval(re.fullmatch(r"Pass outputs=(.*) to import the part before .*", advice)[1]) == cut
    assert len(outputs_of(tm.from_onnx(path, outputs=cut), X)) == len(cut)


def test_the_command_line_imports_the_part_before_a_refused_node(path, capsys):
    write(path, "inner = Conv(x, w) y = Sign(inner)", w=normal(2, 3, 1, 1))
    part, x = path.with_name("part.safetensors"), normal(1, 3, 6, 6)
    assert main(["convert", str(path), str(part)]) != 0
    assert "--up-to" in capsys.readouterr().err
    assert main(["convert", str(path), str(part), "--up-to", "inner"]) == 0
    assert_agree([np.sign(tm.load(part).predict(x))], runtime_outputs(path, x))
