"""A few points that lie near all of many, chosen while those stream past."""

import numpy as np

from pytiml._base.shape import Array

CANDIDATES = 256  # that are chosen among at a time


class Coreset:
    """It keeps twice as many points as it is to end with at most, and then thins them out."""

    def __init__(self, count: int, depth: int, most_added: int) -> None:
        self.count, self.radius = count, -1.0  # no point that was dropped is farther from those that stay
        self._points, self._filled = np.empty((2 * count + most_added, depth), np.float32), 0

    def add(self, points: Array, distances: Array) -> bool:
        """Given their distances to the last `thinned` ones. Says whether it is time to thin them out again."""
        new = points[distances > self.radius]
        self._points[self._filled : self._filled + len(new)] = new
        self._filled += len(new)
        return self._filled >= 2 * self.count

    def thinned(self) -> Array:
        if self._filled > self.count:
            chosen, self.radius = farthest_first(self._points[: self._filled], self.count)
            self._points[: self.count], self._filled = self._points[chosen], self.count
        return self._points[np.arange(self.count) % self._filled]  # repeated, while there are too few


def farthest_first(points: Array, count: int) -> tuple[Array, float]:
    """Each is the farthest from those before it. Also returns the distance of the last one.

    Distances only fall. So the next ones can be found among the farthest few, as long as those stay beyond all others,
    and one matrix product then brings all others up to date.
    """
    norms = np.einsum("ij,ij->i", points, points)
    nearest, chosen, picks = np.full(len(points), np.inf, np.float32), list[int](), np.zeros(1, int)
    while True:
        chosen += picks.tolist()
        if len(chosen) == count:
            return np.array(chosen), float(np.sqrt(max(nearest[picks[-1]], 0)))
        nearest = np.minimum(nearest, (points[picks] * -2 @ points.T + norms[picks, None]).min(axis=0) + norms)
        nearest[picks] = -np.inf
        few = np.argsort(-nearest, kind="stable")[:CANDIDATES]
        between = points[few] * -2 @ points[few].T + norms[few, None] + norms[few]
        own, bar, found = nearest[few], nearest[few[-1]], list[int]()
        while len(chosen) + len(found) < count and own[best := int(own.argmax())] >= bar and own[best] > -np.inf:
            found.append(best)
            nearest[few[best]] = own[best]
            own = np.minimum(own, between[best])
            own[best] = -np.inf
        picks = few[found]
