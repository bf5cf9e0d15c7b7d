"""Activations, normalisation, and arithmetic between maps and with constants."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.activation import Clip, HardSigmoid, HardSwish, LeakyReLU, ReLU, ReLU6, Sigmoid, SiLU, Tanh
from pytiml._layers.conv import Conv, ConvSum, ConvTranspose
from pytiml._layers.dropout import Dropout
from pytiml._layers.linear import Linear
from pytiml._layers.merge import Add, Mul
from pytiml._layers.norm import LRN, BatchNorm, Normalize
from pytiml._layers.resize import Upsample
from pytiml._model.sizing import compact
from pytiml._onnx.importer.call import Call, Translator, decimal
from pytiml._onnx.importer.flows import ACROSS_BATCH, Flow, UnsupportedError, View

from .reshaping import broadcast, broadcast_dims

# Activations


def _clip(call: Call, low: float, high: float) -> View:
    if (low, high) == (-math.inf, math.inf):
        return call.view()
    if (low, high) in ((0, 6), (0, math.inf)):
        return call.pointwise(ReLU6() if high == 6 else ReLU())
    return call.pointwise(Clip(None if low == -math.inf else min(low, high), None if high == math.inf else high))


def _extreme(call: Call) -> View:
    if len(call.inputs) != 2 or len(call.dims(1)) > len(call.dims(0)) or isinstance(call.inputs[1], Flow):
        raise UnsupportedError("it is supported between a map and one number")
    return _clip(call, call.number(1), math.inf) if call.op == "Max" else _clip(call, -math.inf, call.number(1))


def _hard_sigmoid(call: Call) -> View:
    slope, offset = call.attribute("alpha", 0.2), call.attribute("beta", 0.5)
    if (slope, offset) == (decimal(np.float32(1 / 6)), 0.5):
        return call.pointwise(HardSigmoid())
    return call.pointwise(Clip(0, 1), call.pointwise(Normalize(mean=-offset, scale=slope)))


def _swish(call: Call) -> View:
    call.attribute("alpha", 1, among=[1])
    return call.pointwise(SiLU())


def _power(call: Call) -> View:
    if call.number(1) != 2:
        raise UnsupportedError("the only exponent that is supported is 2")
    x = call.view()
    return replace(x, layer=call.add(Mul(), x.layer, x.layer).layer)


def _cast(call: Call) -> View:
    if (dtype := call.cast_type()) != call.context.model.dtype:
        raise UnsupportedError(f"it casts a map to {dtype}, in a model of {call.context.model.dtype}")
    return call.view()


# Layers that differ in training, and LRN


def _dropout(call: Call) -> View:
    call.ignore("seed")
    ratio = call.number(1, call.attribute("ratio", 0.5))
    if call.number(2) and ratio:
        raise UnsupportedError("it is in training mode; export the model for inference")
    return call.pointwise(Dropout(ratio))


def _batch_norm(call: Call) -> View:
    if call.attribute("training_mode", 0) or any(call.node.output[1:]):
        raise UnsupportedError("it is in training mode; export the model for inference")
    layer = BatchNorm(call.attribute("epsilon", 1e-5), round(1 - call.attribute("momentum", 0.9), 9))
    names = ("weight", "bias", "running_mean", "running_var")
    return call.add(layer, params={name: call.constant(position) for position, name in enumerate(names, 1)})


def _lrn(call: Call) -> View:
    size = call.attribute("size")
    if size % 2 == 0:
        raise UnsupportedError(f"size={size} is even, and ONNX centres such a window unlike the LRN layer")
    return call.add(LRN(size, call.attribute("alpha", 1e-4), call.attribute("beta", 0.75), call.attribute("bias", 1)))


# Arithmetic


def _arithmetic(call: Call) -> View:
    if len(call.inputs) != 2:
        raise ValueError(f"it takes 2 inputs, but has {len(call.inputs)}")
    if not all(isinstance(each, Flow) for each in call.inputs):
        position = 0 if isinstance(call.inputs[0], Flow) else 1
        x, constant, private = call.view(position), call.constant(1 - position), call.is_only_reader(position)
        if position and call.op == "Sub":
            return _with_constant(call, "Add", _negated(call, x), constant, private=True)
        if not position or call.op != "Div":
            return _with_constant(call, call.op, x, constant, private)
    if call.op == "Div":
        raise UnsupportedError("no layer divides by a map")
    a, b = call.view(0), call.view(1)
    if call.op == "Mul":
        return _gated(call, a, b) or _gated(call, b, a) or _merge(call, Mul(), [a, b])
    return _merge(call, Add(), [a, _negated(call, b) if call.op == "Sub" else b])


def _sum(call: Call) -> View:
    maps = [position for position, each in enumerate(call.inputs) if isinstance(each, Flow)]
    constants = [call.constant(position) for position in range(len(call.inputs)) if position not in maps]
    views = [call.view(position) for position in maps or [0]]
    total = _conv_sum(call, views) if all(map(call.is_only_reader, maps)) else None
    total = total or (_merge(call, Add(), views) if len(views) > 1 else views[0])
    return reduce(lambda x, constant: _with_constant(call, "Add", x, constant, private=False), constants, total)


def _conv_sum(call: Call, views: list[View]) -> View | None:
    terms = [call.draft.layer(view.layer) for view in views]
    plain = [replace(t, name=None, inputs=None) for t in terms if isinstance(t, Conv | ConvTranspose) and not t.bias]
    shapes = {dims for view in views for dims in (view.dims, call.context.view(view.layer).dims)}
    if len(plain) < len(views) or len(shapes) > 1:
        return None
    if any(view.layer in call.draft.sizes.followers for view in views):  # a term cannot follow the size
        return None
    sources = [call.draft.nodes[view.layer].sources[0] for view in views]
    weights = {f"weight{i}": call.draft.params[view.layer]["weight"] for i, view in enumerate(views)}
    return call.add(ConvSum(plain, bias=False), *sources, params=weights)


def _negated(call: Call, x: View) -> View:
    return call.pointwise(Normalize(scale=-1), x)


def _gated(call: Call, x: View, gate: View) -> View | None:
    """x * sigmoid(x) is one layer."""
    node = call.draft.nodes.get(gate.layer)
    if node and node.sources == (x.layer,) and gate.dims == x.dims and isinstance(node.layer, Sigmoid | HardSigmoid):
        return call.pointwise(SiLU() if isinstance(node.layer, Sigmoid) else HardSwish(), x)
    return None


def _merge(call: Call, layer: Add | Mul, views: list[View]) -> View:
    dims = broadcast_dims(*(view.dims for view in views))
    if len({(view.dims, call.draft.shapes[view.layer]) for view in views}) == 1:
        return replace(views[0], layer=call.add(layer, *(view.layer for view in views)).layer)
    pixel = (*dims[:2], *(1 for _ in dims[2:]))  # which the layers broadcast themselves
    fitted = [broadcast(call, view, pixel if math.prod(view.dims[2:]) == 1 else dims) for view in views]
    return call.add(layer, *(call.context.layer_of(view) for view in fitted))


def _unexpanded(call: Call) -> None:
    """Drops the `expand_as` of a gate, since Add and Mul broadcast one pixel."""
    for position, x in enumerate(call.inputs[:2]):
        other = call.inputs[1 - position]
        if isinstance(x, View) and isinstance(other, View) and x.dims == other.dims == call.context.view(x.layer).dims:
            node = call.draft.nodes.get(x.layer)
            if node and isinstance(node.layer, Upsample) and node.x.pixels == 1:
                call.inputs[position] = call.context.view(node.sources[0])


def _add_or_mul(call: Call) -> View:
    _unexpanded(call)
    return _arithmetic(call)


def per_image(constant: Array, dims: tuple[int, ...]) -> Array:
    """A constant as it broadcasts against one image."""
    if np.broadcast_shapes(constant.shape, dims) != dims:
        raise ValueError(f"its constant of the shape {constant.shape} is larger than the map {dims}")
    values = constant.reshape((1,) * (len(dims) - constant.ndim) + constant.shape)
    values = values[tuple(slice(None if step else 1) for step in values.strides)]  # undoes an Expand
    if len(values) > 1 and not (values == values[0]).all():
        raise ValueError(f"its constant differs from image to image: {ACROSS_BATCH}")
    image: Array = values[0]
    return image


def _with_constant(call: Call, op: str, x: View, constant: Array, private: bool) -> View:
    """`private` says that nothing else reads x, so the layer that gives it may take the constant in."""
    values = per_image(constant, x.dims)
    if op == "Add" and private and (biased := _as_bias(call, x, values)):
        return biased
    if values.size == 1:
        key, operand = x.layer, np.array([decimal(values.flat[0])])
    else:
        key, rows = call.context.layer_of(x), values.reshape(len(values), -1)
        if not (rows == rows[:, :1]).all():
            raise ValueError(f"its constant of the shape {constant.shape} differs from pixel to pixel")
        operand = np.array([decimal(value) for value in rows[:, 0]])
    before = call.draft.layer(key)
    if private and isinstance(before, Normalize):
        key = call.draft.nodes[key].sources[0]
    else:
        before = Normalize()
    return replace(x, layer=call.add(_followed_by(before, op, operand), key).layer)


def _followed_by(layer: Normalize, op: str, operand: Array) -> Normalize:
    mean, std, scale = (np.atleast_1d(each) for each in (layer.mean, layer.std, layer.scale))
    if op in ("Add", "Sub"):
        mean = mean + std * (operand if op == "Sub" else -operand)
    else:
        factor = operand if op == "Mul" else np.sign(operand)
        mean, scale, std = mean * factor, scale * factor, std * (1 if op == "Mul" else abs(operand))
    return Normalize(*(compact(each.tolist()) for each in (mean, std, scale)))


def _as_bias(call: Call, x: View, values: Array) -> View | None:
    """A constant that follows a layer without a bias is that layer's bias, and trains as one."""
    draft, layer = call.draft, call.draft.layer(x.layer)
    if not isinstance(layer, Conv | ConvTranspose | ConvSum | Linear) or layer.bias or not values.ndim:
        return None
    shape = draft.shapes[x.layer].public
    if x.dims[1:] != shape or (values.size == 1 and shape[0] > 1):
        return None
    shared = values.size == len(values)
    bias = np.broadcast_to(values.ravel(), shape[:1]) if shared else np.broadcast_to(values, shape)
    change: dict[str, Any] = {"bias": shared or "unshared"}
    sources, label = draft.nodes[x.layer].sources, call.label or draft.labels[x.layer]
    key = draft.add(replace(layer, **change), sources, label, **draft.params[x.layer], bias=bias)
    draft.sizes.succeed(x.layer, key)
    return call.context.view(key)


OPERATORS: dict[str, Translator] = {
    "Add": _add_or_mul,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": lambda call: _clip(call, call.number(1, -math.inf), call.number(2, math.inf)),
    "Div": _arithmetic,
    "Dropout": _dropout,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda call: call.pointwise(HardSwish()),
    "LRN": _lrn,
    "LeakyRelu": lambda call: call.pointwise(LeakyReLU(call.attribute("alpha", 0.01))),
    "Max": _extreme,
    "Min": _extreme,
    "Mul": _add_or_mul,
    "Neg": lambda call: _negated(call, call.view()),
    "Pow": _power,
    "Relu": lambda call: call.pointwise(ReLU()),
    "Sigmoid": lambda call: call.pointwise(Sigmoid()),
    "Sub": _arithmetic,
    "Sum": _sum,
    "Swish": _swish,
    "Tanh": lambda call: call.pointwise(Tanh()),
}
