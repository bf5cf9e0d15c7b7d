"""ConvNeXt, V1 and V2. The maps stay channels-first, and timm's linear layers are 1×1 convolutions.

The extended layers are imported where they are used, so that a ResNet does not wait for them.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from pytiml._layers.activation import Clip, SiLU
from pytiml._layers.base import Layer
from pytiml._layers.linear import Linear
from pytiml._layers.merge import Add, Mul
from pytiml._layers.norm import Normalize
from pytiml._layers.pool import GlobalAvgPool

from .draft import Activation, Draft, rounded


def _gelu(**arguments: Any) -> Layer:
    from pytiml._layers.extended.curves import GELU

    return GELU(**arguments)


TANH_GELU = partial(_gelu, approximate="tanh")
GELUS: dict[str, Activation] = {"gelu": _gelu, "gelu_tanh": TANH_GELU}


class ConvNeXt(NamedTuple):
    # What tensors show.
    depths: Sequence[int]
    widths: Sequence[int]
    kernels: Sequence[int] = (7,) * 4
    stem: int = 0  # the channels between two 3×3 convolutions, in place of the 4×4 one
    grn: bool = False  # V2's, in place of a scale per channel
    norms_first: bool = False  # the last norm comes before the pool
    hidden: int = 0  # features of a layer before the head

    # What they do not.
    activation: Activation = _gelu
    eps: float = 1e-6

    def write(self, draft: Draft) -> None:
        if draft.has("stem_2", self.stem > 0):
            draft.conv("stem_0", self.stem or self.widths[0], 3, 2, bias=True)
            draft.conv("stem_1", self.widths[0], 3, 2, bias=True)
            draft.add(self._norm("stem_2"))
        else:
            draft.conv("stem_0", self.widths[0], 4, 4, bias=True, padding=0)
            draft.add(self._norm("stem_1"))
        for stage, (depth, width, kernel) in enumerate(zip(self.depths, self.widths, self.kernels, strict=True)):
            if stage:
                draft.add(self._norm(f"stages_{stage}_downsample_0"))
                draft.conv(f"stages_{stage}_downsample_1", width, 2, 2, bias=True, padding=0)
            for index in range(draft.depth(f"stages_{stage}_blocks_{{}}_conv_dw", depth)):
                self._block(draft, f"stages_{stage}_blocks_{index}", kernel)
        if draft.has("norm_pre", self.norms_first):
            draft.add(self._norm("norm_pre"), GlobalAvgPool(name="global_pool"))
        else:
            draft.add(GlobalAvgPool(name="global_pool"), self._norm("head_norm"))
        if draft.has(hidden := "head_pre_logits_fc", self.hidden > 0):
            draft.add(Linear(draft.size(hidden, 0, self.hidden or 1), name=hidden), _gelu(name="head_pre_logits_act"))

    def _norm(self, name: str) -> Layer:
        from pytiml._layers.extended.standardizing import LayerNorm

        return LayerNorm(1, self.eps, name=name)

    def _block(self, draft: Draft, block: str, kernel: int) -> None:
        from pytiml._layers.extended.arithmetic import Scale

        trunk, channels, depthwise = draft.last, draft.channels, f"{block}_conv_dw"
        draft.conv(depthwise, channels, draft.size(depthwise, 2, kernel), groups=channels, bias=True)
        draft.add(self._norm(f"{block}_norm"))
        draft.conv(f"{block}_mlp_fc1", 4 * channels, bias=True)
        draft.add(self.activation(name=f"{block}_mlp_act"))
        if draft.has(f"{block}_mlp_grn", self.grn):
            draft.add(*_global_response_norm(f"{block}_mlp_grn", draft.last))
        draft.conv(f"{block}_mlp_fc2", channels, bias=True)
        if draft.has(f"{block}_gamma", not self.grn):
            draft.add(Scale(1e-6, name=f"{block}_gamma"))
        draft.add(Add(inputs=[draft.last, trunk], name=block))


def _global_response_norm(name: str, x: str) -> list[Layer]:
    """Adds to each channel a multiple of itself, by how its length compares with the mean of all channels'."""
    from pytiml._layers.extended.arithmetic import Div, Scale
    from pytiml._layers.extended.curves import Sqrt
    from pytiml._layers.extended.reduction import ReduceMean, ReduceSum

    return [
        Mul(inputs=[x, x], name=f"{name}_square"),
        ReduceSum((2, 3), name=f"{name}_sum"),
        Clip(1e-30, None, name=f"{name}_floor"),  # a channel of zeros would give the root an infinite slope
        Sqrt(name=f"{name}_length"),
        ReduceMean(1, name=f"{name}_mean"),
        Normalize(-1e-6, name=f"{name}_divisor"),
        Div(inputs=[f"{name}_length", f"{name}_divisor"], name=f"{name}_ratio"),
        Mul(inputs=[x, f"{name}_ratio"], name=f"{name}_product"),
        Scale(0, bias=True, name=name),
        Add(inputs=[name, x], name=f"{name}_add"),
    ]


def _doubling(width: int, *depths: int) -> ConvNeXt:
    return ConvNeXt(depths, [width << stage for stage in range(4)])


SIZES = {
    "atto": _doubling(40, 2, 2, 6, 2),
    "femto": _doubling(48, 2, 2, 6, 2),
    "pico": _doubling(64, 2, 2, 6, 2),
    "nano": _doubling(80, 2, 2, 8, 2),
    "tiny": _doubling(96, 3, 3, 9, 3),
    "small": _doubling(96, 3, 3, 27, 3),
    "base": _doubling(128, 3, 3, 27, 3),
    "large": _doubling(192, 3, 3, 27, 3),
}
CONVNEXTS = {
    **{f"convnext_{size}": design for size, design in SIZES.items()},
    **{
        f"convnext_{size}_ols": SIZES[size]._replace(stem=rounded(SIZES[size].widths[0] // 2))
        for size in ("atto", "femto", "pico")
    },
    "convnext_nano_ols": SIZES["nano"]._replace(stem=80),
    "convnext_tiny_hnf": SIZES["tiny"]._replace(norms_first=True),
    "convnext_large_mlp": SIZES["large"]._replace(hidden=1536),
    "convnext_xlarge": _doubling(256, 3, 3, 27, 3),
    "convnext_xxlarge": _doubling(384, 3, 4, 30, 3)._replace(eps=1e-5),
    **{f"convnextv2_{size}": design._replace(grn=True) for size, design in SIZES.items()},
    "convnextv2_huge": _doubling(352, 3, 3, 27, 3)._replace(grn=True),
    "test_convnext": ConvNeXt((1, 2, 4, 2), (24, 32, 48, 64), activation=TANH_GELU, eps=1e-5),
    "test_convnext2": ConvNeXt((1, 1, 1, 1), (32, 64, 96, 128), activation=TANH_GELU, eps=1e-5),
    "test_convnext3": ConvNeXt((1, 1, 1, 1), (32, 64, 96, 128), (7, 5, 5, 3), activation=SiLU, eps=1e-5),
}
