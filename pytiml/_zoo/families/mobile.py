"""MobileNet, EfficientNet and their relatives, which are all stages of the same few kinds of block."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from pytiml._layers.activation import Sigmoid, SiLU
from pytiml._layers.merge import Add
from pytiml._layers.norm import BatchNorm
from pytiml._layers.pool import GlobalAvgPool

from .draft import Activation, Draft, rounded

Kind = Literal["plain", "separable", "inverted", "fused"]
FIRST_CONVOLUTION = {"plain": "conv", "separable": "conv_dw", "inverted": "conv_pw", "fused": "conv_exp"}


class Block(NamedTuple):
    kind: Kind
    kernel: int
    stride: int  # which only the first of a stage takes
    channels: int
    expansion: float = 1
    se: bool = False
    activation: Activation | None = None  # in place of the network's
    skip: bool = True  # where the shapes allow it
    activates_output: bool = False  # of a separable one
    expands_from: int = 0  # channels, in place of its input's


class Mobile(NamedTuple):
    stages: Sequence[Sequence[Block]]
    stem: int = 32
    features: int = 1280  # of the last convolution; 0 if there is none
    activation: Activation = SiLU
    pools_first: bool = False  # the last convolution comes after the pool, and has no batch norm
    features_bias: bool = True  # if it does
    se_activation: Activation | None = None  # in place of the block's
    se_gate: Activation = Sigmoid
    se_of_expanded: bool = False  # SE has a quarter of the expanded channels, and not of the block's input
    se_rounded: bool = False
    eps: float = 1e-5
    same: bool = False  # TensorFlow's padding

    def write(self, draft: Draft) -> None:
        self._unit(draft, "conv_stem", 1, self.activation, self.stem, 3, 2)
        for stage, blocks in enumerate(self.stages):
            first = f"blocks_{stage}_{{}}_{FIRST_CONVOLUTION[blocks[0].kind]}"
            for index in range(draft.depth(first, len(blocks))):
                block = blocks[min(index, len(blocks) - 1)]
                self._block(draft, f"blocks_{stage}_{index}", block._replace(stride=1) if index else block)
        if self.pools_first:
            draft.add(GlobalAvgPool(name="global_pool"))
            draft.conv("conv_head", self.features, bias=self.features_bias)
            draft.add(self.activation(name="act2"))
            return
        if self.features:
            self._unit(draft, "conv_head", 2, self.activation, self.features)
        draft.add(GlobalAvgPool(name="global_pool"))

    def _unit(
        self,
        draft: Draft,
        conv: str,
        number: int,
        activation: Activation | None,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        block: str = "",
    ) -> None:
        """A convolution, its batch norm and perhaps an activation."""
        groups = draft.channels if conv == "conv_dw" else 1
        draft.conv(block + conv, channels, kernel, stride, groups=groups, same=self.same)
        draft.add(BatchNorm(self.eps, name=f"{block}bn{number}"))
        if activation:
            draft.add(activation(name=f"{block}act{number}"))

    def _block(self, draft: Draft, name: str, block: Block) -> None:
        trunk, inputs, activation = draft.last, draft.channels, block.activation or self.activation
        wide, window = rounded((block.expands_from or inputs) * block.expansion), (block.kernel, block.stride)
        unit = partial(self._unit, draft, block=f"{name}_")
        match block.kind:
            case "plain":
                unit("conv", 1, activation, block.channels, *window)
            case "separable":
                unit("conv_dw", 1, activation, inputs, *window)
                self._excite(draft, name, block, activation)
                unit("conv_pw", 2, activation if block.activates_output else None, block.channels)
            case "inverted":
                unit("conv_pw", 1, activation, wide)
                unit("conv_dw", 2, activation, draft.channels, *window)
                self._excite(draft, name, block, activation)
                unit("conv_pwl", 3, None, block.channels)
            case "fused":
                unit("conv_exp", 1, activation, wide, *window)
                unit("conv_pwl", 2, None, block.channels)
        if block.skip and block.stride == 1 and draft.channels == inputs:
            draft.add(Add(inputs=[draft.last, trunk], name=name))

    def _excite(self, draft: Draft, name: str, block: Block, activation: Activation) -> None:
        if block.se:
            share = draft.channels * (0.25 if self.se_of_expanded else 0.25 / block.expansion)
            hidden, parts = rounded(share) if self.se_rounded else round(share), ("conv_reduce", "conv_expand")
            draft.excite(f"{name}_se", parts, hidden, self.se_activation or activation, self.se_gate)
