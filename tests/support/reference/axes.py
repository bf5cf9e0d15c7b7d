"""Axes as PyTorch counts them, and broadcasting behind the batch."""

import numpy as np


def axes_of(axes, x):
    """One axis or several, as a tuple of numbers from 0."""
    return tuple(int(axis) % x.ndim for axis in np.atleast_1d(axes))


def along(values, axes, x):
    """The values, shaped to lie along those axes of x. A single value stands for all."""
    shape = [size if axis in axes_of(axes, x) else 1 for axis, size in enumerate(x.shape)]
    return values.reshape(shape if values.size > 1 else [1] * x.ndim)


def aligned(*maps):
    """The maps with the same number of axes. New ones go right behind the batch."""
    rank = max(x.ndim for x in maps)
    return [x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in maps]


def sum_to(dy, shape):
    """The adjoint of broadcasting an array of that shape, which has as many axes."""
    return dy.sum(axis=tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


def unbroadcast(dy, x):
    """The gradient of a map that was aligned and broadcast."""
    return sum_to(dy, aligned(dy, x)[1].shape).reshape(x.shape)
