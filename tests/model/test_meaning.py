"""Whatever an output is, and whatever follows it, no loss and no figure applies its function a second time."""

import numpy as np
import pytest
from numerics import Random
from reference.activation import log_softmax, sigmoid

import pytiml as tm
from pytiml import MSE, BinaryCrossEntropy, CrossEntropy, Level
from pytiml._model.graph import Graph
from pytiml._model.meaning import meaning_of

HEADS = {
    "scores": ([], lambda z: z),
    "softmax": ([tm.Softmax()], lambda z: np.exp(log_softmax(z))),
    "log_softmax": ([tm.LogSoftmax()], log_softmax),
    "sigmoid": ([tm.Sigmoid()], sigmoid),
    "hard_sigmoid": ([tm.HardSigmoid()], lambda z: np.clip(z / 6 + 0.5, 0, 1)),
}
IDLE = [tm.Normalize(), tm.Pad(0), tm.Upsample(1), tm.MaxPool(1)]


def expected_loss(loss, head, z, targets, flat=False):
    y = HEADS[head][1](z)
    y = y.reshape(len(y), -1) if flat else y
    if isinstance(loss, MSE):
        return np.mean((y - targets) ** 2)
    if isinstance(loss, BinaryCrossEntropy):
        p = chances(head, y)
        return -np.mean(targets * np.log(p) + (1 - targets) * np.log1p(-p))
    logs = np.log(y) if head == "softmax" else y if head == "log_softmax" else log_softmax(odds(head, y))
    return -np.take_along_axis(logs, targets[:, None], 1).mean()


def chances(head, y):
    return sigmoid(y) if head == "scores" else np.exp(y) if head == "log_softmax" else y


def odds(head, y):
    return y if head == "scores" else np.log(y / (1 - y))


def network(after, shape, **options):
    options = {"level": Level.TRAIN, "levels": {"z": Level.TRAIN_INSPECT}, "dtype": "float64"} | options
    return tm.CNN([tm.Normalize(name="z"), *after], shape, max_batch=5, **options)


@pytest.mark.parametrize("loss", [CrossEntropy(), BinaryCrossEntropy(), MSE()], ids=lambda loss: type(loss).__name__)
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("shape", [(3, 1, 1), (3, 2, 4), (1, 1, 1), (1, 2, 4)], ids=str)
@pytest.mark.parametrize("tail", [[], IDLE, [tm.Flatten()]], ids=["last", "idle", "flat"])
def test_every_pairing_gives_the_loss_gradient_and_accuracy_of_what_is_predicted(loss, head, shape, tail, dtype):
    if "softmax" in head and shape[0] == 1 and isinstance(loss, BinaryCrossEntropy):
        shape = (2, *shape[1:])  # one channel is always certain
    rng, flat = Random(head, shape), tail == [tm.Flatten()]
    z, direction = rng.uniform(-2.5, 2.5, (2, 5, *shape))
    net = network([*HEADS[head][0], *tail], shape, loss=loss, dtype=dtype)
    y = net.predict(z)
    if isinstance(loss, CrossEntropy):
        targets = rng.integers(y.shape[1], size=(5, *y.shape[2:]))
        accuracy = np.mean(y.argmax(1) == targets)
    else:
        targets = rng.integers(2, size=y.shape)
        accuracy = None if isinstance(loss, MSE) else np.mean((chances(head, y) > 0.5) == targets)

    value, above, below = (expected_loss(loss, head, z + step * direction, targets, flat) for step in (0, 1e-6, -1e-6))
    figures = tm.evaluate(net, (z, targets))
    assert (figures["loss"], net.accumulate(z, targets)) == pytest.approx((value, value), rel=1e-5, abs=1e-7)
    assert figures.get("accuracy") == accuracy
    assert np.sum(net["z"].state["delta"] * direction) == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=2e-6)


@pytest.mark.parametrize("head", ["softmax", "log_softmax", "sigmoid", "hard_sigmoid"])
@pytest.mark.parametrize(("loss", "targets"), [(CrossEntropy(), [2]), (BinaryCrossEntropy(), [[0, 0, 1]])])
def test_a_dropout_of_probabilities_does_not_reach_the_loss(head, loss, targets):
    z = np.array([[1, -2, 0.5]])
    net = network([*HEADS[head][0], tm.Dropout(0.5)], (3,), loss=loss)
    assert net.accumulate(z, targets) == pytest.approx(expected_loss(loss, head, z, np.array(targets)))


def test_the_logits_before_a_sigmoid_keep_a_loss_that_its_output_has_lost(dtype):
    net = network([tm.Sigmoid(), tm.Flatten()], (2, 1, 2), loss=BinaryCrossEntropy(), dtype=dtype)
    assert net.accumulate([[[[2000, 2000]], [[-2000, 2000]]]], [[1, 0, 0, 1]]) == 500
    assert net["z"].state["delta"][0].tolist() == [[[0, 0.25]], [[0, 0]]]


def test_a_certain_wrong_probability_costs_100(dtype):
    net = network([tm.HardSigmoid()], (2,), loss=BinaryCrossEntropy(), dtype=dtype)
    assert net.accumulate([[9, -9]], [[0, 1]]) == 100
    assert not net["z"].state["delta"].any()


def test_probabilities_that_were_resized_are_still_probabilities():
    rng = Random("resized")
    z, labels = rng.values(5, 3, 2, 2), rng.integers(3, size=(5, 4, 4))
    net = network([tm.Softmax(), tm.Upsample(2, mode="bilinear")], (3, 2, 2))
    expected = -np.log(np.take_along_axis(net.predict(z), labels[:, None], 1)).mean()
    assert (net.accumulate(z, labels), tm.evaluate(net, (z, labels))["loss"]) == pytest.approx((expected, expected))


@pytest.mark.parametrize(
    "mean",
    [
        [tm.Add(inputs=["a", "b"]), tm.Normalize(std=2)],
        [tm.Add(inputs=["a", "b", "b"]), tm.Flatten(), tm.Normalize(scale=float(np.float32(1 / 3)))],
        [
            tm.Normalize(scale=0.3, inputs="a", name="some"),
            tm.Normalize(scale=0.7, inputs="b", name="most"),
            tm.Add(inputs=["some", "most"]),
        ],
    ],
)
def test_the_mean_of_an_ensemble_is_still_probabilities(mean):
    rng = Random("ensemble")
    z, labels = rng.values(5, 3), rng.integers(3, size=5)
    net = network([tm.Softmax(name="a"), tm.Tanh(inputs="z"), tm.Softmax(name="b"), *mean], (3,))
    expected = -np.log(net.predict(z)[range(5), labels]).mean()
    assert (net.accumulate(z, labels), tm.evaluate(net, (z, labels))["loss"]) == pytest.approx((expected, expected))


def test_the_complement_of_a_probability_is_one():
    net = network([tm.Sigmoid(), tm.Normalize(mean=-1, scale=-1)], (1,), loss=BinaryCrossEntropy())
    figures = tm.evaluate(net, (np.log([[9], [1 / 9]]), [[0], [1]]))
    assert (figures["loss"], figures["accuracy"]) == pytest.approx((-np.log(0.9), 1))


@pytest.mark.parametrize(
    ("layers", "form"),
    [
        ([tm.Sigmoid(), tm.Add(inputs=["sigmoid1", "sigmoid1"])], "logits"),
        ([tm.Sigmoid(), tm.Add(inputs=["sigmoid1", "input"]), tm.Normalize(std=2)], "logits"),
        ([tm.Sigmoid(), tm.Normalize(mean=(0, 0.5))], "logits"),
        ([tm.Sigmoid(), tm.Clip(1e-7, 1 - 1e-7), tm.GlobalAvgPool(), tm.ReLU()], "probabilities"),
        (
            [tm.Sigmoid(), tm.HardSigmoid(inputs="input"), tm.Concat(inputs=["sigmoid1", "hardsigmoid1"])],
            "probabilities",
        ),
        ([tm.LogSoftmax(), tm.Upsample(2), tm.Flatten()], "log-probabilities"),
        ([tm.Sigmoid(), tm.Concat(inputs=["sigmoid1", "input"])], "logits"),
        ([tm.Sigmoid(), tm.Mul(inputs=["sigmoid1", "input"])], "logits"),
        ([tm.Softmax(), tm.Normalize(scale=10)], "logits"),
        ([tm.Softmax(), tm.Pad(1, value=-1)], "logits"),
        ([tm.LogSoftmax(), tm.ReLU()], "logits"),
        ([tm.LogSoftmax(), tm.GlobalAvgPool()], "logits"),
        ([tm.Flatten()], "logits"),
    ],
)
def test_what_later_layers_make_of_probabilities(layers, form):
    graph = Graph(layers, (2, 2, 2))
    assert meaning_of(graph, graph.layers[-1].name).form == form


def test_a_label_for_one_channel_points_to_the_binary_loss():
    with pytest.raises(ValueError, match="use BinaryCrossEntropy"):
        tm.evaluate(tm.CNN([tm.Sigmoid()], (1,)), (np.zeros((2, 1)), [0, 1]))


LAST, FIRST = tm.Transpose((0, 2, 3, 1)), tm.Transpose((0, 3, 1, 2))


@pytest.mark.parametrize(
    ("layers", "form", "exclusive"),
    [
        ([LAST, tm.Softmax(-1), FIRST], "probabilities", True),
        ([LAST, tm.Softmax(-1)], "probabilities", False),
        ([tm.Softmax(2)], "probabilities", False),
        ([tm.LogSoftmax(2)], "logits", False),
        ([tm.Softmax(), tm.Reshape((0, -1))], "probabilities", True),
        ([tm.Softmax(), tm.Reshape((2, -1))], "probabilities", False),
        ([tm.Softmax(), tm.Crop(2)], "probabilities", True),
        ([tm.Softmax(), tm.Slice(1)], "probabilities", False),
        ([tm.Softmax(), tm.ReduceMean((2, 3), keepdims=False)], "probabilities", True),
        ([tm.Softmax(), tm.ReduceSum((2, 3))], "logits", False),
        ([tm.Softmax(), tm.AdaptiveAvgPool(3)], "probabilities", True),
        ([tm.Sigmoid(), tm.GlobalMaxPool()], "probabilities", False),
        ([tm.Sigmoid(), tm.Resize(2, mode="linear")], "probabilities", False),
        ([tm.Sigmoid(), tm.Upsample(2, mode="bicubic")], "logits", False),
        ([tm.Softmax(), tm.Pad(1, axes=1, value=2)], "logits", False),
    ],
    ids=str,
)
def test_probabilities_are_followed_along_any_axis(layers, form, exclusive):
    graph = Graph(layers, (4, 4, 4))
    meaning = meaning_of(graph, graph.layers[-1].name)
    assert (meaning.form, meaning.exclusive) == (form, exclusive)
