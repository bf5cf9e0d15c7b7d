"""Patience, the best epoch, a validation share, balanced classes and averaged parameters."""

import numpy as np
import pytest
from numerics import refusal
from samples import SHAPE, assert_close, assert_same, batch, everything, per_pixel, plain, timeless, trainer

import pytiml as tm

DATA, OTHER = batch(30), batch(12, 1)  # the labels are random, so it soon gets worse on other data
ALL = {"validation": 0.3, "patience": 6, "keep_best": True, "average": 0.8, "balance": True}


def test_patience_ends_the_run_and_the_best_epoch_is_kept():
    net, seen = trainer(plain), []
    history = tm.fit(
        net, DATA, 200, validation=OTHER, patience=3, keep_best=True, on_epoch=lambda _: seen.append(net.get_params())
    )
    best = np.argmin([figures["val_loss"] for figures in history])
    assert len(history) == best + 1 + 3 < 200
    assert_same(net.get_params(), seen[best])
    assert tm.evaluate(net, OTHER)["loss"] == history[best]["val_loss"]


@pytest.mark.parametrize(("monitor", "pick"), [("val_accuracy", max), ("val_balanced_accuracy", max)])
def test_another_figure_can_say_which_is_best(monitor, pick):
    history = tm.fit(net := trainer(), DATA, 12, validation=OTHER, keep_best=True, monitor=monitor)
    best = pick(history, key=lambda figures: figures[monitor])
    assert tm.evaluate(net, OTHER)["loss"] == best["val_loss"]


def test_a_share_is_that_of_the_data_sets_own_split():
    rest, held = tm.datasets.Arrays(*DATA).split(0.3, seed=4)
    one, other = trainer(seed=4), trainer(seed=4)
    assert timeless(tm.fit(one, DATA, 2, validation=0.3)) == timeless(tm.fit(other, rest, 2, validation=held))
    assert_same(everything(one), everything(other))
    assert "val_loss" in tm.fit(trainer(), list(zip(*DATA, strict=True)), 1, validation=0.3)[0]


def test_a_class_of_one_image_trains_with_a_note():
    labels = np.append(np.arange(29) % 3, 3)
    with pytest.warns(UserWarning, match="dent cannot be validated"):
        tm.fit(trainer(classes=["a", "b", "c", "dent"]), (DATA[0], labels), 1, validation=0.4)


def test_the_average_is_what_is_validated_and_kept():
    net, steps = trainer(max_batch=30), []
    tm.fit(net, DATA, 30, on_epoch=lambda _: steps.append(net.get_params()))
    expected = trainer(max_batch=30).get_params()
    for updates, params in enumerate(steps, 1):
        decay = min(0.6, updates / (updates + 9))
        expected = {key: decay * expected[key] + (1 - decay) * params[key] for key in params}
    history = tm.fit(averaged := trainer(max_batch=30), DATA, 30, validation=OTHER, average=0.6)
    assert_close(averaged.get_params(), expected, 1e-4)
    assert tm.evaluate(averaged, OTHER)["loss"] == history[-1]["val_loss"]


LABELS = np.repeat([0, 1, 3], [24, 4, 2])
WEIGHTS = [10 / 24, 10 / 4, 1, 10 / 2]
MASKS = np.broadcast_to(LABELS[:, None, None], (30, *SHAPE[1:]))


@pytest.mark.parametrize(
    ("layers", "y", "loss", "weighted", "options"),
    [
        (plain, LABELS, tm.CrossEntropy(), tm.CrossEntropy(class_weights=WEIGHTS), {"copies": 2}),
        (plain, np.eye(4)[LABELS], tm.SoftCrossEntropy(), tm.SoftCrossEntropy(WEIGHTS), {}),
        (plain, np.eye(4)[LABELS], tm.BinaryCrossEntropy(), tm.BinaryCrossEntropy([6 / 24, 26 / 4, 1, 14]), {}),
        (per_pixel, MASKS, tm.Dice() + tm.Focal(), tm.Dice() + tm.Focal(2, WEIGHTS), {"max_input_shape": (3, 12, 12)}),
    ],
    ids=["labels", "soft", "binary", "masks"],
)
def test_balance_gives_scikit_learns_weights_for_that_run_only(layers, y, loss, weighted, options):
    net, expected = (trainer(layers, loss=each, **options) for each in (loss, weighted))
    data = DATA[0], y
    found = tm.fit(net, data, 2, validation=data, balance=True)
    assert found[-1]["val_loss"] == tm.fit(expected, data, 2, validation=data)[-1]["val_loss"]
    assert_same(net.get_params(), expected.get_params())
    assert tm.evaluate(net, data)["loss"] == tm.evaluate(net.copy(share_params=True, loss=loss), data)["loss"]


@pytest.mark.parametrize("repeated", [ALL, {}], ids=["with the arguments", "without"])
@pytest.mark.parametrize("stop", [1, 4, 7])
def test_all_of_them_survive_a_checkpoint(stop, repeated, tmp_path):
    history = tm.fit(whole := trainer(), DATA, 50, **ALL)
    assert 7 <= len(history) < 50
    tm.fit(trainer(), DATA, 50, checkpoint=tmp_path / "run", on_epoch=lambda got: got["epoch"] == stop, **ALL)
    resumed = tm.load(tmp_path / "run")
    assert timeless(tm.fit(resumed, DATA, 50, **repeated)) == timeless(history)
    assert_same(everything(resumed), everything(whole))


def test_an_interrupted_call_goes_on_with_them():
    def interrupt(x, y, rng):
        if net.step == 9 and not calls:
            calls.append(1)
            raise KeyboardInterrupt
        return x, y

    net, calls = trainer(), []
    with pytest.raises(KeyboardInterrupt):
        tm.fit(net, DATA, 50, augment=interrupt, **ALL)
    history = tm.fit(whole := trainer(), DATA, 50, **ALL)
    assert timeless(tm.fit(net, DATA, 50, augment=interrupt, **ALL)) == timeless(history)
    assert_same(everything(net), everything(whole))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"patience": 0}, "patience must be at least 1"),
        ({"average": 1}, "average must be"),
        ({"validation": 1.5}, "validation must be between 0 and 1"),
        ({"validation": 0.001}, "leaves one part empty"),
        ({"monitor": "val_loss"}, "needs validation="),
        ({"monitor": "val_mean_iou", "validation": OTHER}, "give no val_mean_iou"),
        ({"balance": True}, "has its own"),
    ],
)
def test_wrong_arguments_are_refused_before_training(arguments, words):
    net = trainer(loss=tm.CrossEntropy(class_weights=[1, 2, 3, 4]))
    with refusal(words):
        tm.fit(net, DATA, 1, **arguments)
    assert net.step == 0
