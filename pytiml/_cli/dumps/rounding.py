"""How far apart two healthy machines may be, if they round differently.

The error of a sum follows the size of its terms, and not of its result. So a value near zero may be wrong by as
much as the largest of its map, and the allowance is one number for a whole map.
"""

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.base import INPUT

from .dump import MAP, Dump, largest

LAST_PLACES = 256  # of a map's largest value, which leaves room for Winograd's algorithm
MARGIN = 16  # between one machine's error and another's, which may use another algorithm
NOT_SCALED = 2  # by which a layer without weights may widen the gap of its input, as a softmax does


class Rounding:
    """It is told of each gap that was found, in the order of the layers, since a layer inherits its inputs' gaps."""

    def __init__(self, ours: Dump, theirs: Dump) -> None:
        self.applies = ours.input is not None and not ours.rounds_like(theirs)  # without an input, nothing ran
        self.recorded = theirs.sources | ours.sources
        self.sources = theirs.likely_sources() | ours.likely_sources() | self.recorded
        self.maps = theirs.maps | ours.maps
        self.errors = ours.errors or theirs.errors
        self.kinds = {name: traits["kind"] for name, traits in (theirs.layers | ours.layers).items()}
        self.weighted = {key.rpartition(".")[0] for key in theirs.checksums | ours.checksums}
        self.grid = ours.grid
        self.in_float = {name for name, traits in ours.layers.items() if not traits.get("int8", {}).get("exact")}
        self.gaps: dict[str, float] = {}  # of each layer's map, as far as rounding explains it

    def allowance(self, layer: str, name: str, values: Array) -> float:
        """For a layer's buffer, or an output of the network."""
        if not self.applies:
            return 0
        size, inherited, read = largest(values), 0.0, self.grid(layer, "input")
        scales = layer in self.weighted or self.kinds.get(layer) == "Normalize"
        for source in self.sources.get(layer, ()):
            if source not in self.maps:
                continue
            if not scales:
                inherited += NOT_SCALED * self.gaps.get(source, self._own(source, MAP, self.maps[source]))
            if gap := self.gaps.get(source):
                gap += read.scale if read else 0
                inherited = max(inherited, MARGIN * gap * size / (largest(self.maps[source]) or 1))
        return self._own(layer, name, values) + inherited + self._step(layer)

    def _step(self, layer: str) -> float:
        """The least gap before a grid can tip a value by a whole step. Without one, int8 is the same everywhere."""
        grid = self.grid(layer, "output")
        has_gap = any(self.gaps.get(source) for source in self.sources.get(layer, ()))
        return grid.scale if grid and (has_gap or layer in self.in_float) else 0

    def _own(self, layer: str, name: str, values: Array) -> float:
        measured = self.errors.get(f"{layer}.{name}", 0)
        return LAST_PLACES * float(np.finfo(values.dtype).eps) * largest(values) + MARGIN * measured

    def are_ties(self, pool: str, ours: Array, theirs: Array, rtol: float, atol: float) -> Array:
        """Where the two winners of a max pool's window have one value, as far as rounding goes."""
        source, *_ = self.recorded.get(pool) or ("",)
        values = self.maps.get(source)
        if values is None or values.shape[:2] != ours.shape[:2]:  # the pool's own map shows whether they do
            return np.full(ours.shape, self.applies and source != INPUT)
        cells = values.reshape(*values.shape[:2], -1)
        one, other = (
            np.take_along_axis(cells, winners.reshape(*cells.shape[:2], -1) % cells.shape[2], 2).reshape(ours.shape)
            for winners in (ours, theirs)
        )
        slack = 2 * self.gaps.get(source, self.allowance(source, MAP, values))
        return self.applies & np.isclose(one, other, rtol, atol + slack, equal_nan=True)
