"""The nodes of the layers that normalise."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pytiml._layers.base import Layer
from pytiml._layers.extended.standardizing import GroupNorm, InstanceNorm, L2Norm, LayerNorm
from pytiml._layers.norm import LRN, BatchNorm, Normalize
from pytiml._onnx.importer.sizes import varies

from .arithmetic import along, scaled
from .rearranging import padded, reduced, reshaped
from .writer import Writer


def _normalize(out: Writer, layer: Normalize, x: str) -> None:
    steps = (("Mul", "scale", 1), ("Sub", "mean", 0), ("Div", "std", 1))
    for op, name, _ in [step for step in steps if getattr(layer, step[1]) != step[2]] or steps[:1]:
        values = np.array(getattr(layer, name))
        x = out.step(op, x, out.constant(name, values.reshape(along(out, 1)) if values.ndim else values))


def _batch_norm(out: Writer, layer: BatchNorm, x: str) -> None:
    params = map(out.param, out.node.uses)
    out.step("BatchNormalization", x, *params, epsilon=layer.eps, momentum=1 - layer.momentum)


def _lrn(out: Writer, layer: LRN, x: str) -> None:
    """ONNX centres an even window differently, and ONNX Runtime's LRN is narrower still. The rest is spelled out."""
    axes = out.node.x.axes
    if layer.size % 2 and axes == 2 and min(layer.alpha, layer.beta) > 0 and out.dtype == np.float32:
        out.step("LRN", x, size=layer.size, alpha=layer.alpha, beta=layer.beta, bias=layer.k)
        return
    planes, axes = (reshaped(out, x, [0, -1]), 1) if axes > 2 else (x, axes)  # pools have three axes at most
    new_axis = out.constant("axis", [1], np.int64)
    squares = out.step("Unsqueeze", out.step("Mul", planes, planes), new_axis)
    margined = padded(out, squares, [layer.size // 2, *[0] * axes, (layer.size - 1) // 2, *[0] * axes])
    means = out.step("AveragePool", margined, kernel_shape=[layer.size, *[1] * axes], count_include_pad=1)
    divisor = out.step("Squeeze", means, new_axis)
    for op, name in (("Mul", "alpha"), ("Add", "k"), ("Pow", "beta")):
        divisor = out.step(op, divisor, out.constant(name, getattr(layer, name)))
    out.step("Div", x, divisor if planes == x else reshaped(out, divisor, out.dims(x)))


def _filled(out: Writer, name: str, value: float, dims: Sequence[int]) -> str:
    """For an operator that needs a scale or a shift, where the layer has none."""
    if varies(dims):
        return out.step("Expand", out.constant(name, value), out.integers("shape", dims))
    return out.constant(name, np.full(dims, value))


def _layer_norm(out: Writer, layer: LayerNorm, x: str) -> None:
    """The operator takes the last axes."""
    dims, axes = out.dims(x), out.node.x.distinct_axes(layer.axes)
    order = [0, *(axis + 1 for axis in range(len(dims)) if axis not in axes), *(axis + 1 for axis in axes)]
    params = list(map(out.param, out.node.uses)) or [_filled(out, "ones", 1, [dims[axis] for axis in axes])]
    y = out.step("LayerNormalization", out.transposed(x, order), *params, axis=-len(axes), epsilon=layer.eps)
    out.transposed(y, np.argsort(order).tolist())


def _standardized(out: Writer, x: str, channels: int, eps: float) -> str:
    neutral = _filled(out, "ones", 1, [channels]), _filled(out, "zeros", 0, [channels])
    return out.step("InstanceNormalization", x, *neutral, epsilon=eps)


def _instance_norm(out: Writer, layer: InstanceNorm, x: str) -> None:
    if layer.affine:
        out.step("InstanceNormalization", x, out.param("weight"), out.param("bias"), epsilon=layer.eps)
    else:
        _standardized(out, x, out.dims(x)[0], layer.eps)


def _group_norm(out: Writer, layer: GroupNorm, x: str) -> None:
    """As PyTorch writes it. The operator has a scale per channel only from opset 21."""
    groups = _standardized(out, reshaped(out, x, [layer.groups, -1]), layer.groups, layer.eps)
    y = reshaped(out, groups, out.dims(x))
    if layer.affine:
        scaled(out, y)


def _l2_norm(out: Writer, layer: L2Norm, x: str) -> None:
    lengths = reduced(out, "ReduceL2", x, [out.node.x.axis(layer.axis)])
    out.step("Div", x, out.step("Clip", lengths, out.constant("eps", layer.eps)))


WRITERS: dict[type[Layer], Callable[..., Any]] = {
    BatchNorm: _batch_norm,
    GroupNorm: _group_norm,
    InstanceNorm: _instance_norm,
    L2Norm: _l2_norm,
    LRN: _lrn,
    LayerNorm: _layer_norm,
    Normalize: _normalize,
}
