"""Average precision, as COCO defines it and pycocotools computes it."""

from typing import NamedTuple

import numpy as np

from pytiml._base.records import replace
from pytiml._base.shape import Array
from pytiml._data.boxes.targets import corners_of
from pytiml._model.tasks.boxes import Boxes

from .metrics import Figures, by_class

OVERLAPS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
LEAST_SCORE, MOST_GUESSES = 0.001, 100  # the second is for each image and class
WRONG, RIGHT, IGNORED = 0, 1, 2


class Tally(NamedTuple):
    """Of one image, at the model's own threshold and an IoU of a half."""

    truths: int
    hits: int
    false_alarms: int


class Matches:
    """Which guesses found a box, at each of the `OVERLAPS`."""

    def __init__(self, task: Boxes, classes: int, in_full: bool = True) -> None:
        self.task, self.in_full = task, in_full
        self.generous = replace(task, threshold=min(task.threshold, LEAST_SCORE))  # for the whole curve
        self.truths = np.zeros(classes, int)
        self.guesses, self.outcomes = [np.zeros((0, 2))], [np.zeros((0, len(OVERLAPS)), np.int8)]

    def add(self, outputs: Array, targets: Array) -> None:
        """For the map and the targets of `CentreLoss`. An IoU is the same in shares of the sides as in pixels."""
        for output, own in zip(outputs, targets, strict=True):
            labels, corners = corners_of(own)
            found = self.generous._found(output, (1, 1)) if np.isfinite(output).all() else np.zeros((0, 6))
            found[:, :4] = found[:, :4].clip(0, 1)
            self.add_image(found, labels, corners, np.zeros(len(labels), bool))

    def add_image(self, found: Array, labels: Array, corners: Array, are_crowds: Array) -> Tally:
        """`found` is as `Boxes` gives it."""
        guessed = found[:, 5].astype(int)
        overlaps = _overlaps(found[:, :4], corners, are_crowds) * (guessed[:, None] == labels)
        outcomes, is_taken = (
            np.zeros((len(found), len(OVERLAPS)), np.int8),
            np.zeros((len(OVERLAPS), len(labels)), bool),
        )
        for guess in np.flatnonzero((overlaps >= OVERLAPS[0]).any(axis=1)):
            fits = overlaps[guess] >= OVERLAPS[:, None]
            free = np.where(fits & ~is_taken & ~are_crowds, overlaps[guess], 0)
            is_hit, best = free.any(axis=1), len(labels) - 1 - free[:, ::-1].argmax(axis=1)  # the last of equals
            is_taken[is_hit, best[is_hit]] = True
            outcomes[guess] = np.where(is_hit, RIGHT, IGNORED * (fits & are_crowds).any(axis=1))
        counts = np.tril(guessed[:, None] == guessed).sum(axis=1) <= MOST_GUESSES
        self.guesses.append(found[counts, 4:])
        self.outcomes.append(outcomes[counts])
        self.truths += np.bincount(labels[~are_crowds], minlength=len(self.truths))
        shown = outcomes[found[:, 4] > self.task.threshold, 0]
        return Tally(int((~are_crowds).sum()), int((shown == RIGHT).sum()), int((shown == WRONG).sum()))

    def precisions(self) -> dict[int, Array]:
        """For each class that occurs, the best at each of the `RECALLS` or beyond, as [overlap, recall]."""
        guesses, outcomes, curves = np.concatenate(self.guesses), np.concatenate(self.outcomes), {}
        order = np.argsort(-guesses[:, 0], kind="stable")
        for label in np.flatnonzero(self.truths).tolist():
            own = outcomes[order[guesses[order, 1] == label]].T
            hits, misses = (np.cumsum(own == kind, axis=1) for kind in (RIGHT, WRONG))
            best = np.maximum.accumulate((hits / np.maximum(hits + misses, 1))[:, ::-1], axis=1)[:, ::-1]
            reached = [np.searchsorted(each / self.truths[label], RECALLS) for each in hits]
            curves[label] = np.take_along_axis(np.pad(best, ((0, 0), (0, 1))), np.array(reached), axis=1)
        return curves

    def figures(self) -> Figures:
        """A class that does not occur has an AP of zero, and is left out of the means."""
        averages, occurs = np.zeros((len(self.truths), len(OVERLAPS))), self.truths > 0
        for label, curves in self.precisions().items():
            averages[label] = curves.mean(axis=1)
        means = (
            {"map50": float(averages[occurs, 0].mean()), "map": float(averages[occurs].mean())} if occurs.any() else {}
        )
        if not self.in_full:
            return means
        (scores, labels), outcomes = np.concatenate(self.guesses).T, np.concatenate(self.outcomes)[:, 0]
        guesses, hits = (
            np.bincount(labels[counts & (scores > self.task.threshold)].astype(int), minlength=len(self.truths))
            for counts in (outcomes != IGNORED, outcomes == RIGHT)
        )
        counted = {name: each for name, each in by_class(self.truths, guesses, hits).items() if name != "iou"}
        return means | {"ap50": averages[:, 0].tolist(), "ap": averages.mean(axis=1).tolist()} | counted


def _overlaps(guesses: Array, truths: Array, are_crowds: Array) -> Array:
    """The IoU, or with a crowd, the share of the guess that lies in it."""
    sides = np.minimum(guesses[:, None, 2:], truths[:, 2:]) - np.maximum(guesses[:, None, :2], truths[:, :2])
    common = sides.clip(0).prod(axis=2)
    ours, theirs = (np.prod(each[:, 2:] - each[:, :2], axis=1) for each in (guesses, truths))
    return np.asarray(common / np.maximum(ours[:, None] + np.where(are_crowds, 0, theirs - common), 1e-30))
