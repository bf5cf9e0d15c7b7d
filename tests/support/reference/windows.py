"""Sliding windows, which convolutions and pools share."""

from itertools import product
from typing import NamedTuple

import numpy as np


class Axis(NamedTuple):
    size: int  # of the array that the windows slide over
    count: int  # of windows
    kernel: int
    stride: int
    dilation: int
    before: int


def per_axis(value, axes):
    return tuple(value) if isinstance(value, tuple) else (value,) * axes


def margins(padding, axes):
    """(before, after) for each axis."""
    sides = per_axis(padding, axes)
    return list(zip(sides[:axes], sides[-axes:], strict=True))


def per_channel(values, x):
    """The values, shaped to broadcast over the channels of x."""
    return np.reshape(values, (-1, *[1] * (x.ndim - 2)))


def channel_sums(x):
    return x.sum(axis=(0, *range(2, x.ndim)))


def span(kernel, dilation):
    return (kernel - 1) * dilation + 1


def unfold(x, axes, fill=0):
    """Every window of x, as (N, C, taps, *counts). Cells outside x read `fill`."""
    canvas, inside = _canvas(x.shape[:2], axes, fill)
    canvas[inside] = x
    return np.stack([canvas[tap] for tap in _taps(axes)], axis=2)


def fold(windows, axes):
    """The adjoint of `unfold`: adds each window to the cells that it covers."""
    canvas, inside = _canvas(windows.shape[:2], axes, 0)
    for number, tap in enumerate(_taps(axes)):
        canvas[tap] += windows[:, :, number]
    return canvas[inside]


def _canvas(planes, axes, fill):
    extents = [max(a.before + a.size, (a.count - 1) * a.stride + span(a.kernel, a.dilation)) for a in axes]
    inside = (..., *(slice(a.before, a.before + a.size) for a in axes))
    return np.full((*planes, *extents), float(fill)), inside


def _taps(axes):
    """For each cell of the kernel, in row-major order: where it lies in all the windows."""
    along = [
        [slice(k * a.dilation, k * a.dilation + (a.count - 1) * a.stride + 1, a.stride) for k in range(a.kernel)]
        for a in axes
    ]
    return [(..., *slices) for slices in product(*along)]
