"""What is left after a call is cut short, or is made from within another."""

import fcntl
import gc
import itertools
import os
import signal
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from samples import CLASSES, assert_same, batch, differing, everything, plain, run_python, timeless, trained, trainer

import pytiml as tm
from pytiml._runtime.arena import BoundProgram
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


def cut_at(point, call, happen):
    """Makes something happen at one of the points where Python runs handlers. Returns the error, and their number."""
    points, error = itertools.count(), None

    def profile(frame, event, _):
        is_finalizer = event == "call" and frame.f_code.co_name == "<genexpr>"  # perhaps; a handler never runs there
        if event in ("call", "c_return") and not is_finalizer and next(points) == point:
            happen()

    gc.disable()  # Python drops an interrupt that lands in a collector's callback, and Hypothesis installs one
    try:
        sys.setprofile(profile)
        call()
        sys.setprofile(None)
    except KeyboardInterrupt as interrupt:
        error = interrupt  # which keeps the frames alive, as an interactive session does
    finally:
        sys.setprofile(None)
        gc.enable()
    return error, next(points)


def in_mid_step(**options):
    net = trainer(**options)
    net.accumulate(*batch())
    net.forward(batch(2, seed=1)[0])
    return net


def future(net):
    """All that can be seen now, and after a step that depends on what cannot."""
    now = everything(net)
    net.train_step(*batch(seed=2))
    return now | {f"then {key}": values for key, values in everything(net).items()}


def changes():
    source, buffer = trained(), bytearray(trained().state_nbytes)
    source.write_state(buffer)
    params, (x, y) = source.get_params(), batch(seed=3)
    return {
        "train_step": lambda net: net.train_step(x, y),
        "accumulate": lambda net: net.accumulate(x, y),
        "forward": lambda net: net.forward(x[:2]),
        "backward": lambda net: net.backward(np.ones((2, CLASSES))),
        "update": lambda net: net.update(),
        "zero_grad": lambda net: net.zero_grad(),
        "set_params": lambda net: net.set_params(params),
        "read_state": lambda net: net.read_state(buffer),
        "read_state_from": lambda net: net.read_state_from(source),
    }


@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in changes()), ("train_step", {"micro_batch": 2})], ids=str
)
def test_ctrl_c_at_any_point_leaves_a_change_whole_or_undone(name, options, ctrl_c):
    change = changes()[name]
    change(in_mid_step(**options))  # which imports what it needs
    _, count = cut_at(-1, partial(change, net := in_mid_step(**options)), ctrl_c)
    before, after = future(in_mid_step(**options)), future(net)
    assert differing(before, after)
    for point in range(0, count - 1, max(count // 60, 1)):
        error, _ = cut_at(point, partial(change, net := in_mid_step(**options)), ctrl_c)
        seen = future(net)
        assert error
        assert not differing(seen, before) or not differing(seen, after), point
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("is_planned", [False, True])
def test_ctrl_c_at_any_point_of_a_change_of_size_leaves_the_step_whole_or_undone(is_planned, ctrl_c):
    small, large = ((batch(shape=(3, size, 4))[0], np.ones((6, size, 4))) for size in (2, 4))

    def new():
        net = trainer(lambda: [tm.Conv(2, 3, padding=1), tm.BatchNorm()], None, max_input_shape=(3, 4, 4))
        if is_planned:
            net.predict(small[0])
        net.accumulate(*large)
        return net

    def future(net):
        return {"large": net.train_step(*large), "small": net.predict(small[0])} | everything(net)

    new().train_step(*small)  # which imports what it needs
    _, count = cut_at(-1, partial((whole := new()).train_step, *small), ctrl_c)
    before, after = future(new()), future(whole)
    for point in range(count - 2, 0, -max(count // 40, 1)):
        cut_at(point, partial((net := new()).train_step, *small), ctrl_c)
        seen = future(net)
        assert not differing(seen, before) or not differing(seen, after), point


def test_a_forward_that_ctrl_c_cut_in_its_pass_draws_the_same_masks_again(ctrl_c, monkeypatch):
    net, twin, x = trainer(), trainer(), batch()[0]
    with monkeypatch.context() as patch:
        patch.setattr(BoundProgram, "read", lambda *arguments: ctrl_c())
        with pytest.raises(KeyboardInterrupt):
            net.forward(x)
    assert_same(net.forward(x), twin.forward(x))
    assert_same(everything(net), everything(twin))


def test_no_handler_runs_within_set_params():
    net, params, seen = trainer(), trained().get_params(), []
    net.set_params(before := net.get_params())
    previous = signal.signal(signal.SIGUSR1, lambda *_: seen.append(net._engine.block.memory.tobytes()))
    try:
        _, count = cut_at(-1, partial(net.set_params, params), None)
        for point in range(0, count - 1, 3):
            net.set_params(before)
            cut_at(point, partial(net.set_params, params), partial(signal.raise_signal, signal.SIGUSR1))
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert len(seen) == len(range(0, count - 1, 3))
    assert len(set(seen)) == 2


def open_descriptors():
    return len(list(Path("/dev/fd").iterdir()))


def test_ctrl_c_at_any_point_of_a_save_leaves_nothing_open_or_locked(ctrl_c, tmp_path):
    net, path = tm.CNN([tm.Linear(2)], (3,)), tmp_path / "net"
    net.save(path)
    descriptors, (_, count) = open_descriptors(), cut_at(-1, partial(net.save, path), ctrl_c)
    for point in range(count - 1):
        error, _ = cut_at(point, partial(net.save, path), ctrl_c)
        assert error
        assert (open_descriptors(), list(tmp_path.iterdir())) == (descriptors, [path]), point
    assert_same(tm.load(path).get_params(), net.get_params())


def test_ctrl_c_does_not_wait_for_another_writer_of_the_file(ctrl_c, tmp_path, monkeypatch):
    with (tmp_path / ".net.partial").open("wb") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        monkeypatch.setattr(time, "sleep", lambda seconds: ctrl_c())
        with pytest.raises(KeyboardInterrupt):
            trainer().save(tmp_path / "net")


class TestFittingAgain:
    DATA = batch(5, shape=(3,))

    @staticmethod
    def new():
        layers = [tm.Dropout(), tm.Linear(CLASSES)]
        return tm.CNN(layers, (3,), max_batch=3, optimizer=tm.SGD(tm.OneCycle(0.1), momentum=0.9), threads=1)

    def interrupted(self, data=DATA, error=KeyboardInterrupt):
        """After three of eight steps."""

        def stop(x, y, random):
            if net.step == 3:
                raise error
            return x, y

        with pytest.raises(error):
            tm.fit(net := self.new(), data, 4, augment=stop)
        return net

    @pytest.mark.parametrize("checkpoint", [None, "run"])
    @pytest.mark.parametrize("last", [2, 3], ids=["stopped early", "to the end"])
    def test_the_same_call_goes_on_from_any_point(self, checkpoint, last, ctrl_c, tmp_path):
        def run(net):
            path, stops = checkpoint and tmp_path / checkpoint, partial(is_last, heard[net])
            return tm.fit(net, self.DATA, 3, validation=self.DATA, on_epoch=stops, checkpoint=path)

        def is_last(epochs, figures):
            epochs += [figures["epoch"]]
            return figures["epoch"] == last

        def outside_on_epoch():
            if sys._getframe(2).f_code is not is_last.__code__:
                ctrl_c()

        heard = defaultdict(list)
        history = timeless(run(whole := self.new()))
        _, count = cut_at(-1, partial(run, self.new()), ctrl_c)
        cuts = 0
        for point in range(0, count, count // 300 if checkpoint is None else count // 40):
            if cut_at(point, partial(run, net := self.new()), outside_on_epoch)[0]:
                cuts += 1
                assert (timeless(run(net)), heard[net]) == (history, heard[whole]), point
                assert_same(everything(net), everything(whole))
        assert cuts > 30

    def test_it_goes_on_after_an_error_and_with_the_data_read_again_but_only_once(self):
        net = self.interrupted(error=OSError)
        tm.fit(net, batch(5, shape=(3,)), 4)
        assert net.step == 8
        tm.fit(net, self.DATA, 4)
        assert net.step == 16

    @pytest.mark.parametrize(
        ("arguments", "steps"),
        [
            ({"epochs": 3}, 6),
            ({"batch_size": 2}, 12),
            ({"shuffle": False}, 8),
            ({"data": batch(5, seed=1, shape=(3,))}, 8),
            ({"data": batch(3, shape=(3,))}, 4),
        ],
    )
    def test_another_call_starts_a_new_run(self, arguments, steps):
        tm.fit(net := self.interrupted(), **{"data": self.DATA, "epochs": 4} | arguments)
        assert net.step == 3 + steps

    @pytest.mark.parametrize(("seed", "step"), [(0, 8), (1, 11)])
    def test_lists_of_pairs_are_told_apart(self, seed, step):
        net = self.interrupted(list(zip(*self.DATA, strict=True)))
        tm.fit(net, list(zip(*batch(5, seed, (3,)), strict=True)), 4)
        assert net.step == step

    def test_new_parameters_or_a_divergence_start_a_new_run(self):
        reset, diverged = self.interrupted(), self.interrupted(error=tm.NonFiniteError)
        reset.set_params(self.new().get_params())
        for net in (reset, diverged):
            tm.fit(net, self.DATA, 4)
            assert net.step == 3 + 8

    def test_a_run_that_on_epoch_ended_is_over(self):
        tm.fit(net := self.new(), self.DATA, 4, on_epoch=lambda figures: True)
        tm.fit(net, self.DATA, 4)
        assert net.step == 2 + 8

    def test_ctrl_c_ends_a_validation_within_a_batch_and_the_checkpoint_repeats_it(self, ctrl_c, tmp_path):
        class Pressing(list):
            def __getitem__(self, index):
                read.append(index)
                if len(read) == 1:
                    ctrl_c()
                return super().__getitem__(index)

        read, held_out = [], Pressing(zip(*batch(30, shape=(3,)), strict=True))
        with pytest.raises(KeyboardInterrupt):
            tm.fit(self.new(), self.DATA, 2, validation=held_out, checkpoint=tmp_path / "run")
        resumed = tm.load(tmp_path / "run")
        assert (max(read), resumed.step) == (2, 2)
        histories = [timeless(tm.fit(net, self.DATA, 2, validation=held_out)) for net in (resumed, self.new())]
        assert histories[0] == histories[1]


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


def test_a_third_ctrl_c_does_not_wait_for_the_checkpoint_either(ctrl_c, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: [ctrl_c() for _ in range(3)])
    with pytest.raises(KeyboardInterrupt):
        tm.fit(trainer(), batch(), 1, checkpoint=tmp_path / "run")
    assert not list(tmp_path.iterdir())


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
