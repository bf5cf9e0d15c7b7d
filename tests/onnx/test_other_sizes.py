"""An imported network at another size gives what its file gives there, or is refused."""

import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_files import assert_agree, normal, outputs_of, runtime_outputs, write
from safetensors import safe_open
from samples import run_python

import pytiml as tm

SYMBOLIC = "N, 3, H, W"
CONSTANTS = {
    **{"w": normal(3, 3, 3, 3), "c": normal(1, 3, 1, 1), "g": normal(3, 3), "fc_weight": normal(108, 5)},
    **{"i0": [0], "i2": [2], "i6": [6], "last": [-1], "spatial": [2, 3], "end": [2**62]},
    **{"rows": [0, -1], "planes": [0, 0, -1], "six_rows": [0, 0, 6, -1], "by_108": [-1, 108], "pixel": [-1, 3, 1, 1]},
    **{"zeros": [0] * 6, "half": 0.5, "doubled": [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5], "nine": [9, 9]},
    **{"zero": 0, "one": 1, "two": 2, "three": 3, "i1": [1], "origin": [0, 0], "twice": [2, 1], "triples": [-1, 3]},
    **{"before": [-(2**62)], "thrice": [1, 3], "never": -np.inf, "stored": normal(1, 3, 20, 20)},
    **{"x2": [1.0, 1.0, 2.0, 2.0], "x1_5": [1.0, 1.0, 1.5, 1.5]},
}
SIZES = [(6, 6), (12, 12), (7, 9), (4, 9), (8, 6), (5, 5)]
EXTENTS = "s = Shape<start=2>(x)"
POOLED = "p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"
TO_ONE_PIXEL = "p = MaxPool<kernel_shape=[4,4], strides=[4,4]>(x)"

PAD_AND_CROP = (
    f"{EXTENTS} m = Mod(s, i2) t = Concat<axis=0>(zeros, m) p = Pad(x, t) a = Conv<pads=[1,1,1,1]>(p, w) "
    "y = Slice(a, origin, s, spatial)"
)
# As a detector makes its anchors.
GRID = """
    s = Shape(x) h = Gather(s, two) v = Gather(s, three) hs = Range(zero, h, one) vs = Range(zero, v, one)
    hf = Cast<to=1>(hs) vf = Cast<to=1>(vs) hm = Add(hf, half) column = Unsqueeze(hm, i1)
    sh = Shape(hm) sv = Shape(vf) e = Concat<axis=0>(sh, sv) gy = Expand(column, e) gx = Expand(vf, e)
"""
FROM_THE_GRID = [
    "a = Unsqueeze(gx, last) d = Unsqueeze(gy, last) p = Concat<axis=-1>(a, d, a) q = Reshape(p, triples) "
    "t = Transpose(q) f = Reshape(x, planes) y = Sub(t, f)",
    "n = Mul(sh, sv) k = ConstantOfShape<value=float[1] {8}>(n) f = Reshape(gy, last) t = Concat<axis=0>(k, f) "
    "a = Reshape(x, planes) d = Concat<axis=2>(a, a) y = Mul(d, t)",
    "a = CumSum(gx, one) d = Sin(a) t = Slice(d, last, before, i0, last) y = Add(x, t)",
    "n = Shape<end=2>(x) b = Concat<axis=0>(n, e) m = GreaterOrEqual(vs, two) k = Expand(m, b) "
    "mask = Where(k, half, never) a = Abs(x) d = Add(a, mask) y = Softmax(d)",
    "n = Shape<end=1>(x) b = Concat<axis=0>(n, i1, e) k = ConstantOfShape<value=float[1] {1}>(b) a = CumSum(k, two) "
    "y = Concat<axis=1>(x, a)",
    "t = Tile(column, twice) a = Slice(t, i1, end, i0, i2) y = Add(x, a)",
]

FOLLOWING = [
    "y = GlobalMaxPool(x)",
    "y = ReduceMax<keepdims=0>(x, spatial)",
    "y = ReduceMean(x, last)",
    "y = ReduceMax(x, i2)",
    "a = Reshape(x, planes) y = ReduceMax<keepdims=0>(a, last)",
    "a = Reshape(x, planes) y = ReduceMean<keepdims=0>(a, last)",
    "a = ReduceMean(x, last) y = Mul(a, x)",
    "a = GlobalMaxPool(x) s = Shape(x) y = Expand(a, s)",
    "a = GlobalMaxPool(x) f = Flatten(a) d = MatMul(f, g) e = Reshape(d, pixel) y = Mul(x, e)",
    f"{TO_ONE_PIXEL} y = ReduceMean(p, last)",
    f"{TO_ONE_PIXEL} y = Softmax<axis=1>(p)",
    *(
        f'y = {node}<auto_pad="{auto_pad}", strides=[2,3], kernel_shape=[3,3]>({inputs})'
        for auto_pad in ("SAME_UPPER", "SAME_LOWER")
        for node, inputs in [("Conv", "x, w"), ("ConvTranspose", "x, w"), ("MaxPool", "x"), ("AveragePool", "x")]
    ),
    'a = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w) y = Add(a, c)',
    'a = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w) y = Sum(a)',
    "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)",
    f'{EXTENTS} a = Conv(x, w) y = Resize<mode="linear", axes=[2,3]>(a, "", "", s)',
    'a = Conv(x, w) s = Shape<start=2>(a) d = Add(a, c) y = Resize<mode="linear", axes=[2,3]>(d, "", "", s)',
    f"{EXTENTS} f = Cast<to=1>(s) h = Mul(f, half) d = Floor(h) t = Cast<to=7>(d) n = Shape<end=2>(x) "
    'u = Concat<axis=0>(n, t) y = Resize<mode="linear">(x, "", "", u)',
    'y = Resize(x, "", x2)',
    'y = Resize<mode="linear", axes=[2,3], keep_aspect_ratio_policy="not_larger">(x, "", "", nine)',
    f"{EXTENTS} m = Mod(s, i2) t = Concat<axis=0>(zeros, m) y = Pad(x, t)",
    'y = Resize<mode="linear", coordinate_transformation_mode="half_pixel_symmetric">(x, "", x1_5)',
    'y = Resize<mode="linear">(x, "", x1_5)',
    f"{EXTENTS} m = Mod(s, i2) a = Sub(i2, m) t = Concat<axis=0>(zeros, a) y = Pad(x, t)",
    "s = Shape(x) n = Gather(s, i0) t = Concat<axis=0>(n, last) y = Reshape(x, t)",
    "s = Shape(x) a = Reshape(x, rows) d = Relu(a) y = Reshape(d, s)",
    "s = Shape(x) a = Expand(c, s) y = Mul(x, a)",
    "s = Shape(x) h = Gather(s, i2) y = Slice(x, i0, h, i2)",
    "y = Slice(x, i0, end, i2)",
    PAD_AND_CROP,
    f"{EXTENTS} m = Mod(s, i6) a = Clip(m, zero, two) t = Concat<axis=0>(zeros, a) y = Pad(x, t)",
    *(f"{GRID} {rest}" for rest in FROM_THE_GRID),
    f'{EXTENTS} r = Resize<mode="cubic", axes=[2,3]>(stored, "", "", s) y = Add(x, r)',
    f"{EXTENTS} r = Slice(stored, origin, s, spatial) t = Tanh(r) y = Add(x, t)",
    f"{POOLED} s = Shape(x) y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i, s)",
]
# With the sizes that are refused after an import at 6×6.
LIMITED = {
    "y = Slice(x, i0, i6, i2)": SIZES[1:3] + SIZES[4:5],
    "y = Reshape(x, six_rows)": SIZES[1:],
    "y = Reshape(x, by_108)": [(12, 12), (7, 9), (8, 6), (5, 5)],
    "y = Gather<axis=2>(x, doubled)": SIZES[1:],
    f"{EXTENTS} n = ReduceProd(s) f = Cast<to=1>(n) y = Div(x, f)": [(12, 12), (7, 9), (8, 6), (5, 5)],
    f"{TO_ONE_PIXEL} f = Flatten(p) y = Softmax(f)": SIZES[1:5],
    f"{TO_ONE_PIXEL} y = Squeeze(p, spatial)": SIZES[1:5],
    f"{TO_ONE_PIXEL} y = Transpose<perm=[0,1,3,2]>(p)": SIZES[1:5],
    f"{TO_ONE_PIXEL} y = Reshape(p, pixel)": SIZES[1:5],
    f"{POOLED} y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i)": [(7, 9), (4, 9), (5, 5)],
    "s = Shape(x) h = Gather(s, i2) b = Greater(h, i6) y = If<then_branch = yes () => (float t) { t = Relu(x) }, "
    "else_branch = no () => (float e) { e = Neg(x) }>(b)": SIZES[1:3] + SIZES[4:5],
    "a = Flatten(x) d = MatMul(a, fc_weight) t = Constant<value_ints=[-1,5,1,1]>() y = Reshape(d, t)": SIZES[1:],
}


def ways(path):
    """To the network at another shape."""
    net = tm.from_onnx(path, input_shape=(3, 6, 6), threads=1)
    net.save(saved := path.with_suffix(".safetensors"))
    yield lambda shape: net.copy(share_params=True, input_shape=shape)
    yield lambda shape: tm.load(saved, input_shape=shape, threads=1)


@pytest.mark.parametrize("body", [*FOLLOWING, *LIMITED])
def test_another_size(body, path):
    write(path, body, SYMBOLIC, **CONSTANTS)
    for resized in ways(path):
        for size in SIZES:
            x = normal(2, 3, *size)
            if size in LIMITED.get(body, ()):
                with pytest.raises(ValueError, match=r"imported for the input \(3, 6, 6\): keep that size, or import"):
                    resized((3, *size))
            else:
                assert_agree(outputs_of(resized((3, *size)), x), runtime_outputs(path, x))


@pytest.mark.parametrize(
    "body",
    [
        f"{EXTENTS} n = ReduceProd(s) f = Cast<to=1>(n) y = Div(x, f)",
        f"{GRID} a = Flatten<axis=0>(gy) d = Tile(a, thrice) f = Flatten(x) y = Mul(f, d)",
        PAD_AND_CROP,
    ],
)
def test_an_import_for_any_size(body, path):
    net = tm.from_onnx(write(path, body, SYMBOLIC, **CONSTANTS), max_input_shape=(3, 12, 12), threads=1)
    for size in SIZES:
        x = normal(2, 3, *size)
        assert_agree(outputs_of(net, x), runtime_outputs(path, x))


def test_anchors_follow_the_size_without_onnx(path):
    write(path, f"{GRID} {FROM_THE_GRID[0]}", SYMBOLIC, **CONSTANTS)
    tm.from_onnx(path, max_input_shape=(3, 12, 12)).save(saved := path.with_suffix(".safetensors"))
    script = f"""
        import sys
        sys.modules["onnx"] = None
        import numpy as np, pytiml as tm
        print(tm.load({str(saved)!r}, max_input_shape=(3, 16, 16)).predict(np.zeros((1, 3, 2, 3))).tolist())
    """
    assert json.loads(run_python(script)) == runtime_outputs(path, np.zeros((1, 3, 2, 3), "f"))[0].tolist()


def test_a_size_that_the_file_does_not_take(path):
    write(path, "y = Reshape(x, by_108)", SYMBOLIC, **CONSTANTS)
    with pytest.raises(ValueError, match=r"Reshape at 'y': .*\. The model may not take an input of this size"):
        tm.from_onnx(path, max_input_shape=(3, 5, 5))


HALF = ("Constant", (), (), ("float32", 0.5))


@pytest.mark.parametrize(
    ("steps", "wording"),
    [
        ([], "steps must be from 1 to 1024 steps"),
        ([("Neg", (2,), (0,), ())], "numbers of earlier steps"),
        ([HALF, ("Expand", (1 << 13, 1 << 13), (0,), ())], "make 67,108,865 values, and the limit is"),
        ([HALF, ("Expand", (1 << 20,), (0,), ()), ("Concat", (2,), (1,) * 4096, (0,))], "step 2, Concat"),
        ([HALF, ("Transpose", (2,), (0,), ())], r"step 1, Transpose: it gives the shape \(\), and not \(2,\)"),
        ([HALF, ("object", (2,), (0,), ())], "there is no operation 'object'"),
        ([HALF, ("Neg", (2,), (0,), ()), ("Sqrt", (2,), (1,), ())], "must be finite"),
        ([HALF], "its last step must give a map"),
    ],
)
def test_steps_that_give_no_map(steps, wording):
    with pytest.raises(ValueError, match=wording):
        tm.CNN([tm.Computed(steps)], (2,))


def test_a_transposed_convolution_keeps_its_output_shape(path):
    write(path, "y = ConvTranspose<strides=[2,2], output_shape=[12,12]>(x, w)", SYMBOLIC, **CONSTANTS)
    for resized in ways(path):
        x = normal(2, 3, 7, 9)
        assert_agree(outputs_of(resized((3, 7, 9)), x), runtime_outputs(path, x))


def test_a_copy_of_a_copy_follows_too_and_so_does_a_network_behind_normalize(path):
    write(path, "y = GlobalMaxPool(x)", SYMBOLIC)
    net = tm.from_onnx(path, input_shape=(3, 6, 6), normalize=tm.Normalize(scale=2))
    for size in SIZES:
        x, net = normal(2, 3, *size), net.copy(share_params=False, input_shape=(3, *size))
        assert_agree([net.predict(x)], [2 * x.max(axis=(2, 3), keepdims=True)])


def test_a_fixed_export_runs_at_a_size_where_its_reshape_would_fail(path):
    write(path, "a = GlobalMaxPool(x) d = Mul(x, a) y = Reshape(d, flat)", "1, 3, 6, 6", flat=[1, 108])
    x = normal(2, 3, 7, 9)
    expected = (x * x.max(axis=(2, 3), keepdims=True)).reshape(2, -1)
    assert_agree([tm.from_onnx(path, input_shape=(3, 7, 9)).predict(x)], [expected])


def test_a_replaced_layer_does_not_follow_the_file(path):
    net = tm.from_onnx(write(path, "y = GlobalMaxPool(x)"), replace={"maxpool1": tm.MaxPool(2)})
    assert net.copy(share_params=True, input_shape=(3, 8, 8))["maxpool1"].shape == (3, 4, 4)


@pytest.mark.parametrize(
    ("body", "is_recorded"),
    [
        ("y = GlobalMaxPool(x)", True),
        ('a = Conv<auto_pad="SAME_UPPER">(x, w) y = Resize(a, "", x2)', False),
        ("a = GlobalAveragePool(x) f = Reshape(a, rows) d = MatMul(f, g) e = Softmax(d) y = Reshape(e, pixel)", False),
        ("s = Shape(x) n = Gather(s, i0) t = Concat<axis=0>(n, last) y = Reshape(x, t)", False),
    ],
)
def test_only_models_that_need_it_are_saved_with_their_sizing(body, is_recorded, path):
    tm.from_onnx(write(path, body, **CONSTANTS)).save(saved := path.with_suffix(".safetensors"))
    with safe_open(saved, "numpy") as file:
        assert ("sizing" in json.loads(file.metadata()["graph"])) == is_recorded


@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"])
@pytest.mark.parametrize("how", ['mode="linear"', 'nearest_mode="floor"', 'nearest_mode="round_prefer_ceil"'])
def test_resize_samples_where_the_specification_says(coordinates, how, path):
    body = f'y = Resize<{how}, coordinate_transformation_mode="{coordinates}">(x, "", s)'
    for scale in (0.5, 1, 1.125, 1.25, 2, 3):
        write(path, body, "N, 1, L", s=np.float32([1, 1, scale]))
        for first, then in [(8, 3), (8, 2), (3, 3), (4, 6), (2, 1 + (scale < 1))]:
            net = tm.from_onnx(path, input_shape=(1, first), threads=1)
            net, x = net.copy(share_params=True, input_shape=(1, then)), normal(1, 1, then)
            expected = ReferenceEvaluator(onnx.load(path)).run(None, {"x": x})[0]
            np.testing.assert_allclose(net.predict(x), expected, atol=1e-6, err_msg=f"{scale} {first} {then}")


@pytest.mark.parametrize("declared", ["N, H, W, 3", "N, 8, 8, 3"])
@pytest.mark.parametrize(
    "body",
    [
        't = Transpose<perm=[0,3,1,2]>(x) y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(t, w)',
        "t = Transpose<perm=[0,3,1,2]>(x) c = Conv(t, w) s = Shape<start=1, end=3>(x) "
        'y = Resize<axes=[2,3], mode="linear">(c, "", "", s)',
        "p = Pad(x, pads) t = Transpose<perm=[0,3,1,2]>(p) f = Reshape(t, planes) u = Unsqueeze(f, third) "
        'y = MaxPool<kernel_shape=[1,3], strides=[1,2], auto_pad="SAME_UPPER">(u)',
    ],
)
def test_the_height_of_a_channels_last_input_is_followed(body, declared, path):
    constants = {"w": normal(4, 3, 3, 3), "pads": [0, 1, 0, 0, 0, 0, 0, 0], "planes": [0, 3, -1], "third": [2]}
    net = tm.from_onnx(write(path, body, declared, **constants), max_input_shape=(8, 8, 3), threads=1)
    x = normal(1, 7, 5, 3)
    assert_agree([net.predict(x)], runtime_outputs(write(path, body, "N, H, W, 3", **constants), x))


def test_the_export_of_a_channels_last_signal_takes_any_length(path):
    body = "u = Unsqueeze(x, second) t = Transpose<perm=[0,3,1,2]>(u) y = Conv(t, w)"
    write(path, body, "N, T, 3", second=[1], w=normal(4, 3, 1, 3))
    x, export = normal(2, 7, 3), path.with_name("export.onnx")
    tm.to_onnx(tm.from_onnx(path, max_input_shape=(12, 3), threads=1), export)
    assert_agree(runtime_outputs(export, x), runtime_outputs(path, x))
