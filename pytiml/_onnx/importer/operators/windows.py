"""Convolutions and pools."""

from copy import copy
from typing import Any

from pytiml._base.shape import Array
from pytiml._ir.axis_taps import reach
from pytiml._layers.base import Layer
from pytiml._layers.conv import Conv, ConvTranspose
from pytiml._layers.pool import AvgPool, MaxPool
from pytiml._model.sizing import compact, padding
from pytiml._onnx.importer.call import Call, Translator, Value
from pytiml._onnx.importer.flows import Dims, UnsupportedError, View, product
from pytiml._onnx.importer.formulas import computed
from pytiml._onnx.importer.patterns.unpooling import indices_of
from pytiml._onnx.importer.sizes import varies

from .slicing import joined, sliced

MAX_STACKED = 64  # maps of one image that a convolution takes as a batch; each becomes a layer
SAME = ("SAME_UPPER", "SAME_LOWER")


class _Windows:
    """The attributes that convolutions and pools share."""

    def __init__(self, call: Call, kernel: Dims, most: int) -> None:
        axes = len(kernel)
        if not 1 <= axes <= most:
            raise UnsupportedError(f"it has {axes} spatial axes, and the limit is {most}")
        if len(call.dims()) != 2 + axes:
            raise ValueError(f"the kernel {kernel} does not fit the input {call.dims()}")
        self.kernel, self.extents = kernel, call.dims()[2:]
        self.auto_pad = call.attribute("auto_pad", "NOTSET", among=("NOTSET", "VALID", *SAME))
        self.strides, self.dilations = (call.attribute(name) or (1,) * axes for name in ("strides", "dilations"))
        self.reaches = [reach(*each) for each in zip(kernel, self.dilations, strict=True)]
        pads = call.attribute("pads") or (0,) * 2 * axes
        self.pads = list(pads) if self.auto_pad == "NOTSET" else [0] * 2 * axes
        if len(self.pads) != 2 * axes or len(self.strides) != axes or min(self.strides) < 1:
            raise ValueError(f"strides={self.strides} and pads={pads} do not fit the kernel {kernel}")

    def per_axis(self) -> list[tuple[int, int, int]]:
        """The input's size, the stride and the kernel's reach."""
        return list(zip(self.extents, self.strides, self.reaches, strict=True))

    def along(self, axes: slice, more: int = 0) -> "_Windows":
        """The windows along some of the axes, and then `more` axes along which a window is one cell."""
        part, count, ones = copy(self), len(self.kernel), (1,) * more
        for name in ("kernel", "extents", "strides", "dilations", "reaches"):
            setattr(part, name, (*getattr(self, name)[axes], *ones))
        part.pads = [*self.pads[:count][axes], *[0] * more, *self.pads[count:][axes], *[0] * more]
        return part

    def share_out(self, totals: list[int]) -> None:
        before = [_positive(total + (self.auto_pad != "SAME_UPPER")) // 2 for total in totals]
        self.pads = before + [total - first for total, first in zip(totals, before, strict=True)]

    def sliding(self) -> dict[str, Any]:
        """The arguments of a layer that slides over its input."""
        sizes = self.per_axis()
        if self.auto_pad in SAME:
            # The last window starts so many cells before the last cell.
            lags = [(size - 1) % stride if stride > 1 and span > 1 else 0 for size, stride, span in sizes]
            self.share_out([_positive(span - 1 - lag) for span, lag in zip(self.reaches, lags, strict=True)])
        return self.arguments()

    def arguments(self) -> dict[str, Any]:
        return {"kernel_size": compact(self.kernel), "stride": compact(self.strides), "padding": padding(self.pads)}


def _positive(number: int) -> int:
    return computed("Max", number, 0) if varies([number]) else max(number, 0)


def _convolution(call: Call) -> View:
    weight, groups = call.weight(1), call.attribute("group", 1)
    if call.attribute("kernel_shape", weight.shape[2:]) != weight.shape[2:]:
        raise ValueError(f"kernel_shape={call.attribute('kernel_shape')} does not fit the weight {weight.shape}")
    windows = _Windows(call, weight.shape[2:], most=2)
    params = {"weight": weight} | ({"bias": call.weight(2)} if call.given(2) else {})
    shared: dict[str, Any] = {"dilation": compact(windows.dilations), "groups": groups, "bias": call.given(2)}
    if call.op == "Conv":
        return _convolved(call, Conv(len(weight), **windows.sliding(), **shared), params, {"padding": windows.pads})
    extra = _fit_output(call, windows)
    layer = ConvTranspose(weight.shape[1] * groups, **windows.arguments(), **shared, output_padding=compact(extra))
    return _convolved(call, layer, params, {"padding": windows.pads, "output_padding": extra})


def _convolved(call: Call, layer: Layer, params: dict[str, Array], follows: dict[str, list[int]]) -> View:
    """Where the first axis has several maps of each image, such as a clip's frames, each gets a layer."""
    x = call.view()
    if call.context.has_batch_in_front(x):
        return call.add(layer, call.context.layer_of(x), params=params, follows=follows)
    stack = call.context.operand(x, range(1, len(x.dims)))
    count = stack.image[0]
    if count > MAX_STACKED:
        raise UnsupportedError(f"it takes {count} maps of each image, and the limit is {MAX_STACKED}")
    call.draft.sizes.keep(count)
    apart = call.context.view(call.context.shaped(x, stack.image))
    parts = [call.context.shaped(sliced(call, apart, {1: slice(i, i + 1)}), stack.image[1:]) for i in range(count)]
    y = joined(call, [call.add(layer, part, params=params, follows=follows) for part in parts], 1)
    return call.seen(y.layer, (count, y.dims[1] // count, *y.dims[2:]), stack.place)


def _fit_output(call: Call, windows: _Windows) -> list[int]:
    """Sets the pads of a transposed convolution, and returns its output padding."""
    sizes = windows.per_axis()
    extra = list(call.attribute("output_padding") or [0] * len(sizes))
    wanted = call.attribute("output_shape")
    if not wanted and windows.auto_pad in SAME:
        sizes = [(1, stride, span) for _, stride, span in sizes]  # the pads are the same at any size
        wanted = list(windows.strides)
    if wanted:
        full = [(size - 1) * stride + span + more for (size, stride, span), more in zip(sizes, extra, strict=True)]
        windows.share_out([have - want for have, want in zip(full, wanted[-len(sizes) :], strict=True)])
        for axis, after in enumerate(windows.pads[len(sizes) :]):
            extra[axis], windows.pads[len(sizes) + axis] = extra[axis] + _positive(0 - after), _positive(after)
    return extra


def _pool(call: Call) -> tuple[Value, ...]:
    windows = _Windows(call, call.attribute("kernel_shape", ()), most=3)
    x, has_indices = call.view(), any(call.node.output[1:])
    if call.op == "MaxPool":
        call.attribute("storage_order", 0, among=[0] if has_indices else [0, 1])
    if len(windows.kernel) < 3 and call.context.has_batch_in_front(x):
        y = _pooled(call, windows, call.context.layer_of(x))
        return (y, indices_of(call, y)) if has_indices else (y,)
    # The other axes count as channels. A box's largest or mean value is that of its planes' largest or mean values.
    stack = call.context.operand(x, range(2, len(x.dims)))
    leading, extents = stack.image[:2], stack.image[2:]
    planes = call.context.shaped(x, (product((*leading, *extents[:-2])), *extents[-2:]))
    y = _pooled(call, windows.along(slice(-2, None)), planes)
    pooled = y.dims[2:]
    if len(extents) == 3:
        columns = call.context.shaped(y, (product(leading), extents[0], product(pooled)))
        y = _pooled(call, windows.along(slice(1), more=1), columns)
        pooled = (y.dims[2], *pooled)
    return (call.seen(y.layer, (*leading, *pooled), stack.place),)


def _pooled(call: Call, windows: _Windows, source: str) -> View:
    arguments = windows.sliding() | {"dilation": compact(windows.dilations)}
    arguments["ceil_mode"] = bool(call.attribute("ceil_mode", 0)) and windows.auto_pad not in SAME
    if call.op == "MaxPool":
        return call.add(MaxPool(**arguments), source, follows={"padding": windows.pads})
    layer = AvgPool(**arguments, count_include_pad=bool(call.attribute("count_include_pad", 0)))
    return call.add(layer, source, follows={"padding": windows.pads})


OPERATORS: dict[str, Translator] = {
    "AveragePool": _pool,
    "Conv": _convolution,
    "ConvTranspose": _convolution,
    "MaxPool": _pool,
}
