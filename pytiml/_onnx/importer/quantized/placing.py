"""Turns a draft of float layers and roundings into one of layers in int8, with the same values."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._ir.grids import Grid
from pytiml._layers.base import Layer
from pytiml._layers.conv import ConvTranspose
from pytiml._layers.extended.arithmetic import Scale
from pytiml._layers.int8.description import Int8
from pytiml._layers.int8.roles import Role, role_of
from pytiml._layers.int8.weights import MOST_WEIGHT_SUM
from pytiml._layers.norm import BatchNorm
from pytiml._onnx.importer.context import Context
from pytiml._onnx.importer.weights import address


def in_int8(context: Context, outputs: Sequence[str]) -> list[str]:
    """Changes the draft, and gives the layers that are then its outputs."""
    return _Placing(context, outputs).run()


class _Placing:
    """A *rounding* is an Identity with an output grid. No other layer has `int8` at first."""

    def __init__(self, context: Context, outputs: Sequence[str]) -> None:
        self.context, self.draft, self.outputs = context, context.draft, outputs
        self.nodes = {key: self.draft.nodes[key] for key in self.draft.needed_for(outputs)}
        self.roundings = {key: int8.output for key, node in self.nodes.items() if (int8 := node.layer.int8)}
        self.grids: dict[str, Grid | None] = {}  # that a layer's values lie on
        self.inputs: dict[str, Grid | None] = {}  # of the products that have int8 weights
        self.rounded: dict[str, Grid | None] = {}  # the layers that have taken a rounding in
        self.stand_ins: dict[str, str] = {}  # for the roundings that are gone
        self.unfit: list[str] = []  # the weights that could be read as bytes, if they had an int8 form

    def run(self) -> list[str]:
        self._follow_grids()
        self._absorb_roundings()
        self._rewrite()
        if self.unfit:
            warnings.warn(
                f"{len(self.unfit)} of the quantised layers will run in float, since int8 with a scale for each output "
                f"channel cannot hold their weights, such as {self.unfit[0]!r}. Symmetric 8-bit weights always fit",
                stacklevel=2,
            )
        return list(map(self._current, self.outputs))

    def _current(self, key: str) -> str:
        while key in self.stand_ins:
            key = self.stand_ins[key]
        return key

    def _sources(self, key: str) -> list[str]:
        return list(map(self._current, self.nodes[key].sources))

    def _drop(self, rounding: str, stand_in: str) -> None:
        self.stand_ins[rounding] = stand_in
        del self.nodes[rounding]

    def _follow_grids(self) -> None:
        """Finds the grid of each map, and drops the roundings that change nothing or that repeat another."""
        firsts: dict[tuple[str, Grid | None], str] = {}
        for key, node in list(self.nodes.items()):
            sources = self._sources(key)
            grids = {self.grids.get(source) for source in sources}
            grid = grids.pop() if len(grids) == 1 else None
            if key in self.roundings:
                wanted = self.grids[key] = self.roundings[key]
                if (same := sources[0] if grid == wanted else firsts.setdefault((sources[0], wanted), key)) != key:
                    self._drop(key, same)
            elif role_of(node) is Role.MOVE and not self._fills_off_grid(key):
                self.grids[key] = grid
            elif role_of(node) is Role.PRODUCT and grid and self._restore_weight(key):
                self.inputs[key] = grid

    def _fills_off_grid(self, key: str) -> bool:
        """Whether a layer that moves bytes would add a constant that none of them stands for."""
        layer, grid = self.nodes[key].layer, self.grids.get(self._sources(key)[0])
        filling = np.array([getattr(layer, name, 0) for name in ("value", "extrapolation_value")], np.float32)
        return bool(grid and (grid.values(grid.codes(filling)) != filling).any())

    def _restore_weight(self, key: str) -> bool:
        """Gives a product the whole numbers that its float weight was made of, if int8 can hold them."""
        params = self.draft.params[key]
        origin = self.draft.origins.get(address(params["weight"]), "")
        if not (call := self.context.calls.get(origin)) or call.op != "DequantizeLinear":
            return False
        if not (found := _as_int8(self.nodes[key].layer, params["weight"], call.constant(1))):
            self.unfit.append(call.node.input[0])
            return False
        for role, values in found.items():
            self.draft.note(values, f"{call.node.input[0]} as {role}")
        self.draft.params[key] = {**params, **found}
        return True

    def _absorb_roundings(self) -> None:
        """Each goes into the layer before it if nothing else reads that, or else into the products behind it."""
        readers = defaultdict[str, set[str | None]](set)
        for key in self.nodes:
            for source in self._sources(key):
                readers[source].add(key)
        for key in self.outputs:
            readers[self._current(key)].add(None)
        for key, source in [(key, *self._sources(key)) for key in self.roundings if key in self.nodes]:
            if readers[source] == {key} and self._can_round(source):
                self.rounded[source] = self.roundings[key]
                self._drop(key, source)
            elif readers[key] <= self.inputs.keys():
                self._drop(key, self._current(source))

    def _can_round(self, key: str) -> bool:
        if key not in self.nodes or key in self.roundings:
            return False
        return role_of(self.nodes[key]) is not Role.MOVE or key in self.grids

    def _rewrite(self) -> None:
        """A layer between two in int8 gets `Int8()` if it has a role, so that the three can be fused."""
        leading = {*self.roundings, *self.rounded, *self.inputs}  # to a rounding
        for key in reversed(self.nodes):
            if key in leading:
                leading.update(self._sources(key))
        layers: dict[str, Layer] = {}
        for key, node in self.nodes.items():
            layer, sources = node.layer, self._sources(key)
            follows_int8 = any(source in layers and layers[source].int8 for source in sources)
            is_between = bool(follows_int8 and (key in leading or self.grids.get(key)))
            if isinstance(layer, BatchNorm) and (is_between or key in self.rounded):
                layer, has_role = self._as_scale(key, layer), True
            else:
                has_role = role_of(node) not in (None, Role.PRODUCT) and self._can_round(key)
            if key in self.inputs or key in self.rounded or (is_between and has_role):
                layer = replace(layer, int8=Int8(self.inputs.get(key), self.rounded.get(key)))
            layers[key] = replace(layer, inputs=tuple(sources) or None)
        self.draft.rebuild(layers, {key: self._current(key) for key in self.stand_ins})

    def _as_scale(self, key: str, norm: BatchNorm) -> Scale:
        """A frozen batch norm, as a layer that goes from bytes to bytes."""
        params = {role: values.astype(np.float64) for role, values in self.draft.params[key].items()}
        factor = params["weight"] / np.sqrt(params["running_var"] + norm.eps)
        self.draft.params[key] = {"weight": factor, "bias": params["bias"] - params["running_mean"] * factor}
        return Scale(bias=True, name=key)


def _as_int8(layer: Any, weight: Array, scales: Array) -> dict[str, Array] | None:
    """The parameters that give exactly that weight, if the scales are one in all or one for each output channel."""
    # A transposed convolution's weight is (in, out of one group, ...), so its groups share the scales.
    is_depthwise = isinstance(layer, ConvTranspose) and weight.shape[:2] == (layer.groups, 1)
    axis, repeats = (1, layer.groups) if isinstance(layer, ConvTranspose) and not is_depthwise else (0, 1)
    others = tuple(each for each in range(weight.ndim) if each != axis)
    steps = np.expand_dims(scales.astype(np.float32).ravel(), others)
    if steps.size not in (1, weight.shape[axis]) or steps.min() < np.finfo(np.float32).tiny:
        return None
    codes = np.rint(weight / steps).clip(-128, 127).astype(np.int8)
    is_long = weight.size // weight.shape[axis] * 128 > MOST_WEIGHT_SUM
    if (codes * steps != weight).any() or (
        is_long and np.abs(codes, dtype=np.int16).sum(others).max() > MOST_WEIGHT_SUM
    ):
        return None
    return {"weight": codes, "weight_scale": np.resize(steps, weight.shape[axis] * repeats)}
