"""Layers that join branches."""

import numpy as np

import pytiml as tm

from .axes import aligned, unbroadcast


def elementwise(layer, site, *inputs):
    """More than two operands are taken from the left, two at a time."""
    y, *others = aligned(*inputs)
    slopes = [1]
    for other in others:
        y, of_left, of_right = _value_and_slopes(layer, y, other)
        slopes = [*(slope * of_left for slope in slopes), of_right]
    site.sum_length = y.size // min(x.size for x in inputs)
    return y, lambda dy: [unbroadcast(dy * slope, x) for slope, x in zip(slopes, inputs, strict=True)]


def _value_and_slopes(layer, a, b):
    match layer:
        case tm.Add():
            return a + b, 1, 1
        case tm.Sub():
            return a - b, 1, -1
        case tm.Mul():
            return a * b, b, a
        case tm.Div():
            return a / b, 1 / b, -a / b / b
        case tm.Max():
            return np.maximum(a, b), _share(a, b), _share(b, a)
        case tm.Min():
            return np.minimum(a, b), _share(b, a), _share(a, b)
        case tm.Pow():
            return a**b, _slope_of_power(a, b), np.where((a == 0) & (b >= 0), 0, a**b * np.log(a))


def _share(a, b):
    """Of the gradient of max(a, b), what goes to a. Beside a NaN, both get all of it."""
    return np.where(a == b, 0.5, ~(a < b))


def _slope_of_power(base, exponent):
    return np.where(exponent == 0, 0, exponent * base ** (exponent - 1))


def power(layer, site, *inputs):
    if layer.exponent is None:
        return elementwise(layer, site, *inputs)
    (x,) = inputs
    return np.power(x, layer.exponent), lambda dy: [dy * _slope_of_power(x, np.float64(layer.exponent))]


def matmul(layer, site, left, right):
    a, b = aligned(left, right)
    y = a @ b
    site.sum_length = max(a.shape[-1], y.size * a.shape[-1] // min(a.size, b.size))
    return y, lambda dy: [unbroadcast(dy @ b.swapaxes(-1, -2), left), unbroadcast(a.swapaxes(-1, -2) @ dy, right)]


def concat(layer, site, *inputs):
    ends = np.cumsum([x.shape[layer.axis] for x in inputs])
    return np.concatenate(inputs, layer.axis), lambda dy: np.split(dy, ends[:-1], layer.axis)


LAYERS = dict.fromkeys((tm.Add, tm.Sub, tm.Mul, tm.Div, tm.Min, tm.Max), elementwise)
LAYERS |= {tm.Pow: power, tm.MatMul: matmul, tm.Concat: concat}
