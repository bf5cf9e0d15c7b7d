"""Rounds the weights layer by layer, and corrects each bias for all errors up to there.

Some samples go through the network side by side, rounded as they will be in int8. Only the maps that later layers
still need are held, and those that have a grid as bytes.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.int8.roles import Role

from . import rounding
from .draft import Draft
from .pieces import Piece, needed
from .products import along
from .samples import Batch
from .statistics import by_channel

MOST_BYTES = 1 << 28  # for the maps that are held, at a guess
LEAST_IMAGES = 4


def affordable(draft: Draft, batches: list[Batch]) -> list[Batch]:
    """The first few."""
    most = max(MOST_BYTES // (4 * max(shape.size for shape in draft.graph.shapes.values())), LEAST_IMAGES)
    return batches[: np.searchsorted(np.cumsum([batch.images for batch in batches]), most) + 1]


def round_and_correct(draft: Draft, means: Mapping[str, Array], batches: list[Batch]) -> None:
    """`means` has what each product that is still in float should give on those batches, for each channel."""
    stream = _Stream(draft, batches)
    waiting = dict(means)
    for name in draft.graph.nodes:
        if name in waiting:
            _round(draft, name)
            bias = draft.params[name]["bias"]
            draft.params[name]["bias"] = bias + along(waiting.pop(name) - stream.mean(name), 0, bias.ndim)
        if not waiting:
            return
        stream.advance(name)


def _round(draft: Draft, name: str) -> None:
    filters, params, grid = draft.filters(name), draft.params[name], draft.int8[name].input
    assert grid
    scales = rounding.weight_scales(filters, params["weight"], params["bias"], grid.scale)
    draft.set_rounded(name, rounding.nearest(filters, params["weight"], scales), scales)


class _Stream:
    def __init__(self, draft: Draft, batches: list[Batch]) -> None:
        self._draft, self._batches, self._grids = draft, batches, draft.grids()
        self._held = {name: [batch.maps[name] for batch in batches] for name in draft.graph.inputs}
        self._stops = set(filter(self._is_stop, draft.graph.nodes))
        self._last_uses = {
            source: name
            for name in draft.graph.nodes
            if name in self._stops or draft.role(name) is Role.PRODUCT
            for source in needed(draft.graph, [name], self._stops)[1]
        }

    def _is_stop(self, name: str) -> bool:
        """Whether that map is held. The layers between such maps run together."""
        draft, grid = self._draft, self._grids.get(name)
        readers, sources = draft.readers[name], draft.graph.nodes[name].sources
        if any(reader in draft.int8 and draft.int8[reader].input for reader in readers):
            return name not in draft.constants
        if grid and (draft.role(name) is not Role.MOVE or any(self._grids.get(each) != grid for each in sources)):
            return bool(readers) and name not in draft.constants
        return len(readers) > 1 and name not in draft.constants

    def advance(self, name: str) -> None:
        if name in self._stops and name in self._last_uses:
            grid, pieces, results = self._grids.get(name), {}, []
            for number, batch in enumerate(self._batches):
                if batch.size not in pieces:
                    pieces[batch.size] = self._piece(name, batch, max(each.images for each in self._batches))
                piece = pieces[batch.size]
                (result,) = piece({source: self._values(source, number) for source in piece.reads})
                results.append(grid.codes(result) if grid else result)
            self._held[name] = results
        self._held = {source: maps for source, maps in self._held.items() if self._last_uses.get(source) != name}

    def codes(self, product: str) -> Iterator[tuple[Batch, Array]]:
        """What that product reads."""
        source, grid = self._draft.graph.nodes[product].sources[0], self._draft.int8[product].input
        assert grid
        for number, batch in enumerate(self._batches):
            is_on_grid = self._grids.get(source) == grid
            yield batch, self._held[source][number] if is_on_grid else grid.codes(self._values(source, number))

    def mean(self, product: str) -> Array:
        """Of each channel that it gives. It is linear, so it need only be applied to the mean of what it reads."""
        draft, grid = self._draft, self._draft.int8[product].input
        assert grid
        sums: dict[object, Array] = defaultdict(lambda: np.zeros((), np.int32))
        batches = defaultdict(list)
        for batch, codes in self.codes(product):
            sums[batch.size] = sums[batch.size] + codes.sum(0, np.int32, keepdims=True)
            batches[batch.size].append(batch)
        total, pixels = np.zeros(()), 0
        for size, alike in batches.items():
            images, piece = sum(batch.images for batch in alike), self._piece(product, alike[0], 1)
            mean = (sums[size] / images - grid.zero_point) * grid.scale
            result = by_channel(piece.unrounded(mean), draft.filters(product).axis)[0]
            total, pixels = total + images * result.sum(1, np.float64), pixels + images * result.shape[1]
        return total / pixels

    def _piece(self, name: str, batch: Batch, images: int) -> Piece:
        return Piece(self._draft, self._draft.at(batch.shapes), [name], self._stops, images)

    def _values(self, name: str, number: int) -> Array:
        held, grid = self._held[name][number], self._grids.get(name)
        return grid.values(held) if grid else held
