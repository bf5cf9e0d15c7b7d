"""The six benchmark networks, as pytiml layers. `torch_twin` gives PyTorch the same ones."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytiml as tm
from pytiml._zoo.architectures import ARCHITECTURES


class Network(NamedTuple):
    layers: Callable[[], list[tm.Layer]]
    input_shape: tuple[int, int, int]
    batch: int  # of a training step


def vgg_small() -> list[tm.Layer]:
    layers = []
    for channels in (32, 64, 128):
        layers += [*[tm.Conv(channels, 3, padding=1, bias=False), tm.BatchNorm(), tm.ReLU()] * 2, tm.MaxPool(2)]
    return [*layers, tm.Linear(10)]


def from_models(name: str, batch: int) -> Network:
    architecture = ARCHITECTURES[name]
    return Network(partial(architecture.layers, architecture.classes), architecture.input_shape, batch)


NETWORKS = {
    "lenet": from_models("lenet", 64),
    "vgg_small": Network(vgg_small, (3, 32, 32), 64),
    "segnet": from_models("segnet", 16),
    "resnet18": from_models("resnet18", 16),
    "resnet50": from_models("resnet50", 8),
    "mobilenet_v2": from_models("mobilenet_v2", 16),
}
