"""Operators that move values without changing them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pytiml._base import checks
from pytiml._layers.activation import LogSoftmax, Softmax
from pytiml._layers.merge import Concat
from pytiml._layers.resize import Upsample
from pytiml._model.sizing import compact
from pytiml._onnx.importer.call import Call, Translator
from pytiml._onnx.importer.flows import ACROSS_BATCH, Dims, Flow, Transposed, UnsupportedError, View
from pytiml._onnx.importer.formulas import computed, formula_of
from pytiml._onnx.importer.sizes import differing, varies

MAX_REPEATS = 1 << 14  # of one channel, each of which is an input of a Concat


def _reshape(call: Call) -> Dims:
    old, keeps_zeros = call.dims(), call.attribute("allowzero", 0)
    new = [size if size or keeps_zeros else old[axis] for axis, size in enumerate(call.integers(1) or ())]
    if new.count(-1) == 1:
        new[new.index(-1)] = math.prod(old) // math.prod(size for size in new if size != -1)
    if math.prod(new) != math.prod(old) or min(new, default=0) < 0:
        raise ValueError(f"it cannot reshape {old} to {call.integers(1)}")
    call.followed.add(1)
    return tuple(new)


def _flatten(call: Call) -> Dims:
    dims, axis = call.dims(), call.attribute("axis", 1)
    if axis == 0 and call.batch > 1 and isinstance(call.inputs[0], View):
        raise UnsupportedError(ACROSS_BATCH)
    return math.prod(dims[:axis]), math.prod(dims[axis:])


def _squeeze(call: Call) -> Dims:
    dims, listed = call.dims(), call.integers(1, "axes")
    axes = {call.axis(axis, len(dims)) for axis in listed or ()}
    if any(dims[axis] != 1 for axis in axes):
        raise ValueError(f"it cannot squeeze the axes {listed} of {dims}")
    looked_at = [dims[axis] for axis in axes] if listed else dims
    call.draft.sizes.require(*(computed("Equal" if size == 1 else "Greater", size, 1) for size in looked_at))
    return tuple(size for axis, size in enumerate(dims) if (axis not in axes if listed else size != 1))


def _unsqueeze(call: Call) -> Dims:
    dims, listed = list(call.dims()), call.integers(1, "axes") or []
    for axis in sorted(call.axis(axis, len(dims) + len(listed)) for axis in listed):
        dims.insert(axis, 1)
    return tuple(dims)


NEW_DIMS: dict[str, Callable[[Call], Dims]] = {
    "Flatten": _flatten,
    "Identity": Call.dims,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
}


def _review(call: Call) -> Flow:
    x, dims = call.inputs[0], NEW_DIMS[call.op](call)
    if not isinstance(x, Flow) or isinstance(x, Transposed):
        x = call.view()
    return replace(x, dims=dims, origin=call.title if isinstance(x, View) and dims != x.dims else x.origin)


def measured(call: Call) -> Dims:
    """What a Shape or a Size gives."""
    dims = call.dims()
    return (math.prod(dims),) if call.op == "Size" else dims[call.attribute("start", 0) : call.attribute("end")]


def slices(call: Call) -> tuple[slice, ...]:
    """What a Slice takes along each axis."""
    starts, ends, axes, steps = (call.integers(position) or [] for position in range(1, 5))
    taken = [slice(None)] * len(call.dims())
    for axis, *limits in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        taken[call.axis(axis, len(taken))] = slice(*limits)
    return tuple(taken)


def _slice(call: Call) -> View:
    x = call.view()
    for axis, (size, taken) in enumerate(zip(x.dims, slices(call), strict=True)):
        if range(size)[taken] != range(size):
            raise UnsupportedError("no layer takes a part of a map" if axis else ACROSS_BATCH)
        call.draft.sizes.require(*_takes_all(taken, size))
    call.followed.update((1, 2))
    return x


def _takes_all(taken: slice, size: int) -> list[int]:
    """The conditions for a slice to go on taking a whole axis."""
    if taken.step != 1:
        return (
            []
            if taken.step is None
            else [computed("Equal", each, int(each)) for each in (size, taken.start, taken.stop)]
        )
    is_open = not varies([taken.stop]) and taken.stop >= checks.MAX_SIZE
    starts = computed("Equal", taken.start, 0) if taken.start == 0 else computed("LessOrEqual", taken.start + size, 0)
    return [starts, is_open or computed("GreaterOrEqual", taken.stop, size)]


def permutation(call: Call) -> Dims:
    axes = range(len(call.dims()))
    order: Dims = call.attribute("perm", tuple(reversed(axes)))
    if sorted(order) != list(axes):
        raise ValueError(f"perm={order} does not fit the shape {call.dims()}")
    return order


def _transpose(call: Call) -> Flow:
    x, order = call.inputs[0], permutation(call)
    view, order = (
        (x.view, tuple(x.order[axis] for axis in order)) if isinstance(x, Transposed) else (call.view(), order)
    )
    dims = tuple(view.dims[axis] for axis in order)
    return view if list(order) == sorted(order) else Transposed(dims, view, order, origin=call.title)


def _softmax(layer: Softmax | LogSoftmax, call: Call) -> Flow:
    x, dims, flattens = call.inputs[0], call.dims(), call.context.model.opset < 13
    axis = call.axis(call.attribute("axis", 1 if flattens else -1), len(dims))
    if isinstance(x, Transposed) and axis == len(dims) - 1:
        call.require_channel_axis(x.order[axis])
        return replace(x, view=call.add(layer, call.context.layer_of(x.view)))
    x = call.view()
    whole_image = math.prod(dims[axis:] if flattens else [dims[axis]]) == math.prod(dims[1:])
    if axis and whole_image and call.draft.shapes[x.layer].pixels == 1 and dims[0] == call.batch:
        if flattens or axis != 1 or len(dims) != len(own := call.context.view(x.layer).dims) or differing(dims, own):
            call.draft.sizes.keep(*call.draft.sizes.dims[x.layer][1:])  # the one pixel
        return call.pointwise(layer)
    call.require_channel_axis(axis)
    if flattens and math.prod(dims[2:]) > 1:
        raise UnsupportedError("before opset 13 it works over channels and pixels together")
    call.draft.sizes.keep(*dims[2:] if flattens else ())
    return call.add(layer)


def _concat(call: Call) -> View:
    call.require_channel_axis(call.axis(call.attribute("axis"), len(call.dims())))
    sources = [call.source(position) for position in range(len(call.inputs))]
    return call.add(Concat(), *sources) if len(sources) > 1 else call.view()


def broadcast(call: Call, x: View, dims: Dims) -> View:
    """Repeats a single channel, row or column."""
    if len(x.dims) != len(dims) or x.dims[0] != dims[0]:
        raise ValueError(f"it broadcasts {x.dims} to {dims}: {ACROSS_BATCH}")
    if x.dims[1:2] != dims[1:2]:
        if dims[1] > MAX_REPEATS:
            raise ValueError(f"it repeats a channel {dims[1]:,} times, and the limit is {MAX_REPEATS:,}")
        x = call.add(Concat(), *[call.context.layer_of(x)] * dims[1])
    if x.dims == dims:
        return x
    return call.add(Upsample(size=compact(dims[2:])), call.context.layer_of(x), follows={"size": dims[2:]})


def broadcast_dims(*shapes: Sequence[int]) -> Dims:
    """As NumPy's, with the formulas."""
    rank = len(np.broadcast_shapes(*shapes))
    aligned = ((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes)
    return tuple(map(_longest, zip(*aligned, strict=True)))


def _longest(sizes: Dims) -> int:
    distinct = list({formula_of(size): size for size in sizes if formula_of(size) != 1}.values()) or [1]
    return computed("Max", *distinct) if len(distinct) > 1 else distinct[0]


def _expand(call: Call) -> View:
    x, dims = call.view(), broadcast_dims(call.dims(), call.integers(1) or ())
    call.followed.add(1)
    kept = len(dims) if x.dims == dims else 2  # else an Upsample follows the extents
    y = broadcast(call, x, dims)
    call.draft.sizes.match(y.dims[:kept], dims[:kept])
    return y


OPERATORS: dict[str, Translator] = {
    **dict.fromkeys(NEW_DIMS, _review),
    "Concat": _concat,
    "Expand": _expand,
    "Slice": _slice,
    "Softmax": partial(_softmax, Softmax()),
    "LogSoftmax": partial(_softmax, LogSoftmax()),
    "Transpose": _transpose,
}
