"""Pooling and unpooling. An index is an offset within one (image, channel) plane."""

import math

import numpy as np

import pytiml as tm

from .windows import Axis, fold, margins, per_axis, span, unfold


def max_pool_indices(layer, x):
    """The first of equals wins, and a NaN beats every number. Padding never wins."""
    axes = window_axes(layer, x)
    offsets = np.arange(math.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:])
    values, places = unfold(x, axes), unfold(offsets, axes, fill=-1)
    best, winners = np.zeros_like(values[:, :, 0]), np.full(values[:, :, 0].shape, -1)
    for value, place in zip(np.moveaxis(values, 2, 0), np.moveaxis(places, 2, 0), strict=True):
        wins = (place >= 0) & ((winners < 0) | (value > best) | np.isnan(value))
        best, winners = np.where(wins, value, best), np.where(wins, place, winners)
    return winners.astype(np.int64)


def gather(x, indices):
    return np.take_along_axis(_planes(x), _planes(indices), axis=2).reshape(indices.shape)


def scatter(x, indices, extents, add=False):
    """Of duplicates the last wins, unless they `add` up."""
    planes = np.zeros((*x.shape[:2], math.prod(extents)))
    images, channels = np.indices(x.shape[:2])
    for values, places in zip(np.moveaxis(_planes(x), 2, 0), np.moveaxis(_planes(indices), 2, 0), strict=True):
        planes[images, channels, places] = values + (planes[images, channels, places] if add else 0)
    return planes.reshape(*x.shape[:2], *extents)


def max_pool(layer, site, x):
    site.indices = max_pool_indices(layer, x)
    site.sum_length = math.prod(per_axis(layer.kernel_size, x.ndim - 2))
    return gather(x, site.indices), lambda dy: [scatter(dy, site.indices, x.shape[2:], add=True)]


def max_unpool(layer, site, x):
    pool = site.earlier[layer.pool]
    return scatter(x, pool.indices, pool.inputs[0].shape[2:]), lambda dy: [gather(dy, pool.indices)]


def avg_pool(layer, site, x):
    axes = window_axes(layer, x)
    counted = np.pad(np.ones(x.shape[2:]), margins(layer.padding, len(axes)), constant_values=layer.count_include_pad)
    over_padded = [a._replace(size=size, before=0) for a, size in zip(axes, counted.shape, strict=True)]
    divisors = unfold(counted[None, None], over_padded).sum(axis=2)
    taps = site.sum_length = math.prod(a.kernel for a in axes)
    return unfold(x, axes).sum(axis=2) / divisors, lambda dy: [fold(np.stack([dy / divisors] * taps, axis=2), axes)]


def global_avg_pool(layer, site, x):
    pixels = site.sum_length = math.prod(x.shape[2:])
    return x.mean(axis=tuple(range(2, x.ndim)), keepdims=True), lambda dy: [np.broadcast_to(dy / pixels, x.shape)]


def window_axes(layer, x):
    n = x.ndim - 2
    settings = (layer.kernel_size, layer.stride or layer.kernel_size, layer.dilation)
    axes = []
    for size, (before, after), kernel, stride, dilation in zip(
        x.shape[2:], margins(layer.padding, n), *(per_axis(each, n) for each in settings), strict=True
    ):
        room = size + before + after - span(kernel, dilation)
        count = (math.ceil if layer.ceil_mode else math.floor)(room / stride) + 1
        if layer.ceil_mode and (count - 1) * stride >= before + size:  # it would start in the trailing padding
            count -= 1
        axes.append(Axis(size, count, kernel, stride, dilation, before))
    return axes


def _planes(array):
    return array.reshape(*array.shape[:2], -1)


LAYERS = {tm.MaxPool: max_pool, tm.MaxUnpool: max_unpool, tm.AvgPool: avg_pool, tm.GlobalAvgPool: global_avg_pool}
