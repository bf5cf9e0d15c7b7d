"""An inspected delta is always computed, and a prediction pays nothing for layers that it does not need."""

import numpy as np
import pytest
from numerics import Random

import pytiml as tm
from pytiml import Level


def test_a_delta_below_frozen_layers_is_computed():
    layers = [tm.Conv(4, 3), tm.ReLU(name="f"), tm.GlobalAvgPool(), tm.Linear(2, name="head")]
    net = tm.CNN(layers, (1, 8, 8), levels={"f": Level.TRAIN_INSPECT})
    net.forward(np.ones((1, 1, 8, 8)))
    net.backward([[1, 0]])
    expected = np.broadcast_to(net.get_params()["head.weight"][0, :, None, None] / 36, (4, 6, 6))
    np.testing.assert_allclose(net["f"].state["delta"][0], expected, rtol=1e-6)


def test_the_softmax_that_a_loss_looks_through_has_its_delta():
    net = tm.CNN([tm.Softmax(), tm.Flatten()], (3, 1, 1), level=Level.TRAIN_INSPECT, max_batch=2)
    net.accumulate(np.log([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]])[..., None, None], [1, 2])
    for name in net:
        np.testing.assert_allclose(net[name].state["delta"].reshape(2, 3), [[0, -2, 0], [0, 0, -0.625]], rtol=1e-6)


def test_the_sigmoid_that_a_loss_looks_through_has_its_delta():
    rng = Random("sigmoid")
    z, targets = rng.values(1, 3, 2, 2), rng.integers(2, size=(1, 12))
    options = {"level": Level.TRAIN_INSPECT, "loss": tm.BinaryCrossEntropy(), "dtype": "float64"}
    net = tm.CNN([tm.Sigmoid(), tm.Flatten()], (3, 2, 2), **options)
    p = net.predict(z)
    net.accumulate(z, targets)
    for name in net:
        np.testing.assert_allclose(net[name].state["delta"].reshape(1, 12), (p - targets) / (p * (1 - p)) / 12)


def test_a_layer_that_the_loss_does_not_reach_keeps_no_earlier_delta():
    layers = [tm.Linear(2, name="a"), tm.Linear(2, name="b", inputs="input")]
    net = tm.CNN(layers, (3,), level=Level.TRAIN_INSPECT, outputs=["a", "b"])
    net.forward([[1, 2, 3]])
    net.backward(([[1, 1]], [[5, 6]]))
    assert net["b"].state["delta"].tolist() == [[5, 6]]
    net.accumulate([[1, 2, 3]], [0])
    assert net["b"].state["delta"].tolist() == [[0, 0]]


USED = [tm.Conv(16, 1), tm.ReLU(), tm.Tanh(name="f")]
UNUSED = [tm.Conv(64, 3, padding=1, algorithm="winograd"), tm.BatchNorm(), tm.Linear(3)]


def test_unused_layers_cost_a_prediction_only_their_parameters(tmp_path):
    net = tm.CNN(USED + UNUSED, (1, 8, 8), outputs="f")
    assert net.plan.arena_bytes == tm.plan(USED, (1, 8, 8)).arena_bytes
    net.save(tmp_path / "net")
    x, whole = Random("unused").values(1, 1, 8, 8), tm.CNN(USED + UNUSED, (1, 8, 8))
    np.testing.assert_array_equal(tm.load(tmp_path / "net", outputs="linear1").predict(x), whole.predict(x))


def test_the_reports_tell_unused_layers_from_fused_ones():
    net = tm.CNN(USED + UNUSED, (1, 8, 8), outputs="f")
    profile, summary = (
        {line.split()[0]: line for line in text.splitlines() if line}
        for text in (net.profile(np.ones((1, 1, 8, 8))), net.summary())
    )
    assert profile["relu1"].endswith("(fused)")
    assert "unused" not in summary["f"]
    for name in ("conv2", "batchnorm1", "linear1"):
        assert profile[name].endswith("(not run)")
        assert summary[name].endswith(" 0  unused: no output needs it")


def test_a_layer_that_is_inspected_runs_though_no_output_needs_it():
    net = tm.CNN(
        [tm.ReLU(), tm.Normalize(scale=2), tm.Tanh()], (1,), outputs="relu1", levels={"tanh1": "infer_inspect"}
    )
    net.predict([[0.25]])
    assert net["tanh1"].state["feature_map"].item() == pytest.approx(np.tanh(0.5))
