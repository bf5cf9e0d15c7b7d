"""Classes, masks and values, whose loss says what the targets are."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from pytiml._model.picture_input import takes_channels_last
from pytiml._runtime.bundle import arrays_of
from pytiml._training.measuring import measure
from pytiml._training.metrics import Figures, OneOfSeveral, YesOrNo, area_under

from .. import charts, painting, tables
from ..explaining import Explainer
from ..verdicts import Verdicts, decisions
from . import THUMBNAIL, Examination


class ByLoss(Examination):
    def _run(self, with_verdicts: bool) -> Figures:
        judged = Verdicts(self.net)
        figures = measure(self.net, self.batches, in_full=True, observe=judged.add if with_verdicts else None)
        if with_verdicts and not judged.metrics:
            raise ValueError(
                "a report or a table needs a loss that says what the targets are, which a function does not"
            )
        self.metrics, self.verdicts = judged.metrics, judged.all
        if with_verdicts and self._takes_pictures and getattr(self.metrics, "per_pixel", False):
            self.legend = "Wrong pixels are bright."
        return figures

    def curves(self) -> Iterator[str]:
        if isinstance(self.metrics, OneOfSeveral | YesOrNo) and "roc_auc" in self.figures:
            names = tables.class_names(self.net, self.figures)
            curves = {number: each for number, each in enumerate(self.metrics.ranking.curves()) if each}
            shown = sorted(sorted(curves, key=lambda number: area_under(curves[number]))[: len(charts.COLOURS)])
            title = "ROC: the share found" + f", for the worst {len(shown)} classes" * (len(shown) < len(curves))
            if shown:
                lines = [(names[each], *curves[each]) for each in shown]
                yield charts.chart(title, "share of false alarms", lines, top=1)

    @cached_property
    def _takes_pictures(self) -> bool:
        with suppress(ValueError):
            return bool(self.net._framing())
        return False

    @cached_property
    def _explainer(self) -> Explainer | None:
        if isinstance(self.metrics, OneOfSeveral | YesOrNo):
            with suppress(ValueError):  # it has a class per pixel, or no map to explain
                explainer, self.legend = Explainer(self.net), "What spoke for the model's answer is bright."
                return explainer
        return None

    def illustrations(self, index: int) -> list[Any]:
        """An image, and beside it what spoke for the guess, or which of its pixels are wrong."""
        ((images, y),) = self.batches.stream([np.array([index])])
        net, x, metrics, heat = self.net, arrays_of(images)[0], self.metrics, None
        if not self._takes_pictures:
            return [x[0]] if x.ndim == 3 else []
        if self._explainer:
            heat = self._explainer.heat(x[0], self.verdicts[index].guess)
        elif isinstance(metrics, OneOfSeveral | YesOrNo) and metrics.per_pixel and net._scores.shape.axes == 2:
            outputs = net.predict(x)
            truth, guess = decisions(metrics, outputs[0] if net._as_tuple else outputs, arrays_of(y)[0])
            heat = ((truth != guess) & (truth >= 0)).reshape(-1, *truth.shape[-2:]).any(axis=0)
        if self.paths:
            image = painting.shown(net, self.paths[index], THUMBNAIL)
            return [image] if heat is None else [image, painting.heat_on_picture(net, image, heat)]
        image = painting.of_values(x[0] if takes_channels_last(net._graph) else x[0].transpose(1, 2, 0), THUMBNAIL)
        return [image] if heat is None else [image, painting.heat_on_input(image, heat)]
