"""The figures of `evaluate` equal scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

import pytiml as tm

RNG = np.random.default_rng


def evaluate(scores, targets, last=None, **options):
    net = tm.CNN([last or tm.Identity()], scores.shape[1:], dtype="float64", max_batch=7, **options)
    return tm.evaluate(net, (scores, targets))


def assert_by_class(figures, truth, guess, **options):
    options |= {"average": None, "zero_division": 0}
    expected = metrics.precision_recall_fscore_support(truth, guess, **options)
    for name, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert type(figures[name]) is list and figures[name] == pytest.approx(values), name
    assert figures["iou"] == pytest.approx(metrics.jaccard_score(truth, guess, **options))


@pytest.mark.parametrize("last", [None, tm.Softmax(), tm.LogSoftmax()], ids=repr)
@pytest.mark.parametrize("shape", [(90, 2), (90, 5), (9, 4, 5, 3)])
def test_one_of_several_classes(shape, last):
    classes, labels = shape[1], RNG(0).integers(shape[1], size=(shape[0], *shape[2:]))
    scores = RNG(1).normal(size=shape) + np.moveaxis(np.eye(classes)[labels], -1, 1)
    scores[1::3] = scores[::3]  # ties
    labels.flat[::11] = -100
    figures, counted = evaluate(scores, labels, last), labels >= 0
    truth, logits = labels[counted], np.moveaxis(scores, 1, -1)[counted]
    chances = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    assert_by_class(figures, truth, chances.argmax(1))
    assert figures["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, chances.argmax(1)))
    expected = metrics.roc_auc_score(truth, chances if classes > 2 else chances[:, 1], multi_class="ovr")
    assert figures["roc_auc"] == pytest.approx(expected)


def test_a_class_that_is_absent_or_never_predicted():
    scores, labels = np.eye(4)[[0, 0, 0, 1, 0]] + RNG(0).random((5, 4)) / 9, np.array([0, 0, 1, 1, 2])
    figures = evaluate(scores, labels, classes=["good", "dent", "stain", "rust"])
    assert_by_class(figures, labels, scores.argmax(1), labels=range(4))
    assert figures["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, scores.argmax(1)))
    chances = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    areas = [metrics.roc_auc_score(labels == each, chances[:, each]) for each in range(3)]
    assert figures["roc_auc"] == pytest.approx(np.mean(areas)) and "roc_auc_by_class" not in figures
    with pytest.warns(UserWarning, match="^class 2 is never predicted$"):
        tm.evaluate(tm.CNN([tm.Identity()], (4,)), (scores, labels), warn=True)


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_channels_that_each_say_yes_or_no(channels):
    truth = RNG(0).random((60, channels)) < 0.3
    scores = np.round(RNG(1).normal(size=truth.shape) + truth - 0.5, 1)
    figures = evaluate(scores, truth, loss=tm.BinaryCrossEntropy())
    assert_by_class(figures, truth.squeeze(), scores.squeeze() > 0)
    assert figures["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth.squeeze(), scores.squeeze()))
    expected = np.mean(list(map(metrics.balanced_accuracy_score, truth.T, scores.T > 0)))
    assert figures["balanced_accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize("loss", [tm.MSE(), tm.Huber()], ids=repr)
def test_regression(loss):
    truth = RNG(0).normal(size=(40, 4)) * (1, 5, 0, 0) + (1e8, 0, 3, 3)
    guess = truth + RNG(1).normal(size=truth.shape) * (1, 1, 1, 0)
    figures = evaluate(guess, truth, loss=loss)
    assert figures["mae"] == pytest.approx(metrics.mean_absolute_error(truth, guess))
    assert figures["r2"] == pytest.approx(metrics.r2_score(truth, guess))
