"""The parameters of a layer with int8 weights."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from pytiml._base.records import record
from pytiml._base.shape import Array, ceil_div
from pytiml._convolution.geometry import Geometry
from pytiml._ir.grids import CODES
from pytiml._ir.params import Param
from pytiml._layers.base import Node
from pytiml._layers.linear import Linear
from pytiml._machine.builds import Build

MOST_WEIGHT_SUM = (2**31 - 1) // (CODES - 1)  # of the magnitudes in one filter, so that no input overflows its sum


def product_of(node: Node) -> tuple[Geometry, bool]:
    """The convolution that a Conv, a ConvTranspose or a Linear is, and whether it is that one's adjoint."""
    layer: Any = node.layer
    return layer._geometry(node.x), layer.transposed if isinstance(layer, Linear) else layer._adjoint


def int8_params(node: Node, shape: tuple[int, ...]) -> dict[str, Param]:
    geometry, adjoint = product_of(node)
    weight = Int8Weights(
        shape, ("constant", 0), False, geometry.groups, adjoint, geometry.depthwise, geometry.run_taps(adjoint)
    )
    return {"weight": weight, "weight_scale": Scales((weight.channels,), ("constant", 1), False)}


def float_weights(node: Node, params: Mapping[str, Array]) -> Array:
    """What a layer's int8 weights stand for."""
    (geometry, adjoint), weight = product_of(node), params["weight"]
    by_group = weight.reshape(geometry.groups, -1, weight.shape[1], math.prod(weight.shape[2:]))
    rows, columns = (geometry.groups, -1, 1, 1), (geometry.groups, 1, -1, 1)
    values: Array = by_group * params["weight_scale"].reshape(columns if adjoint else rows)
    if "input_gain" in params:
        values *= params["input_gain"].reshape(rows if adjoint else columns)
    return values.reshape(weight.shape)


@record(frozen=True)
class Scales(Param):
    is_vetted: ClassVar[bool] = True

    def vet(self, key: str, values: Array) -> None:
        with np.errstate(all="ignore"):
            scales = np.ravel(values).astype(np.float32)
        if (bad := np.flatnonzero(~(np.isfinite(scales) & (scales >= np.finfo(np.float32).tiny)))).size:
            raise ValueError(f"{key} must be positive and finite, but channel {bad[0]} has {scales[bad[0]]:g}")


@record(frozen=True)
class Int8Weights(Param):
    """Filters, stored in panels of words for the register tile. See int8/conv.pxi."""

    groups: int = 1
    adjoint: bool = False
    depthwise: bool = False
    run_taps: int = 1

    dtype: ClassVar[str | None] = "int8"
    is_vetted: ClassVar[bool] = True

    @property
    def channels(self) -> int:
        """Of the layer's output."""
        return self.shape[1] * self.groups if self.adjoint else self.shape[0]

    def vet(self, key: str, values: Array) -> None:
        if values.dtype != np.int8 and not np.array_equal(values, np.clip(np.rint(values), -128, 127)):
            raise ValueError(f"{key} is in int8, so it takes whole numbers from -128 to 127")
        if self.size // self.channels * 128 > MOST_WEIGHT_SUM:
            sums = np.abs(self._filters(values).astype(np.int16)).sum(axis=(2, 3, 4)).ravel()
            if sums.max() > MOST_WEIGHT_SUM:
                raise ValueError(
                    f"{key}: the magnitudes of channel {sums.argmax()} add up to {sums.max():,}, and beyond "
                    f"{MOST_WEIGHT_SUM:,} its sum could overflow; give it smaller weights and a larger weight_scale"
                )

    def stored_size(self, build: Build) -> int:
        groups, targets, runs, words = self._extents(build)
        return groups * build.int8.whole_vectors(targets) * runs * words * build.int8.word

    def pack(self, values: Array, stored: Array, build: Build) -> None:
        filters, matrix = self._filters(values), self._matrix(build)
        self._within(matrix, filters.shape)[...] = filters
        for panel, part in self._panels(stored, matrix, build):
            panel[...] = part

    def unpack(self, stored: Array, build: Build) -> Array:
        values, matrix = np.empty(self.shape, np.int8), self._matrix(build)
        for panel, part in self._panels(stored, matrix, build):
            part[...] = panel
        filters = self._filters(values)
        filters[...] = self._within(matrix, filters.shape)
        return values

    def views(self, stored: Array, build: Build) -> Iterator[Array]:
        """No view runs through the public layout, so this is a copy."""
        yield self.unpack(stored, build)

    def _filters(self, values: Array) -> Array:
        """A view of the public layout by group, target, run, tap of the run and source."""
        split = values.reshape(self.groups, self.shape[0] // self.groups, self.shape[1], -1, self.run_taps)
        filters = split.transpose(0, 2, 3, 4, 1) if self.adjoint else split.transpose(0, 1, 3, 4, 2)
        return filters.swapaxes(0, 1)[..., ::-1, :] if self.depthwise else filters

    def _extents(self, build: Build) -> tuple[int, int, int, int]:
        """The groups, the targets of each, their runs, and the words of each run."""
        groups, runs = 1 if self.depthwise else self.groups, math.prod(self.shape[2:]) // self.run_taps
        return groups, self.channels // groups, runs, ceil_div(self.size // self.channels // runs, build.int8.word)

    def _matrix(self, build: Build) -> Array:
        """Zeros for the filters, with each run padded to whole words."""
        groups, targets, runs, words = self._extents(build)
        return np.zeros((groups, targets, runs, words * build.int8.word), np.int8)

    @staticmethod
    def _within(matrix: Array, shape: tuple[int, ...]) -> Array:
        return matrix[..., : shape[3] * shape[4]].reshape(shape)

    def _panels(self, stored: Array, matrix: Array, build: Build) -> Iterator[tuple[Array, Array]]:
        """Each stored panel beside its part of the matrix, both in words, by group, depth and target."""
        (groups, targets, runs, words), word = self._extents(build), f"i{build.int8.word}"
        depth, width = runs * words, build.int8.panel_for(targets)
        panels, columns = stored.view(word).reshape(groups, -1), matrix.view(word).reshape(groups, targets, depth)
        for first in range(0, targets, width):
            panel = panels[:, first * depth : (first + width) * depth].reshape(groups, depth, -1)
            yield panel[..., : targets - first], columns[:, first : first + width].swapaxes(1, 2)
