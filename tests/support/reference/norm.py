"""Normalisation."""

import numpy as np

import pytiml as tm

from .axes import along, axes_of, sum_to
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
        _stage_statistics(layer, site)
    std = np.sqrt(var + layer.eps)
    unit = (x - mean) / std

    def backward(dy):
        site.grads.update(weight=channel_sums(dy * unit), bias=channel_sums(dy))
        if site.training:
            dy = dy - mean_of(dy) - unit * mean_of(dy * unit)
        return [dy * weight / std]

    return unit * weight + bias, backward


def _stage_statistics(layer, site):
    """They cover the values of all layers so far that share them, so the last of those has the whole."""
    sharing = [each for each in (*site.earlier.values(), site) if site.keys["running_mean"] in each.keys.values()]
    seen = np.hstack([each.inputs[0].swapaxes(0, 1).reshape(site.inputs[0].shape[1], -1) for each in sharing])
    if seen.shape[1] > 1:
        for key, value in zip(RUNNING, (seen.mean(axis=1), seen.var(axis=1, ddof=1)), strict=True):
            site.statistics[key] = (1 - layer.momentum) * site.params[key] + layer.momentum * value


def layer_norm(layer, site, x):
    axes = axes_of(layer.axes, x)
    return _affine(site, axes, *_standardized(layer, site, x, x.shape, axes))


def group_norm(layer, site, x):
    groups = layer.groups if isinstance(layer, tm.GroupNorm) else x.shape[1]
    return _affine(site, 1, *_standardized(layer, site, x, (len(x), groups, -1), (2,)))


def scaled(layer, site, x):
    return _affine(site, layer.axis, x, lambda dy: dy)


def _standardized(layer, site, x, shape, axes):
    """x with a mean of 0 and a variance of 1 over those axes, when it is seen in that shape."""

    def mean_of(values):
        return values.mean(axes, keepdims=True)

    centred = x.reshape(shape) - mean_of(x.reshape(shape))
    std = np.sqrt(mean_of(centred**2) + layer.eps)
    unit = centred / std
    site.sum_length = x.size // std.size

    def backward(dy):
        dy = dy.reshape(shape)
        return ((dy - mean_of(dy) - unit * mean_of(dy * unit)) / std).reshape(x.shape)

    return unit.reshape(x.shape), backward


def _affine(site, axes, x, backward):
    """Applies the weight and the bias along those axes, as far as the layer has them."""
    params = {key: along(values, axes, x) for key, values in site.params.items()}
    weight = params.get("weight", 1)

    def backward_with_params(dy):
        for key, values in params.items():
            site.grads[key] = sum_to(dy * x if key == "weight" else dy, values.shape).reshape(site.params[key].shape)
        return [backward(dy * weight)]

    return x * weight + params.get("bias", 0), backward_with_params


def l2_norm(layer, site, x):
    norm = np.sqrt((x * x).sum(layer.axis, keepdims=True))
    divisor = np.maximum(norm, layer.eps)
    y = x / divisor
    site.sum_length = x.size // norm.size
    return y, lambda dy: [(dy - (norm >= layer.eps) * y * (dy * y).sum(layer.axis, keepdims=True)) / divisor]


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
LAYERS = {tm.Normalize: normalize, tm.BatchNorm: batch_norm, tm.LRN: lrn, tm.Scale: scaled}
LAYERS |= {tm.LayerNorm: layer_norm, tm.GroupNorm: group_norm, tm.InstanceNorm: group_norm, tm.L2Norm: l2_norm}
