"""What convolutions and Linear share: how their parameters start, adding a bias, and summing its gradient."""

import math
from collections.abc import Callable

from pytiml._base.shape import Shape
from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder, rows_of
from pytiml._ir.params import Start
from pytiml._ir.program import Op, PartialSums, PartialSumsOp, Parts

SUM_ROWS = 128  # per partial sum, at least: fewer would make the partial sums nearly as large as the map
# What a part holds for each channel, as `PartialSums` in partial_sums.pxi lists them.
MOMENT_FIGURES, SUM_FIGURES = 4, 2


def weight_start(init: str, fan_in: int) -> Start:
    return ("normal", math.sqrt(2 / fan_in)) if init == "he" else ("uniform", 1 / math.sqrt(fan_in))


def bias_start(init: str, fan_in: int) -> Start:
    return ("constant", 0) if init == "he" else weight_start(init, fan_in)


def add_bias(builder: OpBuilder, x: Map, unshared: bool = False) -> Map:
    if unshared:  # as one long pixel, whose every channel has its own bias
        return builder.reshape(add_bias(builder, builder.reshape(x, Shape(x.shape.size))), x.shape)

    def derive(dy: Map) -> Map:
        add_bias_gradient(builder, dy)
        return dy

    y = builder.pointwise(x, bias=builder.param("bias"))
    builder.on_backward(y, x, derive)
    return y


def add_bias_gradient(builder: OpBuilder, dy: Map, name: str = "bias") -> None:
    """Adds each channel's sum of the delta to that parameter's gradient, if it trains."""
    if gradient := builder.gradient(name):
        sums, parts = take_sums(builder, dy)
        builder.emit(Op("AffineGradient", sums, parts=parts, writes={"of_bias": gradient, "of_weight": None}))


def scale_and_shift(builder: OpBuilder, x: Map) -> Map:
    """Times the layer's weight, plus its bias if it has one. Both have a value per channel."""

    def derive(dy: Map) -> Map:
        gradients = {"of_weight": builder.gradient("weight"), "of_bias": builder.gradient("bias")}
        if any(gradients.values()):
            sums, parts = take_sums(builder, dy, x.buffer)
            builder.emit(Op("AffineGradient", sums, parts=parts, writes=gradients))
        return builder.pointwise(dy, scale=weight)

    weight = builder.param("weight")
    y = builder.pointwise(x, scale=weight, shift=builder.param("bias") if "bias" in builder.keys else None)
    builder.on_backward(y, x, derive)
    return y


def take_moments(builder: OpBuilder, x: Map) -> tuple[Buffer, Parts]:
    """Partial sums for each channel's mean and variance, and how they are cut. See partial_sums.pxi."""
    return _take(builder, x, MOMENT_FIGURES, lambda buffer: PartialSums(moments=buffer))


def take_sums(
    builder: OpBuilder, x: Map, partner: Buffer | None = None, offset: Buffer | None = None
) -> tuple[Buffer, Parts]:
    """The same for the sums of x, and of x * (partner + offset)."""
    return _take(builder, x, SUM_FIGURES, lambda buffer: PartialSums(sums=buffer, partner=partner, offset=offset))


def _take(builder: OpBuilder, x: Map, figures: int, into: Callable[[Buffer], PartialSums]) -> tuple[Buffer, Parts]:
    rows = rows_of(x.shape, SUM_ROWS)
    buffer = builder.buffer(rows.parts.count(builder.batch) * figures * x.shape.channels)
    sums = into(buffer)
    builder.emit(PartialSumsOp("TakePartialSums", x.buffer, rows=rows, partial_sums=sums, shape=x.shape, by_image=True))
    return buffer, rows.parts
