"""What layers are lowered to: operations on buffers, and programs of them.

The small records here are bound to the C structs of the same names in pyx/, field by field.
"""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, ClassVar, Literal, Self

from pytiml._base.records import field, record
from pytiml._base.shape import Shape, ceil_div

from .buffers import Activation, Buffer, Clamp

UNCLAMPED = Clamp(-math.inf, math.inf)
Operand = Literal["x", "dy", "residual"]


class HoldsBuffers:
    def renamed(self, new_buffer: Callable[[Buffer], Buffer]) -> Self:
        """A copy with another buffer in the place of each."""
        copy = object.__new__(type(self))
        fields = vars(copy)
        fields |= vars(self)
        for name in self._buffer_fields():
            if (value := fields[name]) is None or value is PLAIN_STORE:
                continue
            if type(value) is Buffer:
                fields[name] = new_buffer(value)
            elif isinstance(value, HoldsBuffers):
                fields[name] = value.renamed(new_buffer)
        return copy

    def _buffer_fields(self) -> Iterable[str]:
        return vars(self)


@record(frozen=True, eq=False)
class InputTransform(HoldsBuffers):
    """clamp((value + bias) * scale + shift), applied to a map as it is read, so that the result is never stored."""

    bias: Buffer | None = None  # a value per channel, like the next two
    scale: Buffer | None = None
    shift: Buffer | None = None
    clamp: Clamp = UNCLAMPED

    def inputs(self) -> list[Buffer | None]:
        return [self.bias, self.scale, self.shift]


@record(frozen=True, eq=False)
class ClampMask(HoldsBuffers):
    """The gradient of a clamp: zero wherever the clamp's output `map` is at an end of its range."""

    map: Buffer
    clamp: Clamp
    input_transform: InputTransform | None = None  # if that output is not stored, and `map` is what it comes from

    # An open side is NaN, which not even an infinite value reaches.

    @property
    def low(self) -> float:
        return self.clamp.low if math.isfinite(self.clamp.low) else math.nan

    @property
    def high(self) -> float:
        return self.clamp.high if math.isfinite(self.clamp.high) else math.nan


@record(frozen=True, eq=False)
class Epilogue(HoldsBuffers):
    """What happens to a result as it is written: clamp((value + bias) * scale + shift + residual), then the mask.

    The activation comes last, once a task has written its whole region.
    """

    bias: Buffer | None = None  # a value per channel, like the next two
    scale: Buffer | None = None
    shift: Buffer | None = None
    residual: Buffer | None = None  # shaped like the result
    clamp: Clamp | None = None
    clamp_mask: ClampMask | None = None
    activation: Activation | None = None
    slope_at: Buffer | None = None  # the result is then a delta, and is multiplied by the activation's slope there

    @property
    def clamps(self) -> bool:
        return self.clamp is not None

    @property
    def works_per_channel(self) -> bool:
        return bool(self.bias or self.scale or self.shift or (self.activation and self.activation.per_channel))

    def stages(self) -> list[Any]:
        """In the order in which they apply, with None for those that it leaves out."""
        return [
            self.bias,
            self.scale,
            self.shift,
            self.residual,
            self.clamp,
            self.clamp_mask,
            self.activation,
            self.slope_at,
        ]

    def inputs(self) -> list[Buffer | None]:
        found = [self.bias, self.scale, self.shift, self.residual]
        if self.activation:
            found += [self.activation.slopes, self.slope_at]
        if mask := self.clamp_mask:
            found += [mask.map, *(mask.input_transform.inputs() if mask.input_transform else ())]
        return found

    def as_input_transform(self) -> InputTransform | None:
        """The same work for a reader to do, if one can."""
        if self.residual or self.clamp_mask or self.activation:
            return None
        return InputTransform(self.bias, self.scale, self.shift, self.clamp or UNCLAMPED)


PLAIN_STORE = Epilogue()


@record(frozen=True, eq=False)
class PartialSums(HoldsBuffers):
    """Sums per channel that each task takes of its region of a map, for a later operation to add up."""

    moments: Buffer | None = None  # for the mean and the variance
    sums: Buffer | None = None  # or of the values, and of value * (partner + offset)
    partner: Buffer | None = None  # shaped like the map
    offset: Buffer | None = None  # a value per channel

    @property
    def buffer(self) -> Buffer:
        written = self.moments or self.sums
        assert written
        return written


@record(frozen=True)
class Parts:
    """How partial sums are cut: each `chunk` of a batch's `rows` per image leaves `per_chunk` parts."""

    rows: int
    chunk: int
    per_chunk: int
    width: int  # the channels of the map
    slice: int = 1 << 62  # the chunks start anew after so many images

    def count(self, batch: int) -> int:
        slices, rest = divmod(batch, self.slice)
        return (
            slices * ceil_div(self.slice * self.rows, self.chunk) + ceil_div(rest * self.rows, self.chunk)
        ) * self.per_chunk


@record(frozen=True)
class Rows:
    """A map as a matrix, with a row per pixel and a column per channel. A task takes `chunk` rows."""

    per_image: int
    width: int
    chunk: int

    @property
    def parts(self) -> Parts:
        """One for each task."""
        return Parts(self.per_image, self.chunk, 1, self.width)


@record(eq=False)
class Op(HoldsBuffers):
    """One run of a kernel. The compiler reads and changes the typed fields, and never asks which kernel it is."""

    TYPED_ARGUMENTS: ClassVar[tuple[str, ...]] = (
        *("x", "dy", "weights", "y", "rows", "input_transform", "epilogue", "partial_sums", "parts"),
    )

    kernel: str  # the name of its struct

    # The arguments that many kernels have.
    x: Buffer | None = None
    dy: Buffer | None = None  # a delta
    weights: Buffer | None = None
    y: Buffer | None = None
    rows: Rows | None = None  # its tasks, if those are chunks of rows
    input_transform: InputTransform | None = None  # applied to x as it is read
    epilogue: Epilogue | None = None  # applied to y as it is written; a kernel that has one can take partial sums too
    partial_sums: PartialSums | None = None
    parts: Parts | None = None  # how x is cut, if the kernel adds up partial sums

    # The kernel's other arguments, by the names of its struct's fields.
    reads: dict[str, Buffer | None] = field(default_factory=dict)
    writes: dict[str, Buffer | None] = field(default_factory=dict)
    may_write: dict[str, Buffer | None] = field(default_factory=dict)  # it skips those that are None
    settings: dict[str, Any] = field(default_factory=dict)

    # What the compiler and the planner need to know besides.
    layer: str = ""
    joined: tuple[str, ...] = ()  # the layers whose work fusion has moved into it
    shape: Shape | None = None  # of the map that it passes over
    flops: int = 0  # of its layer, for a batch: what it is taken to cost to compute y again
    copied_bytes: int = 0  # if that is all it does, perhaps for a small part of its maps
    scratch_bytes: int = 0  # per worker
    overwrites: tuple[Operand, ...] = ()  # inputs whose memory y may take, if nothing needs them later
    may_skip_y: bool = False
    by_image: bool = False  # it can run on some of the images alone, given their part of each `per_image` buffer
    images: range = range(0)  # those of a layer copy's share that it runs on, unless that is all
    transform_width: int = 0  # the channels of x, if the kernel can take an input transform
    boxes: Parts | None = None  # the cut of its partial sums, if its tasks are not chunks of rows
    # absorb(op, producer) changes op to compute its own x, in the producer's place. It returns False if it cannot.
    absorb: "Callable[[Op, Op], bool] | None" = None

    def inputs(self) -> list[Buffer]:
        """A buffer that is read in two roles is listed twice."""
        found = [self.x, self.dy, self.weights, *self.reads.values()]
        if self.epilogue and self.epilogue is not PLAIN_STORE:
            found += self.epilogue.inputs()
        if self.partial_sums:
            found += (self.partial_sums.partner, self.partial_sums.offset)
        if self.input_transform:
            found += self.input_transform.inputs()
        return list(filter(None, found))

    def outputs(self) -> list[Buffer]:
        found = (
            self.y,
            *self.writes.values(),
            *self.may_write.values(),
            self.partial_sums.buffer if self.partial_sums else None,
        )
        return list(filter(None, found))

    def buffers(self) -> list[Buffer]:
        return self.inputs() + self.outputs()

    def optional_outputs(self) -> list[Buffer]:
        found = [*self.may_write.values(), self.y if self.may_skip_y else None]
        if self.partial_sums and self.y:  # taken in passing
            found.append(self.partial_sums.buffer)
        return list(filter(None, found))

    def for_workers(self, workers: int) -> "Op":
        """The same, perhaps with other tasks. Its results and its memory must stay as they are."""
        return self

    def takes_over(self, other: "Op") -> None:
        """Notes that it now does the other's work."""
        self.joined += (other.layer, *other.joined)

    def skip(self, unwanted: Collection[Buffer]) -> None:
        """Leaves some of the optional outputs unwritten."""
        self.may_write = {name: None if buffer in unwanted else buffer for name, buffer in self.may_write.items()}
        if self.partial_sums and self.partial_sums.buffer in unwanted:
            self.partial_sums = None
        if self.y in unwanted:
            self.y = None

    def overwritable(self) -> list[Buffer]:
        """The buffers that `overwrites` names, if they have the type of y."""
        operands = {"x": self.x, "dy": self.dy, "residual": self.epilogue and self.epilogue.residual}
        return [
            buffer for name in self.overwrites if (buffer := operands[name]) and self.y and buffer.dtype == self.y.dtype
        ]

    def renamed(self, new_buffer: Callable[[Buffer], Buffer]) -> Self:
        copy = super().renamed(new_buffer)
        copy.reads, copy.writes = _renamed(self.reads, new_buffer), _renamed(self.writes, new_buffer)
        copy.may_write = _renamed(self.may_write, new_buffer)
        return copy

    def _buffer_fields(self) -> Iterable[str]:
        return self.TYPED_ARGUMENTS

    def arguments(self, fields: Collection[str]) -> dict[str, Any]:
        """For a struct with those fields. A typed argument that is None counts only if the struct has it."""
        values = vars(self)
        given = {name: values[name] for name in self.TYPED_ARGUMENTS if values[name] or name in fields}
        for table in (self.reads, self.writes, self.may_write, self.settings):
            if not given.keys().isdisjoint(table):
                raise TypeError(f"{self.kernel} got {', '.join(given.keys() & table)} twice")
            given |= table
        return given


def _renamed(table: dict[str, Buffer | None], new_buffer: Callable[[Buffer], Buffer]) -> dict[str, Buffer | None]:
    return {name: buffer and new_buffer(buffer) for name, buffer in table.items()} if table else {}


class PointwiseOp(Op):
    """An epilogue on its own. Fusion moves it into the operation that writes its x, or into those that read its y."""


class ActivationOp(Op):
    """An activation or its gradient on its own. Fusion moves it into the epilogue of the operation that writes x."""

    @property
    def as_epilogue(self) -> Epilogue:
        return Epilogue(activation=self.settings["activation"], slope_at=self.reads["slope_at"])

    def inputs(self) -> list[Buffer]:
        return list(filter(None, (self.x, *self.as_epilogue.inputs())))


class PartialSumsOp(Op):
    """Partial sums of x on their own. Fusion moves them into the operation that writes x."""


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
        steps.extend(op.buffers() for op in program.ops)
        steps.append([port.buffer for port in program.outputs])
    spans: dict[Buffer, tuple[int, int]] = {}
    for step, buffers in enumerate(steps):
        for buffer in buffers:
            root = buffer.root
            spans[root] = (spans.get(root, (step,))[0], step)
    return spans
