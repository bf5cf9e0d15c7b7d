"""What layers are lowered to: buffers, and lists of operations that read and write them."""

from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any

import numpy as np

from pytiml._base.records import field, record
from pytiml._base.shape import Array, Shape, ceil_div

Clamp = tuple[float, float | None]

PER_CHANNEL = ("bias", "scale", "shift")
STAGES = (*PER_CHANNEL, "residual", "clamp", "clamp_mask")  # as `finish` in epilogue.pxi applies them
MOMENTS = np.dtype([("count", "f8"), ("mean", "f8"), ("squares", "f8")])  # the C struct in batchnorm.pxi


class Kind(Enum):
    """What a buffer holds, which decides where it lives. The values label a plan's bytes."""

    PARAMS = "parameters"  # in the parameter block; all others are in the arena
    OPTIMIZER = "optimizer state"  # once per network
    TABLES = "tables"  # once per network: offsets, constants, and what is derived from parameters
    GRADIENTS = "gradients"  # once per layer copy, like all below
    OWNED = "owned maps"
    POOLED = "pooled maps"


@record(eq=False)
class Buffer:
    kind: Kind
    dtype: np.dtype[Any]
    count: int
    layer: str = ""
    fill: Callable[[], Array] | None = None  # gives a table's first values; other owned buffers start as zeros
    parent: "Buffer | None" = None  # the buffer whose memory this one uses
    start: int = 0  # bytes into the parent

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize

    @property
    def root(self) -> "Buffer":
        return self.parent.root if self.parent else self

    @property
    def pooled(self) -> bool:
        return self.root.kind is Kind.POOLED

    def part(self, first: int, count: int) -> "Buffer":
        return Buffer(self.kind, self.dtype, count, self.layer, parent=self, start=first * self.dtype.itemsize)


@record(frozen=True, eq=False)
class Map:
    """A channels-last feature map, or its delta. Within a pass, each is written once."""

    buffer: Buffer
    shape: Shape
    clamp: Clamp | None = None  # the range that it was clamped to last
    derivable: bool = False  # from a training batch norm's input, so that it need not be stored
    masked_by: Buffer | None = None  # a delta that is already zero wherever that map was clamped


@record(frozen=True)
class Parts:
    """How partial sums are cut: each `chunk` of a batch's `rows` per image leaves `chunk_parts` parts."""

    rows: int
    chunk: int
    chunk_parts: int = 1

    def count(self, batch: int) -> int:
        return ceil_div(batch * self.rows, self.chunk) * self.chunk_parts


@record(eq=False)
class Op:
    """One kernel's arguments. The keys of the three tables name attributes of the kernel's class."""

    kernel: str
    layer: str
    reads: dict[str, Buffer | None]
    writes: dict[str, Buffer | None]
    settings: dict[str, Any]
    scratch_bytes: int = 0  # per worker
    transform_width: int = 0  # the channels of its `x`, if it can derive that from a batch norm's input
    has_epilogue: bool = False  # and so it can take partial sums of its `y`
    boxes: Parts | None = None  # the parts of partial sums, if its tasks are not chunks of rows
    absorb: "Callable[[Op], bool] | None" = None  # takes over the work of the operation that writes its `x`, if it can
    overwrites: tuple[str, ...] = ()  # reads whose memory `y` may take, if nothing needs them later
    optional: tuple[str, ...] = ()  # writes that the kernel can skip

    def buffers(self) -> Iterator[Buffer]:
        return (buffer for buffer in (*self.reads.values(), *self.writes.values()) if buffer)


@record(frozen=True, eq=False)
class Port:
    """A buffer that Python fills before a program, or reads after it, in the public layout."""

    buffer: Buffer
    shape: tuple[int, ...]  # of one image


@record(eq=False)
class Program:
    """What one call into the CNN struct runs."""

    ops: list[Op] = field(default_factory=list)
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    per_copy: bool = True  # False: it runs once for the whole network


# Programs that run one after the other, by name. Pooled buffers live within one timeline.
Timeline = dict[str, Program]


def lifetimes(timeline: Timeline) -> dict[Buffer, tuple[int, int]]:
    """The first and last step at which each buffer's memory is in use."""
    steps: list[list[Buffer]] = []
    for program in timeline.values():
        steps.append([port.buffer for port in program.inputs])
        steps.extend(list(op.buffers()) for op in program.ops)
        steps.append([port.buffer for port in program.outputs])
    spans: dict[Buffer, tuple[int, int]] = {}
    for step, buffers in enumerate(steps):
        for buffer in buffers:
            root = buffer.root
            spans[root] = (spans.get(root, (step,))[0], step)
    return spans
