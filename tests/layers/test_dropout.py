import math
from itertools import combinations

import numpy as np
import pytest
from numerics import Random, check, check_by_finite_differences, draws, every_level, refusal, run
from numpy.testing import assert_array_equal

import pytiml as tm
from pytiml import Dropout, Level

ONES = np.ones((4, 16, 25, 25))


def assert_share(events, chance):
    """Within five standard deviations of what independent events give."""
    assert abs(np.mean(events) - chance) <= 5 * math.sqrt(chance * (1 - chance) / np.size(events))


def test_random_shapes_agree_with_the_reference_given_the_mask(dtype):
    for rng, level in draws(12, dtype, "dropout"):
        check([Dropout(rng.pick(0, 0.1, 0.5, 0.9, 1))], rng.shape(most=20), dtype, rng, level=level)


def test_gradients_agree_with_finite_differences():
    check_by_finite_differences([tm.Linear(20), Dropout(0.3)], (3, 4))


@pytest.mark.parametrize("p", [0, 0.01, 0.3, 0.5, 0.99, 1])
def test_the_share_p_is_dropped(p, dtype):
    assert_share(run([Dropout(p)], ONES, dtype) == 0, p)


def test_neighbours_along_every_axis_are_independent():
    kept = run([Dropout()], ONES, "float32") > 0
    for axis in range(kept.ndim):
        assert_share(np.diff(kept, axis=axis), 0.5)


def test_layers_passes_steps_and_seeds_draw_independent_masks():
    layers = [tm.Conv(16, 1), Dropout(name="a"), Dropout(name="b")]
    masks = []
    for seed in (0, 1):
        net = tm.CNN(layers, ONES.shape[1:], max_batch=4, optimizer=tm.SGD(0), level=Level.TRAIN_INSPECT, seed=seed)
        for _step in range(2):
            for _pass in range(2):
                net.forward(ONES)
                masks += [net[name].state["mask"] for name in "ab"]
            net.update()
    for one, other in combinations(masks, 2):
        assert_share(one == other, 0.5)


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 3}, {"copies": 3}], ids=repr)
def test_the_mask_is_the_same_however_the_work_is_shared(options, dtype):
    assert_array_equal(run([Dropout()], ONES, dtype, **options), run([Dropout()], ONES, "float64", threads=2))


@every_level
def test_inference_drops_nothing(level):
    x = Random("inference").values(2, 5, 3)
    assert_array_equal(tm.CNN([Dropout(0.9)], (5, 3), level=level).predict(x), x)


def test_the_mask_is_that_of_the_last_batch(dtype):
    net = tm.CNN([Dropout()], ONES.shape[1:], max_batch=4, level=Level.TRAIN_INSPECT, dtype=dtype)
    net.forward(ONES)
    y = net.forward(ONES[:3])
    mask = net["dropout1"].state["mask"]
    assert_array_equal(mask[:3], y / 2)
    assert not mask[3].any()


@every_level
def test_only_an_inspected_dropout_owns_a_mask(level):
    assert ("mask" in tm.CNN([Dropout()], (4,), level=level)["dropout1"].state) == level.inspects


def test_a_dropped_nan_is_not_hidden(dtype):
    assert np.isnan(run([Dropout()], np.full((2, 50), np.nan), dtype)).all()


@pytest.mark.parametrize(
    ("p", "error"), [(-0.1, ValueError), (1.1, ValueError), (np.nan, ValueError), ("half", TypeError)]
)
def test_a_bad_chance_is_named(p, error):
    with refusal("p", error=error):
        Dropout(p)
