"""A batch that runs in slices is still one batch."""

import signal

import numpy as np
import pytest
from samples import SHAPE, assert_close, assert_same, batch, everything, per_pixel, plain, state_of, stateful, trainer

import pytiml as tm
from pytiml import Level
from pytiml._runtime.engine import Engine

X, Y = batch(7)
OPTIONS = {"max_batch": 7, "dtype": "float64"}


def with_dropout():
    return [tm.Conv(4, 3), tm.Dropout(0.5), *plain()[3:]]


@pytest.mark.parametrize(("micro_batch", "copies"), [(1, 1), (3, 1), (3, 2), (2, 3), (100, 1)])
def test_slices_share_the_divisor_and_the_masks_of_the_whole_batch(micro_batch, copies):
    loss = tm.CrossEntropy(ignore_index=3, class_weights=[1, 5, 0.5, 1])
    whole = trainer(with_dropout, **OPTIONS, loss=loss)
    net = trainer(with_dropout, **OPTIONS, loss=loss, micro_batch=micro_batch, copies=copies)
    assert net.plan.micro_batch == min(micro_batch, 7)
    labels = np.array([3, 3, 3, 1, 0, 2, 1])  # the first slices count for nothing
    for count in (7, 5):
        assert_close(net.accumulate(X, labels, scale=0.5), whole.accumulate(X, labels, scale=0.5))
        assert_close(net.train_step(X[:count], labels[:count]), whole.train_step(X[:count], labels[:count]))
    assert_close(everything(net), everything(whole))


def test_fit_and_evaluate_give_the_same_figures():
    masks = np.random.default_rng(0).integers(4, size=(7, 8, 8))
    net, whole = trainer(per_pixel, **OPTIONS, micro_batch=2), trainer(per_pixel, **OPTIONS)
    (ours,), (theirs,) = (tm.fit(each, (X, masks), 1, validation=(X, masks)) for each in (net, whole))
    assert_close(ours | {"seconds": 0}, theirs | {"seconds": 0})


def test_batch_norm_sees_one_slice_and_stages_all_of_them():
    layers = [tm.Conv(4, 3), tm.BatchNorm(), tm.Linear(4)]
    net, by_hand = trainer(lambda: layers, **OPTIONS, micro_batch=4), trainer(lambda: layers, **OPTIONS)
    net.train_step(X, Y)
    by_hand.accumulate(X[:4], Y[:4], 4 / 7)
    by_hand.accumulate(X[4:], Y[4:], 3 / 7)
    by_hand.update()
    assert_close(everything(net), everything(by_hand))


def test_a_bad_label_in_a_later_slice_changes_nothing():
    net, twin = (trainer(plain, **OPTIONS, micro_batch=2) for _ in range(2))
    for each in (net, twin):
        each.accumulate(X, Y)
        scores = each.forward(X[:2])
    for call in (net.accumulate, net.train_step):
        with pytest.raises(ValueError, match="image 5 has the label 9"):
            call(X, np.where(np.arange(7) == 5, 9, Y))
    for each in (net, twin):
        each.backward(scores)
    assert_same(everything(net), everything(twin))


def test_a_nan_in_a_later_slice_clears_the_earlier_ones():
    net = trainer(**OPTIONS, micro_batch=2)
    before = everything(net)
    with pytest.raises(tm.NonFiniteError):
        net.accumulate(np.concatenate([X[:6], np.nan * X[6:]]), Y)
    assert_same(everything(net), before)


def in_the_second_slice(monkeypatch, happen):
    run_forward = Engine._run_forward

    def disturbed(engine, program, x, first_sample):
        if first_sample == 2:
            happen()
        run_forward(engine, program, x, first_sample)

    monkeypatch.setattr(Engine, "_run_forward", disturbed)


def test_ctrl_c_waits_for_the_last_slice(monkeypatch):
    net, twin = (trainer(**OPTIONS, micro_batch=2) for _ in range(2))
    twin.accumulate(X, Y)
    in_the_second_slice(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            net.accumulate(X, Y)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_same(everything(net), everything(twin))


def test_any_other_interruption_leaves_no_part_of_the_batch(monkeypatch):
    def time_out():
        raise TimeoutError

    net = trainer(**OPTIONS, micro_batch=2)
    before = everything(net)
    in_the_second_slice(monkeypatch, time_out)
    with pytest.raises(TimeoutError):
        net.accumulate(X, Y)
    assert_same(everything(net), before)


def test_forward_takes_one_slice():
    with pytest.raises(ValueError, match=r"at most 3 .*plan\.micro_batch"):
        trainer(micro_batch=3).forward(X[:4])


def test_a_lone_layer_copy_slices_its_share():
    net, whole = trainer(plain, **OPTIONS, copies=2, micro_batch=4), trainer(plain, **OPTIONS)
    assert_close(net.copies[1].accumulate(X[:4], Y[:4]), whole.accumulate(X[:4], Y[:4]))
    assert_close(net.get_grads(), whole.get_grads())


def test_the_profile_covers_all_slices_and_leaves_no_trace():
    net = trainer(**OPTIONS, micro_batch=3)
    before = everything(net)
    assert "head" in net.profile(X, Y)
    assert_same(everything(net), before)


class TestInspectedLayers:
    def net(self, **options):
        return trainer(stateful, **OPTIONS, level=Level.TRAIN_INSPECT, **options)

    def test_they_keep_the_last_slice_also_in_a_checkpoint(self, tmp_path):
        net = tm.CNN(plain(), SHAPE, **OPTIONS, level=Level.INFER_INSPECT, micro_batch=4)
        scores = net.predict(X)
        assert_same(net["head"].state["feature_map"], np.concatenate([scores[4:], np.zeros((4, 4))]))
        net.save(tmp_path / "run", state=True)
        assert_same(state_of(tm.load(tmp_path / "run")), state_of(net))
        assert_same(tm.load(tmp_path / "run", micro_batch=2)["head"].state["feature_map"][:2], scores[4:6])

    def test_their_state_does_not_move_to_another_size_of_slice(self):
        whole, sliced = self.net(), self.net(micro_batch=2)
        with pytest.raises(ValueError, match="micro_batch: 7, expected 2"):
            sliced.read_state_from(whole)
        whole.write_state(buffer := bytearray(whole.state_nbytes))
        with pytest.raises(tm.FormatError, match="other options"):
            sliced.read_state(buffer)

    def test_all_other_state_does(self):
        whole, sliced = trainer(**OPTIONS), trainer(**OPTIONS, micro_batch=2)
        whole.train_step(X, Y)
        sliced.read_state_from(whole)
        assert_same(state_of(sliced), state_of(whole))
