"""The nodes of activations, and of arithmetic between maps."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pytiml._layers import activation
from pytiml._layers.base import Layer
from pytiml._layers.dropout import Dropout
from pytiml._layers.extended import curves
from pytiml._layers.extended.arithmetic import Div, MatMul, Max, Min, PReLU, Scale, Sub
from pytiml._layers.merge import Add, Mul

from .rearranging import aligned
from .writer import Writer

BROADCASTING = (Add, Sub, Mul, Div, Min, Max, MatMul)


def along(out: Writer, axis: int) -> tuple[int, ...]:
    """The shape for a value per cell of that axis of the layer's output."""
    return (-1, *(1,) * (out.node.shape.axes - out.node.shape.axis(axis)))


def scaled(out: Writer, x: str, axis: int = 1) -> None:
    """By the layer's weight, and shifted by its bias if it has one."""
    y = out.step("Mul", x, out.param("weight", along(out, axis)))
    if "bias" in out.node.uses:
        out.step("Add", y, out.param("bias", along(out, axis)))


def _fold(out: Writer, layer: Layer, x: str, *others: str) -> None:
    x = aligned(out, x)
    for other in others:
        x = out.step(type(layer).__name__, x, aligned(out, other))


def _pow(out: Writer, layer: curves.Pow, *inputs: str) -> None:
    if layer.exponent is None:
        _fold(out, layer, *inputs)
    else:
        out.step("Pow", *inputs, out.constant("exponent", layer.exponent))


def _clip(out: Writer, x: str, low: float, high: float) -> None:
    """Both bounds are written, since one that is left out is the largest finite number."""
    out.step("Clip", x, out.constant("low", low), out.constant("high", high))


def _dropout(out: Writer, layer: Dropout, x: str) -> None:
    out.step("Dropout", x, out.constant("ratio", min(layer.p, 1 - 2**-24), np.float32))  # ONNX stops short of 1


def _gelu(out: Writer, layer: curves.GELU, x: str) -> None:
    """The operator needs opset 20. Runtimes know these steps for it, since they are PyTorch's."""
    if layer.approximate == "none":
        curve = out.step("Erf", out.step("Div", x, out.constant("root", math.sqrt(2))))
    else:
        cubes = out.step("Mul", out.step("Mul", x, out.step("Mul", x, x)), out.constant("cubic", 0.044715))
        inner = out.step("Mul", out.step("Add", x, cubes), out.constant("root", math.sqrt(2 / math.pi)))
        curve = out.step("Tanh", inner)
    out.step("Mul", out.step("Mul", x, out.step("Add", curve, out.constant("one", 1))), out.constant("half", 0.5))


def _softplus(out: Writer, layer: curves.Softplus, x: str) -> None:
    beta = "" if layer.beta == 1 else out.constant("beta", layer.beta)
    steep = out.step("Mul", x, beta) if beta else x
    y = out.step("Softplus", steep)
    y = out.step("Div", y, beta) if beta else y
    if layer.threshold < -math.log(np.finfo(out.dtype).eps):  # above that, the curve has rounded to x anyway
        out.step("Where", out.step("Greater", steep, out.constant("threshold", layer.threshold)), x, y)


def _softmax(out: Writer, layer: activation.Softmax | activation.LogSoftmax, x: str) -> None:
    out.step(type(layer).__name__, x, axis=out.node.x.axis(layer.axis) + 1)


def _plain(op: str, **attributes: Any) -> Callable[..., str]:
    return lambda out, layer, x: out.step(op, x, **attributes)


WRITERS: dict[type[Layer], Callable[..., Any]] = {
    **dict.fromkeys(BROADCASTING, _fold),
    Dropout: _dropout,
    PReLU: lambda out, layer, x: out.step("PRelu", x, out.param("weight", along(out, layer.axis))),
    Scale: lambda out, layer, x: scaled(out, x, layer.axis),
    activation.Clip: lambda out, layer, x: _clip(out, x, **layer._settings()),
    activation.HardSigmoid: _plain("HardSigmoid", alpha=1 / 6, beta=0.5),
    activation.HardSwish: _plain("HardSwish"),
    activation.LeakyReLU: lambda out, layer, x: out.step("LeakyRelu", x, alpha=layer.slope),
    activation.LogSoftmax: _softmax,
    activation.ReLU: _plain("Relu"),
    activation.ReLU6: lambda out, layer, x: _clip(out, x, 0, 6),
    activation.SiLU: lambda out, layer, x: out.step("Mul", x, out.step("Sigmoid", x)),
    activation.Sigmoid: _plain("Sigmoid"),
    activation.Softmax: _softmax,
    activation.Tanh: _plain("Tanh"),
    curves.ELU: lambda out, layer, x: out.step("Elu", x, alpha=layer.alpha),
    curves.GELU: _gelu,
    curves.Pow: _pow,
    curves.Softplus: _softplus,
    **{
        kind: _plain(kind.__name__)
        for kind in (curves.Abs, curves.Erf, curves.Exp, curves.Log, curves.Mish, curves.Sqrt, curves.Sin, curves.Cos)
    },
}
