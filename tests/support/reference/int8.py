"""Layers in int8. Each computes its float meaning on the values of its inputs, and rounds that to its output grid.

Where that meaning is float32 arithmetic in a fixed order, so it is here, and the results are exact to the bit.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

import pytiml as tm

from .activation import CURVES
from .axes import aligned, along
from .rearranging import KINDS, SHUFFLES

OPERATORS = {tm.Add: np.add, tm.Sub: np.subtract, tm.Mul: np.multiply}
CLAMPS = (tm.ReLU, tm.ReLU6, tm.Clip)
MOVES = (*KINDS, *SHUFFLES, tm.Dropout, tm.Flatten, tm.Concat)
MOVES += (tm.MaxPool, tm.GlobalMaxPool, tm.AdaptiveMaxPool, tm.MaxUnpool)


@np.errstate(all="ignore")
def steps(grid, values):
    """From the zero point to the nearest of the grid's values. A tie goes to the even one, and a NaN to the highest."""
    scale, zero_point = grid
    nearest = np.rint(single(values) * np.float32(1 / scale))
    return np.clip(np.nan_to_num(nearest, nan=np.inf), -zero_point, 255 - zero_point).astype(np.int64)


def rounded(grid, values):
    return single(steps(grid, values)) * np.float32(grid[0])


def single(values):
    return np.asarray(values, np.float32)


def frozen(in_float, layer, site, *inputs):
    """`in_float` is the reference of the same kind of layer without int8."""
    site.training = False
    grids = {site.earlier[name].grid if name in site.earlier else None for name in site.sources}
    shared = grids.pop() if len(grids) == 1 else None
    y, site.is_exact = _unrounded(in_float, layer, site, inputs, reads_bytes=bool(shared))
    site.unrounded, site.grid = single(y), layer.int8.output or (shared if _only_moves(layer) else None)
    y = rounded(site.grid, y) if site.grid else site.unrounded
    return y.astype(np.float64), lambda dy: [np.zeros(x.shape) for x in inputs]


def _only_moves(layer):
    return isinstance(layer, MOVES) or (isinstance(layer, tm.Upsample | tm.Resize) and layer.mode == "nearest")


def _is_curve(layer):
    if isinstance(layer, tm.Normalize):
        return all(map(np.isscalar, (layer.mean, layer.std, layer.scale)))
    return isinstance(layer, CURVES) or (isinstance(layer, tm.Pow) and layer.exponent is not None)


def _unrounded(in_float, layer, site, inputs, reads_bytes):
    """Also says whether it is exact."""
    if layer.int8.input:
        return _product(in_float, layer, site, *inputs), True
    if type(layer) in OPERATORS:
        return reduce(OPERATORS[type(layer)], map(single, aligned(*inputs))), True
    if isinstance(layer, tm.Scale):
        (x,) = inputs
        params = {key: single(along(values, layer.axis, x)) for key, values in site.params.items()}
        return single(x) * params["weight"] + params.get("bias", 0), True
    is_exact = _only_moves(layer) or isinstance(layer, CLAMPS) or (reads_bytes and _is_curve(layer))
    return in_float(layer, site, *inputs)[0], is_exact


def _product(in_float, layer, site, x):
    """Sums of whole numbers, which float64 holds exactly."""
    if layer.int8.equalized:
        x = single(x) * single(along(site.params["input_gain"], 1, x))
    sums, _ = in_float(replace(layer, bias=False), site, steps(layer.int8.input, x).astype(np.float64))
    axis = (layer.axis or -1) if isinstance(layer, tm.Linear) else 1
    y = single(sums + 0.0) * along(np.float32(layer.int8.input[0]) * single(site.params["weight_scale"]), axis, sums)
    if not layer.bias:
        return y
    return y + single(site.params["bias"] if layer.bias == "unshared" else along(site.params["bias"], axis, y))
