"""How well a network does on labelled data."""

from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.shape import Array
from pytiml._model.losses import BinaryCrossEntropy, CrossEntropy, Loss
from pytiml._model.meaning import Meaning, meaning_of

from .batches import Batches

MOST_CONFUSED = 1 << 13  # classes for which there is a confusion matrix, which then takes 537 MB


def evaluate(net: CNN, data: Any) -> dict[str, Any]:
    """The mean `loss` at inference, and for classes also `accuracy` and the `confusion` matrix [truth, guess].

    Where there is a class per pixel, those count pixels, and `mean_iou` averages over the classes
    that occur in the labels or the guesses. Ignored labels count nowhere.
    """
    checks.checked("net", net, checks.instance(CNN, "a CNN"))
    return measure(net, Batches("data", data, net), with_confusion=True)


def measure(net: CNN, batches: Batches, with_confusion: bool) -> dict[str, Any]:
    trainer = net._trainer
    loss, scores, most = net._options.loss, net._scores.shape, trainer.micro_batch
    classes = scores.channels if isinstance(loss, CrossEntropy) else 2 if isinstance(loss, BinaryCrossEntropy) else 0
    meaning = meaning_of(net._graph, net._scores.name)
    confusion = np.zeros((classes, classes) if with_confusion and classes <= MOST_CONFUSED else 0, np.int64)
    counts = truths, guesses, hits = np.zeros((3, classes), np.int64)
    outputs: list[Array] = []
    sums, done = np.zeros(2), 0
    selections = (np.arange(first, min(first + most, len(batches))) for first in range(0, len(batches), most))
    for x, y in batches.stream(selections, by_size=True):
        if (shapes := net._layout_for(x).output_shapes) != [each.shape[1:] for each in outputs]:
            outputs = net._new_outputs(most, shapes)
        with batches.blamed(np.arange(done, done + len(x))):
            sums += trainer.measure(x, y, outputs)
        done += len(x)
        if classes:
            truth, guess = _decisions(loss, meaning, outputs[0][: len(x)], y)
            counts += [np.bincount(each, minlength=classes) for each in (truth, guess, truth[truth == guess])]
            if confusion.size:
                np.add.at(confusion.reshape(-1), truth * classes + guess, 1)

    figures: dict[str, Any] = {"loss": float(sums[0] / sums[1]) if sums[1] else 0.0}
    if classes:
        counted = 0 if np.isnan(sums[0]) else truths.sum()  # a NaN is no guess
        figures["accuracy"] = float(hits.sum() / counted) if counted else float("nan")
        if confusion.size:
            figures["confusion"] = confusion
        if scores.pixels > 1:
            unions = truths + guesses - hits
            figures["mean_iou"] = float(np.mean(hits[unions > 0] / unions[unions > 0])) if counted else float("nan")
    return figures


def _decisions(loss: Loss, meaning: Meaning, scores: Array, targets: Array) -> tuple[Array, Array]:
    """The true and the guessed class of everything that counts."""
    if isinstance(loss, CrossEntropy):
        labels = targets.astype(np.int64)
        counts = labels != loss.ignore_index
        return labels[counts], scores.argmax(axis=1)[counts]
    return (targets >= 0.5).ravel().astype(np.int64), (scores > meaning.even_chance).ravel().astype(np.int64)
