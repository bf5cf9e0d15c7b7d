"""The six benchmark networks, as pytiml layers. `torch_twin` gives PyTorch the same ones."""

from collections.abc import Callable
from typing import NamedTuple

import pytiml as tm


def conv_bn(channels: int, kernel: int, stride: int = 1, groups: int = 1, **wiring: str) -> list[tm.Layer]:
    """`wiring` may hold the convolution's `inputs` and the batch norm's `name`."""
    conv = tm.Conv(channels, kernel, stride, kernel // 2, groups=groups, bias=False, inputs=wiring.get("inputs"))
    return [conv, tm.BatchNorm(name=wiring.get("name"))]


def lenet() -> list[tm.Layer]:
    return [
        *(tm.Conv(20, 5), tm.ReLU(), tm.MaxPool(2)),
        *(tm.Conv(50, 5), tm.ReLU(), tm.MaxPool(2)),
        *(tm.Linear(500), tm.ReLU(), tm.Linear(10)),
    ]


def vgg_small() -> list[tm.Layer]:
    layers = []
    for channels in (32, 64, 128):
        layers += [*conv_bn(channels, 3), tm.ReLU(), *conv_bn(channels, 3), tm.ReLU(), tm.MaxPool(2)]
    return [*layers, tm.Linear(10)]


def segnet() -> list[tm.Layer]:
    return [
        *(tm.Conv(16, 3, 2, 1), tm.ReLU()),
        *(tm.Conv(32, 3, padding=1), tm.ReLU(), tm.MaxPool(2, name="outer")),
        *(tm.Conv(64, 3, padding=1), tm.ReLU(), tm.MaxPool(2, name="inner")),
        *(tm.MaxUnpool("inner"), tm.Conv(32, 3, padding=1), tm.ReLU()),
        *(tm.MaxUnpool("outer"), tm.Conv(16, 3, padding=1), tm.ReLU()),
        tm.ConvTranspose(11, 4, 2, 1),
    ]


def resnet(depths: tuple[int, ...], bottleneck: bool) -> list[tm.Layer]:
    layers = [*conv_bn(64, 7, 2), tm.ReLU(), tm.MaxPool(3, 2, 1, name="stem")]
    trunk, channels = "stem", 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        wide = 4 * width if bottleneck else width
        for index in range(depth):
            block, stride = f"block{stage + 1}_{index + 1}", 2 if stage and not index else 1
            if bottleneck:
                layers += [*conv_bn(width, 1), tm.ReLU(), *conv_bn(width, 3, stride), tm.ReLU()]
            else:
                layers += [*conv_bn(width, 3, stride), tm.ReLU()]
            layers += conv_bn(wide, 1 if bottleneck else 3, name=f"{block}_body")
            if stride > 1 or channels != wide:
                layers += conv_bn(wide, 1, stride, inputs=trunk, name=f"{block}_shortcut")
                trunk = f"{block}_shortcut"
            layers += [tm.Add(inputs=[f"{block}_body", trunk]), tm.ReLU(name=block)]
            trunk, channels = block, wide
    return [*layers, tm.GlobalAvgPool(), tm.Linear(1000)]


def mobilenet_v2() -> list[tm.Layer]:
    stages = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))
    layers = [*conv_bn(32, 3, 2), tm.ReLU6(name="stem")]
    trunk, channels = "stem", 32
    for stage, (expansion, narrow, depth, first_stride) in enumerate(stages):
        for index in range(depth):
            block, stride, wide = f"block{stage + 1}_{index + 1}", 1 if index else first_stride, channels * expansion
            if expansion > 1:
                layers += [*conv_bn(wide, 1), tm.ReLU6()]
            layers += [*conv_bn(wide, 3, stride, groups=wide), tm.ReLU6()]
            if stride == 1 and channels == narrow:
                layers += [
                    *conv_bn(narrow, 1, name=f"{block}_body"),
                    tm.Add(inputs=[f"{block}_body", trunk], name=block),
                ]
            else:
                layers += conv_bn(narrow, 1, name=block)
            trunk, channels = block, narrow
    return [*layers, *conv_bn(1280, 1), tm.ReLU6(), tm.GlobalAvgPool(), tm.Linear(1000)]


class Network(NamedTuple):
    layers: Callable[[], list[tm.Layer]]
    input_shape: tuple[int, int, int]
    batch: int  # of a training step


NETWORKS = {
    "lenet": Network(lenet, (1, 28, 28), 64),
    "vgg_small": Network(vgg_small, (3, 32, 32), 64),
    "segnet": Network(segnet, (3, 128, 128), 16),
    "resnet18": Network(lambda: resnet((2, 2, 2, 2), bottleneck=False), (3, 224, 224), 16),
    "resnet50": Network(lambda: resnet((3, 4, 6, 3), bottleneck=True), (3, 224, 224), 8),
    "mobilenet_v2": Network(mobilenet_v2, (3, 224, 224), 16),
}
