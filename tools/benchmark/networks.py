"""The benchmark networks, as pytiml layers. `torch_twin` gives PyTorch the same ones."""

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


def _unit(channels: int, kernel: int, stride: int = 1, groups: int = 1) -> list[tm.Layer]:
    return [tm.Conv(channels, kernel, stride, kernel // 2, groups=groups, bias=False), tm.BatchNorm()]


def odd_vgg() -> list[tm.Layer]:
    layers = []
    for channels in (19, 45, 77):
        layers += [*[tm.Conv(channels, 3, padding=1), tm.ReLU()] * 2, tm.MaxPool(2)]
    return [*layers, tm.Linear(150), tm.ReLU(), tm.Linear(13)]


def odd_resnet() -> list[tm.Layer]:
    layers, trunk = [*_unit(24, 5, 2), tm.ReLU(name="stem")], "stem"
    for stage, channels in enumerate((24, 40, 88, 136)):
        for index in range(2):
            block, stride = f"block{stage}_{index}", 2 if stage and not index else 1
            layers += [*_unit(channels, 3, stride), tm.ReLU()]
            layers += [tm.Conv(channels, 3, padding=1, bias=False), tm.BatchNorm(name=f"{block}_body")]
            if stride > 1:
                shortcut = f"{block}_shortcut"
                layers += [tm.Conv(channels, 1, stride, bias=False, inputs=trunk), tm.BatchNorm(name=shortcut)]
                trunk = shortcut
            layers += [tm.Add(inputs=[f"{block}_body", trunk]), tm.ReLU(name=block)]
            trunk = block
    return [*layers, tm.GlobalAvgPool(), tm.Linear(37)]


def odd_mobile() -> list[tm.Layer]:
    """Inverted residuals, with 3×3 and 5×5 depthwise convolutions."""
    layers, channels = [*_unit(18, 3, 2), tm.ReLU6()], 18
    for stage, (narrow, kernel) in enumerate(((22, 3), (36, 5), (58, 3), (92, 5))):
        for block, stride in ((f"entry{stage}", 2), (f"body{stage}", 1)):
            wide = 5 * channels
            layers += [*_unit(wide, 1), tm.ReLU6(), *_unit(wide, kernel, stride, wide), tm.ReLU6()]
            layers += [tm.Conv(narrow, 1, bias=False), tm.BatchNorm(name=block)]
            channels = narrow
        layers.append(tm.Add(inputs=[f"body{stage}", f"entry{stage}"]))
    return [*layers, *_unit(600, 1), tm.ReLU6(), tm.GlobalAvgPool(), tm.Linear(101)]


def densenet121() -> list[tm.Layer]:
    layers, channels = [*_unit(64, 7, 2), tm.ReLU(), tm.MaxPool(3, 2, 1, name="start0")], 64
    for block, depth in enumerate((6, 12, 24, 16)):
        parts = [f"start{block}"]
        for index in range(depth):
            layers += [tm.BatchNorm(), tm.ReLU(), *_unit(128, 1), tm.ReLU()]
            layers.append(tm.Conv(32, 3, padding=1, bias=False, name=f"part{block}_{index}"))
            parts.append(layers[-1].name)
            layers.append(tm.Concat(inputs=parts))
        layers += [tm.BatchNorm(), tm.ReLU()]
        channels = (channels + 32 * depth) // 2
        if block < 3:
            layers += [tm.Conv(channels, 1, bias=False), tm.AvgPool(2, name=f"start{block + 1}")]
    return [*layers, tm.GlobalAvgPool(), tm.Linear(1000)]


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

# No size here is round, so a gain that only suits the networks above shows.
ODD_NETWORKS = {
    "odd_vgg": Network(odd_vgg, (3, 45, 59), 27),
    "odd_resnet": Network(odd_resnet, (3, 97, 131), 13),
    "odd_mobile": Network(odd_mobile, (3, 149, 115), 11),
}

ALL_NETWORKS = NETWORKS | ODD_NETWORKS | {"densenet121": Network(densenet121, (3, 224, 224), 16)}
