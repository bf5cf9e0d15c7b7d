"""Normalisation."""

import numpy as np

import pytiml as tm

from .windows import channel_sums, per_channel


def normalize(layer, site, x):
    mean, std, scale = (per_channel(values, x) for values in (layer.mean, layer.std, layer.scale))
    return (x * scale - mean) / std, lambda dy: [dy * scale / std]


def batch_norm(layer, site, x):
    count = x.size // x.shape[1]

    def mean_of(values):
        return per_channel(channel_sums(values) / count, x)

    weight, bias, mean, var = (per_channel(site.params[key], x) for key in ("weight", "bias", *RUNNING))
    if site.training:
        mean, var = mean_of(x), mean_of((x - mean_of(x)) ** 2)
        site.sum_length = count
        if count > 1:
            for key, seen in zip(RUNNING, (mean, var * count / (count - 1)), strict=True):
                site.statistics[key] = (1 - layer.momentum) * site.params[key] + layer.momentum * seen.ravel()
    std = np.sqrt(var + layer.eps)
    unit = (x - mean) / std

    def backward(dy):
        site.grads.update(weight=channel_sums(dy * unit), bias=channel_sums(dy))
        if site.training:
            dy = dy - mean_of(dy) - unit * mean_of(dy * unit)
        return [dy * weight / std]

    return unit * weight + bias, backward


def lrn(layer, site, x):
    channels = np.arange(x.shape[1])
    distance = channels - channels[:, None]
    neighbours = (-(layer.size // 2) <= distance) & (distance <= (layer.size - 1) // 2)  # [channel, its neighbour]
    base = layer.k + layer.alpha / layer.size * np.einsum("cd,nd...->nc...", neighbours, x * x)
    site.sum_length = layer.size

    def backward(dy):
        of_base = -layer.beta * dy * x * base ** (-layer.beta - 1)
        of_squares = layer.alpha / layer.size * np.einsum("cd,nc...->nd...", neighbours, of_base)
        return [dy * base**-layer.beta + 2 * x * of_squares]

    return x * base**-layer.beta, backward


RUNNING = ("running_mean", "running_var")
LAYERS = {tm.Normalize: normalize, tm.BatchNorm: batch_norm, tm.LRN: lrn}
