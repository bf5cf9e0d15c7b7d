"""Numbers for each picture or signal, in the user's own units."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.checks import given
from pytiml._base.shape import Array
from pytiml._data.dataset import Dataset
from pytiml._judging.examinations import require_finite
from pytiml._layers.norm import Normalize
from pytiml._model.losses import MSE, BinaryLoss, SoftmaxLoss
from pytiml._model.preprocess import Preprocess
from pytiml._model.tasks import Values

from .. import heads
from ..parts import Parts
from ..sources import Source
from .steps import Result, Steps, with_settled

if TYPE_CHECKING:
    from ..choices import Choices
    from ..predicting import Predictor

UNITS = "units"  # the last layer's name


class Regressing(Steps):
    task = "regress"

    def parts(self, parts: Parts, choices: "Choices", seed: int) -> Parts:
        for data in filter(None, parts[:2]):
            if data._has_masks or data._y.ndim > 2 or (data._has_labels and data.classes):
                raise ValueError("the task regress needs numbers for each example, in a table or an .npz archive")
            if not np.isfinite(data._y).all():
                raise ValueError(f"example {np.argwhere(~np.isfinite(data._y))[0, 0]:,} has a value that is not finite")
        return parts

    def shaped(self, source: Source, parts: Parts, choices: "Choices") -> Source:
        """The head learns values of unit spread, and a last layer gives them their units."""
        source, y = super().shaped(source, parts, choices), _rows(parts.training)
        loss = choices.options.get("loss") or source.options.get("loss")
        if not loss or isinstance(loss._lead, SoftmaxLoss | BinaryLoss):
            if "loss" in choices.options:
                raise ValueError(f"{loss!r} is for classes; values take MSE, L1 or Huber")
            loss = None
        elif (
            source.trained
            and (not source.general or source.options.get("task"))
            and source.scores.shape.public == y.shape[1:]
            and "loss" not in choices.options
        ):
            return source
        head, means, spreads = heads.find(source), y.mean(axis=0), y.std(axis=0)
        if head.shape.pixels > 1 and source.scores.shape.pixels > 1:
            raise ValueError(
                f"the task regress needs a model with one answer for each example; this gives {head.shape}"
            )
        spreads = np.where(spreads > 1e-6 * np.abs(means), spreads, np.abs(means)).clip(1e-12) + (
            (spreads == 0) & (means == 0)
        )
        layers = [
            heads.resized(head, y.shape[1]),
            *heads.to_row(head),
            Normalize((-means / spreads).tolist(), (1 / spreads).tolist(), name=UNITS),
        ]
        loss = loss if loss and not isinstance(loss, MSE) else MSE((spreads**-2).tolist())
        before = list(source.graph.nodes)[head.number - 1] if head.number else None
        new_part = f"a head for {y.shape[1]} value{'s' * (y.shape[1] > 1)}"
        return source.grafted(before, layers, source.graph.input.public, new_part, loss=loss, task=Values())

    def options(self, source: Source, data: Dataset, preprocess: Preprocess | None, keeps_loss: bool) -> dict[str, Any]:
        return with_settled(source, data, preprocess) | given(classes=data.classes if source.new_part else None)

    def start(self, net: CNN, head: str, data: Dataset) -> None:
        """At the mean."""
        params = net[head].params
        net.set_params({f"{head}.{name}": each / 10 for name, each in params.items()}, strict=False)

    def read(self, predictor: "Predictor", outputs: Sequence[Array]) -> Result:
        require_finite(outputs[0])
        values = outputs[0].ravel().tolist()
        return {"values": values} | given(names=predictor.net.classes)

    def spell(self, result: Result) -> list[str]:
        names = result.get("names") or [""] * len(result["values"])
        return [f"{value:.6g}  {name}".rstrip() for value, name in zip(result["values"], names, strict=True)]


def _rows(data: Dataset) -> Array:
    return data._y.reshape(len(data), -1).astype(float)
