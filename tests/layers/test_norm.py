import numpy as np
import pytest
from numerics import Random, Trial, assert_close, check, check_by_finite_differences, draws, refusal, run
from numpy.testing import assert_array_equal

import pytiml as tm
from pytiml import LRN, BatchNorm, Level, Normalize


def remembering(shape, dtype, max_batch, **options):
    """A batch norm whose running statistics become those of the last batch."""
    layers = [BatchNorm(momentum=1, name="norm")]
    return tm.CNN(layers, shape, max_batch=max_batch, optimizer=tm.SGD(0), loss=tm.MSE(), dtype=dtype, **options)


def test_batch_norm_agrees_with_the_reference(dtype):
    for rng, level in draws(24, dtype, "batch norm"):
        check([BatchNorm(rng.pick(1e-5, 0.1))], rng.shape(), dtype, rng, batch=rng.between(5, 9), level=level)


@pytest.mark.parametrize(
    ("shape", "batch", "max_batch"), [((1, 70, 90), 3, 4), ((130, 9, 9), 5, 9), ((1030,), 140, 300)]
)
def test_batch_norm_over_many_partial_sums(shape, batch, max_batch, dtype):
    check([BatchNorm()], shape, dtype, batch=batch, max_batch=max_batch, threads=2)


def test_batch_norm_starts_as_the_identity():
    params = tm.CNN([BatchNorm(name="norm")], (2, 3))["norm"].params
    expected = {"weight": [1, 1], "bias": [0, 0], "running_mean": [0, 0], "running_var": [1, 1]}
    assert {key: value.tolist() for key, value in params.items()} == expected


def test_only_update_moves_the_running_statistics(dtype):
    for rng, _ in draws(6, dtype, "running"):
        layer = BatchNorm(momentum=rng.pick(0, 0.1, 0.7, 1))
        trial = Trial([layer], rng.shape(), dtype, rng, batch=6, optimizer=tm.SGD(0))
        trial.check()
        for key, value in trial.net.get_params().items():
            assert_array_equal(value, trial.params[key])
        trial.net.update()
        for key, expected in trial.expected.statistics.items():
            assert_close(trial.net.get_params()[key], expected, dtype, trial.terms, scale=1, what=key)


def test_inference_follows_the_statistics_that_an_update_commits(dtype):
    net, x = remembering((1,), dtype, 3), [[1], [3], [5]]
    net.predict(x)
    net.train_step(x, x)
    assert_close(net.predict([[7]]), [[(7 - 3) / np.sqrt(4 + 1e-5)]], dtype)


def test_zero_grad_drops_the_staged_statistics():
    net = remembering((1,), "float32", 2)
    net.forward([[100], [300]])
    net.zero_grad()
    net.train_step([[1], [3]], [[0], [0]])
    assert net["norm"].params["running_mean"] == net["norm"].params["running_var"] == 2


@pytest.mark.parametrize("level", [Level.INFER, Level.INFER_INSPECT])
def test_a_frozen_batch_norm_keeps_its_statistics(level):
    layers, x = [tm.Linear(3), BatchNorm(name="norm")], Random("frozen").values(4, 2)
    net = tm.CNN(layers, (2,), max_batch=4, optimizer=tm.SGD(0.1), levels={"norm": level})
    before = net["norm"].params
    net.train_step(x, [0, 1, 2, 0])
    np.testing.assert_equal(net["norm"].params, before)


@pytest.mark.parametrize("shape", [(3,), (3, 1, 1)])
def test_a_single_value_per_channel_gives_the_bias_and_no_statistics(shape, dtype):
    net, x = remembering(shape, dtype, 4, input_grad=True), Random("single").values(1, *shape)
    net.set_params({"norm.bias": [1, 2, 3]}, strict=False)
    before = net.get_params()
    assert net.forward(x).ravel().tolist() == [1, 2, 3]
    assert not net.backward(x).any()
    net.update()
    np.testing.assert_equal(net.get_params(), before)


def test_an_epoch_that_ends_on_one_image_stays_finite(dtype):
    rng, layers = Random("last"), [tm.Conv(4, 3), BatchNorm(), tm.ReLU(), tm.Linear(5), BatchNorm(), tm.Linear(3)]
    net = tm.CNN(layers, (1, 5, 5), max_batch=4, optimizer=tm.Adam(), dtype=dtype)
    tm.fit(net, (rng.values(9, 1, 5, 5), rng.integers(3, size=9)), epochs=2)
    assert net.step == 6
    assert all(np.isfinite(value).all() for value in net.get_params().values())


@pytest.mark.parametrize("corner", [None, 0], ids=["plain", "with a black corner"])
@pytest.mark.parametrize("shape", [(1, 64, 64), (20, 16, 16)])
def test_the_variance_is_accurate_around_a_large_mean(shape, corner, dtype):
    x = Random("mean").values(8, *shape, mean=1e4)
    if corner is not None:  # as zero padding leaves it; a sum that is centred on the first value then cancels
        x[:, :, 0, 0] = corner
    net = remembering(shape, dtype, 8)
    net.train_step(x, x)
    terms, params = x.size // shape[0], net["norm"].params
    assert_close(params["running_mean"], x.mean(axis=(0, 2, 3)), dtype, terms)
    # Rounding each value once moves the variance by about eps * mean * deviation / √terms.
    variance = x.var(axis=(0, 2, 3), ddof=1)
    assert_close(params["running_var"], variance, dtype, terms, scale=1e4 * np.sqrt(variance.max()) / terms)


def test_a_constant_channel_gives_exactly_its_bias(dtype):
    assert not run([BatchNorm()], np.full((3, 2, 5, 7), 1234.567), dtype).any()


def test_a_short_batch_shows_no_trace_of_an_earlier_batch_of_nans(dtype):
    layers = [tm.Conv(5, 3, padding=1), BatchNorm(), tm.MaxPool(2), tm.Linear(3)]
    trial = Trial(layers, (2, 6, 6), dtype, Random("trace"), batch=2, max_batch=7)
    trial.net.backward(trial.net.forward(np.full((7, 2, 6, 6), np.nan)))
    trial.net.zero_grad()
    trial.check()


def test_lrn_agrees_with_the_reference(dtype):
    for rng, level in draws(18, dtype, "lrn"):
        layer = LRN(rng.pick(1, 2, 3, 4, 5, 20), rng.pick(1e-4, 0.8), rng.pick(0.75, 0.5, 1.3), rng.pick(1, 2.5))
        check([layer], rng.shape(), dtype, rng, level=level)


def test_a_large_channel_costs_lrn_no_precision_outside_its_window(dtype):
    # A running sum of squares would carry the large one's rounding error to all later channels.
    x = Random("large").values(1, 12)
    x[0, 0] = 1e6
    trial = Trial([LRN(3, alpha=1)], (12,), dtype, Random("large"), x=x)
    assert_close(trial.net.predict(x), trial.expected.output, dtype, terms=3)


def test_normalize_agrees_with_the_reference(dtype):
    for rng, level in draws(18, dtype, "normalize"):
        shape = rng.pick(rng.shape(), (rng.between(1, 4), *rng.sizes(2, 1, 8)))
        mean, std, scale = (rng.pick(0.75, rng.uniform(0.5, 2, shape[0])) for _ in range(3))
        check([Normalize(mean, std, scale)], shape, dtype, rng, level=level)


def test_normalize_scales_before_it_subtracts(dtype):
    assert run([Normalize(mean=(1, 2), std=(2, 4), scale=0.5)], [[10, 20]], dtype).tolist() == [[2, 2]]


@pytest.mark.parametrize(
    "layer", [BatchNorm(), LRN(3, 0.7), LRN(4, 0.7, 1.2, 2), Normalize(1, (1, 2, 3, 4, 5), 3)], ids=repr
)
@pytest.mark.parametrize("shape", [(5, 3, 4), (5,)])
def test_gradients_agree_with_finite_differences(layer, shape):
    check_by_finite_differences([layer], shape)


@pytest.mark.parametrize("argument", ["mean", "std", "scale"])
def test_normalize_refuses_values_for_other_channels(argument):
    with refusal("culprit", argument, 2, 3):
        tm.plan([Normalize(**{argument: (1, 2)}, name="culprit")], (3, 4, 4))


@pytest.mark.parametrize(
    ("layer", "argument", "value"),
    [
        (BatchNorm(), "eps", 0),
        (BatchNorm(), "momentum", 1.5),
        (LRN(3), "size", 0),
        (LRN(3), "alpha", -1),
        (LRN(3), "beta", np.nan),
        (Normalize(), "std", (1, 0, 1)),
        (Normalize(), "mean", np.inf),
    ],
)
def test_a_bad_argument_is_named(layer, argument, value):
    with refusal(argument):
        type(layer)(**vars(layer) | {argument: value})


def test_pytorchs_count_of_channels_is_not_taken_for_eps():
    with pytest.raises(ValueError, match="batchnorm1: eps is 16, the number of channels"):
        tm.CNN([tm.BatchNorm(16)], (16, 4, 4))


def test_a_normalisation_beyond_float32_is_refused():
    with pytest.raises(ValueError, match="std of 1e-40 is beyond float32"):
        tm.Normalize(std=[1, 1e-40])
