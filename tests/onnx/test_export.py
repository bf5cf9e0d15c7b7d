"""Whatever `to_onnx` writes is valid, runs in ONNX Runtime, and reads back."""

import itertools

import numpy as np
import onnx
import pytest
from export_checks import assert_same_network, check_export, randomised
from networks import NETWORKS
from onnx.reference import ReferenceEvaluator
from onnx_files import assert_agree, calibrated, normal, outputs_of, runtime_outputs
from samples import SHAPE, assert_same, every_layer, extended_layers, per_pixel, plain

import pytiml as tm
from pytiml._base.description import kinds
from pytiml._onnx.exporter.exporting import WRITERS

IMAGE, SIGNAL, FLAT, STACK = (4, 7, 9), (4, 11), (6,), (4, 2, 3, 2, 5)
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}

ON_ANY_INPUT = [
    *(tm.ReLU(), tm.ReLU6(), tm.LeakyReLU(0.3), tm.Sigmoid(), tm.Tanh(), tm.SiLU(), tm.HardSigmoid(), tm.HardSwish()),
    *(tm.LogSoftmax(), tm.Identity()),
    *(tm.Softmax(), tm.Clip(-0.3, 0.7), tm.Clip(low=0.1), tm.Clip(high=0.1), tm.Dropout(0.3), tm.Dropout(1)),
    *(tm.Flatten(), tm.Linear(5), tm.Linear(5, bias=False), tm.BatchNorm(eps=0.1, momentum=0.3)),
    *(tm.Normalize(), tm.Normalize(mean=2, std=3, scale=-0.5)),
    *(tm.LRN(3, 0.5), tm.LRN(4, 0.5, 0.6, 2), tm.LRN(1, 0.5), tm.LRN(3, 0.5, -1), tm.LRN(3, 0, k=2)),
    *(kind(inputs=["input"] * 3) for kind in (tm.Add, tm.Mul, tm.Concat)),
    *(tm.GELU(), tm.GELU("tanh"), tm.ELU(0.7), tm.Mish(), tm.Softplus(), tm.Softplus(2)),
    *(tm.Abs(), tm.Exp(), tm.Erf()),
    *(tm.Sin(), tm.Cos(), tm.Pow(3), tm.PReLU(), tm.PReLU(True), tm.PReLU(True, axis=-1)),
    *(tm.Scale(), tm.Scale(bias=True), tm.Scale(bias=True, axis=-1), tm.Softmax(-1), tm.LogSoftmax(-1)),
    *(tm.Linear(5, axis=-1), tm.Linear(5, False, axis=1), tm.Linear(5, transposed=True)),
    *(tm.Linear(5, axis=-1, transposed=True), tm.Concat(-1, inputs=["input"] * 2)),
    *(tm.LayerNorm(), tm.LayerNorm(1, 0.1, bias=False), tm.LayerNorm(1, affine=False), tm.L2Norm(), tm.L2Norm(-1, 5)),
    *(tm.GroupNorm(2, 0.1), tm.GroupNorm(1, affine=False), tm.ChannelShuffle(2)),
    *(tm.Reshape((2, -1)), tm.Reshape((0, 1, -1)), tm.Expand((2, 1, 1, 1, 1, 1))),
    *(tm.Slice(1), tm.Slice(None, -1, 2, -1), tm.Slice(step=-1), tm.Slice(-2, 0, -2, -1), tm.Slice(1, 1 << 63)),
    *(tm.Split(2, 1), tm.Split(3, 0, -1)),
    *(kind(1, keeps) for kind in (tm.ReduceSum, tm.ReduceMean, tm.ReduceMax, tm.ReduceMin) for keeps in (True, False)),
    *(tm.Pad((1, 2), value=2, axes=1), tm.Pad((-1, 2), axes=-1)),
    *(tm.Pad(pads, mode, axes=1) for mode in ("reflect", "replicate", "circular") for pads in (2, (-1, 3), (2, -1))),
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
ON_MAPS += [
    *(kind(size) for kind in (tm.AdaptiveAvgPool, tm.AdaptiveMaxPool) for size in (1, 3, 12)),
    *(
        tm.GlobalMaxPool(),
        tm.InstanceNorm(0.1),
        tm.InstanceNorm(affine=True),
        tm.LayerNorm((-1, 1)),
        tm.PixelShuffle(2),
    ),
    *(tm.Crop(4), tm.Pad(-2), tm.Split((1, 3), 1), tm.ReduceMax((1, -1), False), tm.Conv(2, 4, 2, "same")),
    *(
        tm.Upsample(**extent, **style)
        for extent in ({"scale": 2}, {"scale": 1.05}, {"scale": 0.6}, {"size": 13}, {"size": 1})
        for style in (
            *({"mode": "bicubic", "align_corners": aligned} for aligned in (False, True)),
            *({"mode": mode, "antialias": True} for mode in ("bilinear", "bicubic")),
        )
    ),
    *(tm.Resize(0.6), tm.Resize(1.05, mode="linear"), tm.Resize(size=5, keep_aspect_ratio_policy="not_smaller")),
    tm.Resize(1.5, mode="cubic", coordinate_transformation_mode="asymmetric", cubic_coeff_a=-0.5, exclude_outside=True),
]
ON_IMAGES = [
    *(kind(size) for kind in (tm.AdaptiveAvgPool, tm.AdaptiveMaxPool) for size in ((None, 3), (2, 3), (1, None))),
    *(tm.Transpose((0, 3, 1, 2)), tm.Transpose((0, 1, 2, 3)), tm.Slice((1, None), (3, 2), (1, -2), (3, 2))),
    *(tm.Crop((2, 3, 4)), tm.Pad((1, -1, -2, 2), "reflect"), tm.Resize(size=(None, 4), mode="linear")),
    *(
        tm.Resize(size=size, mode="linear", **CROP, roi=(0, 0.3, 1.2, 0.8), extrapolation_value=9)
        for size in (4, (7, 9))
    ),
    tm.Conv(3, (2, 3), (2, 1), (0, 1, 2, 3), (1, 2), algorithm="im2col"),
    tm.ConvTranspose(3, (2, 3), (2, 3), (0, 1, 2, 0), output_padding=(1, 2)),
    tm.Pad((0, 1, 2, 3), value=-2.5),
    tm.Upsample((2, 1.5)),
]
CASES = [
    *itertools.product(ON_ANY_INPUT, (IMAGE, SIGNAL, FLAT)),
    *((layer, STACK) for layer in ON_ANY_INPUT if not layer._is_elementwise),
    *itertools.product(ON_MAPS, (IMAGE, SIGNAL)),
    *itertools.product(ON_IMAGES, [IMAGE]),
    *itertools.product([tm.NearestDistance(5)], (IMAGE, SIGNAL, FLAT)),
    *itertools.product([tm.Spectrogram(6, 2, 5), tm.Spectrogram(4, centre=False), tm.LogMel(100, 3, 8)], [SIGNAL]),
]
POSITIVE = [tm.Abs(), tm.Normalize(-0.5, name="positive")]
PAIR = {"left": IMAGE, "right side": (7, 1)}
GRAPHS = {
    "roots and logarithms": ([*POSITIVE, tm.Sqrt(), tm.Log()], IMAGE),
    "unshuffled image": ([tm.PixelUnshuffle(3)], (2, 6, 9)),
    "unshuffled signal": ([tm.PixelUnshuffle(3)], (2, 6)),
    **{
        f"{kind.__name__} of two ranks": ([*POSITIVE, kind(inputs=order)], PAIR)
        for kind, order in [
            *((kind, ["right side", "positive"]) for kind in (tm.Add, tm.Sub, tm.Div)),
            *((kind, ["left", "right side", "positive"]) for kind in (tm.Mul, tm.Min, tm.Max)),
            (tm.Pow, ["positive", "right side"]),
        ]
    },
    "product of two ranks": ([tm.MatMul(inputs=["a", "b"])], {"a": (5, 3), "b": (2, 1, 3, 4)}),
    "stored maps that broadcast": (
        [
            *(tm.Parameter(shape=(7, 9), std=1, name="p"), tm.Constant([[1], [2], [3], [4], [5], [6], [7]], name="c")),
            *(tm.Mul(inputs=["c", "input", "p"], name="m"), tm.Parameter(shape=(9, 2), std=1, name="w")),
            tm.MatMul(inputs=["m", "w"]),
        ],
        IMAGE,
    ),
    "a computed map": (
        [tm.Computed([("Constant", (11,), (), ("int64", *range(11)))], name="c"), tm.Add(inputs=["c", "input"])],
        SIGNAL,
    ),
    "a class token": ([tm.Parameter(shape=(1, 11), std=1, name="token"), tm.Concat(inputs=["token", "input"])], SIGNAL),
    "layers on a stored map": (
        [
            tm.Parameter(shape=(4, 3), std=1),
            tm.Upsample(like="input", mode="bicubic", name="up"),
            tm.Add(inputs=["up", "input"]),
        ],
        SIGNAL,
    ),
    "sizes of other maps": (
        [
            *(tm.MaxPool(2, name="half"), tm.Conv(2, 2), tm.Upsample(like="input"), tm.Crop(like="half")),
            tm.Upsample(like="input", mode="bilinear"),
        ],
        IMAGE,
    ),
    "shared parameters": (
        [
            *(tm.Conv(4, 3, padding=1, name="a"), tm.BatchNorm(name="b"), tm.Conv(4, 3, shares="a")),
            *(tm.BatchNorm(shares="b"), tm.ConvTranspose(4, 3, shares=["a.weight"]), tm.Scale(name="s")),
            *(tm.Linear(4, axis=-1, name="l"), tm.Scale(axis=-1, shares="s"), tm.Constant([1, 2, 3, 4], name="c")),
            *(tm.Constant(shape=(4,), shares="c", name="d"), tm.Mul(inputs=["scale2", "c", "d"])),
            tm.Linear(9, axis=-1, transposed=True, shares=["l.weight"]),
        ],
        IMAGE,
    ),
    "names of tensors": (
        [tm.Scale(name="a"), tm.Scale(name="a.weight", shares="a"), tm.Scale(name="input")],
        {"x": FLAT},
    ),
}


def test_every_kind_of_layer_has_an_onnx_form_and_a_case():
    layers = {kind for kind in kinds().values() if issubclass(kind, tm.Layer)}
    tested = {type(layer) for layer, _ in CASES} | {type(layer) for each, _ in GRAPHS.values() for layer in each}
    assert set(WRITERS) == layers == tested | {tm.AvgPool, tm.MaxUnpool}


@pytest.mark.parametrize(("layer", "shape"), CASES, ids=repr)
def test_one_layer(layer, shape, path):
    net = randomised([layer], shape)
    assert_same(check_export(net, path).get_params(), net.get_params())


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_comes_back_as_it_was(name, path):
    net = randomised(*GRAPHS[name])
    assert_same_network(check_export(net, path), net)


def test_the_extended_layers_together_come_back_as_they_were(path):
    net = randomised(extended_layers(), SHAPE)
    assert_same_network(check_export(net, path), net)


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (0, 2, 3, 1)])
@pytest.mark.parametrize(
    "layers",
    [
        *([tm.Pad((1, 2), axes=3)], [tm.Pad(1), tm.MaxPool(2)], [tm.Pad(1, axes=(3, 2)), tm.MaxPool(2)]),
        *([tm.Upsample(2, mode=mode)] for mode in ("nearest", "bilinear", "bicubic")),
        *([tm.Resize(size=(None, 5), mode=mode)] for mode in ("nearest", "linear", "cubic")),
        *([tm.Upsample(size=3, mode="bilinear", antialias=True)], [tm.Resize((2, 1.5), mode="linear")]),
        [tm.Resize(size=(3, 5), mode="linear", **CROP, roi=(0, 0.3, 1.2, 0.8))],
    ],
    ids=repr,
)
def test_layers_between_transposes_that_a_runtime_moves(layers, order, path):
    check_export(randomised([tm.Transpose(order), *layers, tm.Transpose(np.argsort(order))], IMAGE), path)


def test_a_shared_parameter_is_stored_once(path):
    net = randomised(*GRAPHS["shared parameters"])
    tm.to_onnx(net, path)
    graph = onnx.load(path).graph
    stored = [each.name for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT]
    assert sorted(stored) == sorted(net.get_params().keys() - {"c.value"})
    assert [node.output[0] for node in graph.node if node.op_type == "Constant"] == ["c.value"]


def test_inputs_keep_their_names(path):
    tm.to_onnx(randomised(*GRAPHS["Add of two ranks"]), path)
    assert [each.name for each in onnx.load(path).graph.input] == list(PAIR)


@pytest.mark.parametrize(
    ("layers", "shape"),
    [([tm.Constant([[1, 2], [3, 4]])], FLAT), ([tm.Softplus(0.5, 1)], FLAT), ([tm.Tanh(inputs="right side")], PAIR)],
    ids=["a stored map as the output", "a low threshold", "an input that nothing reads"],
)
def test_what_only_the_record_brings_back(layers, shape, path):
    net = randomised(layers, shape)
    assert_same_network(check_export(net, path, by_nodes=False), net)


def test_a_file_with_other_weights_keeps_its_layers_and_one_with_other_nodes_does_not(path):
    net, x = randomised([tm.AdaptiveAvgPool(3), tm.Scale(name="s"), tm.ELU()], IMAGE), normal(2, *IMAGE)
    tm.to_onnx(net, path)
    model = onnx.load(path)
    (weight,) = (each for each in model.graph.initializer if each.name == "s.weight")
    weight.raw_data = np.float32([1, -2, 3, -4]).tobytes()
    for op, keeps in [("Elu", True), ("LeakyRelu", False)]:
        model.graph.node[-1].op_type = op
        onnx.save(model, path)
        back = tm.from_onnx(path)
        assert (back.layers == net.layers) == keeps
        assert_agree(outputs_of(back, x), runtime_outputs(path, x))


def test_an_import_of_recorded_layers_takes_the_usual_options(path):
    net = randomised([tm.GELU(name="inner"), tm.AdaptiveMaxPool(2), tm.Linear(3, name="head")], IMAGE)
    tm.to_onnx(net, path)
    back = tm.from_onnx(path, input_shape=(4, 5, 5), replace={"head": tm.Linear(2)}, outputs=["inner", "head"])
    assert [y.shape for y in back.predict(normal(1, 4, 5, 5))] == [(1, 4, 5, 5), (1, 2)]


def test_a_network_of_the_first_layers_has_no_record(path):
    tm.to_onnx(tm.CNN(every_layer(), SHAPE), path)
    assert [each.key for each in onnx.load(path).metadata_props] == ["pytiml.pixels"]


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


def test_the_extended_layers_in_float64(path):
    net = randomised(extended_layers(), SHAPE, dtype="float64")
    tm.to_onnx(net, path)
    onnx.checker.check_model(path, full_check=True)
    x = normal(2, *SHAPE).astype(np.float64)
    assert_same(tm.from_onnx(path, threads=1).predict(x), net.predict(x))
    assert_agree(ReferenceEvaluator(str(path)).run(None, {"input": x}), [net.predict(x)], 1e-6)  # its Erf is in float32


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
