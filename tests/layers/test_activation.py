import numpy as np
import pytest
from numerics import Random, Trial, assert_close, check, check_by_finite_differences, draws, every_level, refusal, run
from numpy.testing import assert_array_equal

import pytiml as tm

CURVES = [
    *(tm.ReLU(), tm.ReLU6(), tm.LeakyReLU(), tm.LeakyReLU(-1.5), tm.Clip(-0.7, 2.1), tm.Clip(high=1), tm.Clip(low=-1)),
    *(tm.Sigmoid(), tm.Tanh(), tm.SiLU(), tm.HardSigmoid(), tm.HardSwish()),
]
each_curve = pytest.mark.parametrize("layer", CURVES, ids=repr)
each_activation = pytest.mark.parametrize("layer", [*CURVES, tm.Softmax(), tm.LogSoftmax()], ids=repr)


@each_activation
def test_random_shapes_agree_with_the_reference(layer, dtype):
    for rng, level in draws(5, dtype, layer):
        shape = rng.shape()
        check([layer], shape, dtype, rng, x=rng.values(2, *shape, scale=4), level=level)


@each_curve
def test_every_value_is_accurate_from_tiny_to_huge_and_on_the_corners(layer, dtype):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 121), np.arange(0, 8, 1 / 64), [20, 87, 89, 104, 709, 746]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32).astype(np.float64)[None]
    trial = Trial([layer], x.shape[1:], dtype, Random(layer), x=x)
    y, slope = trial.net.forward(x), trial.net.backward(np.ones_like(x))
    deltas, _ = trial.expected.backward({trial.outputs[0]: 1})
    own_scale = np.maximum(1, np.abs(trial.expected.output))
    assert_close(y / own_scale, trial.expected.output / own_scale, dtype)
    assert_close(slope, deltas["input"], dtype, terms=4)


@pytest.mark.parametrize(("layer", "slope"), [(tm.Tanh(), 1), (tm.SiLU(), 0.5)], ids=repr)
def test_values_near_zero_keep_their_relative_precision(layer, slope, dtype):
    x = 2.0 ** np.arange(-100, -60)[None]
    assert_close(run([layer], x, dtype) / x, np.full(x.shape, slope), dtype)


@each_curve
@pytest.mark.parametrize("before", [[], [tm.Normalize()]], ids=["alone", "fused"])
def test_a_nan_passes_and_stays_in_its_place(layer, before, dtype):
    x = np.where(np.eye(19), np.nan, 1)
    assert_array_equal(np.isnan(run([*before, layer], x, dtype)), np.isnan(x))


@pytest.mark.parametrize(
    ("layer", "limits"),
    [
        (tm.ReLU(), [0, np.inf]),
        (tm.ReLU6(), [0, 6]),
        (tm.LeakyReLU(), [-np.inf, np.inf]),
        (tm.Clip(-1, 2), [-1, 2]),
        (tm.Sigmoid(), [0, 1]),
        (tm.Tanh(), [-1, 1]),
        (tm.HardSigmoid(), [0, 1]),
    ],
    ids=repr,
)
def test_infinities_give_the_limits(layer, limits, dtype):
    assert run([layer], [[-np.inf, np.inf]], dtype).tolist() == [limits]


def test_softmax_spreads_a_nan_over_its_own_pixel_only(dtype):
    x = np.zeros((1, 19, 20))
    x[0, range(19), range(19)] = np.nan
    y = run([tm.Softmax()], x, dtype)
    assert np.isnan(y[..., :19]).all()
    assert np.isfinite(y[..., 19]).all()


def test_softmax_survives_extreme_logits(dtype):
    x = [[1e30, 1e30, 0], [-1e30, -1e30, -np.inf], [-1e4, 0, 1e4]]
    assert run([tm.Softmax()], x, dtype).tolist() == [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]]


@every_level
def test_softmax_over_many_classes(level, dtype):
    check([tm.Softmax()], (1001,), dtype, batch=20, level=level)


@each_activation
def test_gradients_agree_with_finite_differences(layer):
    check_by_finite_differences([tm.Normalize(scale=4), layer], (5, 3, 4))


@pytest.mark.parametrize(
    ("kind", "arguments", "named"),
    [
        (tm.LeakyReLU, {"slope": np.nan}, ["slope"]),
        (tm.Clip, {"low": 2, "high": 1}, ["low", "high"]),
        (tm.Clip, {"low": 0, "high": np.nan}, ["high"]),
    ],
)
def test_a_bad_argument_is_named(kind, arguments, named):
    with refusal(*named):
        kind(**arguments)


def test_a_softmax_loses_nothing_of_thousands_of_small_terms(dtype):
    scores = np.full((1, 7000), -17.0)
    scores[0, 0] = 0
    peak = tm.CNN([tm.Softmax()], (7000,), dtype=dtype).predict(scores)[0, 0]
    assert peak == pytest.approx(1 / np.exp(scores).sum(), rel=1e-5)
