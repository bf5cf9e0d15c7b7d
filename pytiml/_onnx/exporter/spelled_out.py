"""The nodes of layers that runtimes have no operator for. A convolution does most of the work of each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pytiml._layers.base import Layer
from pytiml._layers.extended.nearest import NearestDistance
from pytiml._layers.extended.spectra import DECIBELS, LogMel, Spectrogram, hann

from .writer import Writer

CHANNELS_BACK = (0, 2, 1, 3)


def _powers(out: Writer, layer: Spectrogram | LogMel, x: str) -> str:
    """As (N, bins, C, frames)."""
    size, hop, window, margin = layer._framing
    waves = np.exp(-2j * np.pi * (np.outer(np.arange(size // 2 + 1), np.arange(size)) % size) / size) * hann(
        size, window
    )
    rows, squares = out.step("Unsqueeze", x, out.integers("axis", [1])), []
    for name, part in (("cosines", waves.real), ("sines", waves.imag)):
        filters = out.constant(name, part[:, None, None])
        y = out.step("Conv", rows, filters, kernel_shape=[1, size], strides=[1, hop], pads=[0, margin] * 2)
        squares.append(out.step("Mul", y, y))
    return out.step("Add", *squares)


def _log_mel(out: Writer, layer: LogMel, x: str) -> None:
    filters = out.constant("filters", layer._filters().T[..., None, None])
    bands = out.step("Conv", _powers(out, layer, x), filters, kernel_shape=[1, 1])
    logarithms = out.step("Log", out.step("Max", bands, out.constant("floor", layer.floor)))
    out.transposed(out.step("Mul", logarithms, out.constant("decibels", DECIBELS)), CHANNELS_BACK)


def _nearest(out: Writer, layer: NearestDistance, x: str) -> None:
    """As in nearest.pxi."""
    rank, last = out.node.x.axes + 2, out.integers("last", [-1])
    rows, points = out.transposed(x, [0, *range(2, rank), 1]), out.param("points")
    norms = out.step("ReduceSumSquare", points, last, keepdims=0)
    products = out.step("MatMul", rows, out.step("Mul", out.transposed(points, [1, 0]), out.constant("two", -2)))
    least = out.step("ReduceMin", out.step("Add", products, norms), last)
    squares = out.step("Relu", out.step("Add", least, out.step("ReduceSumSquare", rows, last)))
    out.transposed(out.step("Sqrt", squares), [0, rank - 1, *range(1, rank - 1)])


WRITERS: dict[type[Layer], Callable[..., Any]] = {
    Spectrogram: lambda out, layer, x: out.transposed(_powers(out, layer, x), CHANNELS_BACK),
    LogMel: _log_mel,
    NearestDistance: _nearest,
}
