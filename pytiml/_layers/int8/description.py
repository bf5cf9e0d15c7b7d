"""What makes a layer compute in int8."""

from typing import Any

import numpy as np

from pytiml._base import checks
from pytiml._base.description import Description
from pytiml._ir.grids import CODES, Grid
from pytiml._ir.params import Param
from pytiml._layers.base import Node
from pytiml._layers.linear import Linear

from .roles import Role, role_of
from .weights import Scales, int8_params

LEAST_SCALE, MOST_SCALE = 1e-30, 1e30  # so that a grid's values and the inverse of its scale are normal in float32


def _grid(value: Any) -> Grid:
    try:
        scale, zero_point = checks.several(lambda each: each, 2)(value)
        scale = checks.number("", lambda scale: LEAST_SCALE * 0.99 < scale < MOST_SCALE * 1.01)(scale)
        return Grid(float(np.float32(scale)), checks.integer(0, CODES - 1)(zero_point))
    except (ValueError, TypeError) as error:
        wording = f"a scale from {LEAST_SCALE:g} to {MOST_SCALE:g} and a zero point from 0 to {CODES - 1}"
        raise type(error)(wording) from None


class Int8(Description):
    """Given as a layer's `int8=`, it freezes the layer and has it compute in 8 bits. `quantize` chooses these.

    A grid is a pair (scale, zero point), on which the byte q stands for (q - zero point) * scale. The layer's result
    is rounded to the grid `output`, and without one stays in float. A Conv, ConvTranspose or Linear with an `input`
    grid rounds what it reads to that. Its `weight` is then int8, with a `weight_scale` for each output channel.
    A convolution that is `equalized` first multiplies each input channel by its `input_gain`.
    """

    input: Grid | None = None
    output: Grid | None = None
    equalized: bool = False

    _checks = {"input": checks.optional(_grid), "output": checks.optional(_grid), "equalized": checks.flag}

    def _params(self, node: Node, in_float: dict[str, Param]) -> dict[str, Param]:
        if self.equalized and (not self.input or isinstance(node.layer, Linear)):
            raise ValueError("int8: only a Conv or a ConvTranspose with an input grid can be equalized")
        if not self.input:
            return in_float
        if role_of(node) is not Role.PRODUCT:
            raise ValueError("int8: only a Conv, a ConvTranspose or a Linear has an input grid")
        gains = {"input_gain": Scales((node.x.channels,), ("constant", 1), False)} if self.equalized else {}
        return in_float | int8_params(node, in_float["weight"].shape) | gains
