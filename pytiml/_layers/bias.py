"""What convolutions and Linear share: how their parameters start, and adding a bias."""

import math

from pytiml._base.shape import Shape
from pytiml._ir.builder import OpBuilder, Operands, row_tasks
from pytiml._ir.params import Start
from pytiml._ir.program import Buffer, Map

SUM_ROWS = 128  # per partial sum, at least: fewer would make the partial sums nearly as large as the map
PART_ROWS = {"moments": 4, "sums": 2}


def weight_start(init: str, fan_in: int) -> Start:
    return ("normal", math.sqrt(2 / fan_in)) if init == "he" else ("uniform", 1 / math.sqrt(fan_in))


def bias_start(init: str, fan_in: int) -> Start:
    return ("constant", 0) if init == "he" else weight_start(init, fan_in)


def add_bias(builder: OpBuilder, x: Map, unshared: bool = False) -> Map:
    if unshared:  # as one long pixel, whose every channel has its own bias
        return builder.reshape(add_bias(builder, builder.reshape(x, Shape(x.shape.size))), x.shape)

    def derive(dy: Map) -> Map:
        if gradient := builder.gradient("bias"):
            sums, tasks = partial_sums(builder, dy, "sums")
            builder.emit("BiasGradient", {"sums": sums}, {"gradient": gradient}, **tasks)
        return dy

    y = builder.pointwise(x, {"bias": builder.param("bias")})
    builder.on_backward(y, x, derive)
    return y


def partial_sums(
    builder: OpBuilder, x: Map, kind: str, operands: Operands | None = None
) -> tuple[Buffer, dict[str, int]]:
    """One kind of partial sums (see partial_sums.pxi), and the settings for the kernel that reduces them."""
    tasks = row_tasks(x.shape, SUM_ROWS)
    parts = builder.buffer(builder.chunks(tasks) * PART_ROWS[kind] * x.shape.channels)
    builder.emit("TakePartialSums", {"x": x, **(operands or {})}, {kind: parts}, **tasks)
    return parts, {**tasks, "chunk_parts": 1}
