"""Where the channels are in the weights and the maps of a Conv, a ConvTranspose or a Linear."""

import math
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.base import Node
from pytiml._layers.conv import ConvTranspose
from pytiml._layers.int8.weights import product_of
from pytiml._layers.linear import Linear


class Filters:
    """Shows any of those layers' weights as (groups, outputs of a group, inputs of a group, taps).

    A Linear that flattens its input has a tap for each pixel. Axes are places in a map's public shape.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        layer: Any = node.layer
        is_linear = isinstance(layer, Linear)
        self.axis: int = node.x.axis(layer.axis) if is_linear and layer.axis is not None else 0
        self.groups: int = 1 if is_linear else layer.groups
        self.inputs, self.outputs = node.x.public[self.axis], node.shape.public[self.axis]
        self._shape = node.uses["weight"].shape
        counts = self.groups, self.outputs // self.groups, self.inputs // self.groups
        self._dims = (*counts, math.prod(self._shape) // math.prod(counts))
        # Where those four axes are in the public layout
        self._order = (0, 2, 1, 3) if isinstance(layer, ConvTranspose) else (0, 1, 2, 3)
        if is_linear and layer.transposed:
            self._order = (0, 2, 3, 1)

    def of(self, weight: Array) -> Array:
        return weight.reshape([self._dims[axis] for axis in self._order]).transpose(np.argsort(self._order))

    def public(self, filters: Array) -> Array:
        return filters.reshape(self._dims).transpose(self._order).reshape(self._shape)

    def scaled(self, weight: Array, inputs: Array | None = None, outputs: Array | None = None) -> Array:
        """The weights times a factor for each of those channels."""
        filters = self.of(weight)
        if inputs is not None:
            filters = filters * inputs.astype(np.float32).reshape(self.groups, 1, -1, 1)
        if outputs is not None:
            filters = filters * outputs.astype(np.float32).reshape(self.groups, -1, 1, 1)
        return self.public(filters)

    def mean_result(self, weight: Array, means: Array) -> Array:
        """Of each output channel, without the bias, if the input's channels have those means."""
        sums = self.of(weight) @ self._tap_shares().astype(np.float32)
        result: Array = (sums * means.reshape(self.groups, 1, -1)).sum(2).ravel()
        return result

    def _tap_shares(self) -> Array:
        """For each tap, the share of the output's pixels to which it adds something."""
        if isinstance(self._node.layer, Linear):
            return np.ones(self._dims[3])
        windows = product_of(self._node)[0]
        inside = ((each.sources() >= 0) & (each.sources() < each.size) for each in (windows.rows, windows.cols))
        shares: Array = np.outer(*(each.sum(0) for each in inside)).ravel() / self._node.shape.pixels
        return shares

    def largest(self, weight: Array) -> Array:
        """For each output channel."""
        largest: Array = np.abs(self.of(weight)).max((2, 3)).ravel()
        return largest


def along(values: Array, axis: int, rank: int) -> Array:
    """One value for each cell of that axis, shaped to broadcast against an array of that rank."""
    return values.reshape(-1, *(1,) * (rank - axis - 1))
