"""The block of memory that holds a network's parameters."""

import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from pytiml import _compiled
from pytiml._base.shape import Array
from pytiml._compiled.locks import ReadWriteLock
from pytiml._ir.params import PIECE_SIZE, ParamLayout, in_pieces
from pytiml._machine.memory import allocate


class ParamBlock:
    """The parameters of a network and of all copies that share them."""

    def __init__(self, layout: ParamLayout) -> None:
        self.layout = layout
        self.memory = allocate(layout.block.nbytes)
        self.lock = ReadWriteLock()
        self.version = 0  # counts the changes, so that networks notice those made through a copy
        # That count at each layer's last change. A frozen layer's stays, and so does what was derived from it.
        self.layer_versions = {key.rpartition(".")[0]: 0 for key in layout.params}

    def count_change(self, keys: Iterable[str]) -> None:
        self.version += 1
        self.layer_versions |= {key.rpartition(".")[0]: self.version for key in keys}

    def stored(self, key: str) -> Array:
        buffer = self.layout.buffers[key]
        return self.memory[buffer.start : buffer.start + buffer.nbytes].view(buffer.dtype)

    def pieces(self, key: str) -> Iterator[Array]:
        """To read from. See `writing`."""
        return self.layout.params[key].pieces(self.stored(key), self.layout.build)

    @contextmanager
    def writing(self, key: str) -> Iterator[Iterator[Array]]:
        """Pieces to fill, which run through the public layout."""
        param = self.layout.params[key]
        if not param.is_vetted:
            yield self.pieces(key)
            return
        values = np.empty(param.shape, self.layout.buffers[key].dtype)
        yield in_pieces(values)
        self.set(key, values)

    def get(self, key: str) -> Array:
        return self.layout.params[key].unpack(self.stored(key), self.layout.build)

    def set(self, key: str, values: Array) -> None:
        self.layout.params[key].vet(key, values)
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
            param = self.layout.params[key]  # filters, which are packed, never start as any constant but zero
            self.stored(key).reshape(param.shape if np.ndim(value) else -1)[...] = value
            return
        build, drawn = self.layout.build, 0
        stream = {
            "key": _compiled.executor.next_key(seed, zlib.crc32(key.encode())),
            "normal": distribution == "normal",
            "scale": value,
        }
        values = np.empty(PIECE_SIZE, build.dtype)
        for piece in self.pieces(key):
            build.run("DrawValues", 1, values=values, first=drawn, count=piece.size, **stream)
            piece[...] = values[: piece.size].reshape(piece.shape)
            drawn += piece.size
