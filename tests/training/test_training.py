"""`fit`."""

import os
import pty
import select
import termios

import numpy as np
import pytest
from samples import (
    CLASSES,
    PATIENCE,
    SHAPE,
    assert_same,
    batch,
    everything,
    plain,
    start_python,
    timeless,
    trainer,
)

import pytiml as tm

X, Y = DATA = batch(14)


class Items:
    """A data set with nothing but a length and items, which notes what it is asked for."""

    def __init__(self, x, y):
        self.pairs, self.asked = list(zip(x, y, strict=True)), []

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        self.asked.append(index)
        return self.pairs[index]


def orders(net, epochs, **arguments):
    items = Items(X, Y)
    tm.fit(net, items, epochs, **arguments)
    return np.reshape(items.asked, (epochs, -1)).tolist()


def test_it_learns_which_quarter_of_an_image_is_bright():
    def quarters(count, seed):
        x, y = batch(count, seed)
        return x + np.kron(np.eye(CLASSES)[y].reshape(-1, 1, 2, 2), np.ones((4, 4))), y

    net = trainer(max_batch=32, optimizer=tm.AdamW(tm.OneCycle(0.02)))
    first, *_, last = tm.fit(net, quarters(400, 0), 4, validation=quarters(100, 1))
    assert last["loss"] < first["loss"] / 2
    assert last["val_accuracy"] >= 0.95


def test_without_shuffling_it_is_a_loop_of_train_steps_with_a_short_last_batch():
    net, twin = trainer(), trainer()
    history = tm.fit(net, DATA, 2, batch_size=4, shuffle=False)
    for figures in history:
        losses = [twin.train_step(X[first : first + 4], Y[first : first + 4]) for first in range(0, 14, 4)]
        assert figures["loss"] == pytest.approx(np.average(losses, weights=[4, 4, 4, 2]), rel=1e-12)
    assert_same(everything(net), everything(twin))
    assert net.step == 8


def test_shuffling_takes_every_sample_once_in_an_order_that_the_seed_decides():
    net = trainer()
    first, later, other = orders(net, 2), orders(net, 2), orders(trainer(seed=1), 2)
    assert orders(trainer(), 2) == first
    assert all(sorted(order) == list(range(14)) for order in first)
    assert len({tuple(order) for order in (*first, *later, *other)}) == 6


@pytest.mark.parametrize(
    "wrap", [Items, tm.datasets.Arrays, lambda x, y: list(zip(x, y.tolist(), strict=True)), lambda x, y: [x, list(y)]]
)
def test_a_data_set_trains_like_its_arrays(wrap):
    net, twin = trainer(), trainer()
    history = tm.fit(net, wrap(X, Y), 2, validation=wrap(X[:2], Y[:2]))
    assert timeless(history) == timeless(tm.fit(twin, DATA, 2, validation=(X[:2], Y[:2])))
    assert_same(everything(net), everything(twin))


@pytest.mark.parametrize("copies", [1, 2])
def test_a_last_batch_of_one_image_is_no_trouble_for_batch_norm(copies):
    net = trainer(lambda: [tm.Linear(5), tm.BatchNorm(), tm.Linear(CLASSES)], copies=copies)
    statistics = []

    def note(x, y, random):
        statistics.append(net["batchnorm1"].params["running_var"])
        return x, y

    (figures,) = tm.fit(net, batch(7), 1, augment=note)
    assert net.step == 2
    assert all(np.isfinite(values).all() for values in (figures["loss"], *everything(net).values()))
    assert_same(net["batchnorm1"].params["running_var"], statistics[-1])  # one value has no variance


def test_the_history_has_each_epochs_figures_and_validation_changes_nothing():
    net, twin, held_out = trainer(), trainer(), batch(9, seed=1)
    history = tm.fit(net, DATA, 2, validation=held_out)
    measured = tm.evaluate(net, held_out)
    assert [figures["epoch"] for figures in history] == [1, 2]
    assert (history[-1]["val_loss"], history[-1]["val_accuracy"]) == (measured["loss"], measured["accuracy"])
    assert tm.fit(twin, DATA, 2)[-1].keys() == {"epoch", "loss", "lr", "seconds"}
    assert_same(everything(net), everything(twin))


def test_on_epoch_sees_the_figures_and_may_stop_the_run():
    net, seen = trainer(), []

    def stop_after_two(figures):
        seen.append(figures)
        net.predict(X)  # the network is free while it runs
        return len(seen) == 2

    assert tm.fit(net, DATA, 5, on_epoch=stop_after_two) == seen
    assert net.step == 6


def test_zero_epochs_do_nothing():
    net = trainer()
    assert tm.fit(net, DATA, 0) == []
    assert net.step == 0


@pytest.mark.parametrize("wrap", [lambda x, y: (x, y), Items])
def test_augment_may_change_its_batch_in_place_without_harm_to_the_data(wrap):
    def in_place(x, y, random):
        x *= -1
        y[:] = 3 - y
        return x, y

    net, twin, (x, y) = trainer(), trainer(), batch(14)
    tm.fit(net, wrap(x, y), 2, augment=in_place, shuffle=False)
    tm.fit(twin, (-X, 3 - Y), 2, shuffle=False)
    assert_same(everything(net), everything(twin))
    assert_same({"x": x, "y": y}, {"x": X, "y": Y})


def test_augment_gets_new_random_numbers_for_every_batch_and_they_repeat():
    def draws():
        drawn = []
        tm.fit(trainer(), DATA, 2, augment=lambda x, y, random: drawn.append(random.random()) or (x, y))
        return drawn

    assert draws() == draws()
    assert len(set(draws())) == 6


def test_a_schedule_without_steps_spans_each_call():
    net, rates = trainer(plain, optimizer=tm.SGD(tm.Cosine(0.1))), []
    with pytest.raises(ValueError, match="give it steps="):
        net.train_step(*batch())
    for epochs in (2, 1):
        tm.fit(net, DATA, epochs, augment=lambda x, y, random: rates.append(net.lr) or (x, y))
    expected = [0.05 * (1 + np.cos(np.pi * step / steps)) for steps in (6, 3) for step in range(steps)]
    assert rates == pytest.approx(expected, rel=1e-12)


def test_a_non_finite_loss_ends_the_run_with_the_model_of_the_step_before():
    net, twin, x = trainer(), trainer(), X.copy()
    x[7] = np.inf
    with pytest.raises(tm.NonFiniteError, match="step 1"):
        tm.fit(net, (x, Y), 1, shuffle=False)
    twin.train_step(X[:6], Y[:6])
    assert_same(everything(net), everything(twin))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"data": (X, [*Y[:13], 9])}, ValueError, "data: image 13 has the label 9"),
        ({"data": (X, Y[:13])}, ValueError, r"data: y has the shape \(13,\)"),
        ({"data": (X[:0], Y[:0])}, ValueError, "data is empty"),
        ({"data": X}, TypeError, "data must be a pair of arrays"),
        ({"data": "images/"}, TypeError, "data must be a pair of arrays"),
        ({"validation": (X[:, :2], Y)}, ValueError, r"validation: x has the shape \(14, 2, 8, 8\)"),
        ({"validation": (X, Y - 1)}, ValueError, "validation: .* the label -1"),
        ({"epochs": 1.5}, TypeError, "epochs must be a whole number"),
        ({"batch_size": 7}, ValueError, "batch_size is 7.* max_batch=6"),
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"on_epoch": "print"}, TypeError, "on_epoch must be a function"),
        ({"augment": lambda x, y, random: (x[..., 1:], y)}, ValueError, r"x has the shape \(6, 3, 8, 7\)"),
        ({"checkpoint": "no such folder/run"}, FileNotFoundError, "no such folder/run"),
        ({"comm": "world"}, TypeError, "comm must be an mpi4py communicator"),
    ],
)
def test_a_bad_argument_is_refused_before_the_first_step(arguments, error, message):
    net = trainer(plain)
    before = everything(net)
    with pytest.raises(error, match=message):
        tm.fit(net, **{"data": DATA, "epochs": 1} | arguments)
    assert_same(everything(net), before)


@pytest.mark.parametrize("item", [(X[0], 4), (X[0, :2], 0), X[0]], ids=["label", "shape", "no pair"])
def test_a_bad_item_of_a_data_set_is_named_by_its_index(item):
    items = Items(X, Y)
    items.pairs[9] = item
    with pytest.raises((ValueError, TypeError), match=r"data\[9\]: "):
        tm.fit(trainer(plain), items, 1)
    with pytest.raises((ValueError, TypeError), match=r"data\[9\]: "):
        tm.evaluate(trainer(plain), items)


def test_a_network_that_cannot_learn_is_refused():
    with pytest.raises(ValueError, match="no optimizer"):
        tm.fit(tm.CNN(plain(), SHAPE), DATA, 1)
    with pytest.raises(ValueError, match="no parameter trains"):
        tm.fit(trainer(level=tm.Level.INFER), DATA, 1)


def test_it_prints_nothing_to_a_file_or_pipe(capfd):
    tm.fit(trainer(), DATA, 2)
    assert capfd.readouterr() == ("", "")


def test_it_shows_a_progress_bar_on_a_terminal():
    screen, terminal = pty.openpty()
    try:
        termios.tcsetwinsize(terminal, (24, 100))
        with start_python("from samples import *; tm.fit(trainer(), batch(14), 2)", stderr=terminal) as child:
            shown = ""
            while "epoch 2/2" not in shown and select.select([screen], [], [], PATIENCE)[0]:
                shown += os.read(screen, 4096).decode(errors="replace")
    finally:
        os.close(screen)
        os.close(terminal)
    assert child.returncode == 0
    assert "epoch 1/2" in shown
    assert "0/14" in shown
