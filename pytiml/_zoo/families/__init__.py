"""The families of timm that pytiml builds, with layers named after timm's tensors.

A *design* is what one of timm's names stands for. It writes its layers to a `Draft`, where a file's tensors may
overrule its widths and depths.
"""

import re
from collections.abc import Iterator, Mapping

from pytiml._layers.base import Layer
from pytiml._layers.linear import Linear

from ..architectures import HEAD
from .convnext import CONVNEXTS, ConvNeXt
from .draft import Draft, Shapes
from .mobile import Mobile
from .resnet import ResNet, resnet_designs

Design = ResNet | Mobile | ConvNeXt

# Before timm had tags such as ".tv_in1k", a name also said how the weights were trained.
OLD_SPELLINGS = (
    (r"\..*", ""),
    (r"^(tv|ssl|swsl|gluon|ig)_", ""),
    (r"_v1(?:b|([cds]))$", r"\1"),
    (r"(?<=^efficientnet_b[23])a$", ""),
    (r"(_384)?(_ap|_ns|_ns_475|_miil)?(_in2[12](k|ft1k))?$", ""),
)
# Only their tensors have the widths of these, so they are no designs of their own.
PRUNED = {
    **{f"{name}_pruned": name for name in ("ecaresnet50d", "ecaresnet101d", "efficientnet_es", "efficientnet_el")},
    **{f"efficientnet_b{number}_pruned": f"tf_efficientnet_b{number}" for number in (1, 2, 3)},
}


def _tables() -> Iterator[Mapping[str, Design]]:
    """The one that takes longest to work out comes last."""
    yield resnet_designs()
    yield CONVNEXTS
    from .mobile_designs import mobile_designs

    yield mobile_designs()


def names() -> list[str]:
    return sorted(name for table in _tables() for name in table)


def is_known(name: str) -> bool:
    return any(name in table for table in _tables())


def design_of(name: str) -> Design:
    return next(table[name] for table in _tables() if name in table)


def layers_of(design: Design, classes: int, tensors: Shapes | None = None) -> list[Layer]:
    draft = Draft(tensors)
    design.write(draft)
    return [*draft.layers, Linear(classes, name=HEAD)]


def evident(tensors: Shapes) -> Design | None:
    """The design of tensors that come without a name. Others are shared by networks that compute different things."""
    draft = Draft(tensors)
    if draft.has("conv1", False) and draft.has("layer4_0_bn1", False):
        return ResNet()
    widths = [draft.size(f"stages_{stage}_blocks_0_conv_dw", 0, 0) for stage in range(4)]
    released = (design for name, design in CONVNEXTS.items() if not name.startswith("test_"))
    return next((design for design in released if list(design.widths) == widths), None)


def plain_name(name: str) -> str:
    """As `names` spells it."""
    name = name.lower()
    for pattern, replacement in OLD_SPELLINGS:
        name = re.sub(pattern, replacement, name)
    return name
