"""What convolutions and Linear share: how their parameters start, and adding a bias."""

import math

from pytiml._base.shape import Shape
from pytiml._ir.params import Start
from pytiml._ir.program import Buffer, Map
from pytiml._ir.site import Operands, Site, row_tasks

SUM_ROWS = 128  # per partial sum, at least: fewer would make the partial sums nearly as large as the map
TALLY_ROWS = {"moments": 4, "sums": 2}


def weight_start(init: str, fan_in: int) -> Start:
    return ("normal", math.sqrt(2 / fan_in)) if init == "he" else ("uniform", 1 / math.sqrt(fan_in))


def bias_start(init: str, fan_in: int) -> Start:
    return ("constant", 0) if init == "he" else weight_start(init, fan_in)


def add_bias(site: Site, x: Map, unshared: bool = False) -> Map:
    if unshared:  # as one long pixel, whose every channel has its own bias
        return site.reshape(add_bias(site, site.reshape(x, Shape(x.shape.size))), x.shape)

    def derive(dy: Map) -> Map:
        if gradient := site.gradient("bias"):
            sums, tasks = tally(site, dy, "sums")
            site.emit("BiasGradient", {"sums": sums}, {"gradient": gradient}, **tasks)
        return dy

    y = site.pointwise(x, {"bias": site.param("bias")})
    site.on_backward(y, x, derive)
    return y


def tally(site: Site, x: Map, kind: str, operands: Operands | None = None) -> tuple[Buffer, dict[str, int]]:
    """The parts of one kind of `Tally` (see tally.pxi), and the settings for the kernel that reduces them."""
    tasks = row_tasks(x.shape, SUM_ROWS)
    parts = site.buffer(site.chunks(tasks) * TALLY_ROWS[kind] * x.shape.channels)
    site.emit("TakeTally", {"x": x, **(operands or {})}, {kind: parts}, **tasks)
    return parts, {**tasks, "chunk_parts": 1}
