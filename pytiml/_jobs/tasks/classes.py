"""A class for each picture or signal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._judging import painting
from pytiml._judging.examinations import require_finite
from pytiml._judging.explaining import Explainer
from pytiml._model.losses import BinaryLoss
from pytiml._model.meaning import meaning_of

from .steps import Result, Steps

if TYPE_CHECKING:
    from ..predicting import Predictor, Seen


def probabilities(net: CNN, scores: Array) -> Array:
    require_finite(scores)
    independent = isinstance(net._options.loss._lead, BinaryLoss) or len(scores) == 1
    return meaning_of(net._graph, net._scores.name).probabilities(scores.astype(np.float64), independent)


def ranked(values: Array, names: Sequence[str] | None, measure: str, top: int) -> Result:
    order = np.argsort(-values, kind="stable")[:top].tolist()
    return {"top": [{"index": i, "class": names[i] if names else str(i), measure: float(values[i])} for i in order]}


class Classifying(Steps):
    task, folders = "classify", ("heatmaps",)

    def check(self, predictor: "Predictor") -> None:
        if predictor.folders:
            predictor.explainer = Explainer(predictor.net)

    def read(self, predictor: "Predictor", outputs: Sequence[Array]) -> Result:
        return self.of_windows(predictor, outputs[0][None])

    def of_windows(self, predictor: "Predictor", scores: Array) -> Result:
        chances = np.mean([probabilities(predictor.net, each).ravel() for each in scores], axis=0)
        return ranked(chances, predictor.net.classes, "probability", predictor.top)

    def answer(self, predictor: "Predictor", outputs: Sequence[Array], seen: "Seen") -> Result:
        result = self.read(predictor, outputs)
        if predictor.folders:
            heat = predictor.explainer.heat(seen.x, None)
            result["heatmap"] = seen.write(painting.heat_on_picture(predictor.net, seen.shown(), heat), "heatmaps")
        return result

    def spell(self, result: Result) -> list[str]:
        return [f"{each.get('probability', each.get('share')):6.1%}  {each['class']}" for each in result["top"]]
