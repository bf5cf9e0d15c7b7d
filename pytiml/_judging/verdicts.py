"""Each image's own result, and the table of them."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._data.signals.dataset import Windows
from pytiml._files.atomic import replacing
from pytiml._training.batches import Batches
from pytiml._training.metrics import Metrics, OneOfSeveral, Regression, YesOrNo

MOST_VALUES = 16  # of a regression that the table lists
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Verdict(NamedTuple):
    cells: dict[str, str | float]  # for the table
    error: float  # by which mistakes are ranked; 0 for an image that is right
    guess: int | None = None  # the class to explain
    doubt: float = -np.inf  # by which close calls are ranked


class Verdicts:
    def __init__(self, net: CNN) -> None:
        self.net, self.all = net, list[Verdict]()
        self.metrics: Metrics | None = None
        self.names = net.classes or [str(number) for number in range(net._scores.shape.channels)]

    def add(self, metrics: Metrics, outputs: Array, targets: Array) -> None:
        self.metrics = metrics
        with np.errstate(all="ignore"):
            if isinstance(metrics, OneOfSeveral | YesOrNo) and metrics.per_pixel:
                self.all += map(_of_mask, *decisions(metrics, outputs, targets))
            elif isinstance(metrics, OneOfSeveral):
                chances = metrics.meaning.probabilities(outputs.reshape(len(outputs), -1).T.astype(float), False).T
                self.all += map(self._of_class, chances, metrics.labels(outputs, targets).ravel().tolist())
            elif isinstance(metrics, YesOrNo):
                chances = metrics.meaning.probabilities(outputs.reshape(len(outputs), -1).astype(float), True)
                self.all += map(self._of_answers, chances, targets.reshape(len(outputs), -1) >= 0.5)
            elif isinstance(metrics, Regression):
                self.all += map(self._of_values, outputs, targets)
            else:
                raise ValueError("a report or a table of boxes needs pictures from datasets.load, and not arrays")

    def _of_class(self, chances: Array, label: int) -> Verdict:
        guess = int(chances.argmax())
        cells: dict[str, str | float] = {"truth": "", "predicted": self.names[guess], "probability": chances[guess]}
        if label < 0:
            return Verdict(cells, 0, guess)
        cells |= {"truth": self.names[label], "probability of truth": chances[label], "correct": int(guess == label)}
        return Verdict(cells, 0 if guess == label else 1 + chances[guess] - chances[label], guess, -chances[label])

    def _of_answers(self, chances: Array, truths: Array) -> Verdict:
        def spelled(answers: Array) -> str:
            if len(answers) == 1 and not self.net.classes:
                return "yes" if answers[0] else "no"
            return " | ".join(name for name, answer in zip(self.names, answers, strict=True) if answer)

        guesses, misses = chances > 0.5, np.abs(chances - truths)
        is_right, worst = bool((guesses == truths).all()), int(misses.argmax())
        cells: dict[str, str | float] = {"truth": spelled(truths), "predicted": spelled(guesses)}
        cells |= {"probability": chances[0]} if len(chances) == 1 else {}
        return Verdict(cells | {"correct": int(is_right)}, 0 if is_right else misses[worst], worst)

    def _of_values(self, output: Array, target: Array) -> Verdict:
        error = float(np.abs(output.astype(float) - target).mean())
        names = self.names if len(self.names) == output.size else range(output.size)
        cells: dict[str, str | float] = {}
        for name, *pair in zip(names, target.flat, output.flat, strict=True) if output.size <= MOST_VALUES else ():
            suffix = f" {name}" * (output.size > 1)
            cells |= {f"truth{suffix}": float(pair[0]), f"predicted{suffix}": float(pair[1])}
        return Verdict(cells | {"absolute error": error}, error)


def decisions(metrics: OneOfSeveral | YesOrNo, outputs: Array, targets: Array) -> tuple[Array, Array]:
    """The true and the guessed class of each pixel. The truth is -1 where it is ignored."""
    if isinstance(metrics, OneOfSeveral):
        return metrics.labels(outputs, targets), outputs.argmax(axis=1)
    return (targets >= 0.5).astype(int), (outputs > metrics.meaning.even_chance).astype(int)


def _of_mask(truth: Array, guess: Array) -> Verdict:
    truth, guess = truth[truth >= 0], guess[truth >= 0]
    if not truth.size:
        return Verdict({}, 0)
    classes = max(truth.max(), guess.max()) + 1
    hits, truths, guesses = (np.bincount(each, minlength=classes) for each in (truth[truth == guess], truth, guess))
    unions = truths + guesses - hits
    iou = float(np.mean(hits[unions > 0] / unions[unions > 0]))
    return Verdict({"accuracy": hits.sum() / truth.size, "mean IoU": iou}, 1 - iou)


def names_of(batches: Batches) -> list[str]:
    return list(map(str, batches.paths or range(len(batches))))


def write_csv(path: Path, batches: Batches, verdicts: list[Verdict], is_held_out: Array | None) -> None:
    first, data = "file" if batches.paths else "image", batches.dataset
    starts = (
        [{"start": str(max(each, 0))} for each in data._starts] if isinstance(data, Windows) else [{}] * len(verdicts)
    )
    rows: list[dict[str, str | float]] = [
        {first: name, **start, **each.cells}
        for name, start, each in zip(names_of(batches), starts, verdicts, strict=True)
    ]
    for row, is_held in zip(rows, () if is_held_out is None else is_held_out, strict=False):
        row["held out"] = int(is_held)
    text = io.StringIO()
    writer = csv.DictWriter(text, list({title: None for row in rows for title in row}))
    writer.writeheader()
    writer.writerows({title: _cell(value) for title, value in row.items()} for row in rows)
    with replacing(path) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))


def _cell(value: str | float) -> str:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return f"{value:.6g}"
    return f"'{value}" if value.startswith(FORMULA_STARTS) or value.lstrip().startswith(FORMULA_STARTS) else value
