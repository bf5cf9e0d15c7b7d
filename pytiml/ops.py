"""Pooling and unpooling on plain (N, C, H, W) arrays, with indices of your own.

An index is row * W + column within one plane of the larger array. float64 values give float64
results, and all others float32.
"""

import numpy as np
from numpy.typing import ArrayLike

from ._api.network import CNN
from ._base import checks as _checks
from ._base.checks import real_array
from ._base.shape import Array, Sizes
from ._layers.pool import MaxPool
from ._machine.builds import build_for, default_threads
from ._model.options import Level

__all__ = ["max_pool2d", "max_unpool2d", "max_unpool2d_grad"]

_VALUES_PER_TASK = 1 << 15  # fewer are not worth waking a thread for


def max_pool2d(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> tuple[Array, Array]:
    """Returns what `MaxPool` gives for an (N, C, H, W) array, and the int64 index of each winner."""
    values = _values("x", x)
    pool = MaxPool(kernel_size, stride, padding, dilation, ceil_mode, name="max_pool2d")
    net = CNN([pool], values.shape[1:], max_batch=len(values) or 1, level=Level.INFER_INSPECT, dtype=_dtype(values))
    return net.predict(values), net["max_pool2d"].state["max_index"][: len(values)]


def max_unpool2d(x: ArrayLike, indices: ArrayLike, output_size: Sizes) -> Array:
    """Returns planes of `output_size` with each value at its index and zeros elsewhere. The last duplicate wins."""
    values, places = _values("x", x), _indices(indices)
    if places.shape != values.shape:
        raise ValueError(f"indices has the shape {places.shape}, but x has {values.shape}")
    size = _checks.checked("output_size", output_size, _checks.one_or_several(_checks.size, 2, 4))
    size = size if isinstance(size, tuple) else (size, size)
    if size[:-2] not in ((), values.shape[:2]):
        raise ValueError(f"output_size is {size}, but x has {values.shape[:2]} planes")
    return _move(values, places, size[-2:], scatters=True)


def max_unpool2d_grad(dy: ArrayLike, indices: ArrayLike) -> Array:
    """Returns the gradient of `max_unpool2d` for its x, which is the value of `dy` at each index."""
    values, places = _values("dy", dy), _indices(indices)
    if places.ndim != 4 or places.shape[:2] != values.shape[:2]:
        raise ValueError(f"indices has the shape {places.shape}, but dy has {values.shape}: N and C must agree")
    return _move(values, places, values.shape[2:], scatters=False)


def _values(name: str, value: ArrayLike) -> Array:
    array = real_array(name, value)
    if array.ndim != 4:
        raise ValueError(f"{name} has the shape {array.shape}, expected (N, C, H, W)")
    return array


def _indices(value: ArrayLike) -> Array:
    array = real_array("indices", value)
    if array.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, got the dtype {array.dtype}")
    return array


def _dtype(values: Array) -> str:
    return "float64" if values.dtype.kind == "f" and values.itemsize >= 8 else "float32"


def _move(values: Array, indices: Array, plane: tuple[int, ...], scatters: bool) -> Array:
    """`plane` is what the indices point into. A result is returned only if every one of them did."""
    build, cells, count = build_for(_dtype(values)), plane[0] * plane[1], indices.shape[2] * indices.shape[3]
    result, bad = np.empty((*values.shape[:2], *plane) if scatters else indices.shape, build.dtype), np.zeros(1, "u1")
    is_narrow = indices.dtype == np.int32
    places = np.require(indices, np.int32 if is_narrow else np.int64, ["C", "A"])
    build.run(
        "MovePlanes",
        default_threads() if max(result.size, values.size) >= 2 * _VALUES_PER_TASK else 1,
        x=np.require(values, build.dtype, ["C", "A"]),
        y=result,
        narrow_indices=places if is_narrow else None,
        wide_indices=None if is_narrow else places,
        bad=bad,
        planes=values.shape[0] * values.shape[1],
        chunk=max(_VALUES_PER_TASK // max(cells, count, 1), 1),
        count=count,
        cells=cells,
        scatters=scatters,
    )
    if bad[0]:
        place = tuple(np.argwhere((indices < 0) | (indices >= cells))[0].tolist())
        raise ValueError(
            f"indices{list(place)} is {indices[place]}, but a plane of {plane[0]}×{plane[1]} has 0 to {cells - 1}"
        )
    return result
