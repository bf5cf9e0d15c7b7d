"""Finds the convolutions whose input channels differ too much in size for one grid, and a gain for each channel.

Pretrained MobileNets and EfficientNets have some. Their small channels, which large weights then amplify, would get
only a few steps of the grid.
"""

from collections.abc import Mapping

import numpy as np

from pytiml._base.shape import Array
from pytiml._ir.grids import Grid
from pytiml._layers.extended.rearranging import Identity
from pytiml._layers.int8.description import Int8
from pytiml._layers.int8.roles import Role
from pytiml._layers.linear import Linear
from pytiml._layers.merge import Mul

from .draft import Draft
from .ranges import Histogram, best_grid
from .rounding import MOST_CODE
from .statistics import Statistics

HARMLESS_ERROR = 0.03  # relative. Gains cost time, since the maps before them stay in float.
LEAST_BENEFIT = 2
EVENNESS = 0.5  # the power to which channels are evened out. The rest is headroom, for inputs unlike the samples.
MOST_GAIN = 64


class Equalizer:
    """`plain` has the grids that the layers would get without any gains."""

    def __init__(self, draft: Draft, statistics: Statistics, plain: Mapping[str, Int8]) -> None:
        self._draft, self._distributions, self._plain = draft, statistics.distributions, plain

    def gains_for(self, name: str) -> tuple[Array, Grid] | None:
        """With the grid for the input after them. None if that product is better off without."""
        draft, grid = self._draft, self._plain[name].input
        node = draft.graph.nodes[name]
        if isinstance(node.layer, Linear) or node.sources[0] in draft.grids():
            return None
        assert grid
        values, shares = self._distributions[node.sources[0], 0].points()
        filters = draft.filters(name).of(draft.params[name]["weight"]).astype(np.float64)
        plain = _error(filters, values, shares, grid, self._earlier_noise(node.sources[0]))
        if not plain > HARMLESS_ERROR:
            return None
        sizes = np.abs(values).max(0).astype(np.float64)
        gains = (np.maximum(sizes / sizes.max(), MOST_GAIN ** (-1 / EVENNESS)) ** -EVENNESS).astype(np.float32)
        gains[sizes == 0] = 1  # the samples say nothing about these
        filters, values = filters / gains.reshape(len(filters), 1, -1, 1), values * gains
        grid = best_grid([Histogram.of(values, np.outer(shares, _by_input(filters**2)), None)])
        return (gains, grid) if LEAST_BENEFIT * _error(filters, values, shares, grid, 0) < plain else None

    def _earlier_noise(self, name: str) -> Array:
        """The share of each channel's power that is noise from earlier maps, which activations and gates pass on."""
        draft, noise = self._draft, np.zeros(1)
        while draft.role(name) in (Role.CURVE, Role.CLAMP) or isinstance(self._layer(name), Mul | Identity):
            node = draft.graph.nodes[name]
            if not (name := next((each for each in node.sources if node.shape_of(each) == node.shape), "")):
                break
            if name in self._plain and (grid := self._plain[name].output) and (name, 0) in self._distributions:
                values, shares = self._distributions[name, 0].points()
                squared_error = grid.scale**2 / 12
                noise = noise + squared_error / np.maximum(shares @ values.astype(np.float64) ** 2, squared_error)
        return noise

    def _layer(self, name: str) -> object:
        return self._draft.graph.nodes[name].layer if self._draft.role(name) else None


def _error(filters: Array, values: Array, shares: Array, grid: Grid, earlier_noise: Array | float) -> float:
    """Relative, of the product's result, if its input's channels and all errors were independent."""
    steps = np.abs(filters).max((2, 3), keepdims=True) / MOST_CODE
    weight_errors = filters - steps * np.rint(filters / np.where(steps, steps, 1))
    exact, importance = values.astype(np.float64), _by_input(filters**2)
    variances = shares @ (exact - shares @ exact) ** 2
    noise = shares @ (grid.values(grid.codes(values)) - exact) ** 2 + earlier_noise * (shares @ exact**2)
    power = variances @ importance
    return float(np.sqrt((noise @ importance + variances @ _by_input(weight_errors**2)) / power)) if power else 0


def _by_input(filters: Array) -> Array:
    sums: Array = filters.sum((1, 3)).ravel()
    return sums
