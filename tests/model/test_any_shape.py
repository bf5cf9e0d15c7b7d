"""Losses on outputs of any rank, and on probabilities that are rearranged on their way to the output."""

import numpy as np
import pytest
import reference
from numerics import Random, Trial, assert_close, largest

import pytiml as tm

TO_FIRST = tm.Transpose((0, 3, 1, 2))


def check_step(layers, shape, loss, dtype, expected_loss):
    """`expected_loss` takes the reference's output and the targets, and gives the loss and its gradient."""
    rng = Random(layers, loss)
    trial = Trial([tm.Scale(bias=True), *layers], shape, dtype, rng, batch=3, loss=loss)
    y = trial.expected.output
    targets = rng.integers(y.shape[1], size=y[:, 0].shape) if isinstance(loss, tm.CrossEntropy) else rng.random(y.shape)
    value, dy = expected_loss(y, targets)
    assert_close(trial.net.accumulate(trial.x, targets), value, dtype, y.size, largest(1, y), "the loss")
    trial.check_grads(trial.net, *trial.expected.backward({trial.outputs[0]: dy}))


@pytest.mark.parametrize("loss", [tm.CrossEntropy(), tm.MSE(), tm.BinaryCrossEntropy()], ids=repr)
@pytest.mark.parametrize("layers", [[], [tm.Transpose((0, 4, 2, 1, 3))], [tm.Reshape((6, 2, 1, 2, 5))]], ids=repr)
def test_scores_of_any_rank_in_any_order(layers, loss, dtype):
    check_step(layers, (3, 2, 4, 5), loss, dtype, lambda y, targets: reference.loss(loss, y, targets))


@pytest.mark.parametrize(
    "layers",
    [
        [tm.Softmax(-1), TO_FIRST],
        [tm.Softmax(), tm.Reshape((0, -1))],
        [tm.Softmax(), tm.Transpose((0, 1, 3, 2))],
        [tm.Softmax(), tm.Crop(2)],
        [tm.Softmax(2), tm.Slice(step=-1, axis=3), tm.Transpose((0, 2, 1, 3))],
    ],
    ids=repr,
)
def test_rearranged_probabilities_get_no_second_softmax(layers):
    def expected_loss(p, labels):
        value, of_logarithms = reference.loss(tm.CrossEntropy(), np.log(p), labels)
        return value, of_logarithms / p

    check_step(layers, (3, 4, 5), tm.CrossEntropy(), "float64", expected_loss)


@pytest.mark.parametrize("layer", [TO_FIRST, tm.Reshape((10, 6)), tm.Split(2, 1), tm.PixelUnshuffle(1)], ids=repr)
def test_a_rearranged_sigmoid_gets_no_second_one(layer):
    def expected_loss(p, targets):
        value, of_logits = reference.loss(tm.BinaryCrossEntropy(), np.log(p / (1 - p)), targets)
        return value, of_logits / (p * (1 - p))

    check_step([tm.Sigmoid(), layer], (3, 4, 5), tm.BinaryCrossEntropy(), "float64", expected_loss)
