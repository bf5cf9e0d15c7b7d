"""The 256 values that the bytes of an int8 map stand for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pytiml._base.shape import Array

CODES = 256


class Grid(NamedTuple):
    """The byte `code` stands for (code - zero_point) * scale. The kernels round exactly as the methods here do."""

    scale: float
    zero_point: int

    @property
    def inverse(self) -> float:
        return float(np.float32(1 / self.scale))

    def codes(self, values: ArrayLike) -> Array:
        """The nearest, or at a tie the even one. A NaN gets the highest."""
        with np.errstate(all="ignore"):
            steps = np.rint(np.asarray(values, np.float32) * np.float32(self.inverse))
        codes: Array = np.fmax(np.fmin(steps + np.float32(self.zero_point), CODES - 1), 0).astype(np.uint8)
        return codes

    def values(self, codes: Array) -> Array:
        values: Array = (codes.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)
        return values

    def __repr__(self) -> str:
        return f"({np.float32(self.scale)!s}, {self.zero_point})"
