"""Layers that only move or repeat values. Moving the numbers of the cells gives the way back too."""

import math

import numpy as np

import pytiml as tm

from .axes import aligned, axes_of
from .windows import margins


def rearrange(layer, site, x):
    cells = _moved(layer, site, np.arange(1, x.size + 1).reshape(x.shape))  # 0 stands for padding
    values = np.append(getattr(layer, "value", 0), x)
    site.sum_length = int(np.bincount(cells.ravel(), minlength=2)[1:].max()) or 1
    return values[cells], lambda dy: [np.bincount(cells.ravel(), dy.ravel(), values.size)[1:].reshape(x.shape)]


def _moved(layer, site, x):
    match layer:
        case tm.Identity():
            return x
        case tm.Reshape():
            return x.reshape(len(x), *(size or x.shape[axis] for axis, size in enumerate(layer.shape, start=1)))
        case tm.Transpose():
            return x.transpose(layer.order)
        case tm.Expand():
            return np.broadcast_arrays(*aligned(x, np.empty((len(x), *layer.shape))))[0]
        case tm.Slice():
            for start, stop, step, axis in zip(*_lists(layer), strict=True):
                x = x.take(range(x.shape[axis])[start:stop:step], axis)
            return x
        case tm.Split():
            length = x.shape[layer.axis]
            sizes = layer.sizes if isinstance(layer.sizes, tuple) else [math.ceil(length / layer.sizes)] * layer.sizes
            parts = np.split(x, np.cumsum(sizes)[:-1], layer.axis)
            return [part for part in parts if part.size][layer.index]
        case tm.Crop():
            sizes = site.maps[layer.like].shape[2:] if layer.like else layer.size
            sizes = sizes if isinstance(sizes, tuple) else (sizes,) * max(1, x.ndim - 2)
            starts = (np.array(x.shape[-len(sizes) :]) - sizes) // 2
            return x[(..., *(slice(start, start + size) for start, size in zip(starts, sizes, strict=True)))]
        case tm.ChannelShuffle():
            return x.reshape(len(x), layer.groups, -1, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)
        case tm.PixelShuffle():
            (images, _, rows, cols), r = x.shape, layer.scale
            blocks = x.reshape(images, -1, r, r, rows, cols)
            return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(images, -1, rows * r, cols * r)
        case tm.PixelUnshuffle():
            (images, _, rows, cols), r = x.shape, layer.scale
            blocks = x.reshape(images, -1, rows // r, r, cols // r, r)
            return blocks.transpose(0, 1, 3, 5, 2, 4).reshape(images, -1, rows // r, cols // r)
        case tm.Pad():
            return _padded(layer, x)


def _lists(layer):
    """A Slice's four arguments, each with one entry for every axis."""
    arguments = (layer.start, layer.stop, layer.step, layer.axis)
    count = max(len(each) if isinstance(each, tuple) else 1 for each in arguments)
    return [each if isinstance(each, tuple) else (each,) * count for each in arguments]


def _padded(layer, x):
    """What is cropped is gone before the other side is padded."""
    mode = {"replicate": "edge", "circular": "wrap"}.get(layer.mode, layer.mode)
    axes = range(2, x.ndim) if layer.axes is None else axes_of(layer.axes, x)
    for axis, (before, after) in zip(axes, margins(layer.padding, len(axes)), strict=True):
        x = x.take(range(max(-before, 0), x.shape[axis] - max(-after, 0)), axis)
        x = np.pad(x, [(max(before, 0), max(after, 0)) if each == axis else (0, 0) for each in range(x.ndim)], mode)
    return x


def constant(layer, site):
    def backward(dy):
        if isinstance(layer, tm.Parameter):
            site.grads["value"] = dy.sum(axis=0)
        return []

    return _for_every_image(site, site.params["value"]), backward


def computed(layer, site):
    """The steps that make a grid. The others are held against ONNX Runtime, through the imports that have them."""
    results = []
    for operation, shape, inputs, arguments in layer.steps:
        given = [results[number] for number in inputs]
        match operation:
            case "Constant":
                results.append(np.reshape(arguments[1:], shape))
            case "Range":
                results.append(given[0] + given[1] * np.arange(*shape))
            case "Expand":
                results.append(np.broadcast_to(given[0], shape))
            case _:
                raise NotImplementedError(operation)
    return _for_every_image(site, results[-1]), lambda dy: []


def _for_every_image(site, values):
    return np.broadcast_to(values, (len(next(iter(site.maps.values()))), *values.shape))


KINDS = (tm.Identity, tm.Reshape, tm.Transpose, tm.Expand, tm.Slice, tm.Split, tm.Crop, tm.Pad)
SHUFFLES = (tm.ChannelShuffle, tm.PixelShuffle, tm.PixelUnshuffle)
LAYERS = dict.fromkeys(KINDS + SHUFFLES, rearrange)
LAYERS |= {tm.Constant: constant, tm.Parameter: constant, tm.Computed: computed}
