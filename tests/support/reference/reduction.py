"""Sums, means and extremes over any axes."""

import numpy as np

import pytiml as tm

from .axes import axes_of

FUNCTIONS = {tm.ReduceSum: np.sum, tm.ReduceMean: np.mean, tm.ReduceMax: np.max, tm.ReduceMin: np.min}


def reduce(layer, site, x):
    axes = axes_of(layer.axes, x)
    y = FUNCTIONS[type(layer)](x, axes, keepdims=True)
    if isinstance(layer, tm.ReduceMax | tm.ReduceMin):
        shares = (x == y) / (x == y).sum(axes, keepdims=True)
    else:
        site.sum_length = x.size // y.size
        shares = np.full(x.shape, 1 if isinstance(layer, tm.ReduceSum) else 1 / site.sum_length)
    shape = y.shape[1:] if layer.keepdims else y.squeeze(axes).shape[1:] or (1,)
    return y.reshape(len(x), *shape), lambda dy: [dy.reshape(y.shape) * shares]


LAYERS = dict.fromkeys(FUNCTIONS, reduce)
