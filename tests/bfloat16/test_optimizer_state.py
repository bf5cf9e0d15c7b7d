"""An optimizer's averages in bfloat16."""

import numpy as np
import pytest
from numerics import refusal
from samples import assert_same, batch, everything, plain, trained, trainer

import pytiml as tm

each_optimizer = pytest.mark.parametrize(
    ("kind", "settings"), [(tm.SGD, {"lr": 0.01, "momentum": 0.9}), (tm.AdamW, {"lr": 0.002})], ids=["SGD", "AdamW"]
)


@each_optimizer
def test_they_take_half_the_memory_and_learn_alike(kind, settings, rng):
    wide, narrow = (trainer(plain, optimizer=kind(**settings, precision=each)) for each in ("float32", "bfloat16"))
    assert narrow.plan.bytes_by_kind["optimizer state"] <= wide.plan.bytes_by_kind["optimizer state"] / 2 + 128
    expected, found = ([net.train_step(*batch()) for _ in range(60)] for net in (wide, narrow))
    assert found != expected and found[-1] < 0.8 * found[0]
    np.testing.assert_allclose(found, expected, rtol=0.03)


def test_an_average_that_moves_by_less_than_a_rounding_still_moves(rng):
    """After 2,000 equal gradients Adam's mean square is at 86%. Rounded to the nearest, it would stop at a third."""
    optimizer = tm.Adam(0, precision="bfloat16")
    net = tm.CNN([tm.Linear(40, bias=False, name="layer")], (1,), max_batch=1, optimizer=optimizer)
    dy = rng.values(1, 40)
    for _ in range(2000):
        net.forward([[1]])
        net.backward(dy)
        net.update()
    np.testing.assert_allclose(net["layer"].state["weight_sq_avg"], dy.T**2 * (1 - 0.999**2000), rtol=0.03)


@each_optimizer
def test_a_checkpoint_goes_on_exactly(kind, settings, tmp_path):
    net = trained(optimizer=kind(**settings, precision="bfloat16"))
    net.save(tmp_path / "checkpoint", state=True)
    resumed = tm.load(tmp_path / "checkpoint")
    for each in (net, resumed):
        each.train_step(*batch())
    assert_same(everything(resumed), everything(net))


@pytest.mark.parametrize(("saved", "loaded"), [("bfloat16", "float32"), ("float32", "bfloat16")])
def test_a_checkpoint_loads_at_the_other_precision(saved, loaded, tmp_path):
    net = trained(optimizer=tm.AdamW(0.002, precision=saved))
    net.save(tmp_path / "checkpoint", state=True)
    resumed = tm.load(tmp_path / "checkpoint", optimizer=tm.AdamW(0.002, precision=loaded))
    averages = [(name, key) for name in net for key in net[name].state if key.endswith(("_inc", "_sq_avg"))]
    assert averages
    for name, key in averages:
        np.testing.assert_allclose(resumed[name].state[key], net[name].state[key], rtol=2**-8)


def test_float64_widens_an_inherited_optimizer(tmp_path):
    net = trained(optimizer=tm.SGD(0.05, 0.9, precision="bfloat16"))
    net.save(tmp_path / "checkpoint", state=True)
    wide = tm.load(tmp_path / "checkpoint", dtype="float64")
    name = next(name for name in net if "weight_inc" in net[name].state)
    np.testing.assert_array_equal(wide[name].state["weight_inc"], net[name].state["weight_inc"])


def test_their_bytes_are_not_read_as_float32():
    narrow = trained(optimizer=tm.SGD(0.05, 0.9, precision="bfloat16"))
    with refusal("optimizer's precision", "bfloat16"):
        trainer().read_state_from(narrow)


def test_other_precisions_are_refused():
    with refusal("precision", "float16"):
        tm.Adam(precision="float16")
    with refusal("bfloat16", "float64"):
        trainer(optimizer=tm.Adam(precision="bfloat16"), dtype="float64")
