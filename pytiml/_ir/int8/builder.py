"""A builder whose steps give the same bits on every instruction set, and which reads and writes maps of codes.

Each step is an operation with a result in float, and rounding is a step of its own. Fusion then joins them.
"""

from collections.abc import Callable
from typing import Any

from pytiml._base.shape import Shape, ceil_div
from pytiml._ir.algebra import Operation, walk
from pytiml._ir.buffers import Activation, Buffer, Clamp, Map
from pytiml._ir.builder import TASK_SIZE, OpBuilder, rows_of
from pytiml._ir.grids import CODES, Grid
from pytiml._ir.program import UNCLAMPED, ClampMask, Op, Rows
from pytiml._ir.views import CODES_PER_FLOAT, View, arranged, common_order, stored_shape
from pytiml._machine.builds import Build

from .operations import Int8Op, Stages, StagesOp, TableOp
from .tables import SAME_CODES, Function, results, translation

AVERAGED_CHANNELS = 64  # per task, at least: a cache line


class Int8Builder(OpBuilder):
    """It has the methods of any builder, so most layers lower themselves with it. None of them has a gradient."""

    int8_build: Build
    output: Grid | None  # that the layer's result will be rounded to
    picks: bool  # whether each of the layer's taps has the weight 1

    @classmethod
    def of(cls, builder: OpBuilder, output: Grid | None = None, picks: bool = False) -> "Int8Builder":
        ours = object.__new__(cls)
        vars(ours).update(vars(builder), training=False, output=output, picks=picks, int8_build=builder.build.int8)
        return ours

    def on_backward(self, y: Map, x: Map | None, derive: Callable[[Map], Map | None]) -> None:
        pass

    def result(self, op: Int8Op, shape: Shape, grid: Grid | None = None) -> Map:
        """Emits the operation, with a new map as its y."""
        y = self.map(shape, grid=grid)
        op.y, op.shape = y.buffer, op.shape or shape
        self.emit(op)
        return y

    # Conversions

    def converted(self, x: View, grid: Grid | None) -> View:
        """Rounded to the grid, or without one, as floats. It stays in the order that it has."""
        if x.map.grid == grid:
            return x
        x = arranged(self, x, x.order) if x.map.shared else x
        if (key := (x.map.buffer, grid)) not in self.trace.copies:
            y = self._translated(x.map, grid) if grid and x.map.grid else self._staged(x.map, Stages(grid=grid))
            self.trace.copies[key] = y.buffer
        return x.over(Map(self.trace.copies[key], x.map.shape))

    def _translated(self, x: Map, grid: Grid, function: Function = UNCLAMPED) -> Map:
        assert x.grid
        table = translation(x.grid, grid, function)
        if grid == x.grid and table == SAME_CODES:
            return x
        op = TableOp("Translate", x.buffer, rows=_values_of(x.shape), overwrites=("x",), stages=Stages(table=table))
        return self.result(op, x.shape, grid)

    def _staged(self, x: Map, stages: Stages) -> Map:
        rows = rows_of(x.shape) if stages.scale or stages.shift else _values_of(x.shape)
        op = StagesOp("Int8Pointwise", x.buffer, rows=rows, overwrites=("x", "residual"), stages=stages)
        return self.result(op, x.shape, stages.grid)

    # Functions of each value

    def looked_up(self, x: Map, function: Function) -> Map:
        """For a map of codes."""
        if self.output:
            return self._translated(x, self.output, function)
        y, table = self.map(x.shape), self.table(CODES, self.build.dtype, results, function, x.grid)
        self.emit(Op("LookUp", x.buffer, y=y.buffer, rows=_values_of(x.shape), reads={"table": table}, shape=x.shape))
        return y

    def activate(self, x: Map, activation: Activation, slope_at: Map | None = None) -> Map:
        assert not slope_at  # int8 has no gradients
        if x.grid:
            return self.looked_up(x, activation)
        if activation.curve == "CLIP":
            return self.pointwise(x, clamp=Clamp(activation.low, activation.high))
        op = Int8Op("Int8Activate", x.buffer, rows=rows_of(x.shape), settings={"activation": activation})
        op.overwrites = ("x", "residual")
        return self.result(op, x.shape)

    def pointwise(
        self,
        x: Map,
        *,
        bias: Buffer | None = None,
        scale: Buffer | None = None,
        shift: Buffer | None = None,
        residual: Map | None = None,
        clamp: Clamp | None = None,
        clamp_mask: ClampMask | None = None,
    ) -> Map:
        if clamp and x.grid and self.output:
            return self.looked_up(x, clamp)
        return self._staged(x, Stages(scale, shift or bias, residual.buffer if residual else None, clamp))

    # Two operands

    def combined(self, operation: Operation, a: View, b: View) -> View:
        rank = max(len(a.dims), len(b.dims))
        a, b = a.with_rank(rank), b.with_rank(rank)
        dims, order = tuple(map(max, a.dims, b.dims)), common_order([a, b])
        # One that is repeated is converted once, and not at every use.
        a, b = (arranged(self, x if x.dims == dims else self.converted(x, None), order, may_share=True) for x in (a, b))
        shape, is_whole = stored_shape(dims, order), [x.dims == dims and not x.map.shared for x in (a, b)]
        if operation == "ADD" and all(is_whole):
            return View.dense(self.pointwise(Map(a.map.buffer, shape), residual=b.map), dims, order)
        loops, matrix = walk(self, a, b, order)
        op = Int8Op("Int8Combine", a.map.buffer, rows=rows_of(matrix, 1), reads={"other": b.map.buffer}, shape=matrix)
        op.settings = {"operation": operation, "loops": loops, "levels": len(loops)}
        op.overwrites = ("x", "residual") if is_whole[0] else ("residual",)
        return View.dense(self.result(op, shape), dims, order)

    # Taps

    def compute(self, kernel: str, x: Map | None, **arguments: Any) -> Map:
        """Takes the kernels that `gather` asks for."""
        assert x
        fill, arguments = arguments.pop("fill", 0), arguments | {"epilogue": False, "transform_width": 0}
        if self.picks and x.grid:
            arguments.pop("wide", None)
            if kernel == "Resample":
                arguments["may_write"] = {"winners": None}
            kernel = "UnpoolCodes" if kernel == "Unpool" else "MaxPoolCodes"
            return super().compute(kernel, x, fill=int(x.grid.codes(fill)), **arguments)
        shape, reads = arguments.pop("shape"), arguments.pop("reads")
        settings = {
            name: value for name, value in arguments.items() if name not in ("epilogue", "transform_width", "by_image")
        }
        op = Int8Op("Int8Resample", x.buffer, rows=rows_of(shape), reads=reads, settings=settings | {"fill": fill})
        return self.result(op, shape)

    def averaged(self, x: Map) -> Map:
        """Over all pixels of a map of codes."""
        assert x.grid
        pixels, channels = x.shape.pixels, x.shape.channels
        span = AVERAGED_CHANNELS * ceil_div(CODES_PER_FLOAT * TASK_SIZE, AVERAGED_CHANNELS * pixels)
        settings = {"pixels": pixels, "channels": channels, "span": span, "factor": x.grid.scale / pixels}
        return self.result(Int8Op("AverageCodes", x.buffer, settings=settings), x.shape._replace(rows=1, cols=1))


def _values_of(shape: Shape) -> Rows:
    """The tasks of a pass that treats all values alike."""
    return Rows(shape.size, 1, 2 * TASK_SIZE)
