"""What a layer sees while it is lowered: its buffers, and ways to emit operations and their gradients."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from pytiml._base.records import field, record
from pytiml._base.shape import Array, Shape, ceil_div

from .program import Buffer, Kind, Map, Op, Port, Program
from .storage import StateBuffer, Storage

TASK_SIZE = 8192  # values per task of a pass over a map: enough to hide the cost of handing it out
Operands = dict[str, Map | Buffer | None]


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


def row_tasks(shape: Shape, least_rows: int = 16) -> dict[str, int]:
    """The settings of a `RowKernel` that runs over a map. Sixteen rows fill the widest vector's lanes."""
    return {
        "rows": shape.pixels,
        "width": shape.channels,
        "chunk": max(least_rows, TASK_SIZE // shape.channels // least_rows * least_rows),
    }


class OpBuilder:
    def __init__(
        self,
        storage: Storage,
        trace: Trace,
        name: str,
        trains: bool = False,
        inspects: bool = False,
        keeps_ties: bool = False,
    ) -> None:
        self.storage, self.trace, self.name, self.inspects = storage, trace, name, inspects
        self.training = trains and trace.training  # False for a frozen layer, and for all at inference
        self.keeps_ties = keeps_ties  # equal patches must give equal bits
        self.build, self.batch = storage.build, storage.batch

    def buffer(self, count: int, dtype: str | None = None) -> Buffer:
        return Buffer(Kind.POOLED, np.dtype(self.build.dtype if dtype is None else dtype), count, self.name)

    def map(self, shape: Shape) -> Map:
        return Map(self.buffer(self.batch * shape.size), shape)

    def chunks(self, tasks: dict[str, int]) -> int:
        """How many tasks a full batch makes."""
        return ceil_div(self.batch * tasks["rows"], tasks["chunk"])

    def column_bytes(self, shape: Shape) -> int:
        """Scratch for one vector per channel."""
        return shape.channels * self.build.lanes * self.build.dtype.itemsize

    def param(self, name: str) -> Buffer:
        return self.storage.params.buffers[f"{self.name}.{name}"]

    def gradient(self, name: str) -> Buffer | None:
        return self.storage.gradient_of.get(f"{self.name}.{name}")

    def table(self, count: int, dtype: np.dtype[Any] | str, make: Callable[..., Array], *arguments: object) -> Buffer:
        """A constant of up to `count` values. `make(*arguments)` runs at the build, once for all who ask."""
        table = Buffer(Kind.TABLES, np.dtype(dtype), count, self.name, partial(make, *arguments))
        return self.storage.tables.setdefault((make, arguments, table.dtype, count), table)

    def own(self, name: str, state: StateBuffer) -> Buffer:
        """The layer's state buffer of that name, which all timelines share."""
        return self.storage.own(self.name, name, state)

    def emit(self, kernel: str, reads: Operands, writes: Operands, **settings: Any) -> Op:
        op = Op(kernel, self.name, _buffers(reads), _buffers(writes), settings)
        self.trace.program.ops.append(op)
        return op

    def compute(
        self,
        kernel: str,
        shape: Shape,
        reads: Operands,
        *,
        also_writes: Operands | None = None,
        transform_width: int = 0,
        epilogue: bool = False,
        overwrites: tuple[str, ...] = (),
        scratch_bytes: int = 0,
        **settings: Any,
    ) -> Map:
        """Emits a row kernel that writes a new map `y`. It may skip what it `also_writes` if nothing reads that."""
        y = self.map(shape)
        op = self.emit(kernel, reads, {"y": y, **(also_writes or {})}, **row_tasks(shape), **settings)
        op.has_epilogue, op.overwrites, op.scratch_bytes = epilogue, overwrites, scratch_bytes
        op.transform_width, op.optional = transform_width, tuple(also_writes or ())
        return y

    @property
    def last_op(self) -> Op:
        return self.trace.program.ops[-1]

    def refreshed(self, key: Hashable, count: int, renew: Callable[["OpBuilder", Buffer], object]) -> Buffer:
        """A table that follows the parameters. `renew` emits what writes it, which may use no pooled buffer."""
        if key not in self.storage.tables:
            self.storage.tables[key] = table = Buffer(Kind.TABLES, self.build.dtype, count, self.name)
            renew(OpBuilder(self.storage, Trace(training=False, program=self.storage.refresh), self.name), table)
        return self.storage.tables[key]

    def pointwise(self, x: Map, reads: Operands | None = None, **settings: Any) -> Map:
        """The epilogue alone: (x + bias) * scale + shift + residual, then a `clamp`, then a `clamp_mask`.

        `reads` has any of the first three, with a value per channel, and the maps `residual` and `clamp_mask`.
        """
        operands = {"x": x, **(reads or {})}
        return self.compute("Pointwise", x.shape, operands, epilogue=True, overwrites=("x", "residual"), **settings)

    def add(self, a: Map, b: Map) -> Map:
        y = self.pointwise(a, {"residual": b})
        self.on_backward(y, a, lambda dy: dy)
        self.on_backward(y, b, lambda dy: dy)
        return y

    def reshape(self, x: Map, shape: Shape) -> Map:
        """The same memory under another shape."""
        y = Map(x.buffer, shape)
        self.on_backward(y, x, lambda dy: Map(dy.buffer, x.shape))
        return y

    def relayout(self, x: Buffer, shape: Shape, to_channels_last: bool) -> Buffer:
        if shape.channels == 1 or shape.pixels == 1:
            return x
        y = self.map(shape).buffer
        self.emit("Relayout", {"x": x}, {"y": y}, to_channels_last=to_channels_last, **row_tasks(shape))
        return y

    def receive(self, shape: Shape) -> Map:
        """A map that Python supplies, channels first, before the program runs."""
        port = Port(self.map(shape).buffer, shape.public)
        self.trace.program.inputs.append(port)
        return Map(self.relayout(port.buffer, shape, to_channels_last=True), shape)

    def deliver(self, y: Map) -> None:
        """Leaves a map, channels first, for Python to read after the program."""
        self.trace.program.outputs.append(
            Port(self.relayout(y.buffer, y.shape, to_channels_last=False), y.shape.public)
        )

    def on_backward(self, y: Map, x: Map | None, derive: Callable[[Map], Map | None]) -> None:
        """Records a gradient rule. Rules run last to first, and operations that nothing needs are dropped."""
        self.trace.tape.append(Rule(self, y, x, derive))


def _buffers(operands: Operands) -> dict[str, Buffer | None]:
    return {name: value.buffer if isinstance(value, Map) else value for name, value in operands.items()}
