import math

import numpy as np
import pytest
from numerics import CHANNEL_COUNTS, check, check_by_finite_differences, draws, every_level, refusal, run

import pytiml as tm
from pytiml import Flatten, Linear


def test_random_shapes_agree_with_the_reference(dtype):
    for rng, level in draws(24, dtype, "linear"):
        layer = Linear(rng.pick(*CHANNEL_COUNTS), bias=rng.pick(True, False))
        check([layer], rng.shape(most=4), dtype, rng, batch=rng.between(1, 15), level=level)


@pytest.mark.parametrize(
    ("inputs", "features", "batch", "max_batch"), [(1, 1, 1, 1), (2051, 131, 5, 8), (70, 1030, 1, 1), (19, 7, 450, 900)]
)
def test_sizes_that_cross_the_blocking_limits(inputs, features, batch, max_batch, dtype):
    check([Linear(features)], (inputs,), dtype, batch=batch, max_batch=max_batch, threads=2)


def test_flatten_agrees_with_the_reference(dtype):
    for rng, level in draws(12, dtype, "flatten"):
        check([Flatten()], rng.shape(most=20), dtype, rng, level=level)


def test_flatten_counts_channels_then_rows_then_columns(dtype):
    assert run([Flatten()], np.arange(24).reshape(1, 2, 3, 4), dtype).tolist() == [list(range(24))]


@every_level
def test_a_classifier_head_at_every_level(level, dtype):
    check([tm.Conv(5, 2), Flatten(), Linear(9), Linear(3)], (2, 4, 3), dtype, level=level)


def test_gradients_agree_with_finite_differences():
    check_by_finite_differences([Linear(5), Flatten(), Linear(3, bias=False)], (3, 2, 4))


def test_the_fan_in_is_the_whole_flattened_input():
    weight, bias = tm.CNN([Linear(400)], (4, 5, 5)).get_params().values()
    assert (weight.shape, bias.shape) == ((400, 100), (400,))
    for values in (weight, bias):
        assert 0.095 < -values.min() <= 0.1
        assert 0.095 < values.max() <= 0.1


def test_he_weights_have_a_variance_of_two_over_the_fan_in():
    weight, bias = tm.CNN([Linear(400, init="he")], (4, 5, 5)).get_params().values()
    assert weight.var() == pytest.approx(2 / 100, rel=4 * math.sqrt(2 / weight.size))
    assert not bias.any()


@pytest.mark.parametrize(
    ("argument", "value", "error"),
    [
        ("features", 0, ValueError),
        ("features", "10", TypeError),
        ("bias", "unshared", TypeError),
        ("init", 1, ValueError),
    ],
)
def test_a_bad_argument_is_named(argument, value, error):
    with refusal(argument, error=error):
        Linear(**{"features": 2, argument: value})
