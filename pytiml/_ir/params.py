"""Parameters: their public shapes, and how the kernels want them stored."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from pytiml._base.records import field, record
from pytiml._base.shape import Array, Shape, aligned
from pytiml._machine.builds import Build

from .buffers import Buffer, Kind

PIECE_SIZE = 1 << 15  # values that are converted at a time, so that no parameter is ever held twice
Start = tuple[Literal["constant", "uniform", "normal"], Any]  # with the values, the bound or the deviation


@record(frozen=True)
class Param:
    """A parameter that is stored as users see it."""

    shape: tuple[int, ...]
    start: Start = field(compare=False)
    trainable: bool = True

    dtype: ClassVar[str | None] = None  # if it is not the network's
    is_vetted: ClassVar[bool] = False  # so its values arrive whole, and are stored only if they pass

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def stored_size(self, build: Build) -> int:
        return self.size

    def vet(self, key: str, values: Array) -> None:
        """Refuses values in the public layout that the kernels cannot compute with."""

    def pieces(self, stored: Array, build: Build) -> Iterator[Array]:
        """Small views of the stored values that, one after the other, run through the public layout."""
        for view in self.views(stored, build):
            yield from in_pieces(view)

    def views(self, stored: Array, build: Build) -> Iterator[Array]:
        """The same, at any size."""
        yield stored

    def unpack(self, stored: Array, build: Build) -> Array:
        values = rest = np.empty(self.size, stored.dtype)
        for view in self.views(stored, build):
            rest[: view.size].reshape(view.shape)[...], rest = view, rest[view.size :]
        return values.reshape(self.shape)

    def pack(self, values: Array, stored: Array, build: Build) -> None:
        rest = values.reshape(-1)
        for piece in self.pieces(stored, build):
            piece[...], rest = rest[: piece.size].reshape(piece.shape), rest[piece.size :]


@record(frozen=True)
class MapParam(Param):
    """One value per element of a feature map, so stored channels-last."""

    def views(self, stored: Array, build: Build) -> Iterator[Array]:
        yield Shape.of(self.shape).channels_first(stored)


@record(frozen=True)
class Weights(Param):
    """Filters, stored in panels for the register tile. See conv.pxi."""

    groups: int = 1

    def stored_size(self, build: Build) -> int:
        return self.groups * build.whole_vectors(self.shape[0] // self.groups) * math.prod(self.shape[1:])

    def views(self, stored: Array, build: Build) -> Iterator[Array]:
        filters, depth = self.shape[0] // self.groups, math.prod(self.shape[1:])
        for group in stored.reshape(self.groups, -1):
            for first in range(0, filters, width := build.panel_for(filters)):
                panel = group[first * depth : (first + width) * depth].reshape(depth, -1)
                yield panel.T[: filters - first]


def in_pieces(view: Array) -> Iterator[Array]:
    """Views of at most PIECE_SIZE values, in row-major order."""
    if view.size <= PIECE_SIZE:
        yield view
    elif rows := PIECE_SIZE // (view.size // len(view)):
        yield from (view[first : first + rows] for first in range(0, len(view), rows))
    else:
        yield from (piece for row in view for piece in in_pieces(row))


class ParamLayout:
    """Where each parameter is in the block. The trainable ones come first, so an update is one pass."""

    def __init__(self, params: Mapping[str, Param], build: Build) -> None:
        self.params, self.build = params, build
        self.block = Buffer(Kind.PARAMS, build.dtype, 0)
        self.buffers: dict[str, Buffer] = {}
        for key in sorted(params, key=lambda key: not params[key].trainable):
            self.buffers[key] = self.block.part(self.block.count, params[key].stored_size(build))
            self.buffers[key].dtype = np.dtype(params[key].dtype or build.dtype)
            self.block.count += aligned(self.buffers[key].nbytes) // build.dtype.itemsize
