"""Rounds a product's weights."""

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.int8.description import LEAST_SCALE
from pytiml._layers.int8.weights import MOST_WEIGHT_SUM

from .products import Filters

MOST_CODE = 127
MOST_BIAS = 1 << 28  # in steps of the sums, so that it also fits a runtime that keeps biases in int32


def weight_scales(filters: Filters, weight: Array, bias: Array, input_scale: float) -> Array:
    for_bias = np.abs(bias).reshape(filters.outputs, -1).max(1) / input_scale / MOST_BIAS
    scales = np.maximum(filters.largest(weight) / MOST_CODE, for_bias)
    if weight.size // filters.outputs * MOST_CODE > MOST_WEIGHT_SUM:
        # Rounding to the nearest at most doubles a weight.
        scales = np.maximum(
            scales, 2.001 * np.abs(filters.of(weight)).sum((2, 3), np.float64).ravel() / MOST_WEIGHT_SUM
        )
    return np.where(scales > 0, np.clip(scales, LEAST_SCALE, np.finfo(np.float32).max), 1).astype(np.float32)


def nearest(filters: Filters, weight: Array, scales: Array) -> Array:
    return np.rint(filters.scaled(weight, outputs=1 / scales.astype(np.float64))).astype(np.int8)
