"""Well-known networks as lists of layers. The last layer of each is named "head"."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pytiml._layers.activation import ReLU, ReLU6
from pytiml._layers.base import Layer
from pytiml._layers.conv import Conv, ConvTranspose
from pytiml._layers.linear import Linear
from pytiml._layers.pool import GlobalAvgPool, MaxPool, MaxUnpool

HEAD = "head"
IMAGENET_CLASSES = 1000
SPEECH_RATE = 16_000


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


def _unit(name: str, channels: int, kernel: int, stride: int = 1, groups: int = 1) -> list[Layer]:
    """A convolution and its batch norm. `name` has a {} where "conv" or "bn" goes."""
    from pytiml._layers.norm import BatchNorm  # here, to keep start-up short

    return [
        Conv(channels, kernel, stride, kernel // 2, groups=groups, bias=False, name=name.format("conv")),
        BatchNorm(name=name.format("bn")),
    ]


def mobilenet_v2(classes: int) -> list[Layer]:
    from pytiml._layers.merge import Add  # here, to keep start-up short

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


def autoencoder(channels: int) -> list[Layer]:
    from pytiml._layers.resize import Upsample  # here, to keep start-up short

    layers: list[Layer] = []
    for number, width in enumerate((16, 32, 64, 64), 1):
        layers += [*_unit(f"down{number}_{{}}", width, 3, 2), ReLU(name=f"down{number}")]
    layers.append(Conv(16, 1, name="code"))
    for number, width in ((3, 64), (2, 32), (1, 16)):
        layers += [Upsample(like=f"down{number}"), *_unit(f"up{number}_{{}}", width, 3), ReLU()]
    return [*layers, Upsample(like="input", mode="bilinear"), Conv(channels, 3, padding=1, name=HEAD)]


def _for_signals(name: str, classes: int, *length_and_rate: int) -> list[Layer]:
    from . import signals  # here, to keep start-up short

    layers: list[Layer] = getattr(signals, name)(classes, *length_and_rate)
    return layers


def _from_timm(name: str, classes: int) -> list[Layer]:
    from .families import design_of, layers_of  # here, to keep start-up short

    return layers_of(design_of(name), classes)


class Architecture(NamedTuple):
    layers: Callable[..., list[Layer]]  # for a number of classes, and for signals, a length and a rate
    input_shape: tuple[int, ...]
    classes: int
    timm_name: str | None = None
    hub_weights: str | None = None  # the usual ones


def from_timm(name: str, tag: str | None = None) -> Architecture:
    weights = tag and f"timm/{name}.{tag}"
    return Architecture(partial(_from_timm, name), (3, 224, 224), IMAGENET_CLASSES, name, weights)


ARCHITECTURES = {
    "lenet": Architecture(lenet, (1, 28, 28), 10),
    "segnet": Architecture(segnet, (3, 128, 128), 11),
    "autoencoder": Architecture(autoencoder, (3, 128, 128), 3),
    "fcn": Architecture(partial(_for_signals, "fcn"), (1, 128), 2),
    "ds_cnn": Architecture(partial(_for_signals, "ds_cnn"), (1, SPEECH_RATE), 12),
    "resnet18": from_timm("resnet18", "a1_in1k"),
    "resnet34": from_timm("resnet34", "a1_in1k"),
    "resnet50": from_timm("resnet50", "a1_in1k"),
    "resnet101": from_timm("resnet101", "a1h_in1k"),
    "mobilenet_v2": Architecture(mobilenet_v2, (3, 224, 224), IMAGENET_CLASSES),
    "mobilenet_v3_small": from_timm("mobilenetv3_small_100", "lamb_in1k"),
    "mobilenet_v3_large": from_timm("mobilenetv3_large_100", "ra_in1k"),
    "efficientnet_b0": from_timm("efficientnet_b0", "ra_in1k"),
    "convnext_atto": from_timm("convnext_atto", "d2_in1k"),
    "convnext_tiny": from_timm("convnext_tiny", "in12k_ft_in1k"),
}
