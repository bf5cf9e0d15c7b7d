"""Functions of one value, the softmaxes, and dropout."""

import math
from functools import partial

import numpy as np

from pytiml._layers.activation import (
    Clip,
    HardSigmoid,
    HardSwish,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from pytiml._layers.base import Layer
from pytiml._layers.dropout import Dropout
from pytiml._layers.extended.arithmetic import Div, Max, Min, PReLU
from pytiml._layers.extended.curves import ELU, GELU, Abs, Cos, Erf, Exp, Log, Mish, Pow, Sin, Softplus, Sqrt
from pytiml._layers.merge import Add, Mul
from pytiml._layers.norm import Normalize
from pytiml._onnx.importer.call import Call, Translator, decimal
from pytiml._onnx.importer.flows import Flow, Pending, UnsupportedError, View, padded, product, through
from pytiml._onnx.importer.reading import DTYPES
from pytiml._onnx.importer.sizes import differing

from .broadcasting import combined, maps_of
from .reshaping import reshaped
from .scaling import affine

PLAIN: dict[str, Layer] = {
    **{"Sin": Sin(), "Cos": Cos()},
    **{"Abs": Abs(), "Erf": Erf(), "Exp": Exp(), "HardSwish": HardSwish(), "Log": Log(), "Mish": Mish()},
    **{"Neg": Normalize(scale=-1), "Reciprocal": Pow(-1), "Relu": ReLU(), "Sigmoid": Sigmoid()},
    **{"Softplus": Softplus(), "Sqrt": Sqrt(), "Tanh": Tanh()},
}


def clipped(call: Call, x: Pending, low: float, high: float) -> Pending:
    if (low, high) == (-math.inf, math.inf):
        return x
    if (low, high) in ((0, 6), (0, math.inf)):
        return call.pointwise(ReLU6() if high == 6 else ReLU(), x)
    return call.pointwise(Clip(None if low == -math.inf else min(low, high), None if high == math.inf else high), x)


def _clip(call: Call) -> Pending:
    if not any(isinstance(each, Flow) for each in call.inputs[1:]):
        return clipped(call, call.flow(), call.number(1, -math.inf), call.number(2, math.inf))
    bounds = {position: layer for position, layer in ((1, Max()), (2, Min())) if call.given(position)}
    y, *limits = maps_of(call, 0, *bounds)
    for layer, limit in zip(bounds.values(), limits, strict=True):
        y = combined(call, layer, y, limit)
    return y


def _hard_sigmoid(call: Call) -> Pending:
    slope, offset = call.attribute("alpha", 0.2), call.attribute("beta", 0.5)
    if (slope, offset) == (decimal(np.float32(1 / 6)), 0.5):
        return call.pointwise(HardSigmoid())
    return call.pointwise(Clip(0, 1), call.pointwise(Normalize(mean=-offset, scale=slope)))


def _stretched(call: Call, layer: Layer, factor: float) -> Pending:
    """f(x * factor) / factor."""
    return affine(call, call.pointwise(layer, affine(call, call.flow(), factor)), 1 / factor)


def _swish(call: Call) -> Pending:
    alpha = call.attribute("alpha", 1)
    return _stretched(call, SiLU(), alpha) if alpha else affine(call, call.flow(), 0.5)


def _selu(call: Call) -> Pending:
    y = call.pointwise(ELU(call.attribute("alpha", 1.6732632)))
    return affine(call, y, call.attribute("gamma", 1.050701))


def _softsign(call: Call) -> Pending:
    return combined(call, Div(), call.flow(), affine(call, call.pointwise(Abs()), shift=1))


def _prelu(call: Call) -> Pending:
    dims, shape = call.dims(), padded(call.dims(1), len(call.dims()))
    if np.broadcast_shapes(dims, shape) != dims:
        raise ValueError(f"its slope of the shape {call.dims(1)} does not fit {dims}")
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(axes) > 1 or isinstance(call.inputs[0], np.ndarray) or isinstance(call.inputs[1], Flow):
        x, slope = maps_of(call, 0, 1)
        return combined(
            call, Add(), call.pointwise(ReLU(), x), combined(call, Mul(), clipped(call, x, -math.inf, 0), slope)
        )
    params = {"weight": call.weight(1, call.constant(1).reshape(-1))}

    def apply(view: View, *axes: int) -> View:
        x = call.context.operand(view, axes)
        return call.apply(PReLU(per_channel=True, axis=axes[0] + x.shift) if axes else PReLU(), x, params=params)

    return through(call.flow(), axes, apply)


def _dropout(call: Call) -> Pending:
    call.ignore("seed")
    ratio = call.number(1, call.attribute("ratio", 0.5))
    if call.number(2) and ratio:
        raise UnsupportedError("it is in training mode; export the model for inference")
    return call.pointwise(Dropout(ratio))


def _cast(call: Call) -> Pending:
    """A network computes in one precision throughout."""
    if (dtype := call.cast_type()).name not in DTYPES.values():
        raise UnsupportedError(f"it casts a map to {dtype}, in a model of {call.context.model.dtype}")
    return call.flow()


# Softmax


def softmax(call: Call, x: Pending, axis: int, kind: type[Softmax | LogSoftmax] = Softmax) -> Pending:
    def apply(view: View, axis: int) -> View:
        operand = call.context.operand(view, [axis])
        return call.apply(kind(axis=axis + operand.shift), operand)

    return through(x, [axis], apply)


def _softmax(kind: type[Softmax | LogSoftmax], call: Call) -> Pending:
    x, dims, flattens = call.flow(), call.dims(), call.context.model.opset < 13
    axis = call.axis(call.attribute("axis", 1 if flattens else -1), len(dims))
    count = product(dims[axis:] if flattens else dims[axis : axis + 1])
    if axis and count == product(dims[1:]) and (view := _one_pixel(call, x)):
        own = call.context.view(view.layer).dims
        if flattens or axis != 1 or len(dims) != len(own) or differing(dims, own):
            call.draft.sizes.keep(*own[2:], *(size for size in dims if size == 1))
        return call.pointwise(kind(), view)
    if count == dims[axis]:
        call.draft.sizes.keep(*dims[axis + 1 :] if flattens else ())
        return softmax(call, x, axis, kind)
    return reshaped(call, softmax(call, reshaped(call, x, (*dims[:axis], count)), axis, kind), dims)


def _one_pixel(call: Call, x: Pending) -> View | None:
    """The tensor as a view, if each image's values are the channels of one pixel."""
    view = x if isinstance(x, View) else x.view
    if call.draft.shapes[view.layer].pixels > 1:
        return None
    view = call.context.settled(x)
    return view if call.context.has_batch_in_front(view) and call.draft.shapes[view.layer].pixels == 1 else None


OPERATORS: dict[str, Translator] = {
    **dict.fromkeys(PLAIN, lambda call: call.pointwise(PLAIN[call.op])),
    "Cast": _cast,
    "CastLike": _cast,
    "Celu": lambda call: _stretched(call, ELU(), 1 / call.attribute("alpha", 1)),
    "Clip": _clip,
    "Dropout": _dropout,
    "Elu": lambda call: call.pointwise(ELU(call.attribute("alpha", 1))),
    "Erfc": lambda call: affine(call, call.pointwise(Erf()), -1, 1),  # not in ONNX, but Keras writes it for GELU
    "Gelu": lambda call: call.pointwise(GELU(call.attribute("approximate", "none", among=("none", "tanh")))),
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda call: call.pointwise(LeakyReLU(call.attribute("alpha", 0.01))),
    "LogSoftmax": partial(_softmax, LogSoftmax),
    "PRelu": _prelu,
    "Selu": _selu,
    "Softmax": partial(_softmax, Softmax),
    "Softsign": _softsign,
    "Swish": _swish,
}
