from dataclasses import replace

import numpy as np
import pytest
from numerics import check, check_by_finite_differences, draws, refusal, run

import pytiml as tm
from pytiml import Pad, Upsample

PAD_MODES = ["constant", "reflect", "replicate", "circular"]


@pytest.mark.parametrize(("mode", "align_corners"), [("nearest", False), ("bilinear", False), ("bilinear", True)])
def test_random_upsamples_agree_with_the_reference(mode, align_corners, dtype):
    for rng, level in draws(12, dtype, mode, align_corners):
        axes = rng.pick(2, 2, 1)
        scales = [rng.pick(1, 1.5, 2, 2.7, 3) for _ in range(axes)]
        target = rng.pick({"scale": rng.between(2, 4)}, {"scale": scales}, {"size": rng.sizes(axes, 1, 15)})
        check([Upsample(mode=mode, align_corners=align_corners, **target)], rng.shape(axes), dtype, rng, level=level)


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
    ],
    ids=repr,
)
def test_an_impossible_geometry_is_refused_with_its_name_and_sizes(layer, shape, sizes):
    with refusal("culprit", *sizes):
        tm.plan([replace(layer, name="culprit")], shape)


@pytest.mark.parametrize(
    ("kind", "arguments", "named"),
    [
        (Upsample, {}, ["scale", "size"]),
        (Upsample, {"scale": 2, "size": 4}, ["scale", "size"]),
        (Upsample, {"scale": 0}, ["scale"]),
        (Upsample, {"size": (4, 0)}, ["size"]),
        (Upsample, {"scale": 2, "mode": "bicubic"}, ["mode"]),
        (Upsample, {"scale": 2, "align_corners": True}, ["align_corners"]),
        (Pad, {"padding": -1}, ["padding"]),
        (Pad, {"padding": 1, "mode": "mirror"}, ["mode"]),
        (Pad, {"padding": 1, "mode": "reflect", "value": 1}, ["value"]),
    ],
)
def test_a_bad_argument_is_named(kind, arguments, named):
    with refusal(*named):
        kind(**arguments)
