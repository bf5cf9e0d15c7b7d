from dataclasses import replace

import numpy as np
import pytest
import reference
from numerics import assert_close, refusal

import pytiml as tm
from pytiml import Cosine, OneCycle, StepLR


def build(schedule):
    return tm.CNN([tm.Linear(1)], (1,), max_batch=1, optimizer=tm.SGD(schedule), loss=tm.MSE(), dtype="float64")


def rates(net, steps):
    """The rate of each update, as it shows in a bias whose gradient is one."""
    applied = []
    for _ in range(steps):
        net.set_params({"linear1.bias": [0]}, strict=False)
        net.backward(np.ones_like(net.forward([[0]])))
        announced = net.lr
        net.update()
        applied.append(-net["linear1"].params["bias"].item())
        assert applied[-1] == announced
    return applied


@pytest.mark.parametrize(
    "schedule",
    [StepLR(0.3, 1, 0.9), StepLR(0.3, 7, 0.1), Cosine(0.3, 20), OneCycle(0.3, 20), OneCycle(0.3, 23)],
    ids=repr,
)
def test_the_rates_agree_with_the_reference(schedule):
    assert_close(rates(build(schedule), 20), [reference.rate(schedule, step) for step in range(20)], "float64")


def test_one_cycle_peaks_after_three_tenths_of_its_steps():
    applied = rates(build(OneCycle(1, 10)), 10)
    assert [applied[0], applied[2], applied[-1]] == pytest.approx([1 / 25, 1, 1 / 250_000], rel=1e-12)


@pytest.mark.parametrize(("schedule", "last"), [(Cosine(1, 4), 0), (OneCycle(1, 5), 1 / 250_000)], ids=repr)
def test_past_its_end_a_schedule_keeps_its_last_rate(schedule, last):
    assert rates(build(schedule), 12)[4:] == pytest.approx([last] * 8, rel=1e-12)


@pytest.mark.parametrize("kind", [Cosine, OneCycle])
@pytest.mark.parametrize("steps", [1, 2, 3, 4])
def test_a_very_short_schedule_stays_within_its_range(kind, steps):
    assert all(0 < rate <= 1 for rate in rates(build(kind(1, steps)), steps))


@pytest.mark.parametrize("kind", [Cosine, OneCycle])
def test_without_steps_a_schedule_spans_each_call_of_fit(kind):
    data, spanning, counted = (np.ones((5, 1)), np.full((5, 1), 9)), build(kind(0.01)), build(0)
    for _ in range(2):
        tm.fit(spanning, data, epochs=2)
        for step in range(10):
            counted.lr = reference.rate(kind(0.01, 10), step)
            counted.train_step([[1]], [[9]])
    for key, value in spanning.get_params().items():
        assert_close(value, counted.get_params()[key], "float64", terms=20, what=key)


def test_without_steps_a_schedule_is_refused_outside_of_fit():
    net = build(Cosine(0.1))
    with refusal("steps", "fit"):
        net.train_step([[1]], [[1]])
    assert not any(grad.any() for grad in net.get_grads().values())


@pytest.mark.parametrize(
    ("schedule", "argument", "value"),
    [
        (StepLR(0.1, 2, 0.5), "every", 0),
        (StepLR(0.1, 2, 0.5), "gamma", -1),
        (Cosine(0.1), "lr", np.inf),
        (Cosine(0.1), "steps", 0),
        (OneCycle(0.1), "peak", -1),
    ],
)
def test_a_bad_argument_is_named(schedule, argument, value):
    with refusal(argument):
        replace(schedule, **{argument: value})


def test_a_warm_up_rises_in_a_line_to_a_rate_or_a_schedule():
    def rates(lr):
        net, data = tm.CNN([tm.Linear(2)], (1,), max_batch=1, optimizer=tm.SGD(lr)), ([[0.0]], [0])
        return [figures["lr"] for figures in tm.fit(net, data, 6)]

    shares = [0.5, 0.75, 1, 1, 1, 1]  # after each update
    assert rates(tm.Warmup(2, 4)) == pytest.approx([2 * share for share in shares])
    expected = [share * rate for share, rate in zip(shares, rates(tm.Cosine(2)), strict=True)]
    assert rates(tm.Warmup(tm.Cosine(2), 4)) == pytest.approx(expected)
