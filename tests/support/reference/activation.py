"""Activations and dropout."""

import math

import numpy as np

import pytiml as tm

from .axes import along, sum_to

erf, erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))


def sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def softplus(x):
    return np.logaddexp(0, x)


def log_softmax(x, axis=1):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def curve(layer, site, x):
    y, slope = _value_and_slope(layer, x)
    return y, lambda dy: [dy * slope]


def _value_and_slope(layer, x):
    match layer:
        case tm.ReLU():
            return np.maximum(x, 0), x > 0
        case tm.ReLU6():
            return np.clip(x, 0, 6), (x > 0) & (x < 6)
        case tm.LeakyReLU():
            slope = np.where(x > 0, 1, layer.slope)
            return x * slope, slope
        case tm.Clip():
            y = np.clip(x, layer.low, layer.high)
            return y, y == x
        case tm.Sigmoid():
            return sigmoid(x), sigmoid(x) * sigmoid(-x)
        case tm.Tanh():
            return np.tanh(x), 1 - np.tanh(x) ** 2
        case tm.SiLU():
            return x * sigmoid(x), sigmoid(x) * (1 + x * sigmoid(-x))
        case tm.HardSigmoid():
            return np.clip(x + 3, 0, 6) / 6, (np.abs(x) < 3) / 6
        case tm.HardSwish():
            return x * np.clip(x + 3, 0, 6) / 6, np.where(np.abs(x) < 3, x / 3 + 0.5, x > 0)
        case tm.GELU(approximate="none"):
            below = erfc(-x / math.sqrt(2)) / 2
            return x * below, below + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
        case tm.GELU():
            gain = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(z)) / 2 is sigmoid(2z)
            z, slope = gain * (x + 0.044715 * x**3), gain * (1 + 3 * 0.044715 * x**2)
            return x * sigmoid(z), sigmoid(z) * (1 + x * sigmoid(-z) * slope)
        case tm.ELU():
            return np.where(x > 0, x, layer.alpha * np.expm1(x)), np.where(x > 0, 1, layer.alpha * np.exp(x))
        case tm.Mish():
            gate = np.tanh(softplus(x))
            return x * gate, gate + x * sigmoid(x) / np.cosh(softplus(x)) ** 2
        case tm.Softplus():
            z = layer.beta * x
            straight = z > layer.threshold
            return np.where(straight, x, softplus(z) / layer.beta), np.where(straight, 1, sigmoid(z))
        case tm.Abs():
            return np.abs(x), np.sign(x)
        case tm.Exp():
            return np.exp(x), np.exp(x)
        case tm.Log():
            return np.log(x), 1 / x
        case tm.Sqrt():
            return np.sqrt(x), 0.5 / np.sqrt(x)
        case tm.Sin():
            return np.sin(x), np.cos(x)
        case tm.Cos():
            return np.cos(x), -np.sin(x)
        case tm.Erf():
            return erf(x), 2 / math.sqrt(math.pi) * np.exp(-x * x)


def prelu(layer, site, x):
    weight = along(site.params["weight"], layer.axis, x)
    slope = np.where(x > 0, 1, weight)
    site.sum_length = x.size // weight.size

    def backward(dy):
        site.grads["weight"] = sum_to(dy * np.minimum(x, 0), weight.shape).ravel()
        return [dy * slope]

    return x * slope, backward


def softmax(layer, site, x):
    y = np.exp(log_softmax(x, layer.axis))
    site.sum_length = x.shape[layer.axis]
    return y, lambda dy: [y * (dy - (dy * y).sum(layer.axis, keepdims=True))]


def logarithm_of_softmax(layer, site, x):
    y = log_softmax(x, layer.axis)
    site.sum_length = x.shape[layer.axis]
    return y, lambda dy: [dy - np.exp(y) * dy.sum(layer.axis, keepdims=True)]


def dropout(layer, site, x):
    """The mask is given, since no reference could guess it."""
    gain = 1
    if site.training:
        gain = site.mask / (1 - layer.p) if layer.p < 1 else 0
    return x * gain, lambda dy: [dy * gain]


CURVES = (tm.ReLU, tm.ReLU6, tm.LeakyReLU, tm.Clip, tm.Sigmoid, tm.Tanh, tm.SiLU, tm.HardSigmoid, tm.HardSwish)
CURVES += (tm.GELU, tm.ELU, tm.Mish, tm.Softplus, tm.Abs, tm.Exp, tm.Log, tm.Sqrt, tm.Erf, tm.Sin, tm.Cos)
LAYERS = dict.fromkeys(CURVES, curve) | {tm.PReLU: prelu}
LAYERS |= {tm.Softmax: softmax, tm.LogSoftmax: logarithm_of_softmax, tm.Dropout: dropout}
