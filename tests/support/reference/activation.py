"""Activations and dropout."""

import numpy as np

import pytiml as tm


def sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def log_softmax(x):
    shifted = x - x.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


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


def softmax(layer, site, x):
    y = np.exp(log_softmax(x))
    site.sum_length = x.shape[1]
    return y, lambda dy: [y * (dy - (dy * y).sum(axis=1, keepdims=True))]


def logarithm_of_softmax(layer, site, x):
    y = log_softmax(x)
    site.sum_length = x.shape[1]
    return y, lambda dy: [dy - np.exp(y) * dy.sum(axis=1, keepdims=True)]


def dropout(layer, site, x):
    """The mask is given, since no reference could guess it."""
    gain = 1
    if site.training:
        gain = site.mask / (1 - layer.p) if layer.p < 1 else 0
    return x * gain, lambda dy: [dy * gain]


CURVES = (tm.ReLU, tm.ReLU6, tm.LeakyReLU, tm.Clip, tm.Sigmoid, tm.Tanh, tm.SiLU, tm.HardSigmoid, tm.HardSwish)
LAYERS = dict.fromkeys(CURVES, curve) | {tm.Softmax: softmax, tm.LogSoftmax: logarithm_of_softmax, tm.Dropout: dropout}
