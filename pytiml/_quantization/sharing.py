"""Gives each map its grid. Maps between which values are only moved share one, so that they are rounded once."""

from collections.abc import Collection
from functools import cache

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.records import replace
from pytiml._base.shape import Array
from pytiml._ir.grids import Grid
from pytiml._layers.activation import ReLU
from pytiml._layers.base import Layer
from pytiml._layers.int8.description import Int8
from pytiml._layers.int8.roles import Role

from .draft import Draft
from .placement import Placement
from .ranges import Curve, Histogram, best_grid, curve_points
from .statistics import Site, Statistics

MOST_COARSENING = 2  # of a map's grid, for the sake of a Concat, if other layers read the map too
Use = tuple[str, str]  # a map and a layer that computes with it


class Grids:
    def __init__(self, draft: Draft, products: Collection[str], placement: Placement) -> None:
        self._draft, self._products, self._placement = draft, products, placement
        nodes, self._fixed = draft.graph.nodes, draft.grids()
        read = {nodes[name].sources[0] for name in products}
        self._maps = [name for name in draft.graph.shapes if name in placement.rounded or name in read]
        self._uses = {name: self._uses_of(name) for name in self._maps}

    def _keeps_grid(self, name: str) -> bool:
        draft, rounded = self._draft, self._placement.rounded
        node = draft.graph.nodes[name]
        is_relu_of_bytes = isinstance(node.layer, ReLU) and node.sources[0] in rounded
        return name in rounded and (draft.role(name) is Role.MOVE or is_relu_of_bytes)

    def _uses_of(self, name: str) -> list[Use]:
        readers = self._draft.readers[name]
        if name not in self._placement.rounded:
            return [(name, reader) for reader in readers if reader in self._products]
        return [(name, reader) for reader in readers if not self._keeps_grid(reader)]

    @property
    def sites(self) -> list[Site]:
        """The distributions that `choose` needs."""
        return [site_of(self._draft, *use) for uses in self._uses.values() for use in uses]

    def choose(self, statistics: Statistics) -> dict[str, Int8]:
        """The Int8 of each layer."""
        draft, rounded = self._draft, self._placement.rounded
        curve = cache(_curve)
        groups = {name: _Group([name]) for name in self._maps}
        for name, uses in self._uses.items():
            for _, reader in uses:
                values, shares = statistics.distributions[site_of(draft, name, reader)].points()
                layer = replace(draft.graph.nodes[reader].layer, name=None, inputs=None)
                is_curve = draft.role(reader) in (Role.CURVE, Role.CLAMP)
                weights = np.outer(shares, importance(draft, reader, values.shape[1]))
                histogram = Histogram.of(values, weights, curve(layer) if is_curve else None)
                groups[name].histograms.append(histogram)
                groups[name].fixed = groups[name].fixed or (reader in draft.int8 and draft.int8[reader].input) or None
            groups[name].fixed = self._fixed.get(name) or groups[name].fixed

        moves = [draft.graph.nodes[name] for name in self._maps if name in rounded and self._keeps_grid(name)]
        # A Concat comes last, when all that each of its inputs is used for is known.
        for node in sorted(moves, key=lambda node: (len(node.sources) > 1, -node.number)):
            for source in node.sources:
                joined = groups[node.name]
                if source in self._fixed and len(node.sources) == 1:
                    joined.fixed = self._fixed[source]
                elif source in rounded and (len(node.sources) == 1 or _may_share(groups[source], joined)):
                    groups |= dict.fromkeys(groups[source].names, joined.take(groups[source]))

        return {
            name: Int8(
                groups[draft.graph.nodes[name].sources[0]].grid() if name in self._products else None,
                groups[name].grid() if name in rounded else None,
            )
            for name in self._placement.layers
        }


class _Group:
    """Maps that share a grid. It is `fixed` if a layer that was in int8 before has it."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.histograms: list[Histogram] = []
        self.fixed: Grid | None = None
        self._best: Grid | None = None

    def grid(self) -> Grid:
        self._best = self.fixed or self._best or best_grid(self.histograms)
        return self._best

    def take(self, other: "_Group") -> "_Group":
        if other is not self:
            self.names, self.histograms = self.names + other.names, self.histograms + other.histograms
            self.fixed, self._best = self.fixed or other.fixed, None
        return self


def _may_share(part: _Group, whole: _Group) -> bool:
    if not part.histograms:
        return True
    if part.fixed or whole.fixed:
        return False
    scales = part.grid().scale, whole.grid().scale
    return max(scales) <= MOST_COARSENING * min(scales)


def site_of(draft: Draft, name: str, reader: str) -> Site:
    """The channels that count are those of the product which the values go to."""
    product = _next_product(draft, reader)
    return name, draft.filters(product).axis if product else 0


def importance(draft: Draft, reader: str, channels: int) -> Array:
    """How much of an error in each channel reaches the result of that product."""
    if not (product := _next_product(draft, reader)):
        return np.ones(channels)
    squares: Array = (draft.filters(product).of(draft.params[product]["weight"]) ** 2).sum((1, 3), np.float64)
    return squares.ravel()


def _next_product(draft: Draft, reader: str | None) -> str | None:
    while reader and draft.role(reader) in (Role.CURVE, Role.CLAMP):
        reader = next(iter(draft.readers[reader]), None)
    return reader if reader and draft.role(reader) is Role.PRODUCT else None


def _curve(layer: Layer) -> Curve:
    points = curve_points()
    values = CNN([layer], points.shape, threads=1).predict(points[None])[0]
    is_finite = np.isfinite(values)
    return points[is_finite].astype(np.float64), values[is_finite].astype(np.float64)
