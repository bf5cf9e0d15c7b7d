"""The ONNX nodes of each layer. The last node that a function writes gives the layer's output."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pytiml._base.shape import Shape
from pytiml._ir.axis_taps import AxisTaps, Window
from pytiml._layers import activation
from pytiml._layers.base import Layer
from pytiml._layers.conv import Conv, ConvSum, ConvTranspose
from pytiml._layers.dropout import Dropout
from pytiml._layers.linear import Flatten, Linear
from pytiml._layers.merge import Add, Concat, Mul
from pytiml._layers.norm import LRN, BatchNorm, Normalize
from pytiml._layers.padding import Pad
from pytiml._layers.pool import AvgPool, GlobalAvgPool, MaxPool, MaxUnpool
from pytiml._layers.resize import Nearest, Upsample
from pytiml._model.sampling import simplest
from pytiml._onnx.importer.operators.resizing import PAD_MODES
from pytiml._onnx.importer.patterns.wide_padding import uncounting

from .writer import Writer

# Convolutions and pools


def _seen(x: Shape, both: Sequence[Any]) -> list[Any]:
    """Of a pair for rows and columns, what a signal or an image has."""
    return list(both[2 - x.axes :])


def _beyond(window: Window) -> int:
    """How far the last window reaches past the input."""
    return (window.count - 1) * window.stride + window.reach - window.before - window.size


def _sliding(windows: Sequence[Window], after: Sequence[int]) -> dict[str, list[int]]:
    return {
        "kernel_shape": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
        "pads": [*(window.before for window in windows), *after],
    }


def _far_margins(layer: Conv | ConvTranspose | MaxPool | AvgPool, x: Shape) -> list[int]:
    padding = 0 if layer.padding == "same" else layer.padding  # which reaches just as far as its last window
    return [after for _, after in _seen(x, x.margins(padding))]


def _term(out: Writer, layer: Conv | ConvTranspose, x: Shape, source: str, *params: str) -> str:
    """Without `caffe_mode`, the far edge gets more padding: Conv reads zeros there, and ConvTranspose is cut."""
    geometry = layer._geometry(x)
    windows, margins = _seen(x, (geometry.rows, geometry.cols)), _far_margins(layer, x)
    shared: dict[str, Any] = {"dilations": [window.dilation for window in windows], "group": layer.groups}
    if isinstance(layer, Conv):
        after = [max(margin, _beyond(window)) for margin, window in zip(margins, windows, strict=True)]
        return out.step("Conv", source, *params, **_sliding(windows, after), **shared)
    extra = _seen(x, x.per_axis("output_padding", layer.output_padding, 0))
    after = [_beyond(window) + more for window, more in zip(windows, extra, strict=True)]
    # ONNX Runtime takes an output padding only below the stride. Each whole stride is one more input cell, of zeros.
    cells, rest = (each.tolist() for each in np.divmod(extra, [window.stride for window in windows]))
    source = _padded(out, source, [0] * x.axes + cells) if any(cells) else source
    return out.step("ConvTranspose", source, *params, **_sliding(windows, after), **shared, output_padding=rest)


def _conv(out: Writer, layer: Conv | ConvTranspose, x: str) -> None:
    y = _term(out, layer, out.node.x, x, out.param("weight"), *([out.param("bias")] if layer.bias is True else []))
    if layer.bias == "unshared":
        out.step("Add", y, out.param("bias"))


def _conv_sum(out: Writer, layer: ConvSum, *inputs: str) -> None:
    parts = enumerate(zip(layer.terms, out.node.inputs, inputs, strict=True))
    y = out.step("Sum", *(_term(out, term, shape, x, out.param(f"weight{i}")) for i, (term, shape, x) in parts))
    if layer.bias:
        out.step("Add", y, out.param("bias", _per_channel(out.node.shape) if layer.bias is True else None))


def _per_channel(shape: Shape) -> tuple[int, ...]:
    return (-1, *(1,) * shape.axes)


def _linear(out: Writer, layer: Linear, x: str) -> None:
    rows = out.step("Flatten", x) if out.node.x.axes else x
    out.step("Gemm", rows, out.param("weight"), *([out.param("bias")] if layer.bias else []), transB=1)


def _pool_attributes(layer: MaxPool | AvgPool, x: Shape) -> tuple[list[Window], dict[str, Any]]:
    """`ceil_mode` is kept only where every opset counts its windows alike. Else the overhang becomes padding."""
    windows, margins = _seen(x, layer._windows(x)), _far_margins(layer, x)
    pairs = list(zip(windows, margins, strict=True))
    if all(margin < window.kernel and (not layer.ceil_mode or margin <= _beyond(window)) for window, margin in pairs):
        return windows, _sliding(windows, margins) | {"ceil_mode": int(layer.ceil_mode)}
    return windows, _sliding(windows, [max(_beyond(window), 0) for window in windows]) | {"ceil_mode": 0}


def _padded(
    out: Writer, x: str, pads: Sequence[int], value: float = 0, mode: str = "constant", apart: bool = False
) -> str:
    """ONNX Runtime merges a Pad of zeros into the pool after it, unless it lists its axes. That keeps it `apart`."""
    axes = len(pads) // 2
    fill = [out.constant("value", value)] if value or apart else []
    if apart:
        listed = out.constant("axes", range(2, 2 + axes), np.int64)
        return out.step("Pad", x, out.constant("pads", pads, np.int64), *fill, listed, mode=mode)
    all_axes = out.constant("pads", [0, 0, *pads[:axes], 0, 0, *pads[axes:]], np.int64)
    return out.step("Pad", x, all_axes, *fill, mode=mode)


def _is_too_wide(attributes: dict[str, Any]) -> bool:
    """ONNX Runtime takes a pool's padding only below its kernel, however far dilation spreads that."""
    return bool(np.greater_equal(attributes["pads"], attributes["kernel_shape"] * 2).any())


def _max_pool(out: Writer, layer: MaxPool, x: str) -> None:
    windows, attributes = _pool_attributes(layer, out.node.x)
    if _is_too_wide(attributes):
        x = _padded(out, x, attributes.pop("pads"), -math.inf)
    out.pool_inputs[out.node.name] = x
    out.step("MaxPool", x, **attributes, dilations=[window.dilation for window in windows])


def _avg_pool(out: Writer, layer: AvgPool, x: str) -> None:
    """Padding that the operator cannot take, or would count wrongly, becomes a Pad."""
    windows, attributes = _pool_attributes(layer, out.node.x)
    axes, margins = len(windows), _far_margins(layer, out.node.x)
    attributes |= {"dilations": [window.dilation for window in windows], "count_include_pad": layer.count_include_pad}
    overhangs = [0] * axes + np.maximum(np.subtract(attributes["pads"][axes:], margins), 0).tolist()
    if layer.count_include_pad and (any(overhangs) or _is_too_wide(attributes)):  # an overhang never counts
        x = _padded(out, x, np.subtract(attributes["pads"], overhangs).tolist(), apart=True)
        attributes |= {"pads": overhangs, "count_include_pad": 0}
    if not _is_too_wide(attributes):
        out.step("AveragePool", x, **attributes)
        return
    if attributes["ceil_mode"]:
        attributes["pads"][axes:], attributes["ceil_mode"] = map(_beyond, windows), 0
    x = _padded(out, x, attributes.pop("pads"), apart=True)
    means = out.step("AveragePool", x, **attributes)
    out.step("Mul", means, out.constant("uncounted", uncounting(windows)))


def _max_unpool(out: Writer, layer: MaxUnpool, x: str) -> None:
    """The output's shape is given. The attributes only have to imply one that is no larger."""
    pool, tied = layer._tied(out.node)
    windows, pooling = _pool_attributes(pool, tied.x)
    attributes = _sliding(windows, [max(_beyond(window), 0) for window in windows])
    if any(window.dilation > 1 for window in windows):  # which the operator lacks: these imply a single cell
        counts = [window.count for window in windows]
        attributes = {"kernel_shape": counts, "pads": [count - 1 for count in counts] * 2}
    y = out.step("MaxUnpool", x, out.indices[layer.pool], out.step("Shape", out.pool_inputs[layer.pool]), **attributes)
    if _is_too_wide(pooling):
        _padded(out, y, [-pad for pad in pooling["pads"]])


# Resizing


def _pad(out: Writer, layer: Pad, x: str) -> None:
    before, after = zip(*_seen(out.node.x, out.node.x.margins(layer.padding)), strict=True)
    mode = next(name for name, mode in PAD_MODES.items() if mode == layer.mode)
    _padded(out, x, before + after, layer.value, mode, apart=out.node.name in out.pooled)


def _upsample(out: Writer, layer: Upsample, x: str) -> None:
    shape = out.node.x
    taps = _seen(shape, [layer._axis_taps(shape, axis) for axis in (0, 1)])
    given = _seen(shape, shape.per_axis("scale", layer.scale))
    scales = [_single_scale(each, scale) for each, scale in zip(taps, given, strict=True)]
    if layer.mode == "nearest" and not all(map(_picks_alike, taps, scales)):
        for axis, each in enumerate(taps, 2):
            x = out.step("Gather", x, out.constant("cells", each.sources()[:, 0], np.int64), axis=axis)
        return
    if layer.scale is None or (layer.align_corners and any(scale % 1 for scale in scales)):
        leading = out.step("Shape", x, end=2)
        extent = ["", out.step("Concat", leading, out.constant("size", out.node.shape.extents, np.int64), axis=0)]
    else:
        extent = [out.constant("scales", [1, 1, *map(float, scales)], np.float32)]
    if layer.mode == "nearest":
        out.step("Resize", x, "", *extent, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    else:
        coordinates = "align_corners" if layer.align_corners else "half_pixel"
        out.step("Resize", x, "", *extent, coordinate_transformation_mode=coordinates, mode="linear")


def _single_scale(taps: AxisTaps, scale: float | None) -> np.float32:
    """The scale in single precision, such that it still gives the layer's output size."""
    single = np.float32(taps.count / taps.size if scale is None or taps.count == taps.size else scale)
    while scale and float(single) * taps.size < taps.count:
        single = np.nextafter(single, np.float32(math.inf))
    while scale and single * np.float32(taps.size) >= taps.count + 1:
        single = np.nextafter(single, np.float32(0))
    return single


def _picks_alike(taps: AxisTaps, scale: np.float32) -> bool:
    """Resize divides by the scale and the layer multiplies by its inverse: on a cell's edge, the two can differ."""
    places = np.arange(taps.count, dtype=np.float32) / scale
    in_runtime = np.minimum(places.astype(np.int64), taps.size - 1)[:, None]
    read_back = Nearest(taps.size, taps.count, 1 / simplest(scale)).sources()
    return np.array_equal(in_runtime, taps.sources()) and np.array_equal(read_back, taps.sources())


# Normalisation and activations


def _normalize(out: Writer, layer: Normalize, x: str) -> None:
    steps = (("Mul", "scale", 1), ("Sub", "mean", 0), ("Div", "std", 1))
    for op, name, _ in [step for step in steps if getattr(layer, step[1]) != step[2]] or steps[:1]:
        values = np.array(getattr(layer, name))
        x = out.step(op, x, out.constant(name, values.reshape(_per_channel(out.node.x)) if values.ndim else values))


def _batch_norm(out: Writer, layer: BatchNorm, x: str) -> None:
    params = map(out.param, out.node.params)
    out.step("BatchNormalization", x, *params, epsilon=layer.eps, momentum=1 - layer.momentum)


def _lrn(out: Writer, layer: LRN, x: str) -> None:
    """ONNX centres an even window differently, and ONNX Runtime's LRN is narrower still. The rest is spelled out."""
    axes = out.node.x.axes
    if layer.size % 2 and axes == 2 and min(layer.alpha, layer.beta) > 0 and out.dtype == np.float32:
        out.step("LRN", x, size=layer.size, alpha=layer.alpha, beta=layer.beta, bias=layer.k)
        return
    new_axis = out.constant("axis", [1], np.int64)
    squares = out.step("Unsqueeze", out.step("Mul", x, x), new_axis)
    padded = _padded(out, squares, [layer.size // 2, *[0] * axes, (layer.size - 1) // 2, *[0] * axes])
    means = out.step("AveragePool", padded, kernel_shape=[layer.size, *[1] * axes], count_include_pad=1)
    divisor = out.step("Squeeze", means, new_axis)
    for op, name in (("Mul", "alpha"), ("Add", "k"), ("Pow", "beta")):
        divisor = out.step(op, divisor, out.constant(name, getattr(layer, name)))
    out.step("Div", x, divisor)


def _clip(out: Writer, x: str, low: float, high: float) -> None:
    """Both bounds are written, since one that is left out is the largest finite number."""
    out.step("Clip", x, out.constant("low", low), out.constant("high", high))


def _dropout(out: Writer, layer: Dropout, x: str) -> None:
    out.step("Dropout", x, out.constant("ratio", min(layer.p, 1 - 2**-24), np.float32))  # ONNX stops short of 1


def _fold(op: str) -> Callable[..., None]:
    def write(out: Writer, layer: Layer, x: str, *others: str) -> None:
        for other in others:
            x = out.step(op, x, other)

    return write


def _plain(op: str, **attributes: Any) -> Callable[..., str]:
    return lambda out, layer, *inputs: out.step(op, *inputs, **attributes)


WRITERS: dict[type[Layer], Callable[..., object]] = {
    Add: _fold("Add"),
    AvgPool: _avg_pool,
    BatchNorm: _batch_norm,
    Concat: _plain("Concat", axis=1),
    Conv: _conv,
    ConvSum: _conv_sum,
    ConvTranspose: _conv,
    Dropout: _dropout,
    Flatten: _plain("Flatten"),
    GlobalAvgPool: _plain("GlobalAveragePool"),
    LRN: _lrn,
    Linear: _linear,
    MaxPool: _max_pool,
    MaxUnpool: _max_unpool,
    Mul: _fold("Mul"),
    Normalize: _normalize,
    Pad: _pad,
    Upsample: _upsample,
    activation.Clip: lambda out, layer, x: _clip(out, x, **layer._settings()),
    activation.HardSigmoid: _plain("HardSigmoid", alpha=1 / 6, beta=0.5),
    activation.HardSwish: _plain("HardSwish"),
    activation.LeakyReLU: lambda out, layer, x: out.step("LeakyRelu", x, alpha=layer.slope),
    activation.ReLU: _plain("Relu"),
    activation.ReLU6: lambda out, layer, x: _clip(out, x, 0, 6),
    activation.SiLU: lambda out, layer, x: out.step("Mul", x, out.step("Sigmoid", x)),
    activation.Sigmoid: _plain("Sigmoid"),
    activation.LogSoftmax: _plain("LogSoftmax", axis=1),
    activation.Softmax: _plain("Softmax", axis=1),
    activation.Tanh: _plain("Tanh"),
}
