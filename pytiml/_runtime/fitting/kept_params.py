"""A second set of the parameters that train: the best so far, or their running average."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate

import numpy as np

from pytiml._base.errors import FormatError
from pytiml._base.shape import Array
from pytiml._base.tensors import Tensor, TensorSource

from ..engine import Engine
from ..param_block import ParamBlock
from .shelf import Shelf

PIECE = 1 << 16  # values that are moved at a time


class KeptParams:
    """It includes the running statistics of the batch norms that train. Its callers hold the block's lock."""

    def __init__(self, engine: Engine) -> None:
        """It starts as a copy."""
        levels, block = engine.layout.levels, engine.block
        keys = [key for key in engine.graph.params if levels[key.rpartition(".")[0]].trains]
        *offsets, nbytes = accumulate((block.stored(key).nbytes for key in keys), initial=0)
        self.offsets = dict(zip(keys, offsets, strict=True))
        room = spare_bytes(engine)
        self.shelf = Shelf(nbytes, in_memory=room is None or nbytes <= room)
        self.take(block)

    def _pieces(self, block: ParamBlock) -> Iterator[tuple[int, Array]]:
        for key, offset in self.offsets.items():
            stored = block.stored(key)
            for first in range(0, len(stored), PIECE):
                yield offset + first * stored.itemsize, stored[first : first + PIECE]

    def take(self, block: ParamBlock) -> None:
        for offset, values in self._pieces(block):
            self.shelf.write(offset, values)

    def move_towards(self, block: ParamBlock, share: float) -> None:
        for offset, values in self._pieces(block):
            kept = self.shelf.read(offset, np.empty_like(values))
            kept += (values - kept) * values.dtype.type(share)
            self.shelf.write(offset, kept)

    def exchange(self, block: ParamBlock) -> None:
        block.count_change(self.offsets)
        for offset, values in self._pieces(block):
            kept = self.shelf.read(offset, np.empty_like(values))
            self.shelf.write(offset, values)
            values[...] = kept

    # In a checkpoint

    def tensors(self, block: ParamBlock, prefix: str) -> dict[str, Tensor]:
        def pieces(key: str) -> Iterator[Array]:
            stored = self.shelf.read(self.offsets[key], np.empty_like(block.stored(key)))
            return block.layout.params[key].pieces(stored, block.layout.build)

        return {
            f"{prefix}/{key}": Tensor(block.stored(key).dtype, block.layout.params[key].shape, partial(pieces, key))
            for key in self.offsets
        }

    def restore(self, block: ParamBlock, prefix: str, tensors: TensorSource) -> None:
        """A parameter that the file lacks did not train then, and so stays as it is."""
        for key, offset in self.offsets.items():
            if (name := f"{prefix}/{key}") in tensors:
                param, stored = block.layout.params[key], np.zeros_like(block.stored(key))
                if tensors.shape(name) != param.shape:
                    raise FormatError(f"{name} has the shape {tensors.shape(name)}, expected {param.shape}")
                tensors.read_into(name, param.pieces(stored, block.layout.build))
                self.shelf.write(offset, stored)


def spare_bytes(engine: Engine) -> int | None:
    """What its budget leaves beside the network and the parameters that its run keeps. None without a budget."""
    if not (budget := engine.options.memory_budget):
        return None
    shelves = [each.shelf for each in engine.run.kept.values()] if engine.run else []
    return budget - engine.arena.largest.plan.total_bytes - sum(each.nbytes for each in shelves if each.in_memory)
