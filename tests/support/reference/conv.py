"""Convolutions and the fully connected layer."""

import math

import numpy as np

import pytiml as tm

from .windows import Axis, channel_sums, fold, margins, per_axis, per_channel, span, unfold


def conv(layer, site, x):
    return _with_bias(layer, site, *_term(layer, site, x, "weight"))


def conv_sum(layer, site, *inputs):
    terms = [_term(term, site, x, f"weight{i}") for i, (term, x) in enumerate(zip(layer.terms, inputs, strict=True))]
    return _with_bias(layer, site, sum(y for y, _ in terms), lambda dy: [back(dy)[0] for _, back in terms])


def linear(layer, site, x):
    weight = site.params["weight"].T if layer.transposed else site.params["weight"]  # (out, in)
    axis = layer.axis or -1
    rows = np.moveaxis(x if layer.axis else x.reshape(len(x), -1), axis, -1)
    site.sum_length = max(*weight.shape, rows[0].size // rows.shape[-1])

    def backward(dy):
        dy = np.moveaxis(dy, axis, -1)
        flat = dy.reshape(-1, layer.features)
        products = flat.T @ rows.reshape(len(flat), -1)
        site.grads["weight"] = products.T if layer.transposed else products
        if layer.bias:
            site.grads["bias"] = flat.sum(axis=0)
        return [np.moveaxis(dy @ weight, -1, axis).reshape(x.shape)]

    return np.moveaxis(rows @ weight.T + (site.params["bias"] if layer.bias else 0), -1, axis), backward


def flatten(layer, site, x):
    return x.reshape(len(x), -1), lambda dy: [dy.reshape(x.shape)]


def _with_bias(layer, site, y, backward):
    if not layer.bias:
        return y, backward
    unshared = layer.bias == "unshared"

    def backward_with_bias(dy):
        site.grads["bias"] = dy.sum(axis=0) if unshared else channel_sums(dy)
        return backward(dy)

    return y + (site.params["bias"] if unshared else per_channel(site.params["bias"], y)), backward_with_bias


def _term(layer, site, x, key):
    """One convolution without its bias. Either kind gathers from a wide map to a narrow one, or spreads back."""
    weight, axes, images = site.params[key], _axes(layer, x), len(x)
    counts, taps = [a.count for a in axes], math.prod(a.kernel for a in axes)
    filters = weight.reshape(layer.groups, len(weight) // layer.groups, -1)
    site.sum_length += taps * max(weight.shape[:2])

    def grouped(array):
        return array.reshape(images, layer.groups, -1, math.prod(counts))

    def gather(wide):
        return (filters @ grouped(unfold(wide, axes))).reshape(images, -1, *counts)

    def spread(narrow):
        return fold((filters.swapaxes(1, 2) @ grouped(narrow)).reshape(images, -1, taps, *counts), axes)

    def backward(dy):
        wide, narrow = (dy, x) if transposed else (x, dy)
        products = grouped(narrow) @ grouped(unfold(wide, axes)).swapaxes(2, 3)
        site.grads[key] = products.sum(axis=0).reshape(weight.shape)
        return [gather(dy) if transposed else spread(dy)]

    transposed = isinstance(layer, tm.ConvTranspose)
    return spread(x) if transposed else gather(x), backward


def _same(size, kernel, stride, dilation):
    """As TensorFlow's manual puts it."""
    padding = max(span(kernel, dilation) - (size % stride or stride), 0)
    return Axis(size, math.ceil(size / stride), kernel, stride, dilation, padding // 2)


def _axes(layer, x):
    n = x.ndim - 2
    settings = (layer.kernel_size, layer.stride, layer.dilation, getattr(layer, "output_padding", 0))
    if layer.padding == "same":
        return [_same(*each) for each in zip(x.shape[2:], *(per_axis(each, n) for each in settings[:3]), strict=True)]
    axes = []
    for size, (before, after), kernel, stride, dilation, extra in zip(
        x.shape[2:], margins(layer.padding, n), *(per_axis(each, n) for each in settings), strict=True
    ):
        k, p = span(kernel, dilation), before + after
        if isinstance(layer, tm.ConvTranspose):
            wide, narrow = (size - 1) * stride + k - p + extra - (0 if layer.caffe_mode else stride - 1), size
        else:
            wide, narrow = size, (math.floor if layer.caffe_mode else math.ceil)((size + p - k) / stride) + 1
        axes.append(Axis(wide, narrow, kernel, stride, dilation, before))
    return axes


LAYERS = {tm.Conv: conv, tm.ConvTranspose: conv, tm.ConvSum: conv_sum, tm.Linear: linear, tm.Flatten: flatten}
