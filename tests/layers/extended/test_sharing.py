"""One parameter that several layers use."""

from dataclasses import replace

import numpy as np
import pytest
from numerics import Random, Trial, assert_close, check, check_by_finite_differences, refusal

import pytiml as tm
from pytiml import Level

PAIR = {"left": (6, 7, 8), "right": (6, 7, 8)}
WITH_PARAMETERS = [
    *(tm.Conv(17, 3, 2), tm.Conv(5, 3, algorithm="winograd"), tm.Conv(5, 2, algorithm="im2col", bias="unshared")),
    *(tm.Conv(6, 3, groups=6), tm.Conv(4, 1, groups=2), tm.ConvTranspose(3, 2, 2), tm.Linear(9), tm.Linear(9, axis=-1)),
    *(tm.ConvSum([tm.Conv(2, 1), tm.Conv(2, 3, padding=1)]), tm.BatchNorm(), tm.LayerNorm(), tm.GroupNorm(2)),
    *(tm.PReLU(True), tm.Scale(bias=True)),
]


def siamese(layer):
    return [
        replace(layer, inputs="left", name="a"),
        replace(layer, inputs="right", name="b", shares="a"),
        tm.Mul(inputs=["a", "b"]),
    ]


@pytest.mark.parametrize("layer", WITH_PARAMETERS, ids=repr)
def test_the_gradients_of_two_uses_add_up(layer, dtype):
    trial = Trial(siamese(layer), PAIR, dtype, Random(layer), batch=3)
    assert {key.partition(".")[0] for key in trial.params} == {"a"}
    trial.check()


TIED = {
    "a recurrent convolution": [tm.Conv(6, 3, padding=1, name="a"), *[tm.Tanh(), tm.Conv(6, 3, 1, 1, shares="a")] * 2],
    "a chain of sharers": [tm.Conv(6, 1, name="a"), tm.Conv(6, 1, name="b", shares="a"), tm.Conv(6, 1, shares="b")],
    "other geometry": [tm.Conv(6, 3, padding=1, name="a"), tm.Conv(6, 3, 2, 2, dilation=2, shares="a")],
    "other algorithms": [
        tm.Conv(6, 3, padding=1, algorithm="winograd", name="a"),
        *(tm.Conv(6, 3, padding=1, algorithm=each, shares="a") for each in ("direct", "im2col", "winograd")),
    ],
    "the weight alone": [tm.Conv(6, 1, name="a"), tm.Conv(6, 1, shares=["a.weight"])],
    "parts of two layers": [
        tm.Conv(6, 1, name="a"),
        tm.Scale(bias=True),
        tm.Conv(6, 1, shares=["a.weight", "scale1.bias"]),
    ],
    "a convolutional decoder": [tm.Conv(17, 3, name="a"), tm.Tanh(), tm.ConvTranspose(6, 3, shares=["a.weight"])],
    "a linear decoder": [tm.Linear(17, name="a"), tm.Tanh(), tm.Linear(336, transposed=True, shares=["a.weight"])],
    "a decoder of tokens": [
        tm.Linear(17, axis=-1, name="a"),
        tm.Linear(8, axis=-1, transposed=True, shares=["a.weight"]),
    ],
    "flattened maps of other shapes": [
        *(tm.Linear(5, name="a"), tm.Reshape((8, 42), inputs="input"), tm.Linear(5, shares="a", name="b")),
        tm.Mul(inputs=["a", "b"]),
    ],
    "batch norms after convolutions": [
        *(tm.Conv(6, 1), tm.BatchNorm(name="a"), tm.Tanh(), tm.Conv(6, 3), tm.BatchNorm(shares="a"), tm.Conv(2, 1)),
    ],
    "the scale of a batch norm": [tm.BatchNorm(name="a"), tm.Tanh(), tm.BatchNorm(shares=["a.weight", "a.bias"])],
    "a learned map": [
        *(tm.Parameter(shape=(7, 8), name="a"), tm.Add(inputs=["input", "a"], name="sum")),
        *(tm.Parameter(shape=(7, 8), shares="a", name="b"), tm.Mul(inputs=["sum", "b"])),
    ],
}


@pytest.mark.parametrize("layers", TIED.values(), ids=TIED)
def test_tied_layers_agree_with_the_reference_in_two_copies(layers, dtype):
    check(layers, (6, 7, 8), dtype, batch=3, copies=2)


@pytest.mark.parametrize("layers", TIED.values(), ids=TIED)
@pytest.mark.parametrize("level", [Level.TRAIN_INSPECT, Level.INFER], ids=lambda level: level.name)
def test_tied_layers_at_other_levels(layers, level):
    check(layers, (6, 7, 8), "float64", batch=3, level=level)


@pytest.mark.parametrize("layers", TIED.values(), ids=TIED)
def test_gradients_agree_with_finite_differences(layers):
    check_by_finite_differences(layers, (6, 7, 8))


@pytest.mark.parametrize("layers", TIED.values(), ids=TIED)
def test_every_use_follows_an_update_and_new_parameters(layers):
    trial = Trial(layers, (6, 7, 8), "float64", Random("follow"), batch=3, optimizer=tm.SGD(0.01))
    trial.check()
    expected = trial.params | trial.expected.statistics
    expected |= {key: trial.params[key] - 0.01 * grad for key, grad in trial.net.get_grads().items()}
    trial.net.update()
    for key, values in trial.net.get_params().items():
        assert_close(values, expected[key], "float64", trial.terms, scale=1, what=key)

    updated = Trial(layers, (6, 7, 8), "float64", Random("follow"), x=trial.x, params=expected, level=Level.INFER)
    frozen = trial.twin(level=Level.INFER, input_grad=False, optimizer=None)
    frozen.predict(trial.x)
    frozen.set_params(expected)
    for net in (trial.net, frozen):
        scale = np.abs(updated.expected.output).max() * 100
        assert_close(net.predict(trial.x), updated.expected.output, "float64", trial.terms, scale)


def test_a_shared_batch_norm_normalises_each_use_alone_and_pools_their_statistics(dtype):
    layers = siamese(tm.BatchNorm(eps=1e-20, momentum=1))
    net = tm.CNN(layers, {"left": (1,), "right": (1,)}, max_batch=2, optimizer=tm.SGD(0), dtype=dtype)
    assert_close(net.forward(([[1], [3]], [[11], [5]])), [[-1], [-1]], dtype)
    net.update()
    assert_close(net["a"].params["running_mean"], [5], dtype)
    assert_close(net["a"].params["running_var"], [np.var([1, 3, 11, 5], ddof=1)], dtype)


def test_an_owner_that_no_output_needs_still_gets_the_gradient(dtype):
    check([tm.Conv(4, 3, name="a"), tm.Conv(4, 3, 2, inputs="input", shares="a")], (3, 6, 6), dtype)


def test_shared_parameters_take_their_memory_once():
    layers = [tm.Linear(64, name="a"), tm.Linear(64, shares="a")]
    assert tm.plan(layers, (64,)).param_bytes == tm.plan(layers[:1], (64,)).param_bytes


@pytest.mark.parametrize(
    ("layer", "named"),
    [
        (tm.Conv(3, 3, shares="later"), ["later"]),
        (tm.Conv(3, 3, shares="culprit"), []),
        (tm.Conv(3, 3, shares="input"), ["input"]),
        (tm.Conv(3, 3, shares="relu1"), ["relu1"]),
        (tm.Conv(3, 3, shares=["a.wieght"]), ["wieght"]),
        (tm.Conv(3, 1, shares="a"), [(3, 3, 1, 1), (3, 3, 3, 3)]),
        (tm.Conv(3, 3, bias=False, shares=["a.bias"]), ["bias"]),
        (tm.Conv(3, 3, shares=["a.weight", "b.weight"]), ["weight"]),
        (tm.Tanh(shares="a"), []),
    ],
    ids=repr,
)
def test_what_cannot_be_shared_is_refused(layer, named):
    earlier = [tm.Conv(3, 3, name="a"), tm.Conv(3, 3, name="b"), tm.ReLU()]
    with refusal("culprit", *named):
        tm.plan([*earlier, replace(layer, name="culprit"), tm.Conv(3, 3, name="later")], (3, 12, 12))
