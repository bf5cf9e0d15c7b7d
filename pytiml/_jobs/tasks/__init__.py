"""What differs from task to task in `train` and `predict`: the network, its loss and pace, and the answers.

Each module has the `Steps` of one task, and this one tells which task a model or a data set is for.
"""

from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.records import replace
from pytiml._base.shape import Shape
from pytiml._data import layouts, sources
from pytiml._data.dataset import Dataset
from pytiml._data.folders import subfolders
from pytiml._model.losses import MSE, BinaryLoss, CrossEntropy, Loss, SoftmaxLoss
from pytiml._model.tasks import Anomalies, Values
from pytiml._model.tasks.boxes import Boxes
from pytiml._onnx.yolo import PICTURES

from ..sources import Source
from .anomalies import Inspecting, is_autoencoder
from .boxes import Detecting
from .classes import Classifying
from .masks import Segmenting
from .steps import Steps
from .values import Regressing

STEPS: dict[str, Steps] = {
    each.task: each for each in (Inspecting(), Classifying(), Segmenting(), Detecting(), Regressing())
}
NAMES = {Anomalies: "anomaly", Boxes: "detect", Values: "regress"}


def of_model(task: Any, loss: Loss, scores: Shape) -> str | None:
    """Given its options and its first output. None for one that gives a map of values, such as a denoiser."""
    if task:
        return NAMES[type(task)]
    if isinstance(loss._lead, SoftmaxLoss | BinaryLoss) or loss._is_custom:
        return "segment" if scores.pixels > 1 else "classify"
    return None if scores.pixels > 1 else "regress"


def of_source(source: Source) -> str | None:
    return of_model(source.options.get("task"), source.options.get("loss", CrossEntropy()), source.scores.shape)


def for_reading(asked: str | None, source: Source, data: Path | Dataset) -> str | None:
    """The task that the data of a run is read for, as far as it is known before."""
    own = of_source(source)
    if asked and source.options.get("task") and asked != own:
        raise ValueError(f"the model is for the task {own}, so it cannot learn to {asked}; start from a classifier")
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


def options_for(asked: str | None, source: Source) -> dict[str, Any]:
    """The build options with which a finished model does that task. One from elsewhere may not say what it is for."""
    own, scores = of_source(source), source.scores.shape
    if asked in (None, own):
        return {}
    if asked == "regress" and source.general and scores.pixels == 1:
        return {"task": Values(), "loss": MSE()}
    if asked == "detect" and scores.axes == 1 and not source.options.get("task"):
        task = Boxes("yolov8") if scores.channels < scores.cols else Boxes("yolov5", overlap=0.45)
        return {"task": task, "classes": None} | ({} if "preprocess" in source.options else {"preprocess": PICTURES})
    raise ValueError(f"the model gives {scores}, and is not for the task {asked}; `pytiml train` makes one that is")


def splits_for(net: CNN, path: Path, choices: sources.Choices) -> layouts.Readers:
    """The data as a finished model needs it."""
    task = of_model(net.task, net._options.loss, net._scores.shape)
    is_signal = len(net._graph.inputs) == 1 and net._graph.input.axes == 1
    if is_signal and net.preprocess and path.suffix != ".npz" and not (path.is_dir() and subfolders(path)):
        choices = replace(choices, label_column=choices.label_column or net.preprocess.label_column)
    if is_signal and isinstance(net.task, Values) and net.classes and path.suffix != ".npz":
        choices = replace(choices, label_column=choices.label_column or ",".join(net.classes))
    return sources.splits(path, choices, task if net.task or task != "regress" else None, is_signal)
