from dataclasses import replace

import numpy as np
import pytest
import reference
from numerics import CHANNEL_COUNTS, Random, Trial, check, draws, kernels_of, refusal

import pytiml as tm
from pytiml import Conv, ConvTranspose, Level
from pytiml._convolution import tiling, winograd

PROMISED_ERROR = {"float32": 1e-4, "float64": 1e-12}  # relative, in the L2 norm


def assert_within_promise(trial):
    """Of the output, both gradients, and the output at inference."""
    net, (dy,) = trial.net, trial.dy.values()
    deltas, grads = trial.expected.backward(trial.dy)
    found = {"y": net.forward(trial.x), "dx": net.backward(dy), **net.get_grads(), "predicted": net.predict(trial.x)}
    wanted = {"y": trial.expected.output, "dx": deltas["input"], **grads, "predicted": trial.expected.output}
    with trial.described():
        for key, values in found.items():
            assert np.linalg.norm(values - wanted[key]) <= PROMISED_ERROR[trial.dtype] * np.linalg.norm(wanted[key]), (
                key
            )


@pytest.mark.parametrize("kind", [Conv, ConvTranspose])
def test_random_geometries_keep_the_promised_precision(kind, dtype):
    for rng, level in draws(24, dtype, "winograd", kind.__name__):
        kernel, groups = rng.pick(3, 3, 5), rng.pick(1, 1, 1, 2)
        inputs, outputs = (groups * rng.pick(*CHANNEL_COUNTS[groups - 1 : -1 if groups == 1 else 12]) for _ in range(2))
        padding = rng.sizes(4, 0, kernel + 1 if kind is Conv else kernel - 1)
        layer = kind(outputs, kernel, padding=padding, groups=groups, algorithm="winograd")
        trial = Trial([layer], (inputs, *rng.sizes(2, kernel, 13)), dtype, rng, level=level)
        assert "Winograd" in kernels_of(trial.net, "predict")
        assert_within_promise(trial)


@pytest.mark.parametrize(("kernel", "size"), [(3, 2), (3, 4), (5, 4)])
@pytest.mark.parametrize("filters", ["task", "pass", "change"])
@pytest.mark.parametrize("shape", [(70, 133, 9, 10), (20, 17, 3, 141)], ids=["deep", "wide"])
def test_every_tiling_that_the_cost_model_could_choose(shape, filters, kernel, size, dtype, monkeypatch):
    def choose(builder, schedule, algorithm, for_gradient=False):
        tilings = tiling._tilings(schedule, ("gradient" if for_gradient else filters,))
        return rng.pick(*(each for each in tilings if each.schedule.rows.stride == size))

    rng, (inputs, outputs, *extents) = Random(shape, filters, size), shape
    monkeypatch.setattr(winograd, "choose", choose)
    layer = Conv(outputs, kernel, padding=kernel // 2)
    assert_within_promise(Trial([layer], (inputs, *extents), dtype, rng, batch=2, max_batch=3, threads=2))


@pytest.mark.parametrize("kernel", [3, 5])
def test_raw_pixels_and_deep_sums_keep_it_too(kernel, dtype):
    rng = Random("bright")
    x = rng.values(2, 256, 8, 8, scale=20, mean=200)
    assert_within_promise(Trial([Conv(32, kernel, padding=1, algorithm="winograd")], x.shape[1:], dtype, rng, x=x))


@pytest.mark.parametrize("level", [Level.TRAIN, Level.INFER])
@pytest.mark.parametrize("channels", [5, 70])
def test_layers_fuse_around_it(channels, level):
    conv = Conv(channels, 3, padding=1, algorithm="winograd")
    block = [
        conv,
        tm.BatchNorm(),
        tm.ReLU(),
        conv,
        tm.BatchNorm(name="body"),
        tm.Add(inputs=["body", "stem"]),
        tm.ReLU(),
    ]
    check([replace(conv, name="stem"), *block], (3, 7, 6), "float64", batch=3, level=level)


def test_transformed_weights_follow_the_parameters(dtype):
    rng, layers = Random("stale"), [Conv(16, 3, padding=1, algorithm="winograd")]
    trainer = tm.CNN(layers, (16, 40, 40), max_batch=1, optimizer=tm.SGD(1), loss=tm.MSE(), dtype=dtype)
    net, x = trainer.copy(share_params=True, optimizer=None, level=Level.INFER), rng.values(1, 16, 40, 40)
    assert "WinogradWeights" in kernels_of(net, "refresh")
    for _ in range(2):
        expected = reference.Pass(net.layers, net.get_params(), x).output
        assert np.linalg.norm(net.predict(x) - expected) <= PROMISED_ERROR[dtype] * np.linalg.norm(expected)
        trainer.train_step(x, x)


@pytest.mark.parametrize("kind", [Conv, ConvTranspose])
def test_renewing_them_spoils_no_targets(kind, dtype):
    layers = [kind(64, 3, padding=1, algorithm="winograd")]
    net, x = tm.CNN(layers, (64, 8, 8), input_grad=True, loss=tm.MSE(), dtype=dtype), np.ones((1, 64, 8, 8))
    assert net.accumulate(x, x) == pytest.approx(np.mean((net.predict(x) - x) ** 2), rel=1e-4)
    assert not any(buffer.pooled for op in net._engine.programs["refresh"].ops for buffer in op.buffers())


def test_on_a_flat_picture_an_unpool_still_gets_the_first_of_equals(dtype):
    conv = Conv(32, 3, padding=1)
    layers = [conv, tm.ReLU(), conv, tm.MaxPool(2, name="pool"), conv, tm.MaxUnpool("pool")]
    net, x = tm.CNN(layers, (32, 48, 48), dtype=dtype), np.ones((1, 32, 48, 48))
    inside = net.predict(x)[:, :, 4:-4, 4:-4]
    assert inside[:, :, ::2, ::2].all()
    assert not inside[:, :, 1::2].any() and not inside[:, :, :, 1::2].any()
    assert kernels_of(net, "predict").count("Winograd") == (dtype == "float32")


def test_threads_change_no_bit():
    rng, results = Random("threads"), []
    x, y = rng.values(6, 40, 18, 18), rng.values(6, 72, 18, 18)
    for threads in (1, 2, 5):
        net = tm.CNN(
            [Conv(72, 3, padding=1)], x.shape[1:], max_batch=6, level=Level.TRAIN, loss=tm.MSE(), threads=threads
        )
        assert {"Winograd", "WinogradGradient"} <= set(kernels_of(net, "accumulate"))
        results.append((net.accumulate(x, y), net.get_grads(), net.predict(x)))
        np.testing.assert_equal(results[-1], results[0])


def test_batch_copies_and_levels_change_no_bit_of_a_prediction():
    layers = [each for channels in (24, 72, 150, 260) for each in (Conv(channels, 3, padding=1), tm.MaxPool(2))]
    net, x = tm.CNN(layers, (16, 40, 40)), Random("options").values(5, 16, 40, 40)
    for options in ({"max_batch": 32}, {"max_batch": 4, "copies": 2, "optimizer": tm.SGD(1)}, {"level": 2}):
        np.testing.assert_array_equal(net.copy(share_params=True, **options).predict(x), net.predict(x))


@pytest.mark.parametrize(("algorithm", "kernel"), [("auto", "Convolve"), ("winograd", "Winograd")])
def test_a_tight_budget_gives_up_the_transformed_weights_and_then_the_algorithm(algorithm, kernel):
    layers, shape = [Conv(64, 3, padding=1, algorithm=algorithm)] * 3, (64, 24, 24)
    fastest = tm.CNN(layers, shape, threads=1)
    assert kernels_of(fastest, "refresh").count("WinogradWeights") == 3
    lean = fastest.copy(share_params=False, memory_budget=fastest.plan.total_bytes - 1)
    assert not kernels_of(lean, "refresh")
    assert set(kernels_of(lean, "predict")) == {"Copy", kernel}
    x = Random("lean").values(1, *shape)
    assert np.linalg.norm(lean.predict(x) - fastest.predict(x)) < 1e-4 * np.linalg.norm(fastest.predict(x))


@pytest.mark.parametrize(
    ("layer", "shape", "options", "expected"),
    [
        (Conv(64, 3), (64, 30, 30), {}, "Winograd"),
        (Conv(64, 3, algorithm="direct"), (64, 30, 30), {}, "Convolve"),
        (Conv(64, 3), (64, 30, 30), {"dtype": "float64"}, "Convolve"),
        (Conv(64, 3), (1, 30, 30), {}, "Convolve"),
        (Conv(512, 3), (512, 3, 3), {}, "Convolve"),
    ],
    ids=["where it saves", "turned off", "the precise build", "few inputs", "heavy weights and one position"],
)
def test_the_choice(layer, shape, options, expected):
    assert set(kernels_of(tm.CNN([layer], shape, **options), "predict")) - {"Copy"} == {expected}


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({"kernel_size": 1}, (4, 9, 9)),
        ({"kernel_size": (3, 5)}, (4, 9, 9)),
        ({"stride": 2}, (4, 9, 9)),
        ({"dilation": (1, 2)}, (4, 9, 9)),
        ({"groups": 4}, (4, 9, 9)),
        ({}, (4, 9)),
    ],
    ids=repr,
)
def test_a_geometry_that_it_does_not_cover_is_refused(settings, shape):
    with refusal("culprit", "winograd"):
        tm.plan([replace(Conv(4, 3, algorithm="winograd", name="culprit"), **settings)], shape)
