"""ONNX's elementwise operators in NumPy, for what an imported network works out from its size."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from .shape import Array


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else np.sign(a) * np.sign(b) * (abs(a) // abs(b))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Neg": np.negative, "Abs": np.abs},
    **{"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Mod": np.mod, "FMod": np.fmod},
    **{"Sqrt": np.sqrt, "Reciprocal": np.reciprocal, "Exp": np.exp, "Log": np.log, "Sin": np.sin, "Cos": np.cos},
    **{"Equal": np.equal, "Less": np.less, "Greater": np.greater, "LessOrEqual": np.less_equal},
    **{"GreaterOrEqual": np.greater_equal, "Not": np.logical_not, "And": np.logical_and, "Or": np.logical_or},
    "Where": np.where,
    "Pow": lambda a, b: np.power(a, b).astype(a.dtype),
    "Min": lambda *values: reduce(np.minimum, values),
    "Max": lambda *values: reduce(np.maximum, values),
}
ELEMENTWISE = frozenset(_FUNCTIONS)  # "FMod" is Mod with fmod=1


def elementwise(operation: str, *operands: Array) -> Array:
    """One of ELEMENTWISE, or a cast to the dtype of that name."""
    if function := _FUNCTIONS.get(operation):
        if isinstance(function, np.ufunc) and len(operands) != function.nin:  # one more would be written to
            raise ValueError(f"it takes {function.nin} inputs, but has {len(operands)}")
        return np.asarray(function(*operands))
    if operation not in np.sctypeDict or np.dtype(np.sctypeDict[operation]).kind not in "biuf":
        raise ValueError(f"there is no operation {operation!r}")
    return operands[0].astype(operation)
