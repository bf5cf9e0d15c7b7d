"""The search for the nearest of many stored points."""

from typing import Any, NoReturn

from pytiml._base import checks
from pytiml._base.shape import Shape, ceil_div, even_share
from pytiml._ir.algebra import activated, extreme
from pytiml._ir.buffers import Activation, Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.params import Param, Weights
from pytiml._ir.program import Op, Rows
from pytiml._ir.views import View, as_map
from pytiml._layers.base import Layer, Node

BLOCK_VALUES = 1 << 16  # of a task's pixels, which stay in the second cache while the points stream past
TILE_HEIGHTS = 24  # a multiple of every tile's
SEGMENT_POINTS = 1024  # of a task


class NearestDistance(Layer):
    """Gives the Euclidean distance from each pixel's channels to the nearest of `count` points, as one channel.

    Its parameter `points` has the shape (count, channels). It is set with `set_params`, and passes no gradient.
    """

    count: int

    _checks = {"count": checks.size}

    def _shape(self, node: Node) -> Shape:
        return node.x._replace(channels=1)

    def _params(self, node: Node) -> dict[str, Param]:
        return {"points": Weights((self.count, node.x.channels), ("constant", 0), trainable=False)}

    def _flops(self, node: Node) -> int:
        return 2 * self.count * node.x.size

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        def refuse(_: Map) -> NoReturn:
            raise ValueError(f"{node.name} passes no gradient, so it and the layers before it need Level.INFER")

        build, depth = builder.build, x.shape.channels
        panel, pitch = build.panel_for(self.count), build.whole_vectors(depth)
        segment = panel * even_share(ceil_div(self.count, panel), ceil_div(SEGMENT_POINTS, panel))
        rows = min(max(BLOCK_VALUES // pitch // TILE_HEIGHTS, 1), 8) * TILE_HEIGHTS
        squares = builder.exact_map(x.shape._replace(channels=ceil_div(self.count, segment)))
        op = Op("Nearest", x.buffer, y=squares.buffer, rows=Rows(x.shape.pixels, depth, rows))
        op.reads = {"points": builder.param("points")}
        op.settings = {"count": self.count, "panel": panel, "segment": segment}
        floats, offsets = rows * (pitch + panel + build.lanes) + panel, depth + 2 * rows
        op.scratch_bytes = floats * build.dtype.itemsize + offsets * 8
        builder.emit(op)
        builder.on_backward(squares, x, refuse)
        least = extreme(builder, "MINIMUM", View.of(squares), [0])
        return as_map(builder, activated(builder, least, Activation("POWER", 0.5)))
