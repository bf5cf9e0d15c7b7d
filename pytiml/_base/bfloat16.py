"""bfloat16, which NumPy lacks. It is the upper half of a float32, and is held here as uint16."""

import numpy as np

from .shape import Array


def widened(halves: Array) -> Array:
    values: Array = (halves.astype(np.uint32) << 16).view(np.float32)
    return values


def narrowed(values: Array) -> Array:
    """To the nearest, or at a tie the even one."""
    with np.errstate(over="ignore"):
        bits = np.where(np.isnan(values), np.nan, values).astype(np.float32).view(np.uint32)
    halves: Array = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    return halves
