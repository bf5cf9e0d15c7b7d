"""ResNet, with its deep stems and pooled shortcuts, ResNeXt, and both with SE or ECA."""

import math
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from pytiml._layers.activation import ReLU, Sigmoid
from pytiml._layers.conv import Conv
from pytiml._layers.merge import Add, Mul
from pytiml._layers.norm import BatchNorm
from pytiml._layers.pool import AvgPool, GlobalAvgPool, MaxPool

from .draft import Activation, Draft, rounded


class ResNet(NamedTuple):
    # What tensors show.
    depths: Sequence[int] = (2, 2, 2, 2)
    bottlenecks: Sequence[bool] = (False,) * 4
    planes: Sequence[int] = (64, 128, 256, 512)
    groups: int = 1
    group_width: int = 64  # in the first stage
    stem: Sequence[int] = ()  # the channels of three 3×3 convolutions, in place of the 7×7 one
    convolves_for_pool: bool = False
    pools_shortcut: bool = False
    se_ratio: float = 0
    eca: bool = False
    first_divisor: int = 1  # of the channels of a block's first convolution
    shortcut_kernel: int = 1  # where it has a stride

    # What they do not.
    activation: Activation = ReLU  # of the stem, and after each sum
    inner_activation: Activation = ReLU  # within a block
    strides_first_stage: bool = False
    strides_first_unit: bool = False  # of a bottleneck, in place of its 3×3 one
    antialiased: bool = False  # average pools take the place of strides

    def write(self, draft: Draft) -> None:
        self._stem(draft)
        for stage, depth in enumerate(self.depths):
            for index in range(draft.depth(f"layer{stage + 1}_{{}}_conv1", depth)):
                strides = not index and (stage > 0 or self.strides_first_stage)
                self._block(draft, f"layer{stage + 1}_{index}", stage, 2 if strides else 1)
        draft.add(GlobalAvgPool())

    def _stem(self, draft: Draft) -> None:
        if draft.has("conv1_0", bool(self.stem)):
            for number, channels in zip((0, 3, 6), self.stem or (32, 32, 64), strict=True):
                draft.conv(f"conv1_{number}", channels, 3, 1 if number else 2)
                if number < 6:
                    draft.add(BatchNorm(name=f"conv1_{number + 1}"), self.activation())
        else:
            draft.conv("conv1", 64, 7, 2)
        draft.add(BatchNorm(name="bn1"), self.activation())
        if draft.has("maxpool_0", self.convolves_for_pool) and not self.antialiased:
            draft.conv("maxpool_0", draft.channels, 3, 2)
            draft.add(BatchNorm(name="maxpool_1"), self.activation(name="stem"))
        else:
            draft.add(AvgPool(2, name="stem") if self.antialiased else MaxPool(3, 2, 1, name="stem"))

    def _block(self, draft: Draft, block: str, stage: int, stride: int) -> None:
        trunk, inputs, planes = draft.last, draft.channels, self.planes[stage]
        if draft.has(f"{block}_conv3", self.bottlenecks[stage]):
            width = planes * self.group_width // 64 * self.groups
            units = [(width // self.first_divisor, 1), (width, 3), (4 * planes, 1)]
            strided = 1 if self.strides_first_unit else 2
        else:
            units, strided = [(planes // self.first_divisor, 3), (planes, 3)], 1
        for number, (channels, kernel) in enumerate(units, 1):
            conv, step, groups = f"{block}_conv{number}", stride if number == strided else 1, 1
            if number == 2 and len(units) == 3:
                groups = max(draft.channels // draft.size(conv, 1, max(draft.channels // self.groups, 1)), 1)
            draft.conv(conv, channels, kernel, 1 if self.antialiased else step, groups=groups)
            draft.add(BatchNorm(name=f"{block}_bn{number}"))
            if number < len(units):
                draft.add(self.inner_activation(name=f"{block}_relu{number}"))
            if self.antialiased and step > 1:
                draft.add(AvgPool(step, name=f"{block}_aa"))
        self._attention(draft, f"{block}_se")
        body = draft.last
        if self._shortcut(draft, block, trunk, stride, stride > 1 or inputs != draft.channels):
            trunk = draft.last
        draft.add(Add(inputs=[body, trunk], name=f"{block}_add"), self.activation(name=block))

    def _shortcut(self, draft: Draft, block: str, trunk: str, stride: int, needed: bool) -> bool:
        """Says whether the block has one with layers."""
        pooled, plain = f"{block}_downsample", f"{block}_shortcut"
        if draft.has(f"{pooled}_2", needed and self.pools_shortcut):
            if stride > 1:
                draft.add(AvgPool(2, ceil_mode=True, count_include_pad=False, name=f"{pooled}_0", inputs=trunk))
            draft.conv(f"{pooled}_1", draft.channels, inputs=None if stride > 1 else trunk)
            draft.add(BatchNorm(name=f"{pooled}_2"))
        elif needed or draft.has(f"{plain}_conv", False):
            kernel = draft.size(f"{plain}_conv", 2, self.shortcut_kernel if stride > 1 else 1)
            draft.conv(f"{plain}_conv", draft.channels, kernel, stride, inputs=trunk)
            draft.add(BatchNorm(name=f"{plain}_bn"))
        else:
            return False
        return True

    def _attention(self, draft: Draft, name: str) -> None:
        if draft.has(f"{name}_fc1", self.se_ratio > 0):
            draft.excite(name, ("fc1", "fc2"), rounded(draft.channels * self.se_ratio, 0), ReLU, Sigmoid)
        elif draft.has(f"{name}_conv", self.eca):
            _eca(draft, name)


def _eca(draft: Draft, name: str) -> None:
    """Efficient channel attention: the gate is a convolution along the channels' means."""
    from pytiml._layers.extended.rearranging import Reshape  # here, to keep start-up short

    source, kernel = draft.last, draft.size(f"{name}_conv", 2, max(int((math.log2(draft.channels) + 1) / 2) | 1, 3))
    draft.add(
        GlobalAvgPool(name=f"{name}_pool"),
        Reshape((1, -1), name=f"{name}_row"),
        Conv(1, kernel, padding=kernel // 2, bias=False, name=f"{name}_conv"),
        Reshape((-1, 1, 1), name=f"{name}_column"),
        Sigmoid(name=f"{name}_gate"),
        Mul(inputs=[source, f"{name}_gate"], name=name),
    )


NAMES = """
    resnet10t resnet14t resnet18 resnet18d resnet26 resnet26d resnet26t resnet34 resnet34d
    resnet50 resnet50c resnet50d resnet50s resnet50t resnet101 resnet101c resnet101d resnet101s
    resnet152 resnet152c resnet152d resnet152s resnet200 resnet200d
    resnetaa34d resnetaa50 resnetaa50d resnetaa101d seresnetaa50d seresnextaa101d_32x8d
    resnext50_32x4d resnext50d_32x4d resnext101_32x4d resnext101_32x8d resnext101_32x16d resnext101_32x32d
    resnext101_64x4d
    seresnet18 seresnet34 seresnet50 seresnet50t seresnet101 seresnet152 seresnet152d seresnet200d seresnet269d
    seresnext26d_32x4d seresnext26t_32x4d seresnext50_32x4d seresnext101_32x4d seresnext101_32x8d
    seresnext101d_32x8d seresnext101_64x4d
    ecaresnet26t ecaresnet50d ecaresnet50t ecaresnet101d ecaresnet200d ecaresnet269d
    ecaresnext26t_32x4d ecaresnext50t_32x4d
"""
SPELLING = r"(se|eca)?resnex?t(aa)?(\d+)([cdst]?)(?:_(\d+)x(\d+)d)?"
DEPTHS = {
    10: (1, 1, 1, 1),
    14: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    26: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    269: (3, 30, 48, 8),
}
RS_DEPTHS = {
    **{number: DEPTHS[number] for number in (50, 101, 152, 200)},
    270: (4, 29, 53, 4),
    350: (4, 36, 72, 4),
    420: (4, 44, 87, 4),
}
STEMS = {"": (), "c": (32, 32, 64), "d": (32, 32, 64), "s": (64, 64, 128), "t": (24, 32, 64)}


def _spelled(name: str) -> ResNet:
    found = re.fullmatch(SPELLING, name)
    assert found
    attention, antialiased, layers, letter, groups, group_width = found.groups()
    return ResNet(
        DEPTHS[int(layers)],
        (int(layers) not in (10, 18, 34),) * 4,
        groups=int(groups or 1),
        group_width=int(group_width or 64),
        stem=STEMS[letter],
        pools_shortcut=letter in ("d", "t"),
        se_ratio=1 / 16 if attention == "se" else 0,
        eca=attention == "eca",
        antialiased=bool(antialiased),
    )


@cache
def resnet_designs() -> dict[str, ResNet]:
    rescaled = _spelled("resnet50d")._replace(convolves_for_pool=True, se_ratio=1 / 4)
    return {
        **{name: _spelled(name) for name in NAMES.split()},
        **{f"wide_resnet{number}_2": _spelled(f"resnet{number}")._replace(group_width=128) for number in (50, 101)},
        **{f"resnetrs{number}": rescaled._replace(depths=depths) for number, depths in RS_DEPTHS.items()},
        "seresnextaa201d_32x8d": _spelled("seresnextaa101d_32x8d")._replace(depths=(3, 24, 36, 4), stem=STEMS["s"]),
        "ecaresnetlight": _spelled("ecaresnet50d")._replace(depths=(1, 1, 11, 3), stem=()),
        "senet154": _spelled("seresnext152s_64x4d")._replace(first_divisor=2, shortcut_kernel=3),
        "test_resnet": ResNet(
            DEPTHS[10], (False, False, True, False), (32, 48, 48, 96), stem=(16, 16, 32), pools_shortcut=True
        ),
    }
