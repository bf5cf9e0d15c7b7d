"""Upsampling and padding. Along each axis, both are a matrix of (output cells, input cells)."""

import math

import numpy as np

import pytiml as tm

from .windows import margins, per_axis


def upsample(layer, site, x):
    n = x.ndim - 2
    settings = zip(x.shape[2:], per_axis(layer.scale, n), per_axis(layer.size, n), strict=True)
    matrices = [
        _interpolation(layer, size, scale, count or math.floor(size * scale)) for size, scale, count in settings
    ]
    # A cell's coordinate is rounded too, so its weights are no more exact than a sum of this length.
    site.sum_length = max(max(matrix.shape) for matrix in matrices) ** 2 if layer.mode == "bilinear" else 16
    return _along_axes(matrices, x), lambda dy: [_along_axes([matrix.T for matrix in matrices], dy)]


def pad(layer, site, x):
    mode = {"replicate": "edge", "circular": "wrap"}.get(layer.mode, layer.mode)
    sides = margins(layer.padding, x.ndim - 2)
    matrices = [np.pad(np.eye(size), (side, (0, 0)), mode) for size, side in zip(x.shape[2:], sides, strict=True)]
    site.sum_length = math.prod(1 + sum(side) for side in sides)
    fill = {"constant_values": layer.value} if mode == "constant" else {}
    y = np.pad(x, [(0, 0), (0, 0), *sides], mode, **fill)
    return y, lambda dy: [_along_axes([matrix.T for matrix in matrices], dy)]


def _interpolation(layer, size, scale, count):
    if count == size:
        return np.eye(size)
    step = 1 / scale if scale else size / count
    matrix = np.zeros((count, size))
    for cell in range(count):
        if layer.mode == "nearest":  # PyTorch finds the source in single precision
            matrix[cell, min(int(np.float32(cell) * np.float32(step)), size - 1)] = 1
            continue
        place = cell * (size - 1) / max(count - 1, 1) if layer.align_corners else max((cell + 0.5) * step - 0.5, 0)
        left = min(int(place), size - 1)
        matrix[cell, left] += 1 - (place - left)
        matrix[cell, min(left + 1, size - 1)] += place - left
    return matrix


def _along_axes(matrices, x):
    for axis, matrix in enumerate(matrices, start=2):
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


LAYERS = {tm.Upsample: upsample, tm.Pad: pad}
