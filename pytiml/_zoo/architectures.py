"""Well-known networks as lists of layers. The last layer of each is named "head"."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pytiml._layers.activation import ReLU, ReLU6
from pytiml._layers.base import Layer
from pytiml._layers.conv import Conv, ConvTranspose
from pytiml._layers.linear import Linear
from pytiml._layers.merge import Add
from pytiml._layers.norm import BatchNorm
from pytiml._layers.pool import GlobalAvgPool, MaxPool, MaxUnpool

HEAD = "head"


def lenet(classes: int) -> list[Layer]:
    return [
        *(Conv(20, 5), ReLU(), MaxPool(2)),
        *(Conv(50, 5), ReLU(), MaxPool(2)),
        *(Linear(500), ReLU(), Linear(classes, name=HEAD)),
    ]


def segnet(classes: int) -> list[Layer]:
    return [
        *(Conv(16, 3, 2, 1), ReLU()),
        *(Conv(32, 3, padding=1), ReLU(), MaxPool(2, name="outer")),
        *(Conv(64, 3, padding=1), ReLU(), MaxPool(2, name="inner")),
        *(MaxUnpool("inner"), Conv(32, 3, padding=1), ReLU()),
        *(MaxUnpool("outer"), Conv(16, 3, padding=1), ReLU()),
        ConvTranspose(classes, 4, 2, 1, name=HEAD),
    ]


def _unit(
    name: str, channels: int, kernel: int, stride: int = 1, groups: int = 1, inputs: str | None = None
) -> list[Layer]:
    """A convolution and its batch norm. `name` has a {} where "conv" or "bn" goes."""
    return [
        Conv(channels, kernel, stride, kernel // 2, groups=groups, bias=False, name=name.format("conv"), inputs=inputs),
        BatchNorm(name=name.format("bn")),
    ]


class Variant(NamedTuple):
    """How ResNets with the same tensors differ."""

    activation: Callable[..., Layer] = ReLU  # of the stem, and after each sum
    inner_activation: Callable[..., Layer] = ReLU  # within a block
    strides_first_stage: bool = False
    strides_first_unit: bool = False  # of a bottleneck, in place of its 3×3 one


USUAL = Variant()


def resnet(depths: tuple[int, ...], bottleneck: bool, classes: int, variant: Variant = USUAL) -> list[Layer]:
    layers = [*_unit("{}1", 64, 7, 2), variant.activation(), MaxPool(3, 2, 1, name="stem")]
    trunk, channels = "stem", 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for index in range(depth):
            block, stride = (
                f"layer{stage + 1}_{index}",
                2 if (stage or variant.strides_first_stage) and not index else 1,
            )
            first, second = (stride, 1) if variant.strides_first_unit else (1, stride)
            units = (
                [(width, 1, first), (width, 3, second), (4 * width, 1, 1)]
                if bottleneck
                else [(width, 3, stride), (width, 3, 1)]
            )
            for number, unit in enumerate(units, 1):
                layers += _unit(f"{block}_{{}}{number}", *unit)
                layers += [variant.inner_activation(name=f"{block}_relu{number}")] if number < len(units) else []
            if stride > 1 or channels != units[-1][0]:
                layers += _unit(f"{block}_shortcut_{{}}", units[-1][0], 1, stride, inputs=trunk)
                trunk = f"{block}_shortcut_bn"
            layers += [Add(inputs=[f"{block}_bn{len(units)}", trunk], name=f"{block}_add")]
            layers += [variant.activation(name=block)]
            trunk, channels = block, units[-1][0]
    return [*layers, GlobalAvgPool(), Linear(classes, name=HEAD)]


def mobilenet_v2(classes: int) -> list[Layer]:
    layers = [*_unit("{}1", 32, 3, 2), ReLU6(name="stem")]
    trunk, channels = "stem", 32
    stages = zip((16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1), strict=True)
    for stage, (narrow, depth, first_stride) in enumerate(stages):
        for index in range(depth):
            block, wide = f"layer{stage + 1}_{index}", channels * (6 if stage else 1)
            if stage:
                layers += [*_unit(f"{block}_{{}}1", wide, 1), ReLU6(name=f"{block}_relu1")]
            layers += [
                *_unit(f"{block}_{{}}2", wide, 3, 1 if index else first_stride, wide),
                ReLU6(name=f"{block}_relu2"),
            ]
            layers += _unit(f"{block}_{{}}3", narrow, 1)
            if index:
                layers.append(Add(inputs=[f"{block}_bn3", trunk], name=block))
            trunk, channels = block if index else f"{block}_bn3", narrow
    return [*layers, *_unit("last_{}", 1280, 1), ReLU6(name="last"), GlobalAvgPool(), Linear(classes, name=HEAD)]


class Architecture(NamedTuple):
    layers: Callable[..., list[Layer]]  # for a number of classes, and a ResNet's `Variant`
    input_shape: tuple[int, int, int]
    classes: int
    hub_weights: str | None = None  # the usual ones


ARCHITECTURES = {
    "lenet": Architecture(lenet, (1, 28, 28), 10),
    "segnet": Architecture(segnet, (3, 128, 128), 11),
    "resnet18": Architecture(partial(resnet, (2, 2, 2, 2), False), (3, 224, 224), 1000, "timm/resnet18.a1_in1k"),
    "resnet50": Architecture(partial(resnet, (3, 4, 6, 3), True), (3, 224, 224), 1000, "timm/resnet50.a1_in1k"),
    "mobilenet_v2": Architecture(mobilenet_v2, (3, 224, 224), 1000),
}
