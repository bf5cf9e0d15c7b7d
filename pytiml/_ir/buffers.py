"""Buffers, which are sizes without memory so far, and the feature maps that live in them."""

from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np

from pytiml._base.records import record
from pytiml._base.shape import Array, Shape

if TYPE_CHECKING:
    from .grids import Grid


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
    grid: "Grid | None" = None  # if it holds a map in int8
    per_image: bool = False  # it holds the images of a batch, one after the other
    is_exact: bool = False  # a map that no precision narrows, such as sums, and neither what is computed from it alone

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize

    @property
    def root(self) -> "Buffer":
        return self.parent.root if self.parent else self

    @property
    def pooled(self) -> bool:
        return self.parent.pooled if self.parent else self.kind is Kind.POOLED

    def part(self, first: int, count: int) -> "Buffer":
        return Buffer(self.kind, self.dtype, count, self.layer, parent=self, start=first * self.dtype.itemsize)


@record(frozen=True)
class Clamp:
    """A range that values are limited to. An open side is infinite."""

    low: float
    high: float


@record(frozen=True)
class Activation:
    """A function of each value. curves.pxi lists the curves, and what their numbers mean."""

    curve: str
    slope: float = 0
    low: float = 0
    high: float = 0
    slopes: Buffer | None = None  # a parameter in place of `slope`: one value, or one per channel

    @property
    def per_channel(self) -> bool:
        return bool(self.slopes and self.slopes.count > 1)


@record(frozen=True, eq=False)
class Map:
    """A channels-last feature map, or its delta, of its buffer's type. Within a pass, each is written once."""

    buffer: Buffer
    shape: Shape
    clamp: Clamp | None = None  # the range that it was clamped to last
    derivable: bool = False  # from a training batch norm's input, so that it need not be stored
    masked_by: Buffer | None = None  # a delta that is already zero wherever that map was clamped
    shared: bool = False  # the buffer has one image's values, which stand for all; a delta is still per image

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def grid(self) -> "Grid | None":
        return self.buffer.grid
