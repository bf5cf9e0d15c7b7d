"""`evaluate`, on networks that pass their input on as scores. tests/judging has its figures by class."""

import math

import numpy as np
import pytest
from samples import assert_close, assert_same, batch, everything, trained

import pytiml as tm

# The guesses are 0, 1, 1, 2 and 0.
CHANCES = np.array([[0.5, 0.3, 0.2], [0.1, 0.8, 0.1], [0.3, 0.6, 0.1], [0.2, 0.1, 0.7], [0.4, 0.25, 0.35]])
LABELS = np.array([0, 1, 0, 2, 1])
SURPRISES = -np.log([0.5, 0.8, 0.3, 0.7, 0.25])


def evaluate(scores, targets, layer=None, **options):
    net = tm.CNN([layer or tm.Normalize()], np.shape(scores)[1:], dtype="float64", **{"max_batch": 2} | options)
    figures = tm.evaluate(net, (np.array(scores), np.array(targets)))
    return {name: figures[name] for name in ("loss", "accuracy", "confusion", "mean_iou") if name in figures}


@pytest.mark.parametrize(
    "options", [{}, {"max_batch": 1}, {"max_batch": 8, "copies": 3}, {"layer": tm.Softmax()}, {"level": 1}], ids=str
)
def test_a_class_per_image(options):
    expected = {"loss": SURPRISES.mean(), "accuracy": 3 / 5, "confusion": [[1, 1, 0], [1, 1, 0], [0, 0, 1]]}
    assert_close(evaluate(np.log(CHANCES), LABELS, **options), expected)


def test_weights_and_ignored_labels_count_over_the_whole_set():
    loss = tm.CrossEntropy(ignore_index=255, class_weights=[1, 3, 2])
    expected = {
        "loss": np.average(SURPRISES[2:], weights=[1, 2, 3]),
        "accuracy": 1 / 3,
        "confusion": [[0, 1, 0], [1, 0, 0], [0, 0, 1]],
    }
    assert_close(evaluate(np.log(CHANCES), np.uint8([255, 255, 0, 2, 1]), loss=loss), expected)


def test_labels_that_are_all_ignored_give_no_loss_and_no_accuracy():
    figures = evaluate(CHANCES, [-100] * 5)
    assert figures["loss"] == 0
    assert math.isnan(figures["accuracy"])


def test_scores_of_one_pixel_are_a_class_per_image():
    assert_close(evaluate(CHANCES[:, :, None, None], LABELS), evaluate(CHANCES, LABELS))


def test_a_class_per_pixel_has_a_mean_iou_over_the_classes_that_occur():
    truth = [[[0, 0, 0], [1, 1, -100]], [[0, 1, 1], [1, 1, -100]]]
    guess = [[[0, 0, 1], [1, 1, 3]], [[0, 1, 2], [0, 1, 3]]]
    figures = evaluate(np.eye(4)[guess].transpose(0, 3, 1, 2), truth, max_batch=1)
    expected = {
        "loss": math.log(math.e + 3) - 7 / 10,
        "accuracy": 7 / 10,
        "confusion": [[3, 1, 0, 0], [1, 4, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
        "mean_iou": (3 / 5 + 4 / 7 + 0 / 1) / 3,  # class 3 is only guessed where the label is ignored
    }
    assert_close(figures, expected)


def test_small_integer_labels_do_not_overflow_in_the_confusion_matrix():
    assert evaluate(np.eye(200)[[199]], np.uint8([198]))["confusion"][198, 199] == 1


def test_binary_targets_are_decided_at_a_logit_of_zero():
    chances, targets = np.array([[0.9], [0.6], [0.2]]), [[1], [0], [0]]
    figures = evaluate(np.log(chances / (1 - chances)), targets, loss=tm.BinaryCrossEntropy())
    assert_close(figures, {"loss": -np.log([0.9, 0.4, 0.8]).mean(), "accuracy": 2 / 3, "confusion": [[1, 1], [0, 1]]})


def test_regression_has_no_accuracy():
    assert_close(evaluate([[1, 2], [3, 4], [5, 6]], [[1, 0], [3, 4], [2, 6]], loss=tm.MSE()), {"loss": 13 / 6})


def test_scores_that_are_nan_are_not_counted_as_right():
    figures = evaluate(np.full((4, 3), np.nan), [0, 0, 0, 0])
    assert math.isnan(figures["loss"])
    assert not figures["accuracy"] > 0


def test_it_runs_as_at_inference_and_changes_nothing():
    net, (x, y) = trained(dtype="float64"), batch(15)
    before, scores = everything(net), net.predict(x)
    figures = tm.evaluate(net, (x, y))
    assert_close(figures["loss"], np.mean(np.logaddexp.reduce(scores, axis=1) - scores[np.arange(15), y]))
    assert_same(tm.evaluate(net, list(zip(x, y, strict=True))), figures)
    assert_same(everything(net), before)


def test_a_label_out_of_range_is_named_by_its_place_in_the_whole_set():
    with pytest.raises(ValueError, match="data: image 4 has the label 3"):
        evaluate(CHANCES, [0, 0, 0, 0, 3])


def test_very_many_classes_have_an_accuracy_and_no_confusion_matrix():
    figures = evaluate(np.eye(3, 100_000), [0, 1, 99_999])
    assert (figures.keys(), figures["accuracy"]) == ({"loss", "accuracy"}, 2 / 3)


def test_a_dict_of_arrays_is_not_taken_for_a_data_set():
    with pytest.raises(TypeError, match="not a dict of 'x', 'y'"):
        tm.evaluate(tm.CNN([tm.ReLU()], (3,)), {"x": CHANCES, "y": LABELS})
