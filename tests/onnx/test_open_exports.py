"""A network with `max_input_shape` exports with its height and width left open, or warns that it cannot."""

import warnings

import onnx
import pytest
from export_checks import assert_near, inputs_for, predicted, randomised, session_of
from onnx_files import normal, write

import pytiml as tm

USUAL, LARGEST = (4, 12, 12), (4, 20, 20)
SIZES = [(12, 12), (20, 19), (7, 10), (9, 17), (6, 6)]
TO_FIRST, TO_LAST = tm.Transpose((0, 3, 1, 2)), tm.Transpose((0, 2, 3, 1))

OPEN = [
    *([tm.Conv(2, 3, 2, 1, caffe_mode=caffe)] for caffe in (True, False)),
    *(
        [tm.Conv(2, kernel, stride, "same", spread)]
        for kernel, stride, spread in [(4, 1, 2), (3, 2, 1), (3, 2, 2), (1, 3, 1)]
    ),
    [tm.ConvTranspose(2, 3, 2, 1, caffe_mode=False)],
    [tm.ConvSum([tm.Conv(2, 3, 2, "same"), tm.Conv(2, 1, 2)])],
    *([tm.MaxPool(3, 2, 1, ceil_mode=ceil, name="pool"), tm.MaxUnpool("pool")] for ceil in (False, True)),
    *([tm.AvgPool(3, 2, 1, True, counts)] for counts in (False, True)),
    *([kind(size)] for kind in (tm.AdaptiveAvgPool, tm.AdaptiveMaxPool) for size in (1, 3, (None, 7))),
    [tm.AdaptiveAvgPool(6), tm.MaxPool(2, 2, 1, ceil_mode=True), tm.Linear(3)],
    [tm.GlobalMaxPool(name="gate"), tm.Mul(inputs=["gate", "input"]), tm.LRN(2), tm.Flatten()],
    *([tm.Upsample(scale, mode=mode)] for scale in (2, 3, 1.5, 0.5) for mode in ("nearest", "bilinear", "bicubic")),
    *([tm.Upsample(size=8, mode=mode, antialias=True)] for mode in ("bilinear", "bicubic")),
    *([tm.MaxPool(2), tm.Upsample(like="input", mode=mode)] for mode in ("nearest", "bilinear", "bicubic")),
    [tm.Resize(size=9, mode="linear", keep_aspect_ratio_policy="not_larger")],
    [tm.Conv(2, 4, name="small"), tm.Crop(like="small", inputs="input")],
    *([tm.Crop(5)], [tm.Split(3, 1, -1)], [tm.Slice(1, -2, 2, 2)], [tm.Pad((1, -1, -2, 2), "reflect")]),
    *([tm.ChannelShuffle(2)], [tm.PixelShuffle(2), tm.PixelUnshuffle(2)], [tm.GroupNorm(2)], [tm.InstanceNorm()]),
    *([tm.LayerNorm(1)], [tm.LayerNorm((2, 3), affine=False)], [TO_LAST, tm.Linear(3, axis=-1), TO_FIRST]),
    [
        tm.Reshape((2, 2, -1), name="q"),
        tm.Transpose((0, 1, 3, 2), name="k"),
        tm.MatMul(inputs=["k", "q"]),
        tm.Softmax(-1),
    ],
    [
        tm.Parameter(shape=(4, 5, 5), std=1),
        tm.Upsample(like="input", mode="bicubic", name="at"),
        tm.Add(inputs=["at", "input"]),
    ],
]
AT_ONE_SIZE = [
    tm.MaxPool(2, 2, 1, ceil_mode=True),
    tm.AvgPool(2, 1, 2, count_include_pad=False, dilation=3),
    tm.Upsample(1.1, mode="bilinear"),
    tm.Upsample(1.5, mode="bilinear", align_corners=True),
]
EXTENTS = "s = Shape<start=2>(x)"
IMPORTED = [
    "y = GlobalMaxPool(x)",
    "y = ReduceMean(x, last)",
    *(
        f'y = {node}<auto_pad="SAME_LOWER", strides=[2,3], kernel_shape=[3,3]>({x})'
        for node, x in [("Conv", "x, w"), ("MaxPool", "x")]
    ),
    f"{EXTENTS} m = Mod(s, two) t = Concat<axis=0>(zeros, m) y = Pad(x, t)",
    f'{EXTENTS} a = Conv(x, w) y = Resize<mode="linear", axes=[2,3]>(a, "", "", s)',
    f"{EXTENTS} f = Cast<to=1>(s) h = Mul(f, half) d = Ceil(h) t = Cast<to=7>(d) "
    'y = Resize<mode="cubic", axes=[2,3]>(x, "", "", t)',
    'y = Resize<mode="linear", coordinate_transformation_mode="half_pixel_symmetric">(x, "", wider)',
    "s = Shape(x) a = Reshape(x, planes) b = Softmax<axis=2>(a) y = Reshape(b, s)",
    f"{EXTENTS} h = Div(s, two) y = Slice(x, h, s, spatial)",
    "a = GlobalAveragePool(x) s = Shape(x) y = Expand(a, s)",
    "s = Shape(x) n = Gather(s, three) r = Range(nought, n, one) c = CumSum(r, nought) f = Cast<to=1>(c) "
    "g = Mul(f, half) d = Sin(g) y = Add(x, d)",
]
CONSTANTS = {"w": normal(4, 4, 3, 3), "last": [-1], "two": [2], "zeros": [0] * 6, "half": 0.5, "spatial": [2, 3]}
CONSTANTS |= {"planes": [0, 0, -1], "wider": [1.0, 1.0, 1.5, 1.5], "nought": 0, "one": 1, "three": 3}


def declared(path):
    model = onnx.load(path)
    return [[each.dim_param or each.dim_value for each in x.type.tensor_type.shape.dim] for x in model.graph.input]


def check(net, path, shapes):
    with warnings.catch_warnings(action="error"):
        tm.to_onnx(net, path)
    onnx.checker.check_model(path, full_check=True)
    session, back = session_of(path), tm.from_onnx(path, max_input_shape=net.max_input_shape, threads=1)
    assert back.layers == net.layers
    for shape in shapes:
        inputs = inputs_for(shape, 2)
        expected = predicted(net, inputs)
        assert_near(session.run(None, inputs), expected, 1e-5, f"ONNX Runtime at {shape}")
        assert_near(predicted(back, inputs), expected, 0, f"the import at {shape}")


@pytest.mark.parametrize("layers", OPEN, ids=repr)
def test_layers_at_any_size(layers, path):
    check(randomised(layers, USUAL, max_input_shape=LARGEST), path, [(4, *size) for size in SIZES])
    assert declared(path) == [["batch", 4, "height", "width"]]


@pytest.mark.parametrize("body", IMPORTED)
def test_an_import_that_follows_its_input_exports_so(body, path):
    net = tm.from_onnx(
        write(path, body, "N, 4, H, W", **CONSTANTS), input_shape=USUAL, max_input_shape=LARGEST, threads=1
    )
    check(net, path, [(4, *size) for size in SIZES])


def test_cells_that_are_listed_hold_for_one_size_of_the_map_that_they_match(path):
    layers = [tm.Parameter(shape=(4, 26), std=1), tm.Upsample(like="input", name="up"), tm.Add(inputs=["up", "input"])]
    with pytest.warns(UserWarning, match="^up: "):
        tm.to_onnx(randomised(layers, None, max_input_shape=(4, 22)), path)


def test_channels_last(path):
    net = randomised([tm.Normalize(1), TO_FIRST, tm.Conv(2, 3), TO_LAST], None, max_input_shape=(20, 20, 4))
    check(net, path, [(*size, 4) for size in SIZES])
    assert declared(path) == [["batch", "height", "width", 4]]


def test_several_inputs(path):
    def shapes(*size):
        return {"image": (4, *size), "mask": (1, *size), "code": (3,)}

    layers = [tm.Concat(inputs=["image", "mask"]), tm.Conv(3, 1), tm.Transpose((0, 2, 3, 1), name="last")]
    net = randomised([*layers, tm.Mul(inputs=["last", "code"])], shapes(12, 12), max_input_shape=shapes(20, 20))
    check(net, path, [shapes(*size) for size in SIZES])
    assert declared(path) == [["batch", 4, "image.2", "image.3"], ["batch", 1, "mask.2", "mask.3"], ["batch", 3]]


@pytest.mark.parametrize("layer", AT_ONE_SIZE, ids=repr)
def test_a_layer_without_such_a_form_is_named(layer, path):
    net = randomised([tm.ReLU(), layer], USUAL, max_input_shape=LARGEST)
    with pytest.warns(UserWarning, match=rf"^{net.layers[1].name}: .* takes only \(4, 12, 12\)$") as caught:
        tm.to_onnx(net, path)
    assert (caught[0].filename, declared(path)) == (__file__, [["batch", *USUAL]])
    inputs = inputs_for(USUAL, 2)
    assert_near(session_of(path).run(None, inputs), predicted(net, inputs), 1e-5, "ONNX Runtime")
