"""The operations of the int8 kernels. Their records are bound to the structs in pyx/int8/epilogue.pxi."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from pytiml._base.records import field, record
from pytiml._ir.buffers import Buffer, Clamp
from pytiml._ir.grids import CODES, Grid
from pytiml._ir.program import UNCLAMPED, HoldsBuffers, Op


@record(frozen=True, eq=False)
class Stages(HoldsBuffers):
    """An epilogue: clamp(value * scale + shift + residual), rounded to the grid, and then translated by the table."""

    scale: Buffer | None = None  # a value per channel, like the next
    shift: Buffer | None = None
    residual: Buffer | None = None  # shaped like the result
    clamp: Clamp | None = None
    grid: Grid | None = None
    table: bytes | None = None

    def in_order(self) -> list[Any]:
        return [self.scale, self.shift, self.residual, self.clamp, self.grid, self.table]

    def in_use(self) -> list[int]:
        return [number for number, stage in enumerate(self.in_order()) if stage]

    def bound(self, y: Buffer) -> dict[str, Any]:
        clamp, grid = self.clamp or UNCLAMPED, self.grid
        rounding_clamps = grid and grid.codes([clamp.low, clamp.high]).tolist() == [0, CODES - 1]  # as after a ReLU
        return {
            "scale": self.scale,
            "shift": self.shift,
            "residual": self.residual and _operand(self.residual),
            "clamps": bool(self.clamp and not rounding_clamps),
            "low": clamp.low,
            "high": clamp.high,
            "values": None if grid else y,
            "codes": y if grid else None,
            "inverse_scale": grid.inverse if grid else 1,
            "zero_point": grid.zero_point if grid else 0,
            "translates": bool(self.table),
            "table": self.table and _bound_table(self.table),
        }


def _operand(x: Buffer) -> dict[str, Any]:
    if x.grid:
        return {"codes": x, "values": None, **x.grid._asdict()}
    return {"codes": None, "values": x, "scale": 1, "zero_point": 0}


def _bound_table(table: bytes) -> list[int]:
    entries: list[int] = np.frombuffer(table, np.uint64).tolist()
    return entries


@record(eq=False)
class Int8Op(Op):
    """An operation that ends in `stages`. Its x, and its `other` if it reads one, may be codes or floats."""

    stages: Stages = field(default=Stages(), kw_only=True)

    def inputs(self) -> list[Buffer]:
        return super().inputs() + list(filter(None, (self.stages.scale, self.stages.shift, self.stages.residual)))

    def overwritable(self) -> list[Buffer]:
        operands = {"x": self.x, "residual": self.stages.residual}
        return [x for name in self.overwrites if (x := operands[name]) and self.y and x.dtype == self.y.dtype]

    def arguments(self, fields: Collection[str]) -> dict[str, Any]:
        given = super().arguments(fields)
        given["epilogue"] = self.stages.bound(given.pop("y"))
        return given | {name: _operand(given[name]) for name in ("x", "other") if name in given}

    def _buffer_fields(self) -> Iterable[str]:
        return (*self.TYPED_ARGUMENTS, "stages")


class StagesOp(Int8Op):
    """Stages on their own. Fusion moves them into the operation that writes x."""


class TableOp(StagesOp):
    """Just a table, which takes the codes of x as they are."""

    def arguments(self, fields: Collection[str]) -> dict[str, Any]:
        assert self.stages.table
        return {"x": self.x, "y": self.y, "rows": self.rows, "table": _bound_table(self.stages.table)}
