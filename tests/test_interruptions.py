"""What is left after a call is cut short, or is made from within another."""

import numpy as np
import pytest
from samples import assert_same, batch, plain, trainer

import pytiml as tm
from pytiml._engine import Engine


def test_an_interrupted_step_leaves_no_gradients(monkeypatch):
    def interrupt(engine):
        raise KeyboardInterrupt

    net = trainer()
    monkeypatch.setattr(Engine, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        net.train_step(*batch())
    assert not any(values.any() for values in net.get_grads().values())


def test_changing_parameters_from_within_a_pass_raises_and_does_not_hang(monkeypatch):
    net = trainer()
    params = net.get_params()
    with monkeypatch.context() as patch:  # as a signal handler would
        patch.setattr(Engine, "_run_forward", lambda *arguments: net.set_params(params))
        with pytest.raises(RuntimeError, match="already inside"):
            net.predict(batch()[0])
    net.set_params(params)


def test_a_resume_keeps_what_on_epoch_changed_and_survives_a_failed_call(tmp_path):
    def halving(net, last):
        def on_epoch(figures):
            net.lr /= 2
            return figures["epoch"] == last

        return on_epoch

    whole, first = trainer(optimizer=tm.SGD(0.1)), trainer(optimizer=tm.SGD(0.1))
    tm.fit(whole, batch(12), 3, on_epoch=halving(whole, 3))
    tm.fit(first, batch(12), 3, on_epoch=halving(first, 1), checkpoint=tmp_path / "run")
    resumed = tm.load(tmp_path / "run")
    with pytest.raises(ValueError, match="x has the shape"):
        tm.fit(resumed, batch(12), 3, augment=lambda x, y, random: (x[:, 0], y))
    tm.fit(resumed, batch(12), 3, on_epoch=halving(resumed, 3))
    assert_same(resumed.get_params(), whole.get_params())


def test_a_new_head_on_a_finished_checkpoint_starts_the_optimizer_afresh(tmp_path):
    net = trainer(plain, optimizer=tm.Adam(tm.Cosine(0.01, steps=20)))
    tm.fit(net, batch(), 20, checkpoint=tmp_path / "run")
    head = net.layers[-1]
    tuned = tm.load(tmp_path / "run", replace={head.name: head})
    before = tuned[head.name].params["bias"]
    tuned.train_step(*batch())
    np.testing.assert_allclose(np.abs(tuned[head.name].params["bias"] - before), 0.01, rtol=1e-3)  # Adam's first step
