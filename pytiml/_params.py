"""Parameters: their public shapes, how the kernels want them stored, and the block that holds them."""

import math
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

import numpy as np

from ._builds import Build
from ._memory import allocate, new_lock
from ._program import Buffer, Kind, aligned
from ._records import field, record
from ._shape import Array, Shape

PIECE_SIZE = 1 << 15  # values that are converted at a time, so that no parameter is ever held twice
Start = tuple[Literal["constant", "uniform", "normal"], float]  # with the value, the bound or the deviation


@record(frozen=True)
class Param:
    """A parameter that is stored as users see it."""

    shape: tuple[int, ...]
    start: Start = field(compare=False)
    trainable: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def stored_size(self, build: Build) -> int:
        return self.size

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
            self.block.count += aligned(self.buffers[key].nbytes) // build.dtype.itemsize


class ParamBlock:
    """The parameters of a network and of all copies that share them."""

    def __init__(self, layout: ParamLayout) -> None:
        self.layout = layout
        self.memory = allocate(layout.block.nbytes)
        self.lock = new_lock()
        self.version = 0  # counts the changes, so that networks notice those made through a copy

    def stored(self, key: str) -> Array:
        buffer = self.layout.buffers[key]
        return self.memory[buffer.start : buffer.start + buffer.nbytes].view(buffer.dtype)

    def pieces(self, key: str) -> Iterator[Array]:
        return self.layout.params[key].pieces(self.stored(key), self.layout.build)

    def get(self, key: str) -> Array:
        return self.layout.params[key].unpack(self.stored(key), self.layout.build)

    def set(self, key: str, values: Array) -> None:
        self.layout.params[key].pack(values, self.stored(key), self.layout.build)

    def copy_from(self, other: "ParamBlock", key: str) -> None:
        if other.layout.build is self.layout.build:
            self.stored(key)[...] = other.stored(key)
        else:
            with self.converting(key):
                self.set(key, other.get(key))

    @contextmanager
    def converting(self, key: str) -> Iterator[None]:
        """Around the writing of values that may be too large for the dtype."""
        with np.errstate(over="ignore"):
            yield
        values = self.stored(key)
        if not (math.isfinite(values.min()) and math.isfinite(values.max())):
            raise ValueError(f"{key} has values that are not finite in {values.dtype}")

    def initialize(self, key: str, seed: int) -> None:
        """Each parameter has its own random stream, so its values do not depend on the other layers."""
        distribution, value = self.layout.params[key].start
        if distribution == "constant":
            for piece in self.pieces(key):
                piece[...] = value
            return
        kernels, drawn = self.layout.build.kernels, 0
        stream = kernels.mix_keys(seed, zlib.crc32(key.encode()))
        values = np.empty(PIECE_SIZE, self.layout.build.dtype)
        for piece in self.pieces(key):
            kernels.draw_values(values[: piece.size], stream, drawn, distribution == "normal", value)
            piece[...] = values[: piece.size].reshape(piece.shape)
            drawn += piece.size
