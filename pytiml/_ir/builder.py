"""What a layer sees while it is lowered: its buffers, and ways to emit operations and their gradients."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pytiml._base.records import field, record
from pytiml._base.shape import Array, Shape
from pytiml._machine.builds import BFLOAT16

from .buffers import Activation, Buffer, Clamp, Kind, Map
from .program import PLAIN_STORE, ActivationOp, ClampMask, Epilogue, Op, Operand, PointwiseOp, Program, Rows
from .storage import StateBuffer, Storage

if TYPE_CHECKING:
    from .grids import Grid

TASK_SIZE = 8192  # values per task of a pass over a map: enough to hide the cost of handing it out
Operands = Mapping[str, Map | Buffer | None]


@record(frozen=True)
class Rule:
    """How the delta of `y` is passed on: `derive` gives its share of the delta of `x`, if there is an x."""

    builder: "OpBuilder"
    y: Map
    x: Map | None
    derive: Callable[[Map], Map | None]


@record()
class Trace:
    """One timeline while it is being written."""

    training: bool
    program: Program = field(default_factory=Program)
    tape: list[Rule] = field(default_factory=list)
    winners: dict[str, Buffer] = field(default_factory=dict)  # of each MaxPool, for its MaxUnpool
    copies: dict[Hashable, Any] = field(default_factory=dict)  # of maps in other orders, for all who need them


def rows_of(shape: Shape, least: int = 16) -> Rows:
    """The tasks of a pass over a map. Sixteen rows fill the widest vector's lanes."""
    return Rows(shape.pixels, shape.channels, max(least, TASK_SIZE // shape.channels // least * least))


class OpBuilder:
    """Writes one layer's part of a trace."""

    def __init__(
        self,
        storage: Storage,
        trace: Trace,
        name: str,
        trains: bool = False,
        inspects: bool = False,
        keeps_ties: bool = False,
        flops: int = 0,
        keys: Mapping[str, str] | None = None,
    ) -> None:
        self.keys = keys or {}  # of the parameters that the layer uses, some of which may be another's
        self.storage, self.trace, self.name, self.inspects = storage, trace, name, inspects
        self.training = trains and trace.training  # False for a frozen layer, and for all at inference
        self.keeps_ties = keeps_ties  # equal patches must give equal bits
        self.build, self.batch, self.flops = storage.build, storage.batch, flops * storage.batch

    def buffer(self, count: int, dtype: np.dtype[Any] | str | None = None) -> Buffer:
        return Buffer(Kind.POOLED, np.dtype(self.build.dtype if dtype is None else dtype), count, self.name)

    def map(self, shape: Shape, *sources: Map | None, grid: "Grid | None" = None) -> Map:
        """The `sources` are those that it is computed from, if that is value by value."""
        buffer = self.buffer(self.batch * shape.size, "u1" if grid else self.build.map_dtype)
        buffer.grid, buffer.per_image = grid, True
        own = [x for x in sources if x and not x.shared] if self.build.is_narrow else []
        if own and all(x.buffer.is_exact for x in own) and shape.size <= max(x.shape.size for x in own):
            buffer.dtype, buffer.is_exact = self.build.dtype, True
        return Map(buffer, shape)

    def exact_map(self, shape: Shape) -> Map:
        buffer = self.buffer(self.batch * shape.size)
        buffer.is_exact = buffer.per_image = True
        return Map(buffer, shape)

    def exact(self, x: Map) -> Map:
        """The map in floats. One that nothing has read yet is not rounded at all."""
        if x.dtype == BFLOAT16 and (
            not x.buffer.pooled or any(x.buffer in op.inputs() for op in self.trace.program.ops)
        ):
            x, narrow = self.pointwise(x), x
            self.on_backward(x, narrow, lambda dy: dy)
        if x.buffer.pooled:
            x.buffer.dtype, x.buffer.is_exact = self.build.dtype, True
        return x

    def column_bytes(self, shape: Shape) -> int:
        """Scratch for one vector per channel."""
        return shape.channels * self.build.lanes * self.build.dtype.itemsize

    def param(self, name: str) -> Buffer:
        return self.storage.params.buffers[self.keys[name]]

    def gradient(self, name: str) -> Buffer | None:
        return self.storage.gradient_of.get(self.keys.get(name, ""))

    def table(self, count: int, dtype: np.dtype[Any] | str, make: Callable[..., Array], *arguments: object) -> Buffer:
        """A constant of up to `count` values. `make(*arguments)` runs at the build, once for all who ask."""
        table = Buffer(Kind.TABLES, np.dtype(dtype), count, self.name, partial(make, *arguments))
        return self.storage.tables.setdefault((make, arguments, table.dtype, count), table)

    def own(self, name: str, state: StateBuffer) -> Buffer:
        """The layer's state buffer of that name, which all timelines share."""
        return self.storage.own(self.name, name, state)

    def emit(self, op: Op) -> None:
        op.layer, op.flops = self.name, self.flops if op.y else 0
        self.trace.program.ops.append(op)

    def compute(
        self,
        kernel: str,
        x: Map | None,
        *,
        dy: Map | None = None,
        shape: Shape | None = None,
        reads: Operands | None = None,
        may_write: Operands | None = None,
        epilogue: bool = False,
        transform_width: int = 0,
        overwrites: tuple[Operand, ...] = (),
        scratch_bytes: int = 0,
        by_image: bool = False,
        **settings: Any,
    ) -> Map:
        """Emits a kernel that works by `rows` and writes a new map `y`, shaped like its input unless `shape` is given.

        `reads`, `may_write` and the `settings` are its struct's other fields. `Op` explains the rest.
        """
        source = x or dy
        assert source
        if not {*overwrites} <= {"x", "dy", "residual"}:
            raise ValueError(f"{kernel}: overwrites names some of x, dy and residual, got {overwrites!r}")
        y = self.map(shape or source.shape, x, dy, grid=source.grid)
        op = Op(
            kernel,
            x=x.buffer if x else None,
            dy=dy.buffer if dy else None,
            y=y.buffer,
            rows=rows_of(y.shape),
            epilogue=PLAIN_STORE if epilogue else None,
            reads=_buffers(reads),
            may_write=_buffers(may_write),
            settings=settings,
            shape=y.shape,
            scratch_bytes=scratch_bytes,
            overwrites=overwrites,
            transform_width=transform_width,
            by_image=by_image,
        )
        self.emit(op)
        return y

    def refreshed(
        self, key: Hashable, count: int, renew: Callable[["OpBuilder", Buffer], object], dtype: str | None = None
    ) -> Buffer:
        """A table that follows the parameters. `renew` emits what writes it, which may use no pooled buffer."""
        if key not in self.storage.tables:
            self.storage.tables[key] = table = Buffer(
                Kind.TABLES, np.dtype(dtype or self.build.dtype), count, self.name
            )
            refresh = Trace(training=False, program=self.storage.refresh)
            renew(OpBuilder(self.storage, refresh, self.name, keys=self.keys), table)
        return self.storage.tables[key]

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
        """clamp((x + bias) * scale + shift + residual), and then the mask. The first three have a value per channel."""
        y = self.map(x.shape, x, residual)
        epilogue = Epilogue(bias, scale, shift, residual.buffer if residual else None, clamp, clamp_mask)
        op = PointwiseOp("Pointwise", x.buffer, y=y.buffer, rows=rows_of(x.shape), epilogue=epilogue, shape=x.shape)
        op.overwrites, op.by_image = ("x", "residual"), True
        self.emit(op)
        return y

    def activate(self, x: Map, activation: Activation, slope_at: Map | None = None) -> Map:
        """With `slope_at`, x is a delta, and is multiplied by the activation's slope at that map."""
        y, settings = self.map(x.shape, x, slope_at), {"activation": activation}
        op = ActivationOp("Activate", x.buffer, y=y.buffer, rows=rows_of(x.shape), settings=settings, shape=x.shape)
        op.reads, op.overwrites, op.by_image = _buffers({"slope_at": slope_at}), ("x",), True
        self.emit(op)
        return y

    def activated(self, x: Map, activation: Activation) -> Map:
        """The same, with its gradient."""
        y = self.activate(x, activation)
        self.on_backward(y, x, lambda dy: self.activate(dy, activation, slope_at=x))
        return y

    def add(self, a: Map, b: Map) -> Map:
        y = self.pointwise(a, residual=b)
        self.on_backward(y, a, lambda dy: dy)
        self.on_backward(y, b, lambda dy: dy)
        return y

    def reshape(self, x: Map, shape: Shape) -> Map:
        """The same memory under another shape."""
        y = Map(x.buffer, shape)
        self.on_backward(y, x, lambda dy: Map(dy.buffer, x.shape))
        return y

    def on_backward(self, y: Map, x: Map | None, derive: Callable[[Map], Map | None]) -> None:
        """Records a gradient rule. Rules run last to first, and operations that nothing needs are dropped."""
        self.trace.tape.append(Rule(self, y, x, derive))


def _buffers(operands: Operands | None) -> dict[str, Buffer | None]:
    return {name: value.buffer if isinstance(value, Map) else value for name, value in (operands or {}).items()}
