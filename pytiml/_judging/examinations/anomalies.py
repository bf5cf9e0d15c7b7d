"""Scores against good and defective parts, and heat maps against masks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._data.inspected import GOOD, Inspected
from pytiml._model.tasks import Anomalies
from pytiml._training.metrics import ClassCounts, Figures, area_under, by_class, roc

from .. import charts, painting
from ..verdicts import Verdict
from . import THUMBNAIL, Examination, require_finite

VERDICTS = ("good", "anomalous")
DROPPED_BITS = 12  # of a float32, so that heat is ranked to one part in 2,000 and takes no memory per pixel


class OfAnomalies(Examination):
    legend = "What is unlike the good parts is bright."

    def _run(self, with_verdicts: bool) -> Figures:
        data, task = self.batches.dataset, self.net.task
        assert isinstance(data, Inspected) and isinstance(task, Anomalies) and data.classes
        self.data, self.threshold = data, task.threshold
        scores, pixels = np.empty(len(data)), np.zeros((2, 1 << 31 - DROPPED_BITS), np.int64)
        for index, (heat, score) in enumerate(self._outputs()):
            require_finite(heat, score)
            scores[index] = score.item()
            if data._masks and (mask := data.mask(index)) is not None:
                levels = np.maximum(heat[0], 0, dtype=np.float32).view(np.int32) >> DROPPED_BITS & pixels.shape[1] - 1
                np.add.at(pixels.reshape(-1), mask * pixels.shape[1] + levels, 1)

        truths, guesses, counts = data._y != GOOD, scores > task.threshold, ClassCounts(2, with_confusion=True)
        counts.add(truths.astype(int), guesses.astype(int))
        self.rocs = {"auroc": roc(scores, truths)} if 0 < truths.sum() < len(truths) else {}
        self.rocs |= {"pixel_auroc": _roc_of_counts(pixels)} if pixels.any(axis=1).all() else {}
        for label, found, truth, guess in zip(data._y, scores.tolist(), truths, guesses, strict=True):
            cells = {"truth": data.classes[label], "predicted": VERDICTS[int(guess)], "score": found}
            miss = abs(found - task.threshold) + 1e-30 if truth != guess else 0
            self.verdicts.append(
                Verdict(cells | {"correct": int(truth == guess)}, miss, doubt=-abs(found - task.threshold))
            )
        flagged = {data.classes[label]: float(guesses[data._y == label].mean()) for label in np.unique(data._y)}
        areas = {name: area_under(curve) for name, curve in self.rocs.items()}
        return (
            areas | counts.overall(False) | {"threshold": task.threshold, "flagged": flagged} | by_class(*counts.counts)
        )

    def warnings(self) -> list[str]:
        return [] if self.figures["support"][1] else ["all of these pictures count as good, so no defect was tried"]

    def curves(self) -> Iterator[str]:
        if lines := [("pixels" if "pixel" in name else "parts", *curve) for name, curve in self.rocs.items()]:
            yield charts.chart("ROC: the share found", "share of false alarms", lines, top=1)

    def illustrations(self, index: int) -> list[Any]:
        heat = self.net.predict(self.data._image(index)[None])[0][0, 0]
        image = painting.shown(self.net, self.data._source(index), THUMBNAIL)
        return [image, painting.heat_on_picture(self.net, image, painting.against(heat, self.threshold))]


def _roc_of_counts(counts: Array) -> tuple[Array, Array]:
    """Given how many good and how many defective cases have each level."""
    alarms, found = np.cumsum(np.pad(counts[:, counts.any(axis=0)][:, ::-1], ((0, 0), (1, 0))), axis=1)
    return alarms / alarms[-1], found / found[-1]
