"""The task of a finished model: what its file says, and what a user may say instead."""

from typing import Any

from pytiml._api.network import CNN
from pytiml._base.checks import given
from pytiml._base.records import replace
from pytiml._judging.reading import task_name
from pytiml._model.losses import MSE, CrossEntropy
from pytiml._model.tasks import Values
from pytiml._model.tasks.boxes import Boxes
from pytiml._onnx.yolo import PICTURES

from ..sources import Source


def of_source(source: Source) -> str | None:
    return task_name(source.options.get("task"), source.options.get("loss", CrossEntropy()), source.scores.shape)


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


def with_limits(net: CNN, threshold: float | None, overlap: float | None) -> Any:
    """Its task with those in place of its own."""
    for name in (changes := given(threshold=threshold, overlap=overlap)):
        if not hasattr(net.task, name):
            raise ValueError(f"{name} is for a model of boxes{' or anomalies' * (name == 'threshold')}")
    return replace(net.task, **changes) if net.task else net.task
