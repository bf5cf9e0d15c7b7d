"""Reductions and global pools."""

import math
from collections.abc import Collection
from dataclasses import replace

from pytiml._layers.activation import Clip
from pytiml._layers.extended.arithmetic import Sub
from pytiml._layers.extended.curves import Abs, Exp, Log, Sqrt
from pytiml._layers.extended.reduction import ReduceMax, ReduceMean, ReduceMin, ReduceSum
from pytiml._layers.merge import Add, Mul
from pytiml._layers.pool import AvgPool, GlobalAvgPool, MaxPool
from pytiml._model.sizing import compact
from pytiml._onnx.importer.call import Call, Translator
from pytiml._onnx.importer.flows import Pending, Transposed, View, replaced, transposed
from pytiml._onnx.importer.sizes import varies

from .broadcasting import combined
from .reshaping import reshaped

TINY = 1e-18  # a norm that stands in for 0, and whose square a float still holds
Reduction = type[ReduceSum | ReduceMean | ReduceMax | ReduceMin]


def reduced(call: Call, kind: Reduction, x: Pending, axes: Collection[int], keeps_axes: bool = True) -> Pending:
    if isinstance(x, Transposed):
        y = reduced(call, kind, x.view, {x.order[axis] for axis in axes}, keeps_axes)
        left = [axis for place, axis in enumerate(x.order) if keeps_axes or place not in axes]
        return transposed(y, [sorted(left).index(axis) for axis in left], x.origin)
    dims = tuple(1 if axis in axes else size for axis, size in enumerate(x.dims) if keeps_axes or axis not in axes)
    if pool := _pooled(call, kind, x, axes):
        return replace(pool, dims=dims, origin=call.title)
    long_axes = sorted(axis for axis in axes if x.dims[axis] > 1 or varies([x.dims[axis]]))
    if not long_axes:
        return reshaped(call, x, dims)
    operand = call.context.operand(x, long_axes)
    image = replaced(operand.image, dict.fromkeys(long_axes, 1))
    shape = tuple(size for axis, size in enumerate(image) if keeps_axes or axis not in long_axes)[1 - operand.shift :]
    layer = kind(compact([axis + operand.shift for axis in long_axes], 1), keepdims=keeps_axes)
    y = call.add(layer, operand.source, shape=shape or (1,))
    return reshaped(call, call.seen(y.layer, image, operand.place), dims)


def _pooled(call: Call, kind: Reduction, x: View, axes: Collection[int]) -> View | None:
    """A pool for a mean or a maximum over pixels, in a network of basic layers or over a whole picture."""
    if kind not in (ReduceMean, ReduceMax) or min(axes, default=0) < 2 or not call.context.has_batch_in_front(x):
        return None
    own, others = call.context.view(x.layer).dims, [size for axis, size in enumerate(x.dims) if axis not in axes]
    # The pixels, however they are seen.
    takes_all = len(own) in (3, 4) and x.dims[:2] == own[:2] and math.prod(others[2:]) == 1
    if not call.draft.is_basic and not (takes_all and len(own) == 4):
        return None
    if takes_all and not (x.dims == own and varies(others[2:])):
        source, window = x.layer, own[2:]
        call.context.require_reshaped(
            (*others, math.prod(x.dims[axis] for axis in sorted(axes))),
            (*own[:2], *(1 for _ in others[2:]), math.prod(window)),
        )
    elif len(x.dims) <= 4:
        source, takes_all = call.context.layer_of(x), False
        window = tuple(x.dims[axis] if axis in axes else 1 for axis in range(2, len(x.dims)))
    else:
        return None
    channels, *extents = call.draft.sizes.dims[source]
    shape = (channels, *(1 if takes_all or axis in axes else size for axis, size in enumerate(extents, 2)))
    if kind is ReduceMean and takes_all:
        return call.add(GlobalAvgPool(), source, shape=shape)
    layer = (AvgPool if kind is ReduceMean else MaxPool)(compact(window))
    return call.add(layer, source, follows={"kernel_size": window}, shape=shape)


def reduced_axes(call: Call) -> list[int]:
    """Those of a node that reduces, counted from the front."""
    rank = len(call.dims())
    if call.op.startswith("Global"):
        return list(range(2, rank))
    every = () if call.attribute("noop_with_empty_axes", 0) else range(rank)
    return sorted({call.axis(axis, rank) for axis in call.integers(1, "axes") or every})


_PLAIN: dict[str, Reduction] = {
    **{"GlobalAveragePool": ReduceMean, "GlobalMaxPool": ReduceMax},
    **{"ReduceMax": ReduceMax, "ReduceMean": ReduceMean, "ReduceMin": ReduceMin, "ReduceSum": ReduceSum},
}


def _reduce(call: Call) -> Pending:
    x, axes, keeps_axes = call.flow(), reduced_axes(call), bool(call.attribute("keepdims", 1))
    if call.op == "ReduceL1":
        x = call.pointwise(Abs(), x)
    elif call.op in ("ReduceL2", "ReduceSumSquare"):
        x = combined(call, Mul(), x, x)
    y = reduced(call, _PLAIN.get(call.op, ReduceSum), x, axes, keeps_axes) if axes else x
    if call.op == "ReduceL2":  # the root has no gradient at 0, and PyTorch's norm takes 0 for it
        return call.pointwise(Sqrt(), call.pointwise(Clip(TINY**2), y))
    return call.pointwise(Log(), y) if call.op == "ReduceLogSum" else y


def _log_sum_exp(call: Call) -> Pending:
    """Of the values less their largest, so that nothing overflows."""
    x, axes, keeps_axes = call.flow(), reduced_axes(call), call.attribute("keepdims", 1)
    if not axes:
        return x
    largest = reduced(call, ReduceMax, x, axes)
    total = reduced(call, ReduceSum, call.pointwise(Exp(), combined(call, Sub(), x, largest)), axes)
    y = combined(call, Add(), call.pointwise(Log(), total), largest)
    return y if keeps_axes else reshaped(call, y, tuple(size for axis, size in enumerate(y.dims) if axis not in axes))


OPERATORS: dict[str, Translator] = {
    **dict.fromkeys((*_PLAIN, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare"), _reduce),
    "ReduceLogSumExp": _log_sum_exp,
}
