"""Adds a constant to a map or multiplies by one, as a bias, a weight, a Scale or a Normalize where it can be."""

from dataclasses import replace
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.base import Layer
from pytiml._layers.conv import Conv, ConvSum, ConvTranspose
from pytiml._layers.extended.arithmetic import Scale
from pytiml._layers.extended.standardizing import GroupNorm, LayerNorm
from pytiml._layers.linear import Linear
from pytiml._layers.norm import Normalize
from pytiml._model.sizing import compact
from pytiml._onnx.importer.call import Call, decimal
from pytiml._onnx.importer.flows import Dims, Pending, Transposed, View, padded, transposed

from .broadcasting import per_image, unexpanded


def affine(call: Call, x: Pending, scale: float = 1, shift: float = 0) -> Pending:
    """x * scale + shift."""
    return x if (scale, shift) == (1, 0) else call.pointwise(Normalize(mean=0 - shift, scale=scale), x)


def with_constant(call: Call, op: str, x: Pending, position: int, private: bool) -> Pending | None:
    """None if the constant has to become a map.

    `private` says that nothing else reads x, so the layer that gives it may take the constant in.
    """
    constant = call.constant(position)
    if np.broadcast_shapes(constant.shape, x.dims) != x.dims:
        return None
    if isinstance(x, Transposed):
        turned = constant.reshape(padded(constant.shape, len(x.dims))).transpose(np.argsort(x.order))
        if y := _Constant(call, op, x.view, position, turned).absorbed(private):
            return transposed(y, x.order, x.origin)
    return _Constant(call, op, call.context.settled(x), position, constant).absorbed(private)


class _Constant:
    def __init__(self, call: Call, op: str, x: View, position: int, constant: Array) -> None:
        self.call, self.op, self.x, self.position, self.draft = call, op, x, position, call.draft
        self.layer = call.draft.layer(x.layer)
        values = unexpanded(constant)
        self.place = call.context.place(x) if values.size > 1 or call.context.has_batch_in_front(x) else None
        self.image = call.context.image(x.dims, self.place)
        self.values = per_image(call, values, len(x.dims), self.place)
        self.axes = [axis for axis, size in enumerate(self.values.shape) if size > 1]

    def absorbed(self, private: bool) -> View | None:
        call = self.call
        if private and (y := self._as_bias() if self.op == "Add" else self._as_weight() if self.op == "Mul" else None):
            return y
        if not call.learns(self.position):
            return self._as_normalize(private)
        if self.draft.is_basic and not call.context.model.is_ours and (y := self._as_normalize(private)):
            return y
        return self._as_scale() if self.op == "Mul" else None

    # Parameters of the layer before

    def _fitted(self, axes: Dims) -> Array | None:
        """The values as a parameter that spans those axes of the layer, if they are one."""
        shape = (1, *self.draft.shapes[self.x.layer].public)
        axes = tuple(sorted(axis % len(shape) for axis in axes))
        wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
        # A view that keeps those axes, and the ones behind them, may do as it likes with the others.
        tail, rank = len(shape) - axes[0], len(self.image)
        if self.image[-tail:] != shape[-tail:] or self.values.shape != padded(wanted[-tail:], rank):
            return None
        return self.values.reshape([shape[axis] for axis in axes])

    def _as_weight(self) -> View | None:
        layer = self.layer
        if isinstance(layer, LayerNorm) and not layer.affine and (weight := self._fitted(_axes(layer))) is not None:
            return self._remade(replace(layer, affine=True, bias=False), self._named(), weight=self._weight(weight))
        return None

    def _as_bias(self) -> View | None:
        """A constant that follows a layer without a bias is that layer's bias, and trains as one."""
        layer = self.layer
        if isinstance(layer, Conv | ConvTranspose | ConvSum) and not layer.bias:
            return self._as_conv_bias(layer)
        if not isinstance(layer, Linear | LayerNorm | Scale) or layer.bias or not getattr(layer, "affine", True):
            return None
        if (bias := self._fitted(_axes(layer))) is None:
            return None
        if isinstance(layer, Scale) and (norm := self._group_norm(layer, bias)):
            return norm
        return self._remade(replace(layer, bias=True), self.call.label, bias=self._weight(bias))

    def _as_conv_bias(self, layer: Conv | ConvTranspose | ConvSum) -> View | None:
        shape = self.draft.shapes[self.x.layer].public
        if self.image != (1, *shape) or (self.values.size == 1 and shape[0] > 1):
            return None
        values = self.values[0]
        shared = values.size == len(values)
        bias = np.broadcast_to(values.ravel(), shape[:1]) if shared else np.broadcast_to(values, shape)
        change: dict[str, Any] = {"bias": shared or "unshared"}
        return self._remade(replace(layer, **change), self.call.label, bias=self._weight(bias))

    def _group_norm(self, scale: Scale, bias: Array) -> View | None:
        """A group norm that is scaled and then shifted has those for its weight and bias."""
        source = self.draft.nodes[self.x.layer].sources[0]
        norm = self.draft.layer(source)
        if not isinstance(norm, GroupNorm) or norm.affine or scale.axis != 1:
            return None
        label = self.call.label or self.draft.labels[self.x.layer] or self.draft.labels[source]
        params = {"weight": self.draft.params[self.x.layer]["weight"], "bias": self._weight(bias)}
        sources, shape = self.draft.nodes[source].sources, self.draft.sizes.dims[source]
        return replace(self.x, layer=self.draft.add(replace(norm, affine=True), sources, label, shape, **params))

    def _remade(self, layer: Layer, label: str | None, **params: Array) -> View:
        draft, old = self.draft, self.x.layer
        sources, shape = draft.nodes[old].sources, draft.sizes.dims[old]
        key = draft.add(layer, sources, label or draft.labels[old], shape, **draft.params[old], **params)
        draft.sizes.succeed(old, key)
        return replace(self.x, layer=key)

    def _weight(self, values: Array) -> Array:
        return self.call.weight(self.position, values)

    def _named(self) -> str | None:
        return self.call.label or self.call.label_of(self.position)

    # Layers of their own

    def _as_scale(self) -> View | None:
        axes = self.axes or [len(self.image) - 1 if len(self.image) < 2 else 1]
        if len(axes) != 1 or self.image[axes[0]] != self.values.size or (self.place and self.place.axis in axes):
            return None
        x = self.call.context.operand(self.x, axes)
        y = self.call.apply(Scale(axis=axes[0] + x.shift), x, params={"weight": self._weight(self.values.reshape(-1))})
        self.draft.labels[y.layer] = self._named()
        return y

    def _as_normalize(self, private: bool) -> View | None:
        """For a number, or one for each channel."""
        if self.op == "Mul" and self.axes == [1] and isinstance(self.layer, GroupNorm) and not self.layer.affine:
            return self._as_scale()
        if self.values.size == 1:
            key, operand = self.x.layer, np.array([decimal(self.values.flat[0])])
        else:
            if not self.call.context.has_batch_in_front(self.x):
                return None
            rows = self.values.reshape(self.values.shape[1], -1)
            if not (rows == rows[:, :1]).all() or not np.isfinite(rows[:, 0]).all():
                return None
            key, operand = self.call.context.layer_of(self.x), np.array([decimal(value) for value in rows[:, 0]])
        before, shape = self.draft.layer(key), self.draft.sizes.dims[key]
        if private and isinstance(before, Normalize):
            key = self.draft.nodes[key].sources[0]
        else:
            before = Normalize()
        return replace(self.x, layer=self.call.add(_followed_by(before, self.op, operand), key, shape=shape).layer)


def _axes(layer: Linear | LayerNorm | Scale) -> Dims:
    """Those that its bias spans."""
    axes: Any = layer.axes if isinstance(layer, LayerNorm) else layer.axis or 1
    return (axes,) if isinstance(axes, int) else tuple(axes)


def _followed_by(layer: Normalize, op: str, operand: Array) -> Normalize:
    mean, std, scale = (np.atleast_1d(each) for each in (layer.mean, layer.std, layer.scale))
    if op in ("Add", "Sub"):
        mean = mean + std * (operand if op == "Sub" else -operand)
    else:
        factor = operand if op == "Mul" else np.sign(operand)
        mean, scale, std = mean * factor, scale * factor, std * (1 if op == "Mul" else abs(operand))
    return Normalize(*(compact(each.tolist()) for each in (mean, std, scale)))
