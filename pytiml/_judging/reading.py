"""Reads a data set as a finished model needs it. The model's task settles what the files leave open."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.records import replace
from pytiml._base.shape import Shape
from pytiml._data import sources
from pytiml._data.layouts import Readers
from pytiml._model.losses import BinaryLoss, Loss, SoftmaxLoss
from pytiml._model.picture_input import takes_signals
from pytiml._model.tasks import Anomalies, Task, Values
from pytiml._model.tasks.boxes import Boxes

SPLITS = ("test", "validation", "train")  # the best one to judge by comes first
TASK_NAMES = {Anomalies: "anomaly", Boxes: "detect", Values: "regress"}


def task_name(task: Task | None, loss: Loss, scores: Shape) -> str | None:
    """Given a model's options and its first output. None for one that gives a map of values, such as a denoiser."""
    if task:
        return TASK_NAMES[type(task)]
    if isinstance(loss._lead, SoftmaxLoss | BinaryLoss) or loss._is_custom:
        return "segment" if scores.pixels > 1 else "classify"
    return None if scores.pixels > 1 else "regress"


def splits_for(
    net: CNN, path: Path, choices: sources.Choices = sources.NO_CHOICES, may_be_backbone: bool = False
) -> Readers:
    """With `may_be_backbone`, a classifier also takes the data of any other task."""
    task, is_signal = task_name(net.task, net._options.loss, net._scores.shape), takes_signals(net._graph)
    is_open = not net.task and (task == "regress" or (task == "classify" and may_be_backbone))
    splits = partial(sources.splits, path, task=None if is_open else task, are_signals=is_signal)
    if is_signal and not choices.label_column and path.suffix != ".npz":
        if column := net.preprocess and net.preprocess.label_column:
            with suppress(ValueError):  # this data may have its labels elsewhere
                return splits(replace(choices, label_column=column))
        if isinstance(net.task, Values) and net.classes:
            return splits(replace(choices, label_column=",".join(net.classes)))
    return splits(choices)


def split_to_judge(present: Readers) -> str:
    return min(present, key=SPLITS.index)


def path_in(data: Any, split: str | None) -> Path | None:
    """If an argument for data is a path, which `split` goes with."""
    checks.checked("split", split, checks.optional(checks.one_of(*SPLITS)))
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        return Path(checks.checked("data", data, checks.path))
    if split:
        raise ValueError("split goes with the path of a data set, and this data is read already")
    return None
