"""Batches that have been through the frozen layers already, so that those run only once for each image."""

import shutil
import tempfile
import zlib
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, closing

import numpy as np

from pytiml._base.shape import Array
from pytiml._runtime.bundle import Images, arrays_of, bundled
from pytiml._runtime.fitting.cut import Cut
from pytiml._runtime.fitting.shelf import Shelf

from .batches import Batch, Batches

WITHOUT_BUDGET = 16 << 20  # bytes that may be kept in memory


class Room:
    """The memory that is left for such results."""

    def __init__(self, spare_bytes: int | None) -> None:
        self.nbytes = WITHOUT_BUDGET if spare_bytes is None else spare_bytes

    def store(self, count: int, row: np.dtype[np.void]) -> "Array | _RowsOnDisk | None":
        nbytes = count * row.itemsize
        if nbytes <= self.nbytes:
            self.nbytes -= nbytes
            return np.empty(count, row)
        return _RowsOnDisk(count, row) if 2 * nbytes <= shutil.disk_usage(tempfile.gettempdir()).free else None


class _RowsOnDisk:
    """Indexed like an array of them."""

    def __init__(self, count: int, row: np.dtype[np.void]) -> None:
        self.dtype, self.shelf = row, Shelf(count * row.itemsize, in_memory=False)

    def __setitem__(self, indices: Array, rows: Array) -> None:
        for number, index in enumerate(indices.tolist()):
            self.shelf.write(index * self.dtype.itemsize, rows[number : number + 1])

    def __getitem__(self, indices: Array) -> Array:
        rows = np.empty(len(indices), self.dtype)
        for number, index in enumerate(indices.tolist()):
            self.shelf.read(index * self.dtype.itemsize, rows[number : number + 1])
        return rows


class BehindFrozenLayers:
    """An image's row holds what crosses the cut, and its targets. If there is no room, it keeps nothing."""

    def __init__(self, batches: Batches, cut: Cut, room: Room, may_change: bool) -> None:
        """If the caller's arrays `may_change` between epochs, they are summed before each."""
        self.batches, self.cut, self.room, self.may_change = batches, cut, room, may_change
        self._rows: Array | _RowsOnDisk | None = None
        self._is_kept, self._has_room = np.zeros(len(batches), bool), True
        self._made_from: object = None

    def __len__(self) -> int:
        return len(self.batches)

    def blamed(self, indices: Array) -> AbstractContextManager[None]:
        return self.batches.blamed(indices)

    def stream(self, selections: Iterable[Array], by_size: bool = False) -> Generator[Batch, None, None]:
        """No index comes twice in one call."""
        if (made_from := (self.cut.version, self._checksum())) != self._made_from:
            self._is_kept[:], self._made_from = False, made_from
        wanted = list(selections)
        missing = [indices[~self._is_kept[indices]] for indices in wanted]
        with closing(self.batches.stream(filter(len, missing))) as fetched:
            for indices, new in zip(wanted, missing, strict=True):
                if not len(indices):  # a rank's share may be empty
                    yield from self.batches.stream([indices])
                    continue
                fresh = self._kept(new, *next(fetched)) if len(new) else None
                if fresh is None or len(new) < len(indices):
                    fresh = self._recalled(indices, new, fresh)
                images, *targets = (fresh[name] for name in fresh.dtype.names or ())
                yield self.cut.images_of(images), bundled(targets)

    def _checksum(self) -> int:
        checksum = 0
        for part in (self.batches.arrays or ()) if self.may_change else ():
            for array in arrays_of(part):
                for first in range(0, len(array), 64):
                    checksum = zlib.crc32(np.ascontiguousarray(array[first : first + 64]).data, checksum)
        return checksum

    def _kept(self, indices: Array, x: Images, y: Images) -> Array:
        """Their rows."""
        parts = (self.cut.rows_for(x), *arrays_of(y))
        rows = np.empty(len(indices), np.dtype([("", part.dtype, part.shape[1:]) for part in parts], align=True))
        for name, part in zip(rows.dtype.names or (), parts, strict=True):
            rows[name] = part
        try:
            if self._rows is None and self._has_room:
                self._rows = self.room.store(len(self), rows.dtype)
            self._has_room = self._has_room and self._rows is not None
            if self._has_room and self._rows is not None and self._rows.dtype == rows.dtype:
                self._rows[indices], self._is_kept[indices] = rows, True
        except OSError:  # the disk is full or read-only, which must only cost time
            self._has_room = False
        return rows

    def _recalled(self, indices: Array, new: Array, fresh: Array | None) -> Array:
        assert self._rows is not None
        if fresh is None:
            return self._rows[indices]
        rows, is_new = np.empty(len(indices), np.promote_types(fresh.dtype, self._rows.dtype)), np.isin(indices, new)
        rows[is_new], rows[~is_new] = fresh, self._rows[indices[~is_new]]
        return rows
