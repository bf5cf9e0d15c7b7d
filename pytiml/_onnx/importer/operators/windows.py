"""Convolutions, matrix products, pools and reductions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._ir.axis_taps import reach
from pytiml._layers.conv import Conv, ConvTranspose
from pytiml._layers.linear import Linear
from pytiml._layers.pool import AvgPool, GlobalAvgPool, MaxPool
from pytiml._model.sizing import compact, padding
from pytiml._onnx.importer.call import Call, Translator, Value
from pytiml._onnx.importer.flows import ACROSS_BATCH, Dims, UnsupportedError, View
from pytiml._onnx.importer.formulas import computed
from pytiml._onnx.importer.patterns.unpooling import indices_of
from pytiml._onnx.importer.sizes import varies

from .arithmetic import per_image

SAME = ("SAME_UPPER", "SAME_LOWER")


class _Windows:
    """The attributes that convolutions and pools share."""

    def __init__(self, call: Call, kernel: Dims) -> None:
        axes = len(kernel)
        if axes not in (1, 2):
            raise UnsupportedError(f"it has {axes} spatial axes, and layers have 1 or 2")
        self.call, self.kernel = call, kernel
        self.auto_pad = call.attribute("auto_pad", "NOTSET", among=("NOTSET", "VALID", *SAME))
        self.strides, self.dilations = (call.attribute(name) or (1,) * axes for name in ("strides", "dilations"))
        self.reaches = [reach(*each) for each in zip(kernel, self.dilations, strict=True)]
        pads = call.attribute("pads") or (0,) * 2 * axes
        self.pads = list(pads) if self.auto_pad == "NOTSET" else [0] * 2 * axes
        if len(self.pads) != 2 * axes or len(self.strides) != axes or min(self.strides) < 1:
            raise ValueError(f"strides={self.strides} and pads={pads} do not fit the kernel {kernel}")

    def per_axis(self) -> list[tuple[int, int, int]]:
        """The input's size, the stride and the kernel's reach."""
        if len(self.call.dims()) != 2 + len(self.kernel):
            raise ValueError(f"the kernel {self.kernel} does not fit the input {self.call.dims()}")
        return list(zip(self.call.dims()[2:], self.strides, self.reaches, strict=True))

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
    weight, groups = call.constant(1), call.attribute("group", 1)
    if call.attribute("kernel_shape", weight.shape[2:]) != weight.shape[2:]:
        raise ValueError(f"kernel_shape={call.attribute('kernel_shape')} does not fit the weight {weight.shape}")
    windows = _Windows(call, weight.shape[2:])
    params = {"weight": weight} | ({"bias": call.constant(2)} if call.given(2) else {})
    shared: dict[str, Any] = {"dilation": compact(windows.dilations), "groups": groups, "bias": call.given(2)}
    if call.op == "Conv":
        return call.add(
            Conv(len(weight), **windows.sliding(), **shared), params=params, follows={"padding": windows.pads}
        )
    extra = _fit_output(call, windows)
    layer = ConvTranspose(weight.shape[1] * groups, **windows.arguments(), **shared, output_padding=compact(extra))
    return call.add(layer, params=params, follows={"padding": windows.pads, "output_padding": extra})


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


def _product(call: Call) -> View:
    """Gemm, and MatMul, which has none of the attributes."""
    if call.attribute("transA", 0):
        raise UnsupportedError(f"transA=1: {ACROSS_BATCH}")
    x, matrix = call.view(), call.constant(1)
    if len(x.dims) != 2 or matrix.ndim != 2:
        raise ValueError(f"it multiplies {x.dims} by {matrix.shape}, and Linear takes a row per image and a matrix")
    if x.dims[0] != call.batch:
        call.source()  # raises, and names the reshape
    weight = _scaled(matrix if call.attribute("transB", 0) else matrix.T, call.attribute("alpha", 1))
    params, beta = {"weight": weight}, call.attribute("beta", 1)
    if call.given(2):
        row = per_image(call.constant(2), (call.batch, len(weight)))
        params["bias"] = np.broadcast_to(_scaled(row, beta), len(weight))
    return call.add(Linear(len(weight), bias=call.given(2)), x.layer, params=params)


def _scaled(values: Array, factor: float) -> Array:
    return values if factor == 1 else values * factor


def _pool_windows(call: Call) -> tuple[_Windows, bool]:
    windows = _Windows(call, call.attribute("kernel_shape", ()))
    return windows, bool(call.attribute("ceil_mode", 0)) and windows.auto_pad not in SAME


def _max_pool(call: Call) -> tuple[Value, Value]:
    windows, ceil_mode = _pool_windows(call)
    call.attribute("storage_order", 0, among=[0] if any(call.node.output[1:]) else [0, 1])
    layer = MaxPool(**windows.sliding(), dilation=compact(windows.dilations), ceil_mode=ceil_mode)
    y = call.add(layer, follows={"padding": windows.pads})
    return y, indices_of(call, y) if any(call.node.output[1:]) else None


def _average_pool(call: Call) -> View:
    windows, ceil_mode = _pool_windows(call)
    counts_pad = bool(call.attribute("count_include_pad", 0))
    layer = AvgPool(
        **windows.sliding(), dilation=compact(windows.dilations), ceil_mode=ceil_mode, count_include_pad=counts_pad
    )
    return call.add(layer, follows={"padding": windows.pads})


def _global_pool(call: Call) -> View:
    return _reduced(call, set(range(2, len(call.dims()))), keeps_axes=True)


def _reduce(call: Call) -> View:
    rank, listed = len(call.dims()), call.integers(1, "axes")
    keeps_axes = bool(call.attribute("keepdims", 1))
    if call.attribute("noop_with_empty_axes", 0) and not listed:
        return call.view()
    axes = {call.axis(axis, rank) for axis in listed or range(rank)}
    if axes & {0, 1}:
        raise UnsupportedError(ACROSS_BATCH if 0 in axes else "no layer reduces over channels")
    return _reduced(call, axes, keeps_axes)


def _reduced(call: Call, axes: set[int], keeps_axes: bool) -> View:
    x, is_mean = call.view(), "Max" not in call.op
    own, others = call.context.view(x.layer).dims, [size for axis, size in enumerate(x.dims) if axis not in axes]
    takes_all = x.dims[:2] == own[:2] and math.prod(others[2:]) == 1  # the pixels, however they are seen
    if takes_all and not (x.dims == own and varies(others[2:])):
        source, window = x.layer, own[2:]
        call.context.require_reshaped(
            (*others, math.prod(x.dims[axis] for axis in sorted(axes))),
            (*own[:2], *(1 for _ in others[2:]), math.prod(window)),
        )
    else:
        source, takes_all = call.source(), False
        window = tuple(x.dims[axis] if axis in axes else 1 for axis in range(2, len(x.dims)))
    if is_mean and takes_all:
        y = call.add(GlobalAvgPool(), source)
    else:
        y = call.add((AvgPool if is_mean else MaxPool)(compact(window)), source, follows={"kernel_size": window})
        left = (
            1 if takes_all or axis in axes else size for axis, size in enumerate(call.context.view(source).dims[2:], 2)
        )
        call.draft.sizes.dims[y.layer] = (y.dims[1], *left)
    dims = tuple(1 if axis in axes else size for axis, size in enumerate(x.dims) if keeps_axes or axis not in axes)
    return replace(y, dims=dims, origin=call.title)


OPERATORS: dict[str, Translator] = {
    "AveragePool": _average_pool,
    "Conv": _convolution,
    "ConvTranspose": _convolution,
    "Gemm": _product,
    "GlobalAveragePool": _global_pool,
    "GlobalMaxPool": _global_pool,
    "MatMul": _product,
    "MaxPool": _max_pool,
    "ReduceMax": _reduce,
    "ReduceMean": _reduce,
}
