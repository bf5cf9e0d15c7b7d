"""Tells which of a file's constants are weights, and which of them several layers share."""

import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.base import Layer
from pytiml._layers.linear import Linear

from .reading import Model

WITH_WEIGHTS = frozenset(
    {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "BatchNormalization", "GroupNormalization"}
    | {"InstanceNormalization", "LayerNormalization", "RMSNormalization"}
)
_REARRANGING = frozenset(
    {"Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
_PARAMETER_NAME = re.compile(r"[A-Za-z_]\w*(\.\w+)+")  # and not "onnx::Conv_7" or "/conv/Identity_output_0"


class Weights:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._rearranged = {
            node.output[0]: node
            for node in model.graph.node
            if node.op_type in _REARRANGING and node.input and node.output
        }
        self._origins: dict[str, str] = {}

    def origin(self, name: str) -> str:
        """The tensor whose values a constant has.

        PyTorch stores equal parameters once, and gives the others by an Identity under their own names.
        """
        path = {}
        while name not in self._origins and name not in path and (node := self._rearranged.get(name)):
            if node.op_type == "Identity" and _PARAMETER_NAME.fullmatch(name):
                break
            path[name], name = name, node.input[0]
        origin = self._origins.get(name, name)
        self._origins |= dict.fromkeys(path, origin)
        return origin

    def is_stored(self, name: str) -> bool:
        """Whether the constant is an initializer, however it is arranged."""
        name = self.origin(name)
        if alias := self._rearranged.get(name):
            name = self.origin(alias.input[0])
        return name in self._model.constants

    @cached_property
    def leading_to_weights(self) -> set[str]:
        """The tensors from which a layer with weights is computed."""
        names: set[str] = set()
        for node in reversed(self._model.graph.node):
            if node.op_type in WITH_WEIGHTS or (node.op_type != "Shape" and not names.isdisjoint(node.output)):
                names.update(node.input)
        return names


def is_uniform(values: Array) -> bool:
    return bool(values.min() == values.max())


def is_mask(values: Array) -> bool:
    """Whether it has two different values in many places, or any that is as good as infinite."""
    low, high = values.min(), values.max()
    is_binary = values.size > 4 and low != high and ((values == low) | (values == high)).all()
    return bool(is_binary or not max(-float(low), float(high)) < 1e4)


def address(values: Array) -> int:
    """It stays the same when an array is reshaped, transposed or broadcast."""
    return int(values.__array_interface__["data"][0])


def tied(
    layers: Iterable[Layer], params: Mapping[str, Mapping[str, Array]], origins: Mapping[int, str]
) -> tuple[list[Layer], dict[str, Array]]:
    """The layers with `shares` where they read a tensor again, and the parameters that are left, by their keys.

    `params` is by the layers' names, and `origins` names the tensor of the file that lies at an address.
    """
    result, kept = [], dict[str, Array]()
    owners: dict[tuple[str, str], list[str]] = {}  # the layers that own a tensor, by its origin and its role in them
    first_readers: dict[str, str] = {}
    for layer in layers:
        name, own = str(layer.name), dict(params[str(layer.name)])
        sources = {role: origins[address(values)] for role, values in own.items() if address(values) in origins}
        keys: dict[str, str] = {}
        # Exporters also merge tensors that merely are all ones or all zeros. So those are tied only along with others.
        repeated = [role for role in sources if sources[role] in first_readers]
        for role in sorted(repeated, key=lambda role: is_uniform(own[role])):
            candidates = [f"{owner}.{role}" for owner in owners.get((sources[role], role), ())]
            if is_uniform(own[role]):
                partners = {key.rpartition(".")[0] for key in keys.values()}
                candidates = [key for key in candidates if key.rpartition(".")[0] in partners]
            if key := next((key for key in candidates if np.array_equal(kept[key], own[role])), None):
                keys[role] = key
            elif is_uniform(own[role]):
                continue
            elif key := _transposed_owner(layer, own[role], candidates, kept):
                layer, keys[role] = replace(layer, transposed=True), key  # type: ignore[call-arg]
            else:
                warnings.warn(
                    f"{first_readers[sources[role]]} and {name} read the tensor {sources[role]!r} in ways that cannot "
                    "share one parameter, so each gets a copy, and the two train apart",
                    stacklevel=2,
                )
        for role, values in own.items():
            if role not in keys:
                kept[f"{name}.{role}"] = values
                if role in sources:
                    owners.setdefault((sources[role], role), []).append(name)
                    first_readers.setdefault(sources[role], name)
        result.append(replace(layer, shares=_shares(keys, own, params)) if keys else layer)
    return result, kept


def _transposed_owner(layer: Layer, values: Array, keys: list[str], kept: Mapping[str, Array]) -> str | None:
    is_matrix = isinstance(layer, Linear) and values.ndim == 2
    return next((key for key in keys if is_matrix and np.array_equal(kept[key], values.T)), None)


def _shares(
    keys: Mapping[str, str], own: Mapping[str, Array], params: Mapping[str, Mapping[str, Array]]
) -> str | tuple[str, ...]:
    """The other layer's name if all that both have is shared."""
    owner, *others = {key.rpartition(".")[0] for key in keys.values()}
    return owner if not others and set(keys) == set(own) == set(params[owner]) else tuple(keys.values())
