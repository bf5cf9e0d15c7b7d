"""Which task a model or a data set is for, and the steps of that task."""

from pathlib import Path

import numpy as np

from pytiml._data import layouts
from pytiml._data.dataset import Dataset
from pytiml._model.tasks.boxes import Boxes

from ..sources import Source
from .anomalies import Inspecting, is_autoencoder
from .boxes import Detecting
from .classes import Classifying
from .finished import of_source
from .masks import Segmenting
from .steps import Steps
from .values import Regressing

STEPS: dict[str, Steps] = {
    each.task: each for each in (Inspecting(), Classifying(), Segmenting(), Detecting(), Regressing())
}


def require_trainable(source: Source) -> None:
    """Before any data is read."""
    if len(source.graph.inputs) > 1:
        raise ValueError(
            f"train reads data for one input, but the model has {', '.join(source.graph.inputs)}; "
            "in Python, give fit an array for each"
        )
    if isinstance(task := source.options.get("task"), Boxes) and task.form != "centres":
        raise ValueError("a YOLO can predict and be judged here, but not trained; start from resnet18 instead")


def for_reading(asked: str | None, source: Source, data: Path | Dataset) -> str | None:
    """The task that the data of a run is read for, as far as it is known before."""
    own = of_source(source)
    if asked in ("anomaly", "detect") and source.takes_signals:
        raise ValueError(f"the task {asked} is for pictures, but the model takes signals")
    if asked and source.options.get("task") and asked != own:
        raise ValueError(
            f"the model is for the task {own}, so it cannot learn the task {asked}; start from a classifier"
        )
    if asked or source.options.get("task") or own == "segment":
        return asked or own
    return (
        "anomaly"
        if is_autoencoder(source) and isinstance(data, Path) and data.is_dir() and not layouts.has_masks(data)
        else None
    )


def for_run(known: str | None, source: Source, data: Dataset, has_loss: bool) -> Steps:
    """A model with a loss of its own for values keeps the plain flow."""
    if known := data._task if known == "segment" and data._task else known or data._task:
        return STEPS[known]
    is_by_class = of_source(source) in ("classify", "segment")
    if data._has_masks and is_by_class and not source.takes_signals:
        return STEPS["segment"]
    has_values = data._y.dtype.kind == "f" and data._y.ndim <= 2 and bool(np.any(data._y != np.rint(data._y)))
    return STEPS["regress" if has_values and is_by_class and source.general and not has_loss else "classify"]
