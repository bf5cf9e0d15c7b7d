"""Room outside the arena, which must not break a memory budget."""

import io
import tempfile
import weakref
from typing import Any

from pytiml._base.shape import Array


class Shelf:
    """So many bytes, in memory or in a temporary file that has no name, and so never stays behind."""

    def __init__(self, nbytes: int, in_memory: bool) -> None:
        self.nbytes, self.in_memory = nbytes, in_memory
        self._file: Any = io.BytesIO(bytes(nbytes)) if in_memory else tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, offset: int, values: Array) -> None:
        self._file.seek(offset)
        self._file.write(values.reshape(-1).view("u1"))

    def read(self, offset: int, values: Array) -> Array:
        """Fills the values, which are contiguous, and returns them."""
        self._file.seek(offset)
        self._file.readinto(values.reshape(-1).view("u1"))
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        """MPI's first rank sends its run to the others."""
        self._file.seek(0)
        return Shelf, (self.nbytes, self.in_memory), self._file.read()

    def __setstate__(self, content: bytes) -> None:
        self._file.write(content)
