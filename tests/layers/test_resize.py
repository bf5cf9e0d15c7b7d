from dataclasses import replace

import numpy as np
import pytest
from numerics import Random, Trial, assert_close, check, check_by_finite_differences, draws, kernels_of, refusal, run
from random_layers import random_resize

import pytiml as tm
from pytiml import AdaptiveAvgPool, AdaptiveMaxPool, GlobalMaxPool, Pad, Resize, Upsample

PAD_MODES = ["constant", "reflect", "replicate", "circular"]
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}
STYLES = [
    {"mode": "nearest"},
    *(
        {"mode": mode, **more}
        for mode in ("bilinear", "bicubic")
        for more in ({}, {"align_corners": True}, {"antialias": True})
    ),
]


def random_extent(rng, axes):
    scales = [rng.pick(0.35, 0.5, 0.8, 1, 1.05, 1.5, 2, 2.7, 3) for _ in range(axes)]
    return rng.pick({"scale": rng.between(2, 4)}, {"scale": scales}, {"size": rng.sizes(axes, 1, 15)})


@pytest.mark.parametrize("style", STYLES, ids=repr)
def test_random_upsamples_agree_with_the_reference(style, dtype):
    for rng, level in draws(12, dtype, style):
        axes = rng.pick(2, 2, 1)
        extent = random_extent(rng, axes)
        shape = rng.shape(axes, least=3 if np.min(extent.get("scale", 1)) < 1 else 1)
        check([Upsample(**extent, **style)], shape, dtype, rng, level=level)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_random_resizes_agree_with_the_reference(mode, dtype):
    for rng, level in draws(18, dtype, mode):
        shape = rng.shape(rng.pick(2, 2, 1), least=3, most=9)
        check([random_resize(rng, shape, mode)], shape, dtype, rng, level=level)


@pytest.mark.parametrize("kind", [AdaptiveAvgPool, AdaptiveMaxPool])
def test_random_adaptive_pools_agree_with_the_reference(kind, dtype):
    for rng, level in draws(12, dtype, kind):
        axes = rng.pick(2, 2, 1)
        size = rng.pick(rng.between(1, 5), [rng.pick(None, *rng.sizes(3, 1, 14)) for _ in range(axes)])
        check([*rng.pick([], [tm.ReLU()]), kind(size)], rng.shape(axes, most=11), dtype, rng, level=level)


@pytest.mark.parametrize("shape", [(17, 3, 5), (3, 19, 23), (33, 300), (2, 1, 1)])
def test_a_global_max_pool(shape, dtype):
    check([GlobalMaxPool()], shape, dtype)


def test_an_adaptive_max_pool_shows_its_winners():
    trial = Trial([AdaptiveMaxPool((3, 7), name="pool")], (5, 8, 5), "float32", Random(), level=tm.Level.INFER_INSPECT)
    trial.net.forward(trial.x)
    winners = trial.net["pool"].state["max_index"][: len(trial.x)]
    np.testing.assert_array_equal(winners, trial.expected.sites["pool"].indices)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("shape", [(3, 7, 10), (3, 11)])
def test_like_takes_the_extents_of_another_map(shape, mode, dtype):
    layers = [tm.MaxPool(2, name="half"), tm.Conv(5, 1), tm.MaxPool(2), Upsample(like="half", mode=mode, name="up")]
    layers.append(Upsample(like="input", mode=mode))
    check(layers, shape, dtype)
    other = tm.CNN(layers, shape).copy(share_params=True, input_shape=[size + 6 * (size > 3) for size in shape])
    assert other["up"].shape[1:] == other["half"].shape[1:]
    assert other[other.layers[-1].name].shape[1:] == other.input_shape[1:]


def test_a_wide_filter_takes_one_axis_at_a_time():
    def passes(layer):
        return kernels_of(tm.CNN([layer], (3, 32, 32)), "predict").count("Resample")

    assert passes(Upsample(0.25, mode="bicubic", antialias=True)) == 2
    assert passes(Upsample(0.25, mode="bilinear")) == passes(AdaptiveAvgPool(4)) == 1


@pytest.mark.torch
@pytest.mark.parametrize("axes", [1, 2])
def test_pytorch_agrees(axes):
    torch = pytest.importorskip("torch")
    nn, rng = torch.nn.functional, Random(axes)

    def interpolated(x, mode, scale=None, **arguments):
        if axes == 2:
            return nn.interpolate(x, scale_factor=scale, mode=mode, **arguments)
        extent = {"size": (1, *arguments.pop("size"))} if scale is None else {"scale_factor": (1, *np.ravel(scale))}
        return nn.interpolate(x[:, :, None], mode=mode, **extent, **arguments)[:, :, 0]

    cases = [(GlobalMaxPool(), lambda x: x.amax(tuple(range(2, 2 + axes)), keepdim=True))]
    for size in (rng.sizes(axes, 1, 14) for _ in range(10)):
        cases.append((AdaptiveAvgPool(size), getattr(torch.nn, f"AdaptiveAvgPool{axes}d")(size)))
        cases.append((AdaptiveMaxPool(size), getattr(torch.nn, f"AdaptiveMaxPool{axes}d")(size)))
    for arguments in (random_extent(rng, axes) | style for style in STYLES[3:] * 10):
        cases.append((Upsample(**arguments), lambda x, arguments=arguments: interpolated(x, **arguments)))
    for layer, function in cases:
        x = torch.tensor(rng.values(2, 3, *rng.sizes(axes, 3, 12)), requires_grad=True)
        expected = function(x)
        if getattr(layer, "antialias", False) and axes == 2 and expected.shape[3] == 1:
            continue  # PyTorch repeats the first value down a single column
        dy = rng.values(*expected.shape)
        y, dx = run([layer], x.detach(), "float64", dy)
        assert_close(y, expected.detach().numpy(), "float64", 1000, what=f"{layer} on {x.shape}")
        if 1.05 not in np.ravel(getattr(layer, "scale", None)):  # where PyTorch's own gradient is not its forward's
            expected.backward(torch.tensor(dy))
            assert_close(dx, x.grad.numpy(), "float64", 1000, what=f"the gradient of {layer} on {x.shape}")


@pytest.mark.parametrize("mode", PAD_MODES)
def test_random_pads_agree_with_the_reference(mode, dtype):
    for rng, level in draws(12, dtype, mode):
        shape = rng.shape(rng.pick(2, 2, 1))
        sides = [rng.between(0, {"reflect": size - 1, "circular": size}.get(mode, 9)) for size in 2 * shape[1:]]
        check([Pad(sides, mode, rng.pick(0, -1.3) if mode == "constant" else 0)], shape, dtype, rng, level=level)


@pytest.mark.parametrize("shape", [(3, 4, 900), (40, 21, 17)])
def test_maps_of_many_tasks(shape, dtype):
    check([Upsample(2), Pad(3, "reflect"), Pad((1, 0, 0, 2), value=2)], shape, dtype, batch=2, threads=2)


@pytest.mark.parametrize(
    "layer",
    [
        Upsample(2),
        Upsample(1.5, mode="bilinear"),
        Upsample(size=(3, 9), mode="bilinear", align_corners=True),
        Upsample(2.5, mode="bicubic"),
        Upsample(0.5, mode="bicubic", antialias=True),
        Resize(size=6, mode="linear", **CROP, roi=(-0.2, 0.1, 0.7, 1.3), extrapolation_value=3),
        *(AdaptiveAvgPool((3, 7)), AdaptiveMaxPool((3, 7)), GlobalMaxPool()),
        *(Pad((1, 2, 3, 0), mode) for mode in PAD_MODES),
    ],
    ids=repr,
)
def test_gradients_agree_with_finite_differences(layer):
    check_by_finite_differences([layer], (3, 4, 5))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (Upsample(2), [0, 0, 4, 4, 8, 8]),
        (Upsample(2, mode="bilinear"), [0, 1, 3, 5, 7, 8]),
        (Upsample(size=5, mode="bilinear", align_corners=True), [0, 2, 4, 6, 8]),
        (Upsample(size=1, mode="bilinear", align_corners=True), [0]),
        (Upsample(size=5, mode="bicubic", align_corners=True), [0, 1.625, 4, 6.375, 8]),
        (Resize(2, mode="linear", coordinate_transformation_mode="asymmetric"), [0, 2, 4, 6, 8, 8]),
        (Resize(size=4, mode="linear", **CROP, roi=(0.5, 1.25), extrapolation_value=-1), [4, 6, 8, -1]),
        (AdaptiveAvgPool(2), [2, 6]),
        (AdaptiveMaxPool(4), [0, 4, 8, 8]),
        (Pad((2, 1), value=7), [7, 7, 0, 4, 8, 7]),
        (Pad(1, value=-np.inf), [-np.inf, 0, 4, 8, -np.inf]),
        (Pad((2, 1), "reflect"), [8, 4, 0, 4, 8, 4]),
        (Pad((2, 1), "replicate"), [0, 0, 0, 4, 8, 8]),
        (Pad((2, 1), "circular"), [4, 8, 0, 4, 8, 0]),
    ],
    ids=repr,
)
def test_a_short_signal(layer, expected, dtype):
    assert run([layer], [[[0, 4, 8]]], dtype).tolist() == [[expected]]


def test_four_sides_are_top_left_bottom_right(dtype):
    y = run([Pad((1, 2, 3, 5))], [[[[9]]]], dtype)[0, 0]
    assert y.shape == (5, 8)
    assert y[1, 2] == y.sum() == 9


@pytest.mark.parametrize(
    ("layer", "shape", "sizes"),
    [
        (Pad(4, "reflect"), (1, 4, 9), [(1, 4, 9), 4]),
        (Pad(5, "circular"), (1, 9, 4), [(1, 9, 4), 5]),
        (Pad((1, 2, 3, 4)), (1, 9), ["padding", (1, 9)]),
        (Pad(1), (12,), [(12,)]),
        (Upsample(0.1), (1, 5, 5), [0.1, (1, 5, 5)]),
        (Upsample(size=(4, 4)), (1, 9), ["size", (1, 9)]),
        (Upsample(2), (12,), [(12,)]),
        (Upsample(like="nowhere"), (1, 9), ["nowhere"]),
        (Resize(0.1), (1, 5, 5), [0.1, (1, 5, 5)]),
        (Resize(1e300), (1, 5, 5), [(1, 5, 5)]),
        (Resize(2, **CROP, roi=(0, 1)), (1, 5, 5), ["roi", (1, 5, 5)]),
        (Resize(size=2), (12,), [(12,)]),
        (AdaptiveAvgPool((2, 2)), (1, 9), ["size", (1, 9)]),
        (GlobalMaxPool(), (12,), [(12,)]),
        (GlobalMaxPool(), (1, 5000, 5000), ["25,000,000"]),
    ],
    ids=repr,
)
def test_an_impossible_geometry_is_refused_with_its_name_and_sizes(layer, shape, sizes):
    with refusal("culprit", *sizes):
        tm.plan([replace(layer, name="culprit")], shape)


def test_like_needs_as_many_axes():
    with refusal("flat", (1, 4, 4), (16,)):
        tm.plan([tm.Flatten(name="flat"), Upsample(like="flat", inputs="input")], (1, 4, 4))


@pytest.mark.parametrize(
    ("kind", "arguments", "named"),
    [
        (Upsample, {}, ["scale", "size"]),
        (Upsample, {"scale": 2, "size": 4}, ["scale", "size"]),
        (Upsample, {"scale": 0}, ["scale"]),
        (Upsample, {"size": (4, 0)}, ["size"]),
        (Upsample, {"scale": 2, "mode": "cubic"}, ["mode"]),
        (Upsample, {"scale": 2, "like": "input"}, ["scale", "like"]),
        (Upsample, {"scale": 2, "antialias": True}, ["antialias"]),
        (Upsample, {"scale": 2, "mode": "bicubic", "antialias": True, "align_corners": True}, ["antialias"]),
        (Resize, {}, ["scale", "size"]),
        (Resize, {"scale": 2, "antialias": True}, ["antialias"]),
        (Resize, {"scale": 2, "keep_aspect_ratio_policy": "not_larger"}, ["keep_aspect_ratio_policy"]),
        (Resize, {"scale": 2, "roi": (0, 1)}, ["roi"]),
        (Resize, {"scale": 2, **CROP}, ["roi"]),
        (Resize, {"scale": 2, **CROP, "roi": (0, 1e30)}, ["roi"]),
        (AdaptiveAvgPool, {"size": 0}, ["size"]),
        (Upsample, {"scale": 2, "align_corners": True}, ["align_corners"]),
        (Pad, {"padding": 1, "mode": "mirror"}, ["mode"]),
        (Pad, {"padding": 1, "mode": "reflect", "value": 1}, ["value"]),
    ],
)
def test_a_bad_argument_is_named(kind, arguments, named):
    with refusal(*named):
        kind(**arguments)


def test_a_sample_on_the_edge_of_a_cell_is_placed_in_single_precision_by_any_numpy():
    layer = tm.Resize(size=10, coordinate_transformation_mode="half_pixel_symmetric", nearest_mode="floor")
    assert tm.CNN([layer], (1, 6)).predict([[range(6)]]).ravel().tolist() == [
        0,
        0,
        1,
        1,
        2,
        2,
        3,
        4,
        4,
        5,
    ]  # as ONNX Runtime
