"""Moves batch norms, and other factors and terms for each channel, into the weights before them."""

from collections.abc import Collection
from typing import Any

import numpy as np

from pytiml._base.records import replace
from pytiml._base.shape import Array
from pytiml._layers.base import Layer, Node
from pytiml._layers.extended.arithmetic import Scale
from pytiml._layers.extended.rearranging import Identity
from pytiml._layers.linear import Linear
from pytiml._layers.norm import BatchNorm

from .draft import Draft
from .pieces import Piece, needed
from .products import along

Affine = tuple[Array, Array]  # a factor and a term for each channel
PASSED = ("Identity", "Dropout", "Transpose")  # they leave all values, and a channel is still a channel


def fold(draft: Draft, products: Collection[str], foldable: Collection[str]) -> None:
    """Each of those products gets a bias. A layer that is folded becomes an Identity."""
    swaps: dict[str, Layer] = {}
    for name in products:
        layer: Any = draft.graph.nodes[name].layer
        filters, params = draft.filters(name), draft.params[name]
        gain, bias = np.ones(filters.outputs), params.get("bias", np.zeros(filters.outputs))
        last, axis = name, filters.axis
        while (node := draft.only_reader(last)) and node.name not in draft.int8:
            if type(node.layer).__name__ in PASSED:
                axis = node.layer._axis_after(node, axis) if hasattr(node.layer, "order") else axis  # type: ignore[attr-defined]
            elif node.name in foldable and (affine := _affine(draft, node, last, axis)):
                gain, bias = gain * affine[0], bias * along(affine[0], 0, bias.ndim) + along(affine[1], 0, bias.ndim)
                swaps[node.name], draft.params[node.name] = Identity(name=node.name, inputs=last), {}
            else:
                break
            last = node.name
        params |= {"weight": filters.scaled(params["weight"], outputs=gain), "bias": bias}
        plainly = {} if isinstance(layer, Linear) else {"algorithm": "auto"}
        swaps[name] = replace(layer, bias=layer.bias or True, **plainly)
    draft.swap(swaps)


def freeze_batch_norms(draft: Draft, products: Collection[str]) -> None:
    """Makes a Scale, which can compute in int8, of each that lies between such layers."""
    swaps: dict[str, Layer] = {}
    reached = {*draft.graph.inputs, *products, *draft.int8}
    for name, node in draft.graph.nodes.items():
        if reached.isdisjoint(node.sources) or name in draft.kept or name in draft.int8:
            continue
        if isinstance(node.layer, BatchNorm):
            swaps[name] = Scale(bias=True, name=name, inputs=node.layer.inputs)
            draft.params[name] = dict(zip(("weight", "bias"), _frozen(node.layer, draft.params[name]), strict=True))
        if name in swaps or draft.role(name):
            reached.add(name)
    draft.swap(swaps)


def _frozen(layer: BatchNorm, params: dict[str, Array]) -> Affine:
    gain = params["weight"] / np.sqrt(params["running_var"].astype(np.float64) + layer.eps)
    return gain, params["bias"] - params["running_mean"] * gain


def _affine(draft: Draft, node: Node, source: str, axis: int) -> Affine | None:
    """What the layer does to each cell of that axis of the source, if it does nothing else."""
    layer: Any = node.layer
    params, shape = draft.params[node.name], node.shape_of(source).public
    ones = np.ones(shape[axis])
    match type(layer).__name__:
        case "BatchNorm" if axis == 0:
            return _frozen(layer, params)
        case "Normalize" if axis == 0 or layer._is_elementwise:
            return ones * layer.scale / layer.std, -ones * layer.mean / layer.std
        case "Scale" if axis == node.x.axis(layer.axis):
            return params["weight"], params.get("bias", 0 * ones)
        case "Add" | "Sub" | "Mul" | "Div" as kind if len(node.sources) == 2 and node.shape.public == shape:
            is_first = node.sources[0] == source
            if (other := _per_channel(draft, node.sources[is_first], axis - len(shape))) is None:
                return None
            if kind == "Div":
                return (ones / other, 0 * ones) if is_first and other.all() else None
            if kind == "Sub":
                return (ones, -ones * other) if is_first else (-ones, ones * other)
            return (ones, ones * other) if kind == "Add" else (ones * other, 0 * ones)
    return None


def _per_channel(draft: Draft, name: str, axis: int) -> Array | None:
    """The values of a map that is the same at every size, and varies along that axis only. -1 is the last axis."""
    shape = draft.graph.shapes[name].public
    if name not in draft.constants or any(size > 1 for place, size in enumerate(shape, -len(shape)) if place != axis):
        return None
    sized = draft.graph.sizing["layers"] if draft.graph.sizing else ()
    if any(node.name in sized for node in needed(draft.graph, [name], ())[0]):
        return None
    values = Piece(draft, draft.graph, [name], (), 1)({})[0].ravel()
    return values if np.isfinite(values).all() else None
