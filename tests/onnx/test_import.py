"""Graphs written by hand, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_files import assert_agree, normal, outputs_of, runtime_outputs, write
from samples import SHAPE, assert_same, batch, run_python, stateful, trainer

import pytiml as tm

CONSTANTS = {
    **{"w": normal(4, 3, 3, 3), "wt": normal(3, 2, 3, 3), "m": normal(108, 5), "b": normal(5), "g": normal(3, 3)},
    **{"c": [[[0.5]], [[-2.0]], [[3.0]]], "c4": normal(1, 4, 1, 1), "map": normal(4, 4, 4), "one": normal(1, 3, 1, 1)},
    **{"two": 2.0, "zero": 0.0, "six": 6.0, "rows": [0, -1], "pixel": [-1, 3, 1, 1], "spatial": [2, 3], "last": [-1]},
    **{"i0": [0], "i1": [1], "double": [1.0, 1.0, 2.0, 2.0]},
}
GRAPHS = {
    "y = Identity(x)": "Normalize",
    "a = Div(x, six) d = Sub(a, c) y = Div(d, c)": "Normalize",
    "a = Sub(c, x) d = Mul(c, a) y = Add(two, d)": "Normalize",
    "a = Mul(x, c) y = Sub(a, x)": "Normalize Normalize Add",
    "a = Mul(x, c) d = Add(a, two) y = Mul(a, d)": "Normalize Normalize Mul",
    "a = Conv(x, w) y = Add(a, c4)": "Conv",
    "a = Conv(x, w) y = Add(map, a)": "Conv",
    "a = Conv(x, w) d = Add(a, c4) y = Mul(a, d)": "Conv Normalize Mul",
    "a = Reshape(x, rows) d = MatMul(a, m) y = Add(d, b)": "Linear",
    "a = Flatten(x) y = Gemm<alpha=0.5, beta=2.0>(a, m, b)": "Linear",
    "s = Shape(x) n = Gather(s, i0) t = Concat<axis=0>(n, last) y = Reshape(x, t)": "Flatten",
    "y = ReduceMean<keepdims=0>(x, spatial)": "GlobalAvgPool Flatten",
    "y = ReduceMean(x, last)": "AvgPool",
    "y = ReduceMax(x, spatial)": "MaxPool",
    "y = Clip(x, zero, six)": "ReLU6",
    "y = Min(x, zero)": "Clip",
    "y = Pow(x, two)": "Mul",
    "y = HardSigmoid(x)": "Normalize Clip",
    "a = Sigmoid(x) y = Mul(a, x)": "SiLU",
    "a = Conv(x, one) y = Mul(a, x)": "Conv Concat Mul",
    "a = ReduceMean<keepdims=0>(x, spatial) d = MatMul(a, g) e = Tanh(d) f = Reshape(e, pixel) s = Shape(x) "
    "h = Expand(f, s) y = Mul(x, h)": "GlobalAvgPool Conv Tanh Mul",
    "a = Transpose<perm=[0,3,2,1]>(x) d = Softmax<axis=3>(a) y = Transpose<perm=[0,3,2,1]>(d)": "Softmax",
    'y = Resize(x, "", double)': "Upsample",
    'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, "", double)': "Upsample",
    "a, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) d = Neg(a) "
    "y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(d, i)": "MaxPool Normalize MaxUnpool",
}
for auto_pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
    attributes = f'<auto_pad="{auto_pad}", strides=[2,2], kernel_shape=[3,3]>'
    GRAPHS[f"y = Conv{attributes}(x, w)"] = "Conv"
    GRAPHS[f"y = ConvTranspose{attributes}(x, wt)"] = "ConvTranspose"
    GRAPHS[f"y = MaxPool{attributes}(x)"] = "MaxPool"
    GRAPHS[f"y = AveragePool{attributes}(x)"] = "AvgPool"


@pytest.mark.parametrize("batch_size", ["N", "1"])
@pytest.mark.parametrize("body", GRAPHS)
def test_graph(body, batch_size, path):
    x = normal(3, 3, 6, 6)
    expected = runtime_outputs(write(path, body, **CONSTANTS), x)
    net = tm.from_onnx(write(path, body, f"{batch_size}, 3, 6, 6", **CONSTANTS), threads=1)
    assert_agree(outputs_of(net, x), expected)
    assert " ".join(type(layer).__name__ for layer in net.layers) == GRAPHS[body]


def test_a_transposed_convolution_with_same_upper_cuts_the_odd_pad_from_the_far_edge(path):
    body = 'y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)'
    net = tm.from_onnx(write(path, body, "N, 1, 3, 3", w=np.ones((1, 1, 3, 3))))
    overlaps = [1, 1, 2, 1, 2, 1]
    assert net.predict(np.ones((1, 1, 3, 3)))[0, 0].tolist() == np.outer(overlaps, overlaps).tolist()


REFUSALS = {
    "y = Softmax<axis=0>(x)": "Softmax at 'y': it works across the batch axis",
    "y = Concat<axis=0>(x, x)": "Concat at 'y': it works across the batch axis",
    "y = ReduceMean(x)": "ReduceMean at 'y': it works across the batch axis",
    "y = Slice(x, i0, i1, i0)": "Slice at 'y': it works across the batch axis",
    "a = Transpose<perm=[1,0,2,3]>(x) y = Relu(a)": "Transpose at 'a': it works across the batch axis",
    "a = Flatten<axis=2>(x) y = Relu(a)": "Flatten at 'a': it works across the batch axis",
    "y = Conv(x, x)": "its input 1 must be a constant",
    "y = Conv(x, wt)": r"weight has the shape \(3, 2, 3, 3\)",
    "y = Conv<strides=[0,0]>(x, w)": r"strides=\(0, 0\)",
    "y = Relu<leak=1>(x)": "the attribute leak is not supported",
    "y = LRN<size=4>(x)": "size=4 is even",
    "y = Cast<to=10>(x)": "casts a map to float16",
    "y = Div(x, zero)": "std must be finite and above 0",
    "y = vendor.Relu(x)": "vendor.Relu at 'y': the operator is not supported",
    "a, i = MaxPool<kernel_shape=[2,2]>(x) y = Cast<to=1>(i)": "MaxPool at 'a': its indices are supported only",
    "a, i = MaxPool<kernel_shape=[4,4], strides=[4,4]>(x) y = MaxUnpool<kernel_shape=[4,4]>(a, i)": "its pool's input",
    "s = Shape<end=1>(x) n = Cast<to=1>(s) y = Div(x, n)": "depends on the size of the batch",
    "y = Identity(two)": "does not depend on the input",
}


@pytest.mark.parametrize("body", REFUSALS)
def test_refusal(body, path):
    with pytest.raises(ValueError, match=REFUSALS[body]):
        tm.from_onnx(write(path, body, **CONSTANTS))


def test_softmax_before_opset_13_is_not_taken_for_one_over_channels(path):
    x, net = normal(2, 3, 6, 6), tm.from_onnx(write(path, "y = Softmax<axis=1>(x)", opset=11))
    assert_agree([net.predict(x)], runtime_outputs(path, x))


@pytest.mark.parametrize("versions", [(11, 13), (13, 11), (10, 13)])
def test_nodes_bind_to_the_highest_opset_that_is_listed(versions, path):
    model = onnx.load(write(path, "y = Softmax(x)", "N, 3, 1, 1", opset=versions[0]))
    model.opset_import.add(domain="ai.onnx", version=versions[1])
    onnx.save(model, path)
    assert [layer.axis for layer in tm.from_onnx(path).layers] == [3]  # before opset 13, the axis is 1


def test_symbolic_sizes_need_input_shape(path):
    body = 'a = Conv(x, w) s = Shape<start=2>(x) y = Resize<mode="linear", axes=[2,3]>(a, "", "", s)'
    write(path, body, "N, 3, H, W", w=CONSTANTS["w"])
    with pytest.raises(ValueError, match=r"\(3, None, None\): pass input_shape="):
        tm.from_onnx(path)
    x = normal(2, 3, 9, 7)
    assert_agree([tm.from_onnx(path, input_shape=(3, 9, 7)).predict(x)], runtime_outputs(path, x))


def test_a_global_max_pool_follows_input_shape(path):
    x = normal(2, 3, 9, 9)
    net = tm.from_onnx(write(path, "y = GlobalMaxPool(x)"), input_shape=(3, 9, 9))
    assert_same(net.predict(x), x.max(axis=(2, 3), keepdims=True))


def test_another_size_needs_another_head_if_the_head_sees_pixels(path):
    write(path, "a = Flatten(x) y = MatMul(a, fc_weight)", fc_weight=CONSTANTS["m"])
    with pytest.raises(ValueError, match=r"fc.weight would have the shape \(5, 192\)"):
        tm.from_onnx(path, input_shape=(3, 8, 8))
    assert tm.from_onnx(path, input_shape=(3, 8, 8), replace={"fc": tm.Linear(2)})["fc"].shape == (2,)


def test_an_import_trains_as_the_network_it_came_from(path):
    net = trainer(stateful)
    tm.to_onnx(net, path)
    back = tm.from_onnx(path, max_batch=6, optimizer=tm.SGD(0.05, momentum=0.9), threads=1)
    for seed in range(3):
        assert back.train_step(*batch(seed=seed)) == pytest.approx(net.train_step(*batch(seed=seed)), rel=1e-5)
    assert_agree(back.get_params().values(), net.get_params().values())


def test_a_new_head_trains_on_a_frozen_import(path):
    tm.to_onnx(trainer(stateful), path)
    options = {"level": tm.Level.INFER, "levels": {"he*": tm.Level.TRAIN}, "max_batch": 6, "optimizer": tm.SGD(0.1)}
    net = tm.from_onnx(path, replace={"head": tm.Linear(7)}, threads=1, **options)
    assert net.train_step(*batch()) > net.train_step(*batch())
    assert list(net.get_grads()) == ["head.weight", "head.bias"]


@pytest.fixture
def external(path):
    net = tm.CNN(stateful(), SHAPE)
    tm.to_onnx(net, path)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.data", size_threshold=0)
    return net


def test_external_data(external, path):
    assert_same(tm.from_onnx(path).get_params(), external.get_params())


def test_external_data_that_is_short_missing_or_elsewhere(external, path):
    data, moved = path.with_name("model.data"), path.parent / "folder" / "model.onnx"
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../model.data"
    moved.parent.mkdir()
    moved.write_bytes(model.SerializeToString())
    with pytest.raises(tm.FormatError, match="outside the model's folder"):
        tm.from_onnx(moved)
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(tm.FormatError, match=f"{path}: its external data {data} has"):
        tm.from_onnx(path)
    data.unlink()
    with pytest.raises(tm.FormatError, match=f"{path}: .* no file {data}"):
        tm.from_onnx(path)


def test_a_file_cut_short_is_a_format_error(path):
    tm.to_onnx(tm.CNN(stateful(), SHAPE), path)
    whole = path.read_bytes()
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(tm.FormatError, match=str(path)):
            tm.from_onnx(path)


def test_changed_bytes_give_a_network_or_an_error_that_names_the_file(path):
    layers = [tm.Conv(2, 2), tm.BatchNorm(), tm.MaxPool(2), tm.MaxUnpool("maxpool1"), tm.LRN(2), tm.Upsample(size=3)]
    tm.to_onnx(tm.CNN([*layers, tm.Linear(2)], (1, 5, 5), classes=["a", "b"]), path)
    whole, random, messages = path.read_bytes(), np.random.default_rng(0), []
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.integers(256)
        path.write_bytes(damaged)
        try:
            tm.from_onnx(path, threads=1)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 75
    assert [message for message in messages if not message.startswith(f"{path}: ")] == []


def test_models_that_are_no_networks(path):
    with pytest.raises(tm.FormatError, match="'y' before any node gives it"):
        tm.from_onnx(write(path, "y = Relu(y)"))
    with pytest.raises(FileNotFoundError):
        tm.from_onnx(path.with_name("absent.onnx"))


def test_onnx_is_needed_only_on_use():
    script = """
        import sys
        sys.modules["onnx"] = None
        import pytiml as tm
        try:
            tm.from_onnx("model.onnx")
        except ImportError as error:
            print(error)
    """
    assert "the `onnx` extra" in run_python(script)
