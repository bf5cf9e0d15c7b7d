"""Resizing and adaptive pools. Along each axis, all but the max pools are a matrix of (output cells, input cells)."""

import math
from fractions import Fraction
from itertools import product

import numpy as np

import pytiml as tm

from .windows import per_axis


def upsample(layer, site, x):
    n = x.ndim - 2
    counts = site.maps[layer.like].shape[2:] if layer.like else per_axis(layer.size, n)
    settings = zip(x.shape[2:], per_axis(layer.scale, n), counts, strict=True)
    matrices = [
        _interpolation(layer, size, scale, count or math.floor(size * scale)) for size, scale, count in settings
    ]
    return _by_matrices(matrices, site, x, is_exact=layer.mode == "nearest")


def resize(layer, site, x):
    n, sizes = x.ndim - 2, x.shape[2:]
    if layer.scale:
        scales = per_axis(layer.scale, n)
        counts = [int(np.float32(size) * np.float32(scale)) for size, scale in zip(sizes, scales, strict=True)]
    else:
        scales = [count and Fraction(count, size) for count, size in zip(per_axis(layer.size, n), sizes, strict=True)]
        if choose := {"not_larger": min, "not_smaller": max}.get(layer.keep_aspect_ratio_policy):
            scales = [scale and choose(filter(None, scales)) for scale in scales]
        scales = [float(scale or 1) for scale in scales]
        counts = [int(size * scale + 0.5) for size, scale in zip(sizes, scales, strict=True)]
    roi = layer.roi or (0,) * n + (1,) * n
    matrices = [_resizing(layer, *each) for each in zip(sizes, counts, scales, roi[:n], roi[n:], strict=True)]
    y, backward = _by_matrices(matrices, site, x, is_exact=layer.mode == "nearest")
    for axis, matrix in enumerate(matrices, start=2):
        np.moveaxis(y, axis, 0)[~matrix.any(axis=1)] = layer.extrapolation_value
    return y, backward


def adaptive_avg_pool(layer, site, x):
    matrices = [
        np.array([np.eye(size)[window].mean(axis=0) for window in windows])
        for size, windows in zip(x.shape[2:], _windows(layer.size, x), strict=True)
    ]
    return _by_matrices(matrices, site, x, is_exact=False)


def adaptive_max_pool(layer, site, x):
    windows = _windows(getattr(layer, "size", 1), x)
    planes, cells = x.reshape(*x.shape[:2], -1), np.arange(x[0, 0].size).reshape(x.shape[2:])
    seen = [cells[box].ravel() for box in product(*windows)]
    winners = np.stack([each[planes[..., each].argmax(axis=2)] for each in seen], axis=2)
    site.indices = winners.reshape(*x.shape[:2], *map(len, windows))
    site.sum_length = len(seen)

    def backward(dy):
        dx = np.zeros(planes.shape)
        np.add.at(dx, (*np.indices(winners.shape)[:2], winners), dy.reshape(winners.shape))
        return [dx.reshape(x.shape)]

    return np.take_along_axis(planes, winners, 2).reshape(site.indices.shape), backward


def _windows(counts, x):
    def along(size, count):
        return [slice(math.floor(i * size / count), math.ceil((i + 1) * size / count)) for i in range(count)]

    return [along(size, count or size) for size, count in zip(x.shape[2:], per_axis(counts, x.ndim - 2), strict=True)]


def _interpolation(layer, size, scale, count):
    if count == size and (layer.mode != "bicubic" or layer.antialias):
        return np.eye(size)
    step = 1 / scale if scale else size / count
    if layer.mode == "nearest":  # PyTorch finds the source in single precision
        return np.eye(size)[[min(int(np.float32(cell) * np.float32(step)), size - 1) for cell in range(count)]]
    cells = np.arange(count)
    places = cells * (size - 1) / max(count - 1, 1) if layer.align_corners else (cells + 0.5) * step - 0.5
    cubic = None if layer.mode == "bilinear" else -0.5 if layer.antialias else -0.75
    width = max(step, 1) if layer.antialias else 1
    return np.array([_filtered(size, place, cubic, width, layer.antialias) for place in places])


def _resizing(layer, size, count, scale, start, end):
    if (count, scale, start, end) == (size, 1, 0, 1):
        return np.eye(size)
    matrix, coordinates = np.zeros((count, size)), layer.coordinate_transformation_mode
    for cell in range(count):
        # Single precision decides what is outside of a crop, and which cell is nearest.
        single = float(np.float32(_place(coordinates, *np.float32([cell, size, count, scale, start, end]))))
        if layer.roi and not 0 <= single <= size - 1:
            continue
        if layer.mode == "nearest":
            below, rest = divmod(single, 1)
            rest = 0.5 if abs(rest - 0.5) < 1e-6 else rest
            goes_up = {"floor": False, "ceil": rest > 0, "round_prefer_floor": rest > 0.5}
            matrix[cell, min(max(int(below + goes_up.get(layer.nearest_mode, rest >= 0.5)), 0), size - 1)] = 1
        else:
            place = _place(coordinates, cell, size, count, scale, start, end)
            cubic, width = layer.cubic_coeff_a if layer.mode == "cubic" else None, 1 / min(scale, 1)
            matrix[cell] = _filtered(size, place, cubic, width if layer.antialias else 1, layer.exclude_outside)
    return matrix


def _place(coordinates, cell, size, count, scale, start, end):
    """As ONNX's specification has it. NumPy 1 would widen a float32 that meets a Python number."""
    one, half = np.float32([1, 0.5]) if isinstance(scale, np.float32) else (1, 0.5)
    if coordinates == "asymmetric":
        return cell / scale
    if coordinates == "align_corners":
        return cell * (size - one) / (count - one) if count > 1 else 0
    if coordinates == "tf_crop_and_resize" and count > 1:
        return start * (size - one) + cell * (end - start) * (size - one) / (count - one)
    if coordinates == "tf_crop_and_resize":
        return half * (start + end) * (size - one)
    if coordinates == "half_pixel_symmetric":
        return float(size * half * (one - count / (scale * size))) + (float(cell) + 0.5) / float(scale) - 0.5
    return (cell + half) / scale - half if count > 1 or coordinates == "half_pixel" else 0


def _filtered(size, place, a, width, excludes_outside):
    """The weight of each input cell for one sample: of a triangle, or of Keys' cubic with the coefficient `a`."""
    row = np.zeros(size)
    for cell in range(math.floor(place - 2 * width), math.ceil(place + 2 * width) + 1):
        d = abs(cell - place) / width
        if a is None or d >= 2:
            weight = max(1 - d, 0)
        else:
            weight = (a + 2) * d**3 - (a + 3) * d**2 + 1 if d <= 1 else a * (d**3 - 5 * d**2 + 8 * d - 4)
        if 0 <= cell < size or not excludes_outside:
            row[min(max(cell, 0), size - 1)] += weight
    return row / row.sum()


def _by_matrices(matrices, site, x, is_exact):
    # A cell's coordinate is rounded too, so its weights are no more exact than a sum of this length.
    site.sum_length = 16 if is_exact else max(max(matrix.shape) for matrix in matrices) ** 2
    return _along_axes(matrices, x), lambda dy: [_along_axes([matrix.T for matrix in matrices], dy)]


def _along_axes(matrices, x):
    for axis, matrix in enumerate(matrices, start=2):
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


LAYERS = {
    tm.AdaptiveAvgPool: adaptive_avg_pool,
    tm.AdaptiveMaxPool: adaptive_max_pool,
    tm.GlobalMaxPool: adaptive_max_pool,
    tm.Resize: resize,
    tm.Upsample: upsample,
}
