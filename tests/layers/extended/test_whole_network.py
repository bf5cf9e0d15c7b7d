"""A network of all these layers does what any other does."""

import numpy as np
import pytest
from numerics import check, every_level
from samples import SHAPE, assert_close, assert_same, batch, everything, extended_layers, least_budget, trained, trainer

import pytiml as tm


@every_level
def test_it_agrees_with_the_reference(level):
    check(extended_layers(), SHAPE, "float64", batch=2, level=level)


def test_it_learns():
    net, data = trainer(extended_layers, optimizer=tm.Adam(0.02)), batch()
    losses = [net.train_step(*data) for _ in range(60)]
    assert losses[-1] < losses[0] / 4


def test_a_checkpoint_goes_on_training_to_the_same_bits(tmp_path):
    net = trained(extended_layers)
    net.save(tmp_path / "net", state=True)
    twin = tm.load(tmp_path / "net", threads=1)
    assert twin.layers == net.layers
    assert twin.train_step(*batch()) == net.train_step(*batch())
    assert_same(everything(twin), everything(net))


def test_a_prediction_has_the_same_bits_in_any_batch_and_at_any_level(dtype):
    net, (x, _) = trained(extended_layers, dtype=dtype), batch(7)
    for options in ({"max_batch": 1}, {"level": tm.Level.INFER_INSPECT}, {"copies": 2, "threads": 2}):
        other = tm.CNN(net.layers, SHAPE, **{"max_batch": 7, "dtype": dtype} | options)
        other.set_params(net.get_params())
        assert_same(other.predict(x), net.predict(x))
    assert_same(net.copy(share_params=True).predict(x), net.predict(x))


@pytest.mark.parametrize("options", [{"copies": 3}, {"micro_batch": 2}], ids=repr)
def test_a_batch_in_parts_trains_alike(options):
    whole, parts = (trained(extended_layers, dtype="float64", **each) for each in ({}, options))
    assert_close(parts.get_params(), whole.get_params())


def test_recomputation_changes_no_bit():
    options = {"max_batch": 6, "micro_batch": 6, "optimizer": tm.SGD(0.05), "threads": 1}
    lean = trained(extended_layers, **options, memory_budget=least_budget(extended_layers(), SHAPE, **options))
    assert lean.plan.recomputed
    assert_same(everything(lean), everything(trained(extended_layers, **options)))


def test_a_short_batch_shows_no_trace_of_an_earlier_batch_of_nans(dtype):
    clean, dirty = (trainer(extended_layers, dtype=dtype) for _ in range(2))
    dirty.backward(dirty.forward(np.full((6, *SHAPE), np.nan)))
    dirty.zero_grad()
    assert dirty.accumulate(*batch(2)) == clean.accumulate(*batch(2))
    assert_same(dirty.get_grads(), clean.get_grads())


def test_the_reports_name_every_layer():
    net = trainer(extended_layers)
    for report in (net.summary(), net.profile(batch()[0])):
        assert set(net) <= {line.split()[0] for line in report.splitlines() if line}
