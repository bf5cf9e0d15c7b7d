"""Figures that are added up batch by batch. Each has the meaning that scikit-learn gives it."""

from typing import Any, Protocol

import numpy as np

from pytiml._base.shape import Array
from pytiml._model.meaning import Meaning

MOST_CONFUSED = 1 << 13  # classes for which there is a confusion matrix, which then takes 537 MB
MOST_RANKED = 1 << 22  # scores for which there is a ROC AUC, which has to keep and sort them all
Figures = dict[str, Any]


class Metrics(Protocol):
    def add(self, outputs: Array, targets: Array) -> None: ...

    def figures(self) -> Figures: ...


class ClassCounts:
    """For each class: how often it is true, how often it is guessed, and how often both."""

    def __init__(self, classes: int, with_confusion: bool) -> None:
        self.classes = classes
        self.counts = self.truths, self.guesses, self.hits = np.zeros((3, classes), np.int64)
        self.confusion = np.zeros((classes, classes) if with_confusion and classes <= MOST_CONFUSED else 0, np.int64)

    def add(self, truth: Array, guess: Array) -> None:
        self.counts += [np.bincount(each, minlength=self.classes) for each in (truth, guess, truth[truth == guess])]
        if self.confusion.size:
            np.add.at(self.confusion.reshape(-1), truth * self.classes + guess, 1)

    def overall(self, per_pixel: bool) -> Figures:
        unions = self.truths + self.guesses - self.hits
        figures: Figures = {"accuracy": _mean(self.hits.sum(keepdims=True), self.truths.sum(keepdims=True))}
        figures |= {"confusion": self.confusion} if self.confusion.size else {}
        figures |= {"mean_iou": _mean(self.hits, unions)} if per_pixel else {}
        return figures | {"balanced_accuracy": _mean(self.hits, self.truths)}


def by_class(truths: Array, guesses: Array, hits: Array) -> Figures:
    """What has nothing to be divided by is zero."""
    ratios = {
        "precision": (hits, guesses),
        "recall": (hits, truths),
        "f1": (2 * hits, truths + guesses),
        "iou": (hits, truths + guesses - hits),
    }
    figures = {name: (part / np.maximum(whole, 1)).tolist() for name, (part, whole) in ratios.items()}
    return figures | {"support": truths.tolist(), "predicted": guesses.tolist()}


def _mean(parts: Array, wholes: Array) -> float:
    """Of the ratios that there are."""
    return float(np.mean(parts[wholes > 0] / wholes[wholes > 0])) if wholes.any() else float("nan")


class Ranking:
    """Each class's scores, for the ROC curve of that class against the rest."""

    def __init__(self, is_wanted: bool) -> None:
        self.parts: list[tuple[Array, Array]] = []
        self.room = MOST_RANKED if is_wanted else -1

    def takes(self, count: int) -> bool:
        self.room -= count
        if self.room < 0:
            self.parts.clear()
        return self.room >= 0

    def curves(self) -> list[tuple[Array, Array] | None]:
        """The false and the true positive rates. A class needs cases of both kinds to have them."""
        if not self.parts:
            return []
        scores, truths = (np.concatenate(each) for each in zip(*self.parts, strict=True))
        has_both = np.asarray(truths.any(axis=0) & ~truths.all(axis=0))
        return [roc(scores[:, each], truths[:, each]) if has_both[each] else None for each in range(len(has_both))]

    def figures(self) -> Figures:
        """Only those that are defined."""
        curves = self.curves()
        areas = list(map(area_under, filter(None, curves)))
        by_class = {"roc_auc_by_class": areas} if len(areas) == len(curves) else {}
        return {"roc_auc": float(np.mean(areas))} | by_class if areas else {}


def area_under(curve: tuple[Array, Array]) -> float:
    return float(np.diff(curve[0]) @ (curve[1][1:] + curve[1][:-1]) / 2)


def roc(scores: Array, truths: Array) -> tuple[Array, Array]:
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(scores[order[1:]] != scores[order[:-1]]), len(order) - 1)  # of equal scores
    found = np.append(0, np.cumsum(truths[order])[ends])
    alarms = np.append(0, ends + 1) - found
    return alarms / alarms[-1], found / found[-1]


class OneOfSeveral:
    """For classes that exclude each other. Targets are their numbers, or their probabilities."""

    def __init__(self, classes: int, per_pixel: bool, meaning: Meaning, ignored: int | None, in_full: bool) -> None:
        self.per_pixel, self.meaning, self.ignored, self.in_full = per_pixel, meaning, ignored, in_full
        self.counts, self.ranking = ClassCounts(classes, in_full), Ranking(in_full)

    def labels(self, outputs: Array, targets: Array) -> Array:
        """In the shape of the outputs without their channels, and -1 where they are ignored."""
        if self.ignored is None:
            return np.asarray(targets.argmax(axis=1))
        labels = targets.astype(np.int64).reshape(len(outputs), *outputs.shape[2:])
        return np.where((labels == self.ignored) | (labels >= self.counts.classes), -1, labels)

    def add(self, outputs: Array, targets: Array) -> None:
        labels = self.labels(outputs, targets)
        truth = labels[counts := labels >= 0]
        self.counts.add(truth, outputs.argmax(axis=1)[counts])
        if self.ranking.takes(len(truth) * self.counts.classes):
            scores = np.moveaxis(outputs, 1, 0)[:, counts].astype(np.float64)
            with np.errstate(invalid="ignore"):
                chances = self.meaning.probabilities(scores, independent=False)
            self.ranking.parts.append((chances.T, truth[:, None] == np.arange(self.counts.classes)))

    def figures(self) -> Figures:
        details = by_class(*self.counts.counts) | self.ranking.figures() if self.in_full else {}
        return self.counts.overall(self.per_pixel) | details


class YesOrNo:
    """For channels that each stand alone. One channel makes two classes, no and yes, and several are a class each."""

    def __init__(self, channels: int, per_pixel: bool, meaning: Meaning, in_full: bool) -> None:
        self.channels, self.per_pixel, self.meaning, self.in_full = channels, per_pixel, meaning, in_full
        self.counts, self.ranking = ClassCounts(2, in_full), Ranking(in_full)
        self.by_channel = np.zeros((3, channels), np.int64)

    def add(self, outputs: Array, targets: Array) -> None:
        scores, chances = (np.moveaxis(each, 1, -1).reshape(-1, self.channels) for each in (outputs, targets))
        truth, guess = chances >= 0.5, scores > self.meaning.even_chance
        self.counts.add(truth.ravel().astype(np.int64), guess.ravel().astype(np.int64))
        self.by_channel += [np.count_nonzero(each, axis=0) for each in (truth, guess, truth & guess)]
        if self.ranking.takes(scores.size):
            is_one = self.channels == 1
            self.ranking.parts.append(
                (np.hstack([-scores, scores]), np.hstack([~truth, truth])) if is_one else (scores.copy(), truth)
            )

    def figures(self) -> Figures:
        figures, (truths, guesses, hits) = self.counts.overall(self.per_pixel), self.by_channel
        if self.channels > 1:
            nos = self.counts.truths.sum() // self.channels - truths
            rights, wholes = np.stack([hits, nos - guesses + hits], 1), np.stack([truths, nos], 1)
            figures["balanced_accuracy"] = float(np.mean(list(map(_mean, rights, wholes))))
        if not self.in_full:
            return figures
        counts = self.by_channel if self.channels > 1 else self.counts.counts
        return figures | by_class(*counts) | self.ranking.figures()


class Regression:
    """R² is the mean over the channels, in which all pixels count as cases."""

    def __init__(self, channels: int, by_value: bool = False) -> None:
        self.channels, self.by_value, self.count = channels, by_value, 0
        self.origin: Array | None = None  # sums around a typical value lose no digits
        self.sums = np.zeros((4, channels))

    def add(self, outputs: Array, targets: Array) -> None:
        guess, truth = (np.moveaxis(each, 1, 0).reshape(self.channels, -1) for each in (outputs, targets))
        if self.origin is None:
            self.origin = truth[:, :1].astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            errors, offsets = np.subtract(guess, truth, dtype=np.float64), truth - self.origin
            self.sums += [each.sum(axis=1) for each in (np.abs(errors), errors**2, offsets, offsets**2)]
        self.count += truth.shape[1]

    def figures(self) -> Figures:
        absolute, squared, offsets, squared_offsets = self.sums
        with np.errstate(all="ignore"):
            spread = squared_offsets - offsets**2 / self.count
            explained = np.where(spread > 0, 1 - squared / spread, np.where(np.isnan(squared), np.nan, squared == 0))
        columns = {"mae": absolute / self.count} | ({"r2": explained} if self.count > 1 else {})
        figures: Figures = {name: float(each.mean()) for name, each in columns.items()}
        return figures | {f"{name}_by_value": each.tolist() for name, each in columns.items() if self.by_value}
