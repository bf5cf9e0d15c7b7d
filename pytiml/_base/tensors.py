"""Named tensors on their way to a file and back. They go a piece at a time, so that none is ever held twice."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from .shape import Array


class Tensor(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    pieces: Callable[[], Iterable[Array]]  # its values, in order


class TensorSource(Protocol):
    def __contains__(self, name: str) -> bool: ...

    def shape(self, name: str) -> tuple[int, ...]: ...

    def read(self, name: str) -> Array: ...

    def read_into(self, name: str, pieces: Iterable[Array]) -> None: ...
