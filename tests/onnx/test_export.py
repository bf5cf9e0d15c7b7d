"""Whatever `to_onnx` writes is valid, runs in ONNX Runtime, and reads back."""

import itertools

import numpy as np
import onnx
import pytest
from networks import NETWORKS
from onnx.reference import ReferenceEvaluator
from onnx_files import assert_agree, calibrated, normal, outputs_of, runtime_outputs
from samples import SHAPE, assert_same, every_layer, per_pixel, plain

import pytiml as tm
from pytiml._base.description import KINDS
from pytiml._onnx.exporter.layer_nodes import WRITERS

IMAGE, SIGNAL, FLAT = (4, 7, 9), (4, 11), (6,)

ON_ANY_INPUT = [
    *(tm.ReLU(), tm.ReLU6(), tm.LeakyReLU(0.3), tm.Sigmoid(), tm.Tanh(), tm.SiLU(), tm.HardSigmoid(), tm.HardSwish()),
    tm.LogSoftmax(),
    *(tm.Softmax(), tm.Clip(-0.3, 0.7), tm.Clip(low=0.1), tm.Clip(high=0.1), tm.Dropout(0.3), tm.Dropout(1)),
    *(tm.Flatten(), tm.Linear(5), tm.Linear(5, bias=False), tm.BatchNorm(eps=0.1, momentum=0.3)),
    *(tm.Normalize(), tm.Normalize(mean=2, std=3, scale=-0.5)),
    *(tm.LRN(3, 0.5), tm.LRN(4, 0.5, 0.6, 2), tm.LRN(1, 0.5), tm.LRN(3, 0.5, -1), tm.LRN(3, 0, k=2)),
    *(kind(inputs=["input"] * 3) for kind in (tm.Add, tm.Mul, tm.Concat)),
]
ON_MAPS = [
    *(tm.AvgPool(2, 1, 1, dilation=2), tm.AvgPool(2, 3, ceil_mode=True, dilation=2)),
    *(
        kind(6, 3, stride, 1, dilation, 2, bias, caffe_mode)
        for kind in (tm.Conv, tm.ConvTranspose)
        for stride, dilation, bias, caffe_mode in [(1, 1, True, True), (3, 2, "unshared", False), (4, 1, False, False)]
    ),
    *(tm.ConvTranspose(2, 3, 2, 1, output_padding=1), tm.ConvTranspose(2, 3, 1, 0, 2, output_padding=1)),
    *(tm.ConvSum([tm.Conv(3, 3, padding=1), tm.ConvTranspose(3, 1)], bias) for bias in (True, False, "unshared")),
    *(tm.ConvSum([tm.Conv(1, 2)]), tm.GlobalAvgPool(), tm.MaxPool(2, 1, 2, dilation=3)),
    tm.Normalize(mean=[1, 2, 3, 4], std=[4, 3, 2, 1], scale=[1, -1, 2, 0.5]),
    *(tm.Pad(2, mode) for mode in ("constant", "reflect", "replicate", "circular")),
    *(tm.Upsample(scale) for scale in (2, 3, 1.1, 1.7, 0.6, 2 / 3)),
    *(tm.Upsample(size=size) for size in (4, 14, 33)),
    *(
        tm.Upsample(**extent, mode="bilinear", align_corners=aligned)
        for extent in ({"scale": 2}, {"scale": 1.7}, {"scale": 1.13}, {"scale": 0.6}, {"size": 13}, {"size": 1})
        for aligned in (False, True)
    ),
]
ON_IMAGES = [
    tm.Conv(3, (2, 3), (2, 1), (0, 1, 2, 3), (1, 2), algorithm="im2col"),
    tm.ConvTranspose(3, (2, 3), (2, 3), (0, 1, 2, 0), output_padding=(1, 2)),
    tm.Pad((0, 1, 2, 3), value=-2.5),
    tm.Upsample((2, 1.5)),
]
CASES = [
    *itertools.product(ON_ANY_INPUT, (IMAGE, SIGNAL, FLAT)),
    *itertools.product(ON_MAPS, (IMAGE, SIGNAL)),
    *itertools.product(ON_IMAGES, [IMAGE]),
]


def randomised(layers, shape, **options):
    net = tm.CNN(layers, shape, threads=1, **options)
    random = np.random.default_rng(1)
    net.set_params(
        {
            key: random.uniform(0.5, 1.5, values.shape) if values.ndim == 1 else values
            for key, values in net.get_params().items()
        }
    )
    return net


def check_export(net, path, tolerance=1e-5):
    tm.to_onnx(net, path)
    onnx.checker.check_model(path, full_check=True)
    x = 3 * normal(3, *net.input_shape, seed=5)
    expected, back = outputs_of(net, x), tm.from_onnx(path, threads=1)
    assert_agree(runtime_outputs(path, x), expected, tolerance)
    assert_agree(outputs_of(back, x), expected, tolerance)
    return back


def test_every_kind_of_layer_has_an_onnx_form_and_a_case():
    kinds = {kind for kind in KINDS.values() if issubclass(kind, tm.Layer)}
    assert set(WRITERS) == kinds == {type(layer) for layer, _ in CASES} | {tm.AvgPool, tm.MaxUnpool}


@pytest.mark.parametrize(("layer", "shape"), CASES, ids=repr)
def test_one_layer(layer, shape, path):
    net = randomised([layer], shape)
    assert_same(check_export(net, path).get_params(), net.get_params())


@pytest.mark.parametrize("shape", [(2, 5, 6), (2, 7)])
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(2, 2, 0), (2, 2, 1), (3, 2, 1), (1, 3, 0), (2, 1, 1), (4, 3, 2)]
)
def test_pools(kernel, stride, padding, ceil_mode, shape, path):
    layers = [
        tm.AvgPool(kernel, stride, padding, ceil_mode, name="with_pad"),
        tm.AvgPool(kernel, stride, padding, ceil_mode, False, name="without_pad", inputs="input"),
        tm.MaxPool(kernel, stride, padding, ceil_mode=ceil_mode, name="max", inputs="input"),
        tm.Conv(2, 1),
        tm.MaxUnpool("max", name="unpooled"),
    ]
    check_export(randomised(layers, shape, outputs=["with_pad", "without_pad", "max", "unpooled"]), path)


def test_nearest_upsampling_picks_the_same_cells_at_every_size(path):
    layers = [tm.Upsample(size=size, name=f"to{size}", inputs="input") for size in range(2, 130)]
    layers += [tm.Upsample(tenths / 10, name=f"by{tenths}", inputs="input") for tenths in range(2, 40)]
    operators = set()
    for length in (10, 26):
        check_export(tm.CNN(layers, (1, length), outputs=[each.name for each in layers], threads=1), path, tolerance=0)
        operators |= {node.op_type for node in onnx.load(path).graph.node}
    assert {"Gather", "Resize"} <= operators


def test_all_layers_together_keep_their_names_and_parameters(path):
    net = randomised(every_layer(), SHAPE, outputs=["softmax1", "trunk", "joined", "trunk"])
    back = check_export(net, path)
    kept = [each for each in net.layers if not isinstance(each, tm.Flatten)]  # Linear flattens by itself
    assert [(each.name, type(each)) for each in back.layers] == [(each.name, type(each)) for each in kept]
    assert_same(back.get_params(), net.get_params())


def test_layer_names_may_be_those_of_tensors(path):
    layers = [
        tm.Conv(2, 1, name="a"),
        tm.SiLU(name="a.weight"),
        tm.Tanh(name="a.weight.sigmoid"),
        tm.Linear(2, name="é /"),
    ]
    check_export(randomised(layers, SHAPE), path)


def test_a_file_grows_in_step_with_a_layers_inputs(path):
    def nbytes(inputs):
        tm.to_onnx(tm.CNN([tm.Add(inputs=["input"] * inputs)], FLAT, threads=1), path)
        return path.stat().st_size

    assert nbytes(500) < 12 * nbytes(50)


def test_float64(path):
    net = randomised([*plain()[:-1], tm.BatchNorm(), tm.LRN(3, 0.5), tm.Linear(4)], SHAPE, dtype="float64")
    tm.to_onnx(net, path)
    onnx.checker.check_model(path, full_check=True)
    x = normal(2, *SHAPE).astype(np.float64)
    assert_same(tm.from_onnx(path).predict(x), net.predict(x))
    assert_agree(ReferenceEvaluator(str(path)).run(None, {"input": x}), [net.predict(x)], 1e-11)  # eps is a float32


def test_every_build_reads_back_its_own_bits(dtype, path):
    net = randomised(every_layer(), SHAPE, dtype=dtype)
    tm.to_onnx(net, path)
    assert_same(tm.from_onnx(path, threads=1).predict(normal(2, *SHAPE)), net.predict(normal(2, *SHAPE)))


@pytest.mark.parametrize("name", NETWORKS)
def test_benchmark_network(name, path):
    network = NETWORKS[name]
    net = calibrated(network.layers(), (network.input_shape[0], 32, 32))
    back = check_export(net, path, tolerance=1e-4)
    assert [each.name for each in back.layers] == [each.name for each in net.layers]


def test_classes_and_preprocessing_come_back(path):
    options = {"classes": ["cat", "café", 'a "b"', "犬"], "preprocess": tm.Preprocess(0.875, interpolation="bicubic")}
    tm.to_onnx(tm.CNN(plain(), SHAPE, **options), path)
    back = tm.from_onnx(path)
    assert {"classes": back.classes, "preprocess": back.preprocess} == options
    assert tm.from_onnx(path, replace={"head": tm.Linear(2)}).classes is None
    assert tm.from_onnx(path, classes=list("abcd")).classes == list("abcd")


@pytest.mark.parametrize(("legacy_pixels", "expected"), [(False, 4000 / 257), (True, 16)])
def test_an_export_gets_the_pixels_that_its_network_got(legacy_pixels, expected, path):
    net = tm.CNN([tm.ReLU()], (1, 2, 2), legacy_pixels=legacy_pixels)
    tm.to_onnx(net, path)
    frame = np.full((4, 4), 4000, "u2")
    assert_same(tm.from_onnx(path).prepare(frame), net.prepare(frame))
    assert net.prepare(frame).flat[0] == pytest.approx(expected)


def test_an_export_runs_at_another_size(path):
    net = randomised(per_pixel(), SHAPE)
    tm.to_onnx(net, path)
    x, other = normal(2, 3, 11, 14), net.copy(share_params=True, input_shape=(3, 11, 14))
    assert_same(tm.from_onnx(path, input_shape=(3, 11, 14)).predict(x), other.predict(x))


def test_a_failed_export_leaves_the_previous_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"previous")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        tm.to_onnx(tm.CNN(plain(), SHAPE), path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"previous"]


def test_bad_arguments(path):
    with pytest.raises(TypeError, match="net must be a CNN"):
        tm.to_onnx(plain(), path)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        tm.to_onnx(tm.CNN(plain(), SHAPE), path / "inside.onnx")
