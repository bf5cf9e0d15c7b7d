"""Functions of one value, which on a grid have 256 results."""

from functools import lru_cache

import numpy as np

from pytiml._base.shape import Array
from pytiml._ir.buffers import Activation, Clamp
from pytiml._ir.grids import CODES, Grid
from pytiml._ir.program import UNCLAMPED, Rows
from pytiml._machine.builds import build_for

SAME_CODES = bytes(range(CODES))
Line = tuple[float, float]  # a slope and an intercept
Function = Activation | Clamp | Line


def results(function: Function, grid: Grid) -> Array:
    """They are worked out in float64, so that no instruction set's rounding shows in float32."""
    x = grid.values(np.arange(CODES)).astype(np.float64)
    if isinstance(function, Activation):
        build_for("float64").run("Activate", x=x, slope_at=None, y=x, rows=Rows(1, CODES, 1), activation=function)
    elif isinstance(function, Clamp):
        x = np.minimum(np.maximum(x, function.low), function.high)
    else:
        x = x * function[0] + function[1]
    with np.errstate(over="ignore"):
        return x.astype(np.float32)


@lru_cache(1024)
def translation(source: Grid, target: Grid, function: Function = UNCLAMPED) -> bytes:
    return target.codes(results(function, source)).tobytes()
