"""Layers that join branches."""

import math

import numpy as np

import pytiml as tm


def add(layer, site, *inputs):
    y = sum(inputs)
    site.sum_length = y.size // min(x.size for x in inputs)
    return y, lambda dy: [_unbroadcast(dy, x) for x in inputs]


def mul(layer, site, *inputs):
    y = math.prod(inputs)
    site.sum_length = y.size // min(x.size for x in inputs)
    return y, lambda dy: [_unbroadcast(dy * math.prod(inputs[:i] + inputs[i + 1 :]), x) for i, x in enumerate(inputs)]


def concat(layer, site, *inputs):
    ends = np.cumsum([x.shape[1] for x in inputs])
    return np.concatenate(inputs, axis=1), lambda dy: np.split(dy, ends[:-1], axis=1)


def _unbroadcast(dy, x):
    return dy if dy.shape == x.shape else dy.sum(axis=tuple(range(2, dy.ndim)), keepdims=True)


LAYERS = {tm.Add: add, tm.Mul: mul, tm.Concat: concat}
