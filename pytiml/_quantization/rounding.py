"""Rounds a product's weights."""

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.int8.description import LEAST_SCALE
from pytiml._layers.int8.weights import MOST_WEIGHT_SUM

from .draft import Draft
from .products import Filters, along
from .statistics import Distribution

MOST_CODE = 127
MOST_BIAS = 1 << 28  # in steps of the sums, so that it also fits a runtime that keeps biases in int32


def round_weights(draft: Draft, name: str, inputs: Distribution, gains: Array | None) -> None:
    """Also corrects the bias for the mean error that rounding them and the layer's `inputs` makes.

    Errors from earlier layers are left alone. Behind a ReLU, correcting for those can do more harm than good.
    """
    filters, params, grid = draft.filters(name), draft.params[name], draft.int8[name].input
    assert grid
    values, shares = inputs.points()
    exact = filters.mean_result(params["weight"], shares @ values)
    weight = params["weight"] if gains is None else filters.scaled(params["weight"], inputs=1 / gains)
    scales = _weight_scales(filters, weight, params["bias"], grid.scale)
    codes = np.rint(filters.scaled(weight, outputs=1 / scales.astype(np.float64))).astype(np.int8)
    draft.set_int8_params(
        name, {"weight": codes, "weight_scale": scales} | ({} if gains is None else {"input_gain": gains})
    )
    rounded = filters.mean_result(params["weight"], shares @ draft.as_read(name, values))
    params["bias"] = params["bias"] + along(exact - rounded, 0, params["bias"].ndim)


def _weight_scales(filters: Filters, weight: Array, bias: Array, input_scale: float) -> Array:
    for_bias = np.abs(bias).reshape(filters.outputs, -1).max(1) / input_scale / MOST_BIAS
    scales = np.maximum(filters.largest(weight) / MOST_CODE, for_bias)
    if weight.size // filters.outputs * MOST_CODE > MOST_WEIGHT_SUM:
        # Rounding to the nearest at most doubles a weight.
        scales = np.maximum(
            scales, 2.001 * np.abs(filters.of(weight)).sum((2, 3), np.float64).ravel() / MOST_WEIGHT_SUM
        )
    return np.where(scales > 0, np.clip(scales, LEAST_SCALE, np.finfo(np.float32).max), 1).astype(np.float32)
