"""A float head on a backbone in int8 learns exactly as it would on that backbone's features."""

import numpy as np
import pytest
from int8_trials import Int8Trial, in_int8
from numerics import Random
from samples import CLASSES, SHAPE, assert_close, assert_same, batch, everything, least_budget, timeless

import pytiml as tm
from pytiml import Level

BACKBONE = [tm.Conv(8, 3, padding=1), tm.ReLU(), tm.Dropout(), tm.MaxPool(2, name="features")]
X, Y = batch(12)
TRAINING = {"max_batch": 6, "optimizer": tm.SGD(0.05, momentum=0.9), "threads": 1}


def head():
    return [tm.Conv(5, 3, name="hidden"), tm.Tanh(), tm.Linear(CLASSES, name="head")]


@pytest.fixture(scope="module")
def trial():
    return Int8Trial([*map(in_int8, BACKBONE), *head()], SHAPE, Random("backbone"), x=X, outputs="head")


def on_features(trial, **options):
    features = trial.network(outputs="features").predict(X)
    net = tm.CNN(head(), features.shape[1:], **TRAINING | options)
    net.set_params({key: trial.params[key] for key in net.get_params()})
    return net, features


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"copies": 2},
        {"threads": 2},
        {"micro_batch": 4},
        {"max_input_shape": SHAPE},
        {"level": Level.INFER_INSPECT, "levels": {"h*": Level.TRAIN_INSPECT}},
    ],
    ids=str,
)
def test_the_head_learns_as_on_the_features(trial, options):
    net, (alone, features) = trial.network(**TRAINING | options), on_features(trial)
    for rows in (slice(6), slice(6, 11), slice(6)):
        assert net.train_step(X[rows], Y[rows]) == pytest.approx(alone.train_step(features[rows], Y[rows]), 1e-5)
    learned, params = alone.get_params(), net.get_params()
    assert_close({key: params.pop(key) for key in learned}, learned, tolerance=1e-5)
    assert_same(params, {key: trial.params[key] for key in params})
    assert np.abs(learned["hidden.weight"] - trial.params["hidden.weight"]).max() > 1e-3


def test_the_least_budget_holds(trial):
    budget = least_budget(trial.layers, SHAPE, **TRAINING)
    net, (alone, features) = trial.network(**TRAINING, memory_budget=budget), on_features(trial)
    assert net.plan.total_bytes <= budget < trial.network(**TRAINING).plan.total_bytes
    assert net.train_step(X[:6], Y[:6]) == pytest.approx(alone.train_step(features[:6], Y[:6]), 1e-5)
    assert_close(net.get_params(trainable_only=True), alone.get_params(), tolerance=1e-5)


def test_a_copy_without_the_optimizer_gives_its_gradients(trial):
    net, (alone, features) = trial.network(**TRAINING), on_features(trial)
    worker = net.copy(share_params=True, optimizer=None)
    worker.backward(np.ones_like(worker.forward(X[:6])))
    alone.backward(np.ones_like(alone.forward(features[:6])))
    net.take_grads_from(worker)
    assert_close(net.get_grads(), alone.get_grads(), tolerance=1e-5)


@pytest.mark.parametrize("options", [{}, {"levels": {"conv1": "infer_inspect", "features": "infer_inspect"}}], ids=str)
def test_a_checkpoint_and_a_state_buffer_bring_back_every_bit(trial, options, tmp_path):
    net = trial.network(**TRAINING, **options, copies=2)
    net.train_step(X[:5], Y[:5])
    net.save(tmp_path / "net", state=True)
    net.write_state(buffer := bytearray(net.state_nbytes))
    loaded, from_buffer, from_net = tm.load(tmp_path / "net", threads=1), *(net.copy(share_params=False) for _ in "ab")
    from_buffer.read_state(buffer)
    from_net.read_state_from(net)
    for other in (loaded, from_buffer, from_net):
        assert_same(everything(other), everything(net))
    assert timeless(tm.fit(loaded, (X, Y), 2)) == timeless(tm.fit(net, (X, Y), 2))
    assert_same(everything(loaded), everything(net))


def test_a_new_head_on_a_loaded_model_learns_new_classes(tmp_path):
    layers = [*BACKBONE, tm.Linear(CLASSES, name="head")]
    Int8Trial(list(map(in_int8, layers)), SHAPE, Random("new head"), x=X).network().save(tmp_path / "net")
    net = tm.load(tmp_path / "net", replace={"head": tm.Linear(12)}, **TRAINING | {"optimizer": tm.Adam(0.02)})
    tm.fit(net, (X, np.arange(12)), 30)
    assert tm.evaluate(net, (X, np.arange(12)))["accuracy"] == 1
    assert list(net.get_params(trainable_only=True)) == ["head.weight", "head.bias"]
