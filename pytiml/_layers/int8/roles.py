"""Which layers have a way to compute in int8, and of what kind."""

from enum import Enum
from typing import Any

from pytiml._layers.base import Node


class Role(Enum):
    """The values list the kinds of layers, by name, so that those which a network lacks stay unimported."""

    PRODUCT = "Conv ConvTranspose Linear"  # with int8 weights
    MOVE = (  # each value that it gives is one of its input's, or a constant
        "Identity Dropout Flatten Reshape Transpose Expand ChannelShuffle PixelShuffle PixelUnshuffle Slice Split Crop "
        "Concat MaxPool GlobalMaxPool AdaptiveMaxPool MaxUnpool Pad"
    )
    AVERAGE = "AvgPool GlobalAvgPool AdaptiveAvgPool Upsample Resize"
    CLAMP = "ReLU ReLU6 Clip"
    CURVE = (  # any function of one value, which on bytes is a table
        "LeakyReLU Sigmoid Tanh SiLU HardSigmoid HardSwish GELU ELU Mish Softplus Abs Exp Log Sqrt Erf Sin Cos Pow"
    )
    AFFINE = "Normalize Scale"
    ARITHMETIC = "Add Sub Mul"


_ROLES = {kind: role for role in Role for kind in role.value.split()}


def role_of(node: Node) -> Role | None:
    """None for a layer that runs in float."""
    layer: Any = node.layer
    kind = type(layer).__name__ if type(layer).__module__ == "pytiml" else ""
    match kind:
        case "Upsample" | "Resize" if layer.mode == "nearest":
            return Role.MOVE
        case "Normalize" if layer._is_elementwise:
            return Role.CURVE
        case "Pow" if layer.exponent is None:
            return None
    return _ROLES.get(kind)


def computes_in_int8(node: Node) -> bool:
    """As against a layer that runs in float, and at most has its result rounded."""
    int8 = node.layer.int8
    return bool(int8 and (int8.input or role_of(node) not in (None, Role.PRODUCT)))
