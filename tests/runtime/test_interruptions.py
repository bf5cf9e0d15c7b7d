"""What is left after a call is cut short, or is made from within another."""

import itertools
import signal
import sys

import numpy as np
import pytest
from samples import assert_same, batch, differing, everything, plain, run_python, trained, trainer

import pytiml as tm
from pytiml._runtime.engine import Engine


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


@pytest.fixture
def ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell would ignore it
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_at_any_call_leaves_a_change_whole_or_undone(ctrl_c):
    source, buffer = trained(), bytearray(trained().state_nbytes)
    source.write_state(buffer)

    def interrupted(change, call):
        net, calls = trainer(), itertools.count()
        net.accumulate(*batch())
        sys.setprofile(lambda frame, event, _: event == "call" and next(calls) == call and ctrl_c())
        try:
            change(net)
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        return everything(net), next(calls)

    params = source.get_params()
    for change in (
        lambda net: net.update(),
        lambda net: net.set_params(params),
        lambda net: net.read_state(buffer),
        lambda net: net.read_state_from(source),
    ):
        (before, _), (after, count) = interrupted(change, 0), interrupted(change, -1)
        assert differing(before, after)
        for call in range(count - 1, 0, -max(count // 12, 1)):
            seen, _ = interrupted(change, call)
            assert not differing(seen, before) or not differing(seen, after)


def test_a_handler_that_is_not_pythons_stays():
    script = """
        import faulthandler, os, signal
        from samples import trainer
        net = trainer()
        faulthandler.register(signal.SIGTERM, open(os.devnull, "w"))
        net.set_params(net.get_params())
        signal.raise_signal(signal.SIGTERM)
        print("alive")
    """
    assert run_python(script) == "alive"


@pytest.mark.parametrize(("presses", "steps"), [(2, 1), (3, 0)])
def test_a_third_ctrl_c_does_not_wait_for_the_step(presses, steps, ctrl_c, tmp_path):
    def impatient(x, y, random):
        for _ in range(presses):
            ctrl_c()
        return x, y

    net = trainer()
    with pytest.raises(KeyboardInterrupt):
        tm.fit(net, batch(12), 1, augment=impatient, checkpoint=tmp_path / "run")
    assert net.step == steps
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_failed_validation_does_not_cost_the_epoch(tmp_path):
    whole, (x, y) = trainer(), batch()
    tm.fit(whole, batch(12), 2)
    with pytest.raises(ValueError, match="validation"):
        tm.fit(trainer(), batch(12), 2, validation=[(x[0], 99)], checkpoint=tmp_path / "run")
    resumed = tm.load(tmp_path / "run")
    assert resumed.step == 2
    assert len(tm.fit(resumed, batch(12), 2, validation=(x, y))) == 2
    assert_same(resumed.get_params(), whole.get_params())


def test_a_checkpoint_named_as_onnx_is_refused_before_training(tmp_path):
    net = trainer()
    with pytest.raises(ValueError, match="to_onnx"):
        tm.fit(net, batch(), 1, checkpoint=tmp_path / "run.onnx")
    assert net.step == 0
