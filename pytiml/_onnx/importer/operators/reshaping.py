"""Operators that rearrange a tensor, and the shapes that they give. Few of them need a layer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from operator import mul

import numpy as np

from pytiml._layers.extended.rearranging import PixelShuffle, PixelUnshuffle
from pytiml._onnx.importer.call import Call, Translator
from pytiml._onnx.importer.flows import Dims, Flow, Pending, Transposed, View, product, quotient, transposed
from pytiml._onnx.importer.formulas import computed, formula_of
from pytiml._onnx.importer.patterns.shuffles import as_shuffle
from pytiml._onnx.importer.sizes import differing, varies

# Shapes, which constants have too


def _reshape(call: Call) -> Dims:
    old, keeps_zeros = call.dims(), call.attribute("allowzero", 0)
    new = [size if size or keeps_zeros else old[axis] for axis, size in enumerate(call.integers(1) or ())]
    if new.count(-1) == 1:
        new[new.index(-1)] = _rest(old, [size for size in new if size != -1])
    if math.prod(new) != math.prod(old) or min(new, default=0) < 0:
        raise ValueError(f"it cannot reshape {old} to {call.integers(1)}")
    call.followed.add(1)
    return tuple(new)


def _rest(old: Dims, known: list[int]) -> int:
    """The size that -1 stands for. Formulas cancel, so that it is traced only if it can vary."""
    left, divisors = list(old), []
    for size in known:
        twin = next((i for i, each in enumerate(left) if formula_of(each) == formula_of(size)), None)
        if twin is None or not size:
            divisors.append(size)
        else:
            del left[twin]
    return quotient(product(tuple(left)), product(tuple(divisors)))


def _flatten(call: Call) -> Dims:
    dims, axis = call.dims(), call.attribute("axis", 1)
    return product(dims[:axis]), product(dims[axis:])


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


def permutation(call: Call) -> Dims:
    axes = range(len(call.dims()))
    order: Dims = call.attribute("perm", tuple(reversed(axes)))
    if sorted(order) != list(axes):
        raise ValueError(f"perm={order} does not fit the shape {call.dims()}")
    return order


def broadcast_dims(*shapes: Sequence[int]) -> Dims:
    """As NumPy's, with the formulas."""
    rank = len(np.broadcast_shapes(*shapes))
    aligned = ((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes)
    return tuple(map(_longest, zip(*aligned, strict=True)))


def _longest(sizes: Dims) -> int:
    distinct = list({formula_of(size): size for size in sizes if formula_of(size) != 1}.values()) or [1]
    return computed("Max", *distinct) if len(distinct) > 1 else distinct[0]


# Maps


def reshaped(call: Call, x: Flow, dims: Dims) -> View:
    view = call.context.settled(x)
    return replace(view, dims=dims, origin=view.origin if dims == view.dims else call.title)


def _review(call: Call) -> Flow:
    x, dims = call.inputs[0], NEW_DIMS[call.op](call)
    if not isinstance(x, Flow):
        return call.view()
    if call.op == "Reshape" and call.context.model.is_fixed and not varies(dims):
        dims = _following(call, x.dims, dims)
    if not isinstance(x, Pending):  # a step of a pattern
        return replace(x, dims=dims)
    if len(dims) == len(x.dims) and not differing(dims, x.dims):
        return x
    return (as_shuffle(call, x, dims) if isinstance(x, Transposed) else None) or reshaped(call, x, dims)


def _following(call: Call, old: Dims, new: Dims) -> Dims:
    """An export at a fixed size has that size in its reshapes. The axes that they keep or merge can follow it."""
    if new == old:
        dims, is_whole = old, True
    elif any(size == 1 and varies([size]) for size in old):  # it could belong to any axis
        return new
    else:
        ends = {count: axis for axis, count in enumerate(accumulate(map(int, old), mul, initial=1))}
        cuts = [ends.get(count) for count in accumulate(new, mul, initial=1)]
        runs = [() if None in run else old[slice(*run)] for run in pairwise(cuts)]
        dims = tuple(product(run) if run else size for run, size in zip(runs, new, strict=True))
        is_whole = sum(varies([size]) for run in runs for size in run) == sum(varies([size]) for size in old)
    pairs = differing(dims, new)
    if len(pairs) > 1 or not is_whole:  # at a size where the file runs, it must do the same
        fails = computed("Not", computed("Equal", product(old), product(new)))
        call.draft.sizes.require(*(computed("Or", fails, computed("Equal", a, b)) for a, b in pairs))
    return dims


def _blocks(call: Call) -> Pending:
    """DepthToSpace and SpaceToDepth. A block's cells are the channels' inner axes in CRD, and their outer in DCR."""
    side, is_inner = call.attribute("blocksize"), call.attribute("mode", "DCR", among=("DCR", "CRD")) == "CRD"
    x, cells, to_space = call.view(), side * side, call.op == "DepthToSpace"
    if len(x.dims) != 4 or side < 1 or (x.dims[1] % cells if to_space else x.dims[2] % side + x.dims[3] % side):
        raise ValueError(f"blocksize={side} does not fit the shape {x.dims}")
    images, channels, rows, cols = x.dims
    if to_space:
        channels //= cells
        dims = (images, channels, rows * side, cols * side)
        split = (images, *((channels, side, side) if is_inner else (side, side, channels)), rows, cols)
        order = (0, 1, 4, 2, 5, 3) if is_inner else (0, 3, 4, 1, 5, 2)
    else:
        dims = (images, channels * cells, rows // side, cols // side)
        split = (images, channels, dims[2], side, dims[3], side)
        order = (0, 1, 3, 5, 2, 4) if is_inner else (0, 3, 5, 1, 2, 4)
    if (is_inner or channels == 1) and call.context.has_batch_in_front(x):
        call.draft.sizes.keep(*() if is_inner else [channels])
        return call.add((PixelShuffle if to_space else PixelUnshuffle)(side), shape=dims[1:])
    return reshaped(call, transposed(reshaped(call, x, split), order), dims)


OPERATORS: dict[str, Translator] = {
    **dict.fromkeys(NEW_DIMS, _review),
    "DepthToSpace": _blocks,
    "SpaceToDepth": _blocks,
    "Transpose": lambda call: transposed(call.flow(), permutation(call), call.title),
}
