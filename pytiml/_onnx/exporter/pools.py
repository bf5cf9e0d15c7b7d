"""The nodes of the pools."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pytiml._base.shape import Shape
from pytiml._ir.axis_taps import Window
from pytiml._layers.base import Layer
from pytiml._layers.conv import Conv, ConvTranspose
from pytiml._layers.extended.resampling import AdaptiveAvgPool, AdaptiveMaxPool, GlobalMaxPool
from pytiml._layers.pool import AvgPool, GlobalAvgPool, MaxPool, MaxUnpool
from pytiml._onnx.importer.patterns.wide_padding import uncounting
from pytiml._onnx.importer.sizes import varies

from .rearranging import padded, reduced, sliced
from .writer import OneSizeError, Writer


def seen(x: Shape, both: Sequence[Any]) -> list[Any]:
    """Of a pair for rows and columns, what a signal or an image has."""
    return list(both[2 - x.axes :])


def beyond(window: Window) -> int:
    """How far the last window reaches past the input."""
    return (window.count - 1) * window.stride + window.reach - window.before - window.size


def sliding(windows: Sequence[Window], after: Sequence[int]) -> dict[str, Any]:
    return {
        "kernel_shape": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
        "pads": [*(window.before for window in windows), *after],
    }


def far_margins(layer: Conv | ConvTranspose | MaxPool | AvgPool, x: Shape) -> list[int]:
    padding = 0 if layer.padding == "same" else layer.padding  # which reaches just as far as its last window
    return [after for _, after in seen(x, x.margins(padding))]


def _pool_attributes(out: Writer, layer: MaxPool | AvgPool, x: Shape) -> tuple[list[Window], dict[str, Any]]:
    """`ceil_mode` is kept only where every opset counts its windows alike. Else the overhang becomes padding."""
    windows, margins = seen(x, layer._windows(x)), far_margins(layer, x)
    pairs = list(zip(windows, margins, strict=True))
    if layer.ceil_mode and any(margin + window.stride > window.reach for window, margin in pairs):
        out.hold_at_one_size()  # at some sizes, a last window would start in the padding
    if all(margin < window.kernel and (not layer.ceil_mode or margin <= beyond(window)) for window, margin in pairs):
        return windows, sliding(windows, margins) | {"ceil_mode": int(layer.ceil_mode)}
    out.hold_at_one_size()
    return windows, sliding(windows, [max(beyond(window), 0) for window in windows]) | {"ceil_mode": 0}


def _is_too_wide(attributes: dict[str, Any]) -> bool:
    """ONNX Runtime takes a pool's padding only below its kernel, however far dilation spreads that."""
    return bool(np.greater_equal(attributes["pads"], attributes["kernel_shape"] * 2).any())


def _is_reduction(out: Writer, layer: MaxPool | AvgPool, x: str) -> bool:
    """Writes an imported pool whose window follows the size to cover whole axes."""
    if not (kernel := out.followed_integers("kernel_size")):
        return False
    out.followed("stride")
    axes = [axis for axis, size in enumerate(kernel, 1) if size > 1 or varies([size])]
    if out.node.shape != out.node.x.resized(dict.fromkeys(axes, 1)) or out.node.name in out.indices:
        raise OneSizeError
    reduced(out, "ReduceMax" if isinstance(layer, MaxPool) else "ReduceMean", x, axes)
    return True


def _max_pool(out: Writer, layer: MaxPool, x: str) -> None:
    if _is_reduction(out, layer, x):
        return
    windows, attributes = _pool_attributes(out, layer, out.node.x)
    if out.node.name not in out.indices and not layer.ceil_mode and (pads := out.followed_integers("padding")):
        x, attributes["pads"] = padded(out, x, pads, -math.inf), None
    elif _is_too_wide(attributes):
        x = padded(out, x, attributes.pop("pads"), -math.inf)
    out.pool_inputs[out.node.name] = x
    out.step("MaxPool", x, **attributes, dilations=[window.dilation for window in windows])


def _avg_pool(out: Writer, layer: AvgPool, x: str) -> None:
    """Padding that the operator cannot take, or would count wrongly, becomes a Pad."""
    if _is_reduction(out, layer, x):
        return
    windows, attributes = _pool_attributes(out, layer, out.node.x)
    axes, margins = len(windows), far_margins(layer, out.node.x)
    attributes["count_include_pad"] = layer.count_include_pad
    # ONNX Runtime refuses dilations in a pool that it takes for a quantised one. A Sum of one hides that.
    if any(window.dilation > 1 for window in windows):
        attributes["dilations"] = [window.dilation for window in windows]
        x = out.step("Sum", x) if x in out.grids else x
    overhangs = [0] * axes + np.maximum(np.subtract(attributes["pads"][axes:], margins), 0).tolist()
    if layer.count_include_pad and (any(overhangs) or _is_too_wide(attributes)):  # an overhang never counts
        x = padded(out, x, np.subtract(attributes["pads"], overhangs).tolist(), apart=True)
        attributes |= {"pads": overhangs, "count_include_pad": 0}
    if not _is_too_wide(attributes):
        out.step("AveragePool", x, **attributes)
        return
    out.hold_at_one_size()
    if attributes["ceil_mode"]:
        attributes["pads"][axes:], attributes["ceil_mode"] = map(beyond, windows), 0
    x = padded(out, x, attributes.pop("pads"), apart=True)
    means = out.step("AveragePool", x, **attributes)
    out.step("Mul", means, out.constant("uncounted", uncounting(windows)))


def _max_unpool(out: Writer, layer: MaxUnpool, x: str) -> None:
    """The output's shape is given. The attributes only have to imply one that is no larger."""
    pool, tied = layer._tied(out.node)
    windows, pooling = _pool_attributes(out, pool, tied.x)
    after = [max(beyond(window), 0) for window in windows]
    if out.varies:  # as far as a window reaches at any size
        margins = zip(far_margins(pool, tied.x), windows, strict=True)
        after = [margin + (window.stride - 1) * pool.ceil_mode for margin, window in margins]
    attributes = sliding(windows, after)
    if any(window.dilation > 1 for window in windows):  # which the operator lacks: these imply a single cell
        out.hold_at_one_size()
        counts = [window.count for window in windows]
        attributes = {"kernel_shape": counts, "pads": [count - 1 for count in counts] * 2}
    y = out.step("MaxUnpool", x, out.indices[layer.pool], out.step("Shape", out.pool_inputs[layer.pool]), **attributes)
    if _is_too_wide(pooling):
        padded(out, y, [-pad for pad in pooling["pads"]])


def _adaptive_pool(out: Writer, layer: AdaptiveAvgPool | AdaptiveMaxPool, x: str) -> None:
    """ONNX has none. Along an axis whose windows are not all alike, each is cut out and reduced on its own."""
    pool, reduction = ("MaxPool", "ReduceMax") if isinstance(layer, AdaptiveMaxPool) else ("AveragePool", "ReduceMean")
    sizes, counts = out.dims(x)[1:], seen(out.node.x, out.node.x.per_axis("size", layer.size))
    if set(counts) == {1}:
        out.step(f"Global{pool}", x)
        return
    axes = {axis: (size, count) for axis, (size, count) in enumerate(zip(sizes, counts, strict=True), 1) if count}
    even = {axis: size // count for axis, (size, count) in axes.items() if not varies([size]) and not size % count}
    if len(even) == len(axes) or max(even.values(), default=1) > 1:
        kernel = [even.get(axis, 1) for axis in range(1, 1 + len(sizes))]
        x = out.step(pool, x, kernel_shape=kernel, strides=kernel)
    for axis, (size, count) in axes.items():
        if axis not in even:
            windows = [slice(i * size // count, ((i + 1) * size + (count - 1)) // count) for i in range(count)]
            parts = [reduced(out, reduction, sliced(out, x, {axis: window}), [axis]) for window in windows]
            x = out.step("Concat", *parts, axis=axis + 1)


WRITERS: dict[type[Layer], Callable[..., Any]] = {
    AdaptiveAvgPool: _adaptive_pool,
    AdaptiveMaxPool: _adaptive_pool,
    AvgPool: _avg_pool,
    GlobalAvgPool: lambda out, layer, x: out.step("GlobalAveragePool", x),
    GlobalMaxPool: lambda out, layer, x: out.step("GlobalMaxPool", x),
    MaxPool: _max_pool,
    MaxUnpool: _max_unpool,
}
