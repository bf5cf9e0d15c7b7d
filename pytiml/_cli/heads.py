"""Fits a model's last layer to the classes of the data that it is about to be trained on."""

from dataclasses import replace
from typing import Any

from pytiml._data.dataset import Dataset, Pictures
from pytiml._layers.base import Node
from pytiml._layers.conv import Conv, ConvTranspose
from pytiml._layers.linear import Linear
from pytiml._model.losses import CrossEntropy

from .shared import given
from .sources import Source

VOID = 255  # by convention, a mask's pixels that are of no class


def find(source: Source) -> Node:
    """The last layer that has weights."""
    for node in reversed(source.graph.nodes.values()):
        if isinstance(node.layer, Linear | Conv | ConvTranspose):
            return node
    raise ValueError("the model has no Linear or convolution to be its head")


def note_black_and_white(training: Dataset, validation: Dataset | None) -> None:
    """Where all masks hold only 0 and 255, white is the second class."""
    if _has_masks(training) and training._label_values() <= {0, VOID}:
        for data in (training, validation):
            if isinstance(data, Pictures):
                data._black_and_white = True


def options_for(data: Dataset, source: Source) -> dict[str, Any]:
    """The build options that give the model the data's classes."""
    loss = source.options.get("loss", CrossEntropy())
    if not isinstance(loss, CrossEntropy):
        return {}
    options: dict[str, Any] = {}
    values = {0, 1} if isinstance(data, Pictures) and data._black_and_white else data._label_values()
    if _has_masks(data) and VOID in values and loss.ignore_index < 0:
        options["loss"] = loss = replace(loss, ignore_index=VOID)
    names, own_names = data.classes, source.options.get("classes")
    if names and not (own_names and sorted(own_names) == sorted(names)):
        wanted, other_task = len(names), bool(own_names)
    elif not names and source.general and values:
        wanted, other_task = int(max(values - {loss.ignore_index}, default=0)) + 1, False
    else:
        return options
    if wanted < 2:
        raise ValueError("the data has only one class, and training needs two or more")
    head = find(source)
    if head.shape.channels == wanted and not other_task:
        return options | given(classes=names)
    size: dict[str, Any] = {"features" if isinstance(head.layer, Linear) else "channels": wanted}
    return options | {"classes": names, "replace": {head.name: replace(head.layer, **size)}}


def _has_masks(data: Dataset) -> bool:
    return isinstance(data, Pictures) and not data._has_labels
