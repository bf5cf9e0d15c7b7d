"""What `fit` needs of its batches to stop at a signal, and to recognise the call that goes on afterwards."""

import zlib
from collections.abc import Generator, Iterable, Mapping
from contextlib import AbstractContextManager, closing

import numpy as np

from pytiml._base.shape import Array
from pytiml._data.dataset import Pictures
from pytiml._runtime.bundle import arrays_of

from .batches import Batch, Batches, Stream


def identity(batches: Batches) -> object:
    """Tells other data of the same length apart, as far as that is quick and runs none of the caller's code."""
    items, some = batches.items, range(0, len(batches), len(batches) // 8 | 1)
    if batches.arrays:
        return _checksums((*arrays_of(batches.arrays[0]), *arrays_of(batches.arrays[1])))
    if isinstance(items, list | tuple):
        pairs = (items[index] for index in some if isinstance(items[index], list | tuple))
        return [_checksums(each for part in pair for each in _unpacked(part)) for pair in pairs]
    if isinstance(items, Pictures):
        return [items._name(index) for index in some]
    return type(items).__qualname__


def _unpacked(part: object) -> Iterable[object]:
    """An item's x may hold several inputs."""
    return part.values() if isinstance(part, Mapping) else part if isinstance(part, list | tuple) else (part,)


def _checksums(values: Iterable[object]) -> list[int]:
    """Of about a thousand numbers from each array."""
    arrays = (each for each in values if isinstance(each, np.ndarray))
    return [zlib.crc32(array.flat[:: array.size // 1000 | 1].tobytes()) for array in arrays]


class SignalledError(Exception):
    """The batches ended early."""


class UntilSignal:
    """The same batches, which raise instead of fetching another once a signal has come."""

    def __init__(self, batches: Stream, signals: list[int]) -> None:
        self.batches, self.signals = batches, signals

    def __len__(self) -> int:
        return len(self.batches)

    def blamed(self, indices: Array) -> AbstractContextManager[None]:
        return self.batches.blamed(indices)

    def stream(self, selections: Iterable[Array], by_size: bool = False) -> Generator[Batch, None, None]:
        with closing(self.batches.stream(selections, by_size)) as batches:
            while not self.signals:
                if (batch := next(batches, None)) is None:
                    return
                yield batch
        raise SignalledError
