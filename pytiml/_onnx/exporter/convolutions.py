"""The nodes of the convolutions and of Linear."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pytiml._base.shape import Shape
from pytiml._ir.axis_taps import Window
from pytiml._layers.base import Layer
from pytiml._layers.conv import Conv, ConvSum, ConvTranspose
from pytiml._layers.linear import Linear
from pytiml._onnx.importer.formulas import computed

from .arithmetic import along
from .pools import beyond, far_margins, seen, sliding
from .quantized import has_bias_apart, operand, weight
from .rearranging import padded
from .writer import Writer


def _term(out: Writer, layer: Conv | ConvTranspose, x: Shape, source: str, *params: str) -> str:
    """Without `caffe_mode`, the far edge gets more padding: Conv reads zeros there, and ConvTranspose is cut."""
    geometry = layer._geometry(x)
    windows, margins = seen(x, (geometry.rows, geometry.cols)), far_margins(layer, x)
    shared: dict[str, Any] = {"dilations": [window.dilation for window in windows], "group": layer.groups}
    if isinstance(layer, Conv) and out.varies:
        return _at_any_size(out, layer, windows, margins, source, *params, **shared)
    if isinstance(layer, Conv):
        after = [max(margin, beyond(window)) for margin, window in zip(margins, windows, strict=True)]
        return out.step("Conv", operand(out, source), *params, **sliding(windows, after), **shared)
    extra = seen(x, x.per_axis("output_padding", layer.output_padding, 0))
    after = [beyond(window) + more for window, more in zip(windows, extra, strict=True)]
    # ONNX Runtime takes an output padding only below the stride. Each whole stride is one more input cell, of zeros.
    cells, rest = (each.tolist() for each in np.divmod(extra, [window.stride for window in windows]))
    source = operand(out, padded(out, source, [0] * x.axes + cells) if any(cells) else source)
    return out.step("ConvTranspose", source, *params, **sliding(windows, after), **shared, output_padding=rest)


def _at_any_size(
    out: Writer, layer: Conv, windows: Sequence[Window], margins: list[int], x: str, *params: str, **attributes: Any
) -> str:
    """Padding that depends on the size is left to `auto_pad` where runtimes agree on that, and is a Pad otherwise."""
    overhangs = [0 if layer.caffe_mode else window.stride - 1 for window in windows]
    attributes |= sliding(windows, np.add(margins, overhangs).tolist())
    pads = out.followed_integers("padding")
    if layer.padding == "same":
        if all(window.stride == 1 for window in windows):
            attributes |= sliding(windows, list(map(beyond, windows)))
        elif all(window.dilation == 1 and window.kernel >= window.stride for window in windows):
            attributes |= {"pads": None, "auto_pad": "SAME_UPPER"}
        else:
            pairs = zip(out.dims(x)[1:], windows, strict=True)
            totals = [computed("Max", window.reach - 1 - (size - 1) % window.stride, 0) for size, window in pairs]
            pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    if pads:
        x, attributes["pads"] = padded(out, x, pads), None
    return out.step("Conv", operand(out, x), *params, **attributes)


def _conv(out: Writer, layer: Conv | ConvTranspose, x: str) -> None:
    if layer.bias is True and not has_bias_apart(out):
        _term(out, layer, out.node.x, x, weight(out), out.param("bias"))
    else:
        _biased(out, layer, _term(out, layer, out.node.x, x, weight(out)))


def _conv_sum(out: Writer, layer: ConvSum, *inputs: str) -> None:
    parts = enumerate(zip(layer.terms, out.node.inputs, inputs, strict=True))
    y = out.step("Sum", *(_term(out, term, shape, x, out.param(f"weight{i}")) for i, (term, shape, x) in parts))
    _biased(out, layer, y)


def _biased(out: Writer, layer: Conv | ConvTranspose | ConvSum, y: str) -> None:
    if layer.bias:
        out.step("Add", y, out.param("bias", along(out, 1) if layer.bias is True else None))


def _linear(out: Writer, layer: Linear, x: str) -> None:
    shape = out.node.x
    if layer.axis is None or not shape.axes:
        rows, is_apart = out.step("Flatten", x) if shape.axes else x, layer.bias and has_bias_apart(out)
        params = [weight(out), *([out.param("bias")] if layer.bias and not is_apart else [])]
        y = out.step("Gemm", operand(out, rows), *params, transB=int(not layer.transposed))
        if is_apart:
            out.step("Add", y, out.param("bias"))
        return
    axis = shape.axis(layer.axis) + 1
    order = [*range(axis), *range(axis + 1, shape.axes + 2), axis]
    matrix = weight(out, transposed=not layer.transposed)
    y = out.step("MatMul", operand(out, out.transposed(x, order)), matrix)
    y = out.step("Add", y, out.param("bias")) if layer.bias else y
    out.transposed(y, np.argsort(order).tolist())


WRITERS: dict[type[Layer], Callable[..., Any]] = {
    Conv: _conv,
    ConvSum: _conv_sum,
    ConvTranspose: _conv,
    Linear: _linear,
}
