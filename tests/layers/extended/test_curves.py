import numpy as np
import pytest
from arrivals import check_behind_anything
from numerics import Random, Trial, assert_close, check, check_by_finite_differences, draws, refusal, run
from numpy.testing import assert_array_equal

import pytiml as tm

inf, nan = np.inf, np.nan

EVERYWHERE = [
    *(tm.GELU(), tm.GELU("tanh"), tm.ELU(), tm.ELU(0.375), tm.Mish(), tm.Abs(), tm.Exp(), tm.Erf()),
    *(tm.Sin(), tm.Cos()),
    *(tm.Softplus(), tm.Softplus(2, 3), tm.Softplus(0.25), tm.Pow(2), tm.Pow(3), tm.Pow(1), tm.Pow(0)),
]
FOR_POSITIVES = [tm.Log(), tm.Sqrt(), tm.Pow(0.5), tm.Pow(-0.5), tm.Pow(-1), tm.Pow(-2), tm.Pow(1.75)]
each_curve = pytest.mark.parametrize("layer", EVERYWHERE + FOR_POSITIVES, ids=repr)


def in_its_domain(layer):
    return [tm.Sigmoid(), tm.Normalize(-0.5), layer] if layer in FOR_POSITIVES else [layer]


def test_random_shapes_agree_with_the_reference(dtype):
    curves = EVERYWHERE + FOR_POSITIVES
    for layer, (rng, level) in zip(curves, draws(len(curves), dtype, "curves"), strict=True):
        check_behind_anything(in_its_domain(layer), [rng.any_shape()], dtype, rng, level=level)


@each_curve
def test_every_value_is_accurate_from_tiny_to_huge(layer, dtype):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 241), np.arange(1, 640) / 64, np.arange(10, 110), [709, 746]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32).astype(np.float64)[None]
    trial = Trial([layer], x.shape[1:], dtype, Random(layer), x=x)
    y, slope = trial.net.forward(x), trial.net.backward(np.ones_like(x))
    deltas, _ = trial.expected.backward({trial.outputs[0]: 1})
    of_value = of_slope = np.ones_like(x)  # how much a rounding on the way is magnified
    if isinstance(layer, tm.Pow):  # that of the exponent, by the logarithm
        of_value = of_slope = 1 + np.abs(np.log(np.abs(x)))
    elif layer in (tm.Mish(), tm.GELU("tanh")):  # that of 1 - tanh², by x, as in PyTorch
        of_slope = np.where((x > 1) & (x < 20), x, 1)
    for actual, expected, sensitivity, terms in (
        (y, trial.expected.output, of_value, 1),
        (slope, deltas["input"], of_slope, 4),
    ):
        held = np.abs(expected) < 1e37
        scale = np.maximum(1, np.abs(expected[held])) * sensitivity[held]
        assert_close(actual[held] / scale, expected[held] / scale, dtype, terms, scale=1)


@pytest.mark.parametrize(
    ("layer", "slope"),
    [(tm.GELU(), 0.5), (tm.GELU("tanh"), 0.5), (tm.ELU(), 1), (tm.Mish(), 0.6), (tm.Erf(), 2 / np.sqrt(np.pi))],
    ids=repr,
)
def test_values_near_zero_keep_their_relative_precision(layer, slope, dtype):
    x = 2.0 ** np.arange(-100, -60) * [[1], [-1]]
    assert_close(run([layer], x, dtype) / x, np.full(x.shape, slope), dtype)


@pytest.mark.parametrize("layer", [tm.Exp(), tm.Softplus()], ids=repr)
def test_small_results_keep_their_relative_precision(layer, dtype):
    x = np.arange(-80.0, -40)[None]
    assert_close(run([layer], x, dtype) / np.exp(x), np.ones(x.shape), dtype)


def test_the_logarithm_near_one_keeps_its_relative_precision(dtype):
    x = 1 + 2.0 ** np.arange(-23, -1) * [[1], [-1]]
    assert_close(run([tm.Log()], x, dtype) / np.log(x), np.ones(x.shape), dtype)


@pytest.mark.parametrize("layer", [each for each in (*EVERYWHERE, *FOR_POSITIVES) if each != tm.Pow(0)], ids=repr)
def test_a_nan_passes_and_stays_in_its_place(layer, dtype):
    x = np.where(np.eye(19), nan, 1)
    assert_array_equal(np.isnan(run([layer], x, dtype)), np.isnan(x))
    assert_array_equal(np.isnan(tm.CNN([tm.Normalize(), layer], (19,), dtype=dtype).predict(x)), np.isnan(x))


@pytest.mark.parametrize(
    ("layer", "x", "y"),
    [
        (tm.GELU(), [-1e30, 2.0**100, inf], [0, 2.0**100, inf]),
        (tm.GELU("tanh"), [-1e30, 2.0**100, inf], [0, 2.0**100, inf]),
        (tm.Mish(), [-1e30, 2.0**100, inf], [0, 2.0**100, inf]),
        (tm.ELU(2), [-inf, inf], [-2, inf]),
        (tm.Softplus(), [-inf, inf], [0, inf]),
        (tm.Abs(), [-inf, inf], [inf, inf]),
        (tm.Erf(), [-inf, inf], [-1, 1]),
        (tm.Exp(), [-inf, -800, 0, 800, inf], [0, 0, 1, inf, inf]),
        (tm.Log(), [-inf, -1, 0, 1, inf], [nan, nan, -inf, 0, inf]),
        (tm.Sqrt(), [-inf, -1, 0, 4, inf], [nan, nan, 0, 2, inf]),
        (tm.Pow(0), [-inf, -1, 0, inf, nan], [1, 1, 1, 1, 1]),
        (tm.Pow(2), [-inf, -3, 0, inf], [inf, 9, 0, inf]),
        (tm.Pow(3), [-inf, -1, 0, inf], [-inf, -1, 0, inf]),
        (tm.Pow(-1), [-inf, -1, 0, inf], [0, -1, inf, 0]),
        (tm.Pow(1.5), [-1, 0, 1, inf], [nan, 0, 1, inf]),
        (tm.Pow(-1.5), [-1, 0, 1, inf], [nan, inf, 1, 0]),
        (tm.PReLU(), [-inf, inf, nan], [-inf, inf, nan]),
    ],
    ids=repr,
)
def test_the_ends_of_the_domain(layer, x, y, dtype):
    assert_array_equal(run([layer], [x], dtype), [y])


@pytest.mark.parametrize(
    ("layer", "x", "slopes"),
    [
        (tm.Abs(), [-2, 0, 2], [-1, 0, 1]),
        (tm.ELU(0.5), [-inf, 0, 1], [0, 0.5, 1]),
        (tm.PReLU(), [-1, 0, 1], [0.25, 0.25, 1]),
        (tm.Log(), [-2, 0, inf], [-0.5, inf, 0]),
        (tm.Sqrt(), [-1, 0, 4, inf], [nan, inf, 0.25, 0]),
        (tm.Pow(0), [-1, 0, 2], [0, 0, 0]),
        (tm.Pow(1), [-1, 0, 2], [1, 1, 1]),
        (tm.Pow(2), [-1, 0, 2], [-2, 0, 4]),
        (tm.Pow(3), [-1, 0], [3, 0]),
        (tm.Pow(0.5), [-1, 0], [nan, inf]),
        (tm.Pow(1.5), [-1, 0], [nan, 0]),
    ],
    ids=repr,
)
def test_the_slopes_on_corners_and_poles(layer, x, slopes, dtype):
    assert_array_equal(run([layer], [x], dtype, dy=1)[1], [slopes])


@each_curve
def test_gradients_agree_with_finite_differences(layer):
    check_by_finite_differences([tm.Normalize(scale=2), *in_its_domain(layer)], (5, 3, 4))


def test_random_slopes_and_scales_agree_with_the_reference(dtype):
    for rng, level in draws(12, dtype, "prelu"):
        shape = rng.any_shape()
        axis, flag = rng.axis(shape), rng.pick(True, True, False)
        layer = rng.pick(tm.PReLU(per_channel=flag, axis=axis), tm.Scale(bias=flag, axis=axis))
        check_behind_anything([layer], [shape], dtype, rng, level=level)


@pytest.mark.parametrize("layer", [tm.PReLU(), tm.PReLU(True), tm.Scale(bias=True), tm.Scale(axis=-1)], ids=repr)
def test_slopes_and_scales_gather_their_gradients_from_many_tasks(layer, dtype):
    check([layer], (19, 45, 47), dtype, batch=3, max_batch=5, threads=2)


@pytest.mark.parametrize("layer", [tm.PReLU(), tm.PReLU(True, axis=-1), tm.Scale(bias=True, axis=2)], ids=repr)
def test_the_gradients_of_slopes_and_scales_agree_with_finite_differences(layer):
    check_by_finite_differences([layer], (5, 3, 4))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (tm.PReLU(), {"weight": [0.25]}),
        (tm.PReLU(per_channel=True, value=0.5), {"weight": [0.5] * 2}),
        (tm.Scale(), {"weight": [1] * 2}),
        (tm.Scale(0.125, bias=True, axis=-1), {"weight": [0.125] * 3, "bias": [0] * 3}),
    ],
    ids=repr,
)
def test_first_values(layer, expected):
    params = tm.CNN([layer], (2, 3)).get_params()
    assert {key.rpartition(".")[2]: values.tolist() for key, values in params.items()} == expected


@pytest.mark.parametrize(
    ("kind", "argument", "value"),
    [
        (tm.GELU, "approximate", "erf"),
        (tm.ELU, "alpha", nan),
        (tm.Softplus, "beta", 0),
        (tm.Softplus, "threshold", nan),
        (tm.Pow, "exponent", nan),
        (tm.PReLU, "value", inf),
        (tm.Scale, "value", nan),
    ],
)
def test_a_bad_argument_is_named(kind, argument, value):
    with refusal(argument):
        kind(**{argument: value})


@pytest.mark.parametrize(
    "arguments", [{}, {"exponent": 2, "inputs": ["input", "input"]}, {"inputs": ["input"] * 3}], ids=repr
)
def test_a_power_needs_exactly_one_exponent(arguments):
    with refusal("culprit"):
        tm.plan([tm.Pow(**arguments, name="culprit")], (2, 3))
