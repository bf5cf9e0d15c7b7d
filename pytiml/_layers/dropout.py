"""Dropout."""

import zlib

from pytiml._base import checks
from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.storage import MapState
from pytiml._ir.views import View, as_map

from .base import AnyOrder, Node


class Dropout(AnyOrder):
    """While it trains, zeroes each value with the chance `p` and scales the rest by 1 / (1 - p)."""

    p: float = 0.5

    _checks = {"p": checks.fraction}

    def _flops(self, node: Node) -> int:
        return 0

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        def drop(values: Map, mask: Buffer | None = None) -> Map:
            layer = zlib.crc32(builder.name.encode())
            return builder.compute("Dropout", values, may_write={"kept": mask}, overwrites=("x",), p=p, layer=layer)

        p = self.p if builder.training else 0
        if self.int8 or not (p or builder.inspects):
            return inputs[0]
        x = as_map(builder, inputs[0])  # so that a mask does not depend on the order of storage
        y = drop(x, builder.own("mask", MapState(x.shape, dtype="u1")) if builder.inspects else None)
        if not p and x.buffer is not inputs[0].map.buffer:
            return inputs[0]  # as at other levels, since another order would change how later sums round
        builder.on_backward(y, x, drop)
        return View.of(y)
