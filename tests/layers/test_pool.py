from dataclasses import replace

import numpy as np
import pytest
import reference
from numerics import Random, Trial, check, check_by_finite_differences, draws, every_level, layers_running, refusal, run
from numpy.testing import assert_array_equal
from random_layers import random_pool

import pytiml as tm
from pytiml import AvgPool, GlobalAvgPool, Level, MaxPool, MaxUnpool


def pooled(layer, plane, dtype):
    """The values and indices that a max pool gives for one plane."""
    x = np.array(plane, np.float64)[None, None]
    net = tm.CNN([layer], x.shape[1:], level=Level.INFER_INSPECT, dtype=dtype)
    return net.predict(x)[0, 0], net["maxpool1"].state["max_index"][0, 0]


@pytest.mark.parametrize("kind", [MaxPool, AvgPool])
def test_random_pools_agree_with_the_reference(kind, dtype):
    for rng, level in draws(36, dtype, kind.__name__):
        layer, shape = random_pool(rng, kind)
        check([layer], shape, dtype, rng, level=level)


def test_random_unpools_agree_with_the_reference(dtype):
    # The convolution makes windows that share a winner bring different values to it.
    for rng, level in draws(24, dtype, "unpool"):
        layer, shape = random_pool(rng, MaxPool)
        check([layer, tm.Conv(shape[0], 1, bias="unshared"), MaxUnpool("pool")], shape, dtype, rng, level=level)


def test_global_averages_agree_with_the_reference(dtype):
    for rng, level in draws(12, dtype, "global"):
        check([GlobalAvgPool()], rng.shape(rng.pick(1, 2), most=30), dtype, rng, level=level)


def test_max_index_holds_the_first_of_equals_and_zeros_past_the_batch(dtype):
    for rng, _ in draws(12, dtype, "ties"):
        layer, shape = random_pool(rng, MaxPool)
        x, level = rng.integers(-2, 1, (2, *shape)), rng.pick(Level.TRAIN_INSPECT, Level.INFER_INSPECT)
        trial = Trial([layer], shape, dtype, rng, x=x, max_batch=3, level=level)
        trial.check()
        indices = trial.net["pool"].state["max_index"]
        assert_array_equal(indices[:2], reference.max_pool_indices(layer, x))
        assert not indices[2].any()


@every_level
def test_only_inspected_pools_own_max_index(level):
    assert ("max_index" in tm.CNN([MaxPool(2)], (1, 4, 4), level=level)["maxpool1"].state) == level.inspects


@pytest.mark.parametrize("kernel", [(16, 16), (1, 257), (20, 19), (300,)])
@pytest.mark.parametrize("level", [Level.TRAIN, Level.TRAIN_INSPECT])
def test_windows_around_and_over_256_cells(kernel, level, dtype):
    rng, layer = Random(kernel), MaxPool(kernel, 3, name="pool")
    x = rng.values(2, 5, *(size + 3 for size in kernel))
    x.reshape(2, 5, -1)[0, :, -1] = 9  # the very last cell of a window wins
    trial = Trial([layer, MaxUnpool("pool"), AvgPool(kernel, 2)], x.shape[1:], dtype, rng, x=x, level=level)
    trial.check()
    if level.inspects:
        assert_array_equal(trial.net["pool"].state["max_index"][:2], reference.max_pool_indices(layer, x))


@pytest.mark.parametrize("shape", [(3, 5, 1500), (70, 33, 21), (2, 9001)])
def test_maps_of_many_tasks(shape, dtype):
    check([MaxPool(3, 2, 1, name="pool"), MaxUnpool("pool"), AvgPool(3, 2, 1)], shape, dtype, batch=2, threads=2)


@every_level
@pytest.mark.parametrize("pool_level", [Level.INFER, Level.TRAIN_INSPECT])
def test_nested_unpools_find_their_own_pools_at_any_levels(level, pool_level, dtype):
    layers = [MaxPool(2, name="outer"), MaxPool(2, name="inner"), tm.Conv(3, 1), MaxUnpool("inner"), MaxUnpool("outer")]
    check(layers, (3, 11, 9), dtype, level=level, levels={"outer": pool_level, "inner": pool_level})


@pytest.mark.parametrize(
    "layers",
    [
        [MaxPool(3, 2, 1, ceil_mode=True)],
        [MaxPool(2, 1, dilation=2)],
        [MaxPool(2, name="pool"), tm.Tanh(), MaxUnpool("pool")],
        [AvgPool(3, 2, 1, ceil_mode=True)],
        [AvgPool(3, 1, 1, count_include_pad=False)],
        [GlobalAvgPool()],
    ],
    ids=repr,
)
def test_gradients_agree_with_finite_differences(layers):
    check_by_finite_differences(layers, (3, 6, 7))


@pytest.mark.parametrize("kind", [MaxPool, AvgPool])
def test_no_window_starts_in_the_trailing_padding(kind):
    assert run([kind(2, 2, 1, ceil_mode=True)], np.ones((1, 1, 5, 5)), "float32").shape == (1, 1, 3, 3)


@pytest.mark.parametrize(("count_include_pad", "last"), [(True, 4), (False, 16)])
def test_the_overhang_is_not_in_an_averages_divisor(count_include_pad, last, dtype):
    layer = AvgPool(3, 2, 1, ceil_mode=True, count_include_pad=count_include_pad)
    assert run([layer], np.arange(1, 17).reshape(1, 1, 4, 4), dtype)[0, 0, -1, -1] == last


@pytest.mark.parametrize(
    ("window", "value", "index"),
    [
        ([[np.nan, 1], [2, 3]], np.nan, 0),
        ([[1, np.nan], [np.inf, 3]], np.nan, 1),
        ([[4, 1], [2, np.nan]], np.nan, 3),
        ([[-np.inf] * 2] * 2, -np.inf, 0),
        ([[7, 7], [7, 7]], 7, 0),
        ([[1, np.inf], [np.inf, 2]], np.inf, 1),
    ],
)
def test_the_winner_of_a_special_window(window, value, index, dtype):
    assert_array_equal(pooled(MaxPool(2), window, dtype), [[[value]], [[index]]])


@pytest.mark.parametrize("value", [-1, -np.inf])
def test_padding_never_wins(value, dtype):
    values, indices = pooled(MaxPool(2, 2, 1), np.full((2, 2), value), dtype)
    assert values.tolist() == [[value] * 2] * 2
    assert indices.tolist() == [[0, 1], [2, 3]]


def test_an_infinity_stays_within_its_own_windows(dtype):
    assert run([AvgPool(2, 2, 1)], [[[2, np.inf, 1, 4]]], dtype).tolist() == [[[1, np.inf, 2]]]
    assert run([MaxPool(2), MaxUnpool("maxpool1")], [[[2, np.inf, 4, 1]]], dtype).tolist() == [[[0, np.inf, 4, 0]]]


def test_unpooling_restores_an_odd_size(dtype):
    y = run([MaxPool(2), MaxUnpool("maxpool1")], np.ones((1, 1, 135, 7)), dtype)
    assert y.shape == (1, 1, 135, 7)
    assert y.sum() == y[..., :134:2, :6:2].sum() == 67 * 3


def test_of_windows_that_share_a_winner_the_last_one_writes_and_all_get_the_gradient(dtype):
    layers = [MaxPool(2, 1, name="pool"), tm.Conv(1, 1, bias="unshared", name="add"), MaxUnpool("pool")]
    net = tm.CNN(layers, (1, 3), level=Level.TRAIN, dtype=dtype)
    net.set_params({"add.weight": [[[0]]], "add.bias": [[10, 20]]})
    assert net.forward([[[1, 5, 2]]]).tolist() == [[[0, 20, 0]]]
    net.backward([[[3, 4, 6]]])
    assert net.get_grads()["add.bias"].tolist() == [[4, 4]]


@pytest.mark.parametrize(
    ("layers", "shape", "sizes"),
    [
        ([MaxPool(7, padding=1)], (1, 4, 9), [6, 7]),
        ([MaxPool(3, dilation=5)], (1, 10), [10, 11]),
        ([AvgPool(7)], (1, 9, 5), [5, 7]),
        ([MaxPool(2, padding=3)], (1, 8, 8), [2, 3]),
        ([AvgPool(2, padding=(0, 0, 0, 3))], (1, 8, 8), [2, 3]),
        ([MaxPool(2, 1, 1, dilation=3)], (1, 2), [(1, 2)]),  # its one window straddles the input
        ([MaxPool(2)], (12,), [(12,)]),
        ([GlobalAvgPool()], (12,), [(12,)]),
        ([MaxPool(2, name="pool"), tm.Conv(3, 1), MaxUnpool("pool")], (2, 8, 8), ["pool", (2, 4, 4), (3, 4, 4)]),
        ([MaxPool(2, name="pool"), MaxPool(2), MaxUnpool("pool")], (2, 8, 8), ["pool", (2, 4, 4), (2, 2, 2)]),
        ([AvgPool(2, name="mean"), MaxUnpool("mean")], (2, 8, 8), ["mean", "MaxPool"]),
        ([MaxUnpool("absent")], (2, 8, 8), ["absent"]),
    ],
    ids=repr,
)
def test_an_impossible_geometry_is_refused_with_its_name_and_sizes(layers, shape, sizes):
    with refusal("culprit", *sizes):
        tm.plan([*layers[:-1], replace(layers[-1], name="culprit")], shape)


@pytest.mark.parametrize(
    ("kind", "argument", "value", "error"),
    [
        (MaxPool, "kernel_size", 0, ValueError),
        (MaxPool, "stride", 0, ValueError),
        (MaxPool, "dilation", 1.5, TypeError),
        (MaxPool, "ceil_mode", "yes", TypeError),
        (AvgPool, "padding", (1, 1, 1), ValueError),
        (AvgPool, "count_include_pad", None, TypeError),
    ],
)
def test_a_bad_argument_is_named(kind, argument, value, error):
    with refusal(argument, error=error):
        kind(**{"kernel_size": 2, argument: value})


@pytest.mark.parametrize("shape", [(1, 3_000_000), (3, 70_001, 2), (17, 300, 300)], ids=str)
def test_a_long_average_does_not_drift(shape):
    x = np.random.default_rng(0).integers(199, 202, (1, *shape)).astype("f4")
    means = tm.CNN([tm.GlobalAvgPool()], shape).predict(x)
    np.testing.assert_allclose(means.ravel(), x.reshape(shape[0], -1).mean(axis=1, dtype="f8"), rtol=3e-6)


@pytest.mark.parametrize("shape", [(19, 17, 23), (1, 40, 70), (5, 3000)], ids=str)
def test_a_large_global_pool_is_a_reduction(shape, dtype):
    trial = Trial([tm.Tanh(), tm.GlobalAvgPool(), tm.Sigmoid()], shape, dtype, Random(shape))
    trial.check()
    assert layers_running("Reduce", trial.net, "predict")
