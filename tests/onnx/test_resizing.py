"""Pad and Resize become the plainest layers that compute them, at the size of the import and at others."""

import pytest
from onnx_files import assert_agree, normal, outputs_of, runtime_outputs, write

import pytiml as tm
from pytiml._files.schema import graph_from

CONSTANTS = {
    **{"x2": [1.0, 1.0, 2.0, 2.0], "by_half": [1.0, 1.0, 0.5, 0.5], "last_x2": [1.0, 2.0, 2.0, 1.0], "nine": [9, 9]},
    **{"roi": [0.25, -0.25, 0.75, 1.0], "crops": [0, 0, -1, 2, 0, 0, 1, -2], "more": [0, 1, 0, 0, 0, 2, 0, 0]},
    **{"two": [2], "zeros": [0] * 6, "fill": 1.5, "batch": [1, 0, 0, 0, 0, 0, 0, 0], "all_x2": [1.0, 2.0, 2.0, 2.0]},
    **{"far": [0, 0, -3, 0, 0, 0, 4, 0], "sides": [0, 0, 1, 0, 0, -2], "rows": [0, 0, -1]},
}
HOW = "coordinate_transformation_mode"
ANTIALIASED = "antialias=1, exclude_outside=1"
LAYERS = {
    'y = Resize<mode="cubic">(x, "", x2)': [tm.Upsample(2, mode="bicubic")],
    f'y = Resize<mode="cubic", {HOW}="align_corners", axes=[2,3]>(x, "", "", nine)': [
        tm.Upsample(size=9, mode="bicubic", align_corners=True)
    ],
    f'y = Resize<mode="linear", {ANTIALIASED}>(x, "", by_half)': [tm.Upsample(0.5, mode="bilinear", antialias=True)],
    f'y = Resize<mode="cubic", cubic_coeff_a=-0.5, {ANTIALIASED}>(x, "", by_half)': [
        tm.Upsample(0.5, mode="bicubic", antialias=True)
    ],
    'y = Resize<mode="linear", antialias=1, axes=[2,3]>(x, "", "", nine)': [tm.Upsample(size=9, mode="bilinear")],
    'y = Resize<mode="linear", antialias=1>(x, "", by_half)': [tm.Resize(0.5, mode="linear", antialias=True)],
    'y = Resize<mode="cubic", cubic_coeff_a=-0.5>(x, "", x2)': [tm.Resize(2, mode="cubic", cubic_coeff_a=-0.5)],
    f'y = Resize<mode="linear", {HOW}="asymmetric">(x, "", x2)': [tm.Resize(2, mode="linear", **{HOW: "asymmetric"})],
    f'y = Resize<mode="linear", {HOW}="tf_crop_and_resize", axes=[3,2], extrapolation_value=2.0>(x, roi, "", nine)': [
        tm.Resize(None, 9, "linear", "tf_crop_and_resize", roi=(-0.25, 0.25, 1, 0.75), extrapolation_value=2)
    ],
    f'y = Resize<nearest_mode="floor", {HOW}="tf_half_pixel_for_nn">(x, "", x2)': [tm.Upsample(2)],
    't = Transpose<perm=[0,2,3,1]>(x) r = Resize<mode="linear">(t, "", last_x2) y = Transpose<perm=[0,3,1,2]>(r)': [
        tm.Upsample(2, mode="bilinear")
    ],
    "t = Transpose<perm=[0,2,3,1]>(x) n = Shape<end=1>(t) c = Shape<start=3>(t) s = Concat<axis=0>(n, nine, c) "
    'y = Resize<mode="linear">(t, "", "", s)': [tm.Upsample(size=9, mode="bilinear"), tm.Transpose((0, 2, 3, 1))],
    "y = Pad(x, crops, fill)": [tm.Pad((-1, 2, 1, -2), value=1.5)],
    'y = Pad<mode="reflect">(x, crops)': [tm.Pad((-1, 2, 1, -2), "reflect")],
    'y = Pad<mode="edge">(x, more)': [tm.Pad((1, 2), "replicate", axes=(1,))],
    "s = Shape<start=2>(x) m = Mod(s, two) p = Concat<axis=0>(zeros, m) y = Pad(x, p)": [tm.Pad(0)],
}


def unnamed(net):
    return [type(layer)(**vars(layer) | {"name": None, "inputs": None}) for layer in net.layers]


def assert_follows(path):
    net = tm.from_onnx(path, input_shape=(3, 6, 6), threads=1)
    net.save(saved := path.with_suffix(".safetensors"))
    for size in [(6, 6), (13, 10), (8, 5)]:
        x = normal(2, 3, *size)
        assert_agree(outputs_of(tm.load(saved, input_shape=(3, *size), threads=1), x), runtime_outputs(path, x))
    return net


@pytest.mark.parametrize("body", LAYERS)
def test_the_layers(body, path):
    assert unnamed(assert_follows(write(path, body, "N, 3, H, W", **CONSTANTS))) == LAYERS[body]


def test_a_pad_where_the_batch_is_not_first(path):
    body = "r = Reshape(x, rows) t = Transpose<perm=[1,0,2]>(r) p = Pad(t, sides) y = Transpose<perm=[1,0,2]>(p)"
    assert_follows(write(path, body, "N, 3, H, W", **CONSTANTS))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Pad(x, batch)", "across the batch"),
        ('y = Pad<mode="reflect">(x, far)', "mirrors more cells of axis 2"),
        ('y = Resize(x, "", all_x2)', "one or two spatial axes"),
        (f'y = Resize<{HOW}="tf_crop_and_resize">(x, roi, x2)', "roi has 4 values, where 8 belong"),
    ],
)
def test_refusals(body, reason, path):
    with pytest.raises(ValueError, match=reason):
        tm.from_onnx(write(path, body, **CONSTANTS))


def test_a_sizing_record_of_the_first_release_now_takes_every_size():
    resize = {"mode": "linear", "coordinates": "half_pixel_symmetric", "rounding": "floor", "policy": "stretch"}
    formulas = {"resize": resize | {"antialias": 0}, "scales": [["float32", 1.25]]}
    sizing = {"input_shape": [1, 4], "layers": {"up": formulas}, "conditions": []}
    layer = {"type": "Upsample", "name": "up", "scale": 1.25, "mode": "bilinear"}
    graph = graph_from({"input_shape": [1, 4], "layers": [layer], "sizing": sizing})
    kinds = [type(graph.varied((1, length), None)[0].layers[0]) for length in (8, 7)]
    assert kinds == [tm.Upsample, tm.Resize]
