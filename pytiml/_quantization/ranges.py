"""The grid on which some maps lose the least."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pytiml._base.shape import Array
from pytiml._ir.grids import CODES, Grid
from pytiml._layers.int8.description import LEAST_SCALE, MOST_SCALE

# A bin is the upper half of a float32, so there are 128 to an octave, at any scale.
BINS = 1 << 16
SHARES = 2 ** (-np.arange(96) / 8)  # of an extreme, at which a range may end
Curve = tuple[Array, Array]  # a function as its values at rising points


def curve_points() -> Array:
    points = (np.arange(BINS, dtype=np.uint32) << 16).view(np.float32)
    return np.unique(points[np.isfinite(points)])


class Histogram(NamedTuple):
    """A map's values, with how much each matters to one of its readers, who applies the `curve` to them."""

    values: Array
    weights: Array
    curve: Curve | None

    @classmethod
    def of(cls, values: Array, weights: Array, curve: Curve | None) -> "Histogram":
        """The weights are scaled so that the error is relative to what the reader makes of the map."""
        values, weights = values.astype(np.float32).ravel(), weights.ravel()
        bins = values.view(np.uint32) >> 16
        totals = np.bincount(bins, weights)
        filled = np.flatnonzero(totals)
        binned = cls(np.bincount(bins, weights * values)[filled] / totals[filled], totals[filled], curve)
        power = binned.weights @ binned.seen(binned.values) ** 2
        return binned._replace(weights=binned.weights / power if power else 0 * binned.weights)

    def seen(self, values: Array) -> Array:
        return np.interp(values, *self.curve) if self.curve else values

    def errors(self, scales: Array, zero_points: Array) -> Array:
        """The mean squared error on each of those grids."""
        scales, zero_points = scales[:, None], zero_points[:, None]
        codes = np.clip(np.rint(self.values / scales) + zero_points, 0, CODES - 1).astype(np.intp)
        tables = self.seen((np.arange(CODES) - zero_points) * scales)
        errors: Array = ((np.take_along_axis(tables, codes, 1) - self.seen(self.values)) ** 2 * self.weights).sum(1)
        return errors


def best_grid(histograms: Sequence[Histogram]) -> Grid:
    """It moves the two ends of the range in turn, from the extremes inwards."""
    values = np.concatenate([[0], *(each.values for each in histograms)])
    extremes = np.array([values.min(), values.max()])
    if not extremes.any():
        return Grid(1.0, 0)
    ends = extremes
    for end in (0, 1, 0, 1) if extremes.all() else np.flatnonzero(extremes):
        candidates = np.tile(ends, (len(SHARES), 1))
        candidates[:, end] = extremes[end] * SHARES
        errors = sum(each.errors(*_grids(candidates)) for each in histograms)
        ends = candidates[np.argmin(errors)]
    (scale,), (zero_point,) = _grids(ends[None])
    return Grid(float(np.float32(scale)), int(zero_point))


def _grids(ends: Array) -> tuple[Array, Array]:
    scales = np.clip((ends[:, 1] - ends[:, 0]) / (CODES - 1), LEAST_SCALE, MOST_SCALE)
    return scales, np.clip(np.rint(-ends[:, 0] / scales), 0, CODES - 1)
