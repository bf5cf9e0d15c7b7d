"""A detector's boxes against the true ones, in each picture's own pixels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._model.tasks.boxes import Boxes
from pytiml._training.average_precision import RECALLS, Matches
from pytiml._training.metrics import Figures

from .. import charts, painting, tables
from ..verdicts import Verdict
from . import THUMBNAIL, Examination


def boxes_in(net: CNN, task: Boxes, output: Array, picture: tuple[int, int]) -> Array:
    """As `Boxes` gives them, but in the pixels of a picture of that size. Those that lie on a letterbox's bars go."""
    framing = net._framing()
    found = task._found(output, framing.size)
    found[:, :4] = framing.boxes_in_picture(found[:, :4], picture)
    return np.asarray(found[(found[:, 2:4] > found[:, :2]).all(axis=1)])


class OfBoxes(Examination):
    legend = "The true boxes are on the left, and the model's on the right."

    def _run(self, with_verdicts: bool) -> Figures:
        data, task = self.batches.dataset, self.net.task
        assert data and isinstance(task, Boxes)
        self.data, self.matches = data, Matches(task, task._classes(self.net._scores.shape))
        for scene, (output, *_) in zip(data._y, self._outputs(), strict=True):
            found = boxes_in(self.net, self.matches.generous, output, scene.size)
            truths, hits, alarms = self.matches.add_image(found, *scene.arrays())
            cells: dict[str, str | float] = {"boxes": truths, "found": hits, "missed": truths - hits}
            self.verdicts.append(Verdict(cells | {"false alarms": alarms}, truths - hits + alarms))
        return self.matches.figures()

    def warnings(self) -> list[str]:
        return [] if "map" in self.figures else ["these pictures have no box, so there is no mAP"]

    def curves(self) -> Iterator[str]:
        curves, names = self.matches.precisions(), tables.class_names(self.net, self.figures)
        shown = sorted(sorted(curves, key=self.figures["ap50"].__getitem__)[: len(charts.COLOURS)])
        title = "Precision at an IoU of 0.5" + f", for the worst {len(shown)} classes" * (len(shown) < len(curves))
        if shown:
            yield charts.chart(title, "recall", [(names[each], RECALLS, curves[each][0]) for each in shown], top=1)

    def illustrations(self, index: int) -> list[Any]:
        scene, path = self.data._y[index], self.data._x[index]
        outputs, (labels, corners, _) = self.net.predict(path), scene.arrays()
        found = boxes_in(self.net, self.matches.task, outputs[0][0] if self.net._as_tuple else outputs[0], scene.size)
        truths = np.column_stack([corners, np.full(len(labels), np.nan), labels])
        image = painting.fitted(painting.shown(self.net, path, THUMBNAIL), THUMBNAIL)
        names = tables.class_names(self.net, self.figures)
        return [painting.with_boxes(image, each, scene.size, names) for each in (truths, found)]
