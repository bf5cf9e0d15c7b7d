"""Tells which of a file's constants are weights, and which of them several layers share."""

import re
import warnings
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from pytiml._base.records import replace
from pytiml._base.shape import Array
from pytiml._ir.params import Param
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
WEIGHT_NAME = re.compile(r"(.+?)[._/](?:weights?|kernel|gamma|scale|[wW])\d*(?::0)?")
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
        """Whether a constant comes from an initializer with several floats, and not from sizes and Constant nodes."""
        return name in self._stored

    @cached_property
    def _stored(self) -> set[str]:
        least = 1 if self._model.is_ours else 2
        names = {name for name, each in self._model.constants.items() if each.dtype.kind in "fV" and each.size >= least}
        for node in self._model.graph.node:
            if node.op_type not in ("Shape", "Size") and not names.isdisjoint(
                node.input[: 1 if node.op_type in _REARRANGING else None]
            ):
                names.update(node.output)
        return names

    def has_name(self, name: str) -> bool:
        """Whether the constant is called as a parameter is."""
        return bool(WEIGHT_NAME.fullmatch(self.origin(name)))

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


def _may_be_initial(values: Array) -> bool:
    """Whether parameters may be equal because they start so. A single one, such as PReLU's slope, starts round."""
    first = values.flat[0]
    return is_uniform(values) and (values.size > 1 or values.dtype.type(f"{first:.3g}") == first)


def is_mask(values: Array) -> bool:
    """Whether it has two different values in many places, or any that is as good as infinite."""
    low, high = values.min(), values.max()
    is_binary = values.size > 4 and low != high and ((values == low) | (values == high)).all()
    return bool(is_binary or not max(-float(low), float(high)) < 1e4)


def address(values: Array) -> int:
    """It stays the same when an array is reshaped, transposed or broadcast."""
    return int(values.__array_interface__["data"][0])


class Ties:
    """Takes layers in order, and lets those that read a tensor again share the parameter that it first became."""

    def __init__(self, origins: Mapping[int, str]) -> None:
        self.params: dict[str, Array] = {}  # by their keys
        self._origins = origins  # the file's name for the tensor at an address
        self._first_keys: dict[str, str] = {}  # by origin
        self._owners: dict[tuple[str, str], str] = {}  # by origin and role, of the first layer that has it so
        self._matrices: dict[tuple[float, ...], tuple[str, Array, str | None]] = {}  # by what a transpose keeps
        self._layers: dict[str, Mapping[str, Param]] = {}

    def add(self, layer: Layer, kinds: Mapping[str, Param], params: Mapping[str, Array], label: str | None) -> Layer:
        """`kinds` and `params` are by role, such as "weight"."""
        origins = {role: self._origins.get(address(values)) for role, values in params.items()}
        if isinstance(layer, Linear) and (origin := origins["weight"]):
            origins["weight"] = self._original(origin, params["weight"], label)
        repeated = {role: origin for role, origin in origins.items() if origin and origin in self._first_keys}
        # Exporters also merge tensors that merely are equal: all ones, all zeros, or the statistics of one map.
        is_whole = len(repeated) == len(params)
        doubtful = [
            role for role in repeated if _may_be_initial(params[role]) or not (is_whole or kinds[role].trainable)
        ]
        owners: dict[str, str] = {}  # by role
        for role in (role for role in repeated if role not in doubtful):
            owner, values = self._owners.get((repeated[role], role), ""), params[role]
            if self._holds(owner, role, kinds[role], values):
                owners[role] = owner
            elif isinstance(layer, Linear) and self._holds(owner, role, kinds[role], values.T):
                owners[role], layer = owner, replace(layer, transposed=True)
            else:
                self._warn(repeated[role], f"{layer.name}.{role}")
        if owner := next(iter(owners.values()), ""):  # those are tied only along with another
            for role in doubtful:
                if self._holds(owner, role, kinds[role], params[role]) and self._origin(owner, role) == repeated[role]:
                    owners[role] = owner
        if len({owners.get(role) for role in params if not kinds[role].trainable}) > 1:  # statistics go together
            owners = {role: owner for role, owner in owners.items() if kinds[role].trainable}
        self._layers[str(layer.name)] = kinds
        for role in (role for role in params if role not in owners):
            self._keep(str(layer.name), role, params[role], origins[role])
        return replace(layer, shares=self._shares(owners, params)) if owners else layer

    def _keep(self, name: str, role: str, values: Array, origin: str | None) -> None:
        self.params[f"{name}.{role}"] = values
        if origin:
            self._first_keys.setdefault(origin, f"{name}.{role}")
            self._owners.setdefault((origin, role), name)

    def _warn(self, origin: str, key: str) -> None:
        warnings.warn(
            f"{self._first_keys[origin]} and {key} are both {origin!r}, in forms that cannot share one parameter. "
            "Each has a copy, and the two train apart",
            stacklevel=2,
        )

    def _original(self, origin: str, matrix: Array, label: str | None) -> str:
        """PyTorch stores a small matrix again, without a name, where it is transposed or its module is called twice."""
        corners = (*sorted(matrix.shape), float(matrix[0, 0]), float(matrix[-1, -1]))
        first, values, module = self._matrices.setdefault(corners, (origin, matrix, label))
        if first == origin or all(map(WEIGHT_NAME.fullmatch, (first, origin))) or is_uniform(matrix):
            return origin
        if np.array_equal(values, matrix):
            return first if label and label == module else origin
        return first if np.array_equal(values, matrix.T) else origin

    def _holds(self, owner: str, role: str, kind: Param, values: Array) -> bool:
        theirs = self.params.get(f"{owner}.{role}")
        is_alike = theirs is not None and self._layers[owner][role] == replace(kind, shape=values.shape)
        return theirs is not None and is_alike and np.array_equal(theirs, values)

    def _origin(self, owner: str, role: str) -> str | None:
        return self._origins.get(address(self.params[f"{owner}.{role}"]))

    def _shares(self, owners: Mapping[str, str], roles: Collection[str]) -> str | tuple[str, ...]:
        """The other layer's name if the two have everything in common."""
        owner, *others = set(owners.values())
        is_whole = not others and set(owners) == set(roles) == set(self._layers[owner])
        return owner if is_whole else tuple(f"{owner}.{role}" for role, owner in owners.items())
