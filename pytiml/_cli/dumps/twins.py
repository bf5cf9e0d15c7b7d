"""The maps of a model in int8, each beside the one that its float model gives for the same input."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._base.tables import table
from pytiml._ir.grids import CODES, Grid

from .dump import MAP, Dump, largest, statistics

COLUMNS = {
    **{"name": "layer", "scale": "scale", "zero_point": "zero point", "min": "min", "float_min": "in float"},
    **{"max": "max", "float_max": "in float", "error": "error", "largest_gap": "largest gap", "clipped": "clipped"},
}
LEGEND = (
    "The error is the RMS of the gaps over that of the float map, and includes that of all earlier layers.\n"
    "Clipped is the share of the float map that lies beyond the grid."
)


class Twins:
    """Of the `chosen` layers. One that has had its successor folded into it has no twin: that successor has."""

    def __init__(self, small: Dump, original: Dump, chosen: Collection[str]) -> None:
        if not small.has_int8 or original.has_int8:
            raise ValueError(f"--twin sets a model in int8 beside its float model, but {_misfit(small, original)}")
        if small.input is None or original.input is None:
            raise ValueError("--twin compares the maps of one input: give --input")
        if not np.array_equal(small.input, original.input, equal_nan=True):
            raise ValueError(f"{small.source} and {original.source} ran different inputs")
        folded = [
            name
            for name, traits in small.layers.items()
            if traits["kind"] == "Identity" and original.layers.get(name, traits)["kind"] != "Identity"
        ]
        changed = {source for name in folded for source in small.sources[name]}
        ours, theirs = small.maps, original.maps
        self.small, self.original = small, original
        self.pairs = {
            name: (ours[name], theirs[name])
            for name in chosen
            if name not in changed and name in ours and name in theirs and ours[name].shape == theirs[name].shape
        }
        if not self.pairs:
            raise ValueError(
                f"none of these layers has a twin in {original.source}: it lacks their names or shapes, or each had "
                "the next layer folded into it, and goes by that one's name"
            )

    def side_by_side(self) -> Dump:
        """For a plot."""
        buffers = {
            f"{name} in {kind}.{MAP}": values
            for name, pair in self.pairs.items()
            for kind, values in zip(("int8", "float"), pair, strict=True)
        }
        return replace(self.small, buffers=buffers)

    def figures(self) -> dict[str, Any]:
        layers = [
            {"name": name, **_figures(*pair, self.small.grid(name, "output"))} for name, pair in self.pairs.items()
        ]
        return {"file": str(self.small.source), "twin": str(self.original.source), "layers": layers}

    def __str__(self) -> str:
        rows = [[layer[key] for key in COLUMNS] for layer in self.figures()["layers"]]
        return "\n".join((self.small.title, self.original.title, "", table([*COLUMNS.values()], rows), "", LEGEND))


def _misfit(small: Dump, original: Dump) -> str:
    return f"{original.source} is in int8" if original.has_int8 else f"{small.source} has no layer in int8"


@np.errstate(all="ignore")
def _figures(ours: Array, theirs: Array, grid: Grid | None) -> dict[str, Any]:
    exact = theirs.astype(np.float64)
    gaps, in_int8, in_float = ours - exact, statistics(ours), statistics(theirs)
    codes = np.rint(exact / grid.scale) + grid.zero_point if grid else None
    return {
        **(grid._asdict() if grid else dict.fromkeys(Grid._fields)),
        **{"min": in_int8["min"], "float_min": in_float["min"], "max": in_int8["max"], "float_max": in_float["max"]},
        "error": float(np.linalg.norm(gaps.ravel()) / np.linalg.norm(exact.ravel())) if gaps.any() else 0.0,
        "largest_gap": largest(gaps),
        "clipped": None if codes is None else float(np.mean((codes < 0) | (codes >= CODES))),
    }
