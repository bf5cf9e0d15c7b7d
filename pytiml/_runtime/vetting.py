"""Checks of saved training state. A checksum shows that it is as it was written, not that it makes sense."""

from pytiml._base.errors import FormatError
from pytiml._base.shape import Array

MAX_COUNT = 1 << 62  # a counter that goes on from here still fits the 64 bits of a state buffer


def check_counters(counters: Array, filled: Array, batch: int) -> None:
    """`filled` counts rows, of which a buffer has `batch`."""
    if counters.min() < 0 or counters.max() > MAX_COUNT or filled.min() < 0 or filled.max() > batch:
        raise FormatError("the state is damaged: it counts steps or rows that cannot be")


def check_like(name: str, saved: Array, held: Array, has_rows: bool) -> None:
    """NumPy would broadcast or truncate a tensor of another shape or type, without a word."""
    expected = (*saved.shape[:1], *held.shape[1:]) if has_rows else held.shape
    if (saved.ndim, saved.shape, saved.dtype.kind) != (held.ndim, expected, held.dtype.kind):
        raise FormatError(f"{name} is {saved.dtype} of the shape {saved.shape}, expected {held.dtype} of {expected}")
