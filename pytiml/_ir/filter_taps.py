"""The axis taps of the finer ways to resize: cubic and antialiased filters, and samples at any places."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pytiml._base.records import record
from pytiml._base.shape import Array

from .axis_taps import AxisTaps

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
TIE = 1e-6  # a place as near as this to the middle between two cells counts as there, as in ONNX Runtime
COORDINATES = (
    *("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"),
    *("align_corners", "asymmetric", "tf_crop_and_resize"),
)


class Grid(NamedTuple):
    """Where along an axis the output's cells lie, by one of the `COORDINATES` of ONNX's Resize."""

    size: int  # of the input
    length: int  # of the output
    scale: float
    coordinates: str = "half_pixel"
    roi: tuple[float, float] = (0, 1)

    @property
    def is_idle(self) -> bool:
        return (self.length, self.scale, self.roi) == (self.size, 1, (0, 1))

    def places(self, dtype: str = "f8") -> Array:
        """In cells of the input. In single precision, each step rounds as it does in ONNX Runtime."""
        real = np.dtype(dtype).type  # for every scalar, since NumPy 1 would widen one that meets a Python number
        cells, scale, last = np.arange(self.length, dtype=dtype), real(self.scale), real(self.size - 1)
        start, end = map(real, self.roi)
        places: Array
        match self.coordinates:
            case "tf_crop_and_resize" if self.length == 1:
                places = cells + (start + end) / real(2) * last
            case "tf_crop_and_resize" | "align_corners":
                places = start * last + cells * (end - start) * last / max(self.length - 1, 1)
            case "pytorch_half_pixel" if self.length == 1:
                places = cells
            case "asymmetric":
                places = cells / scale
            case "half_pixel_symmetric":
                shift = real(self.size / 2) * (real(1) - real(self.length) / (scale * real(self.size)))
                places = (shift + (cells.astype("f8") + 0.5) / scale - 0.5).astype(dtype)
            case _:
                places = (cells + 0.5) / scale - 0.5
        return places

    def without_outliers(self, sources: Array) -> Array:
        """A crop's samples that lie beyond the input have no taps."""
        if self.coordinates != "tf_crop_and_resize":
            return sources
        places = self.places("f4")[:, None]
        return np.where((places < 0) | (places > self.size - 1), -1, sources)


@record(frozen=True)
class Rounded(AxisTaps):
    """The cell nearest to each place, by one of the `ROUNDINGS`."""

    grid: Grid
    rounding: str

    def sources(self) -> Array:
        places = self.grid.places("f4").astype("f8")
        halves = np.floor(places) + 0.5
        cells = ROUNDINGS[self.rounding](np.where(abs(places - halves) < TIE, halves, places))
        return self.grid.without_outliers(np.clip(cells, 0, self.size - 1).astype(np.int64)[:, None])


@record(frozen=True)
class Filter(AxisTaps):
    """A triangle around each place, or with `cubic`, Keys' cubic with that coefficient."""

    grid: Grid
    cubic: float | None = None
    antialias: bool = False  # where the axis shrinks, the filter widens to cover the cells between two places
    exclude_outside: bool = False  # cells beyond the input do not count, where they would repeat its edge

    @property
    def _width(self) -> float:
        return max(1, 1 / self.grid.scale) if self.antialias else 1

    @property
    def most(self) -> int:
        return 2 * math.ceil(self._width * (1 if self.cubic is None else 2))

    def _cells(self) -> Array:
        below = np.floor(self.grid.places()).astype(np.int64)
        return below[:, None] + np.arange(self.most) - (self.most // 2 - 1)

    def sources(self) -> Array:
        return self.grid.without_outliers(np.where(self.weights(), np.clip(self._cells(), 0, self.size - 1), -1))

    def weights(self) -> Array:
        cells = self._cells()
        far = abs(cells - self.grid.places()[:, None]) / self._width
        if (a := self.cubic) is None:
            weights: Array = np.maximum(1 - far, 0)
        else:
            near, beyond = (far - 1) * (((a + 2) * far - 1) * far - 1), a * (far - 1) * (far - 2) ** 2
            weights = np.select([far <= 1, far < 2], [near, beyond])
        if self.exclude_outside:
            weights[(cells < 0) | (cells >= self.size)] = 0
        totals = weights.sum(axis=1, keepdims=True)
        return weights / np.where(totals, totals, 1)
