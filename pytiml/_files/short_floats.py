"""The floating-point types of the safetensors format that NumPy lacks."""

from functools import cache

import numpy as np

from pytiml._base import bfloat16
from pytiml._base.shape import Array

# For each signed type of one byte: the bits of its fraction, and the bias of its exponent.
LAYOUTS = {"F8_E4M3": (3, 7), "F8_E5M2": (2, 15), "F8_E4M3FNUZ": (3, 8), "F8_E5M2FNUZ": (2, 16)}


def widened(data: bytes, code: str) -> Array:
    """The same numbers in float32."""
    if code == "BF16":
        return bfloat16.widened(np.frombuffer(data, "<u2"))
    return _byte_values(code).take(np.frombuffer(data, np.uint8))


@cache
def _byte_values(code: str) -> Array:
    if code == "F8_E8M0":  # only an exponent
        return np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32)
    bits, bias = LAYOUTS[code]
    exponent, fraction = np.divmod(np.arange(128), 1 << bits)
    sizes = ((exponent > 0) + fraction / (1 << bits)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    if code == "F8_E5M2":
        sizes[-4:] = np.inf, np.nan, np.nan, np.nan
    elif code == "F8_E4M3":
        sizes[-1] = np.nan
    values: Array = np.concatenate([sizes, -sizes]).astype(np.float32)
    if code.endswith("FNUZ"):
        values[128] = np.nan  # in the place of minus zero
    return values
