import math

import numpy as np
import pytest
from arrivals import trial_behind_anything
from numerics import (
    CHANNEL_COUNTS,
    Random,
    Trial,
    assert_close,
    check,
    check_by_finite_differences,
    draws,
    refusal,
    run,
)

import pytiml as tm

EPS = 0.25  # so large that a group of two close values magnifies no rounding error
NORMS = [tm.LayerNorm(), tm.LayerNorm(1), tm.LayerNorm((1, 2, 3)), tm.GroupNorm(2), tm.InstanceNorm(affine=True)]


def random_layer_norm(rng):
    shape = rng.any_shape()
    axes = rng.pick(-1, 1, rng.axes(shape), list(range(-rng.between(1, len(shape)), 0)))
    return tm.LayerNorm(axes, EPS, affine=rng.pick(True, True, False), bias=rng.pick(True, False)), shape


def random_group_norm(rng):
    groups, width = rng.pick(
        (rng.between(1, 4), rng.pick(*CHANNEL_COUNTS)), (rng.pick(*CHANNEL_COUNTS), rng.pick(1, 3))
    )
    return tm.GroupNorm(groups, EPS, rng.pick(True, False)), (groups * width, *rng.sizes(rng.between(0, 3), 1, 4))


def random_instance_norm(rng):
    return tm.InstanceNorm(EPS, rng.pick(True, False)), (rng.pick(*CHANNEL_COUNTS), *rng.sizes(rng.between(1, 3), 2, 5))


def random_l2_norm(rng):
    shape = rng.any_shape()
    return tm.L2Norm(rng.axis(shape), eps=rng.pick(0.5, 2)), shape


@pytest.mark.parametrize("draw", [random_layer_norm, random_group_norm, random_instance_norm, random_l2_norm])
def test_random_norms_agree_with_the_reference(draw, dtype):
    for rng, level in draws(6, dtype, draw.__name__):
        layer, shape = draw(rng)
        trial = trial_behind_anything([layer], [shape], dtype, rng, level=level)
        trial.terms += 4  # for the steps after the sums, however short those are
        trial.check()


@pytest.mark.parametrize("layer", [*NORMS, tm.L2Norm()], ids=repr)
def test_shapes_that_take_several_tasks(layer, dtype):
    check([tm.Normalize(scale=2), layer], (22, 37, 41), dtype, batch=2, max_batch=3, threads=2)


@pytest.mark.parametrize("layer", NORMS, ids=repr)
@pytest.mark.parametrize("corner", [None, 0], ids=["plain", "with a black corner"])
def test_the_variance_is_accurate_around_a_large_mean(layer, corner, dtype):
    x = Random("mean").values(1, 40, 30, 50, mean=1e4)
    if corner is not None:  # a sum that is centred on the first value then cancels
        x[:, 0, 0, 0] = corner
    trial = Trial([layer], x.shape[1:], dtype, Random("mean"), x=x)
    # The mean is rounded at its own size. The mean of the squares less its square would be off by 1e4 times that.
    assert_close(trial.net.predict(x), trial.expected.output, dtype, terms=4, scale=1e4)


@pytest.mark.parametrize("layer", NORMS, ids=repr)
def test_equal_values_give_the_bias(layer, dtype):
    y, dx = run([layer], np.full((2, 6, 5, 19), 1.5), dtype, dy=1)
    for values in (y, dx):  # the mean may be rounded, and nothing but eps divides that error
        assert_close(values, np.zeros(y.shape), dtype, scale=1 / math.sqrt(layer.eps))


@pytest.mark.parametrize(
    ("layer", "spoilt"),
    [
        (tm.LayerNorm(), np.s_[0, 2, 1]),
        (tm.LayerNorm(1), np.s_[0, :, 1, 3]),
        (tm.GroupNorm(3), np.s_[0, 2:4]),
        (tm.InstanceNorm(), np.s_[0, 2]),
        (tm.L2Norm(), np.s_[0, :, 1, 3]),
    ],
    ids=repr,
)
def test_a_nan_spoils_only_its_own_group(layer, spoilt, dtype):
    x, expected = Random("nan").values(2, 6, 3, 5), np.zeros((2, 6, 3, 5), bool)
    x[0, 2, 1, 3], expected[spoilt] = np.nan, True
    np.testing.assert_array_equal(np.isnan(run([layer], x, dtype)), expected)


def test_a_vector_shorter_than_eps_is_divided_by_eps(dtype):
    y, dx = run([tm.L2Norm(eps=0.5)], [[0, 0], [0.25, 0], [0, -4]], dtype, dy=1)
    assert (y.tolist(), dx.tolist()) == ([[0, 0], [0.5, 0], [0, -1]], [[2, 2], [2, 2], [0.25, 0]])


def test_a_zero_vector_stays_zero_with_a_finite_gradient(dtype):
    y, dx = run([tm.L2Norm()], [[0, 0, 0]], dtype, dy=1)
    assert not y.any()
    assert_close(dx, np.full((1, 3), 1e12), dtype)


def test_an_eps_whose_square_underflows_still_guards_a_zero_vector(dtype):
    assert run([tm.L2Norm(eps=1e-30)], [[0, 0], [0, 2]], dtype).tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("layer", [*NORMS, tm.LayerNorm((1, 3)), tm.L2Norm(), tm.L2Norm(-1, eps=2)], ids=repr)
def test_gradients_agree_with_finite_differences(layer):
    check_by_finite_differences([layer], (6, 3, 4))


@pytest.mark.parametrize(
    ("layer", "weight", "bias"),
    [
        (tm.LayerNorm(), (4,), (4,)),
        (tm.LayerNorm((1, -1), bias=False), (6, 4), None),
        (tm.LayerNorm(affine=False), None, None),
        (tm.GroupNorm(2), (6,), (6,)),
        (tm.InstanceNorm(), None, None),
        (tm.InstanceNorm(affine=True), (6,), (6,)),
    ],
    ids=repr,
)
def test_a_norm_starts_with_ones_and_zeros(layer, weight, bias):
    expected = [np.full(shape, value) for shape, value in ((weight, 1), (bias, 0)) if shape]
    assert [each.tolist() for each in tm.CNN([layer], (6, 3, 4)).get_params().values()] == [
        *map(np.ndarray.tolist, expected)
    ]


@pytest.mark.parametrize(
    ("kind", "arguments", "named"),
    [
        (tm.LayerNorm, {"eps": -1}, ["eps"]),
        (tm.LayerNorm, {"axes": (2, -2)}, []),
        (tm.LayerNorm, {"axes": 768}, [768, "inferred"]),  # PyTorch's first argument is a size
        (tm.GroupNorm, {"groups": 0}, ["groups"]),
        (tm.GroupNorm, {"groups": 4}, [4, 6]),
        (tm.GroupNorm, {"groups": 2, "eps": 6}, ["eps"]),  # and its second one the channels
        (tm.InstanceNorm, {"eps": 6}, ["eps"]),
        (tm.InstanceNorm, {"eps": np.nan}, ["eps"]),
        (tm.L2Norm, {"eps": -1}, ["eps"]),
    ],
    ids=repr,
)
def test_a_bad_argument_is_named(kind, arguments, named):
    with refusal("culprit", *named):
        tm.plan([kind(**arguments, name="culprit")], (6, 3, 4))
