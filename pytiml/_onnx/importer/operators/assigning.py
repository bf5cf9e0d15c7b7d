"""ScatterND, as PyTorch writes an assignment to a slice: `y[..., 0:2] = boxes`."""

import numpy as np

from pytiml._base.shape import Array
from pytiml._onnx.importer.call import Call, Translator
from pytiml._onnx.importer.flows import ACROSS_BATCH, Flow, UnsupportedError, View, replaced
from pytiml._onnx.importer.patterns import unpooling

from .broadcasting import as_map
from .reshaping import reshaped
from .slicing import joined, sliced

_NO_SLICE = "it is supported only as PyTorch writes max_unpool, or an assignment to a slice of one axis"


def _scatter(call: Call) -> View:
    call.attribute("reduction", "none", among=["none"])
    if isinstance(call.inputs[1], unpooling.Indices):
        return unpooling.scattered(call)
    if not isinstance(call.inputs[0], Flow) or isinstance(call.inputs[1], Flow):
        raise UnsupportedError(_NO_SLICE)
    x, indices = call.view(), call.constant(1)
    axis, start, stop = _assigned(indices, x.dims)
    dims, place = replaced(x.dims, {axis: stop - start}), call.context.place(x)
    if place and place.axis == axis:
        raise UnsupportedError(ACROSS_BATCH)
    if call.dims(2) != (*indices.shape[:-1], *x.dims[indices.shape[-1] :]):
        raise ValueError(f"its updates of the shape {call.dims(2)} do not fit its indices")
    call.draft.sizes.keep(*x.dims[: indices.shape[-1]])
    if isinstance(call.inputs[2], Flow):
        call.draft.sizes.match(call.dims(2)[indices.ndim - 1 :], x.dims[indices.shape[-1] :])
        updates = reshaped(call, call.flow(2), dims)
    else:
        updates = as_map(call, 2, call.constant(2).reshape(dims), len(dims), place)
    before = [sliced(call, x, {axis: slice(0, start)})] if start else []
    after = [sliced(call, x, {axis: slice(stop, None)})] if stop < x.dims[axis] else []
    return joined(call, [*before, updates, *after], axis)


def _assigned(indices: Array, dims: tuple[int, ...]) -> tuple[int, int, int]:
    """The axis, start and stop of the slice whose cells the indices list in order."""
    if not indices.size or not indices.ndim or indices.shape[-1] > len(dims) or indices.dtype.kind != "i":
        raise UnsupportedError(_NO_SLICE)
    sizes = np.array(dims[: indices.shape[-1]])
    cells = indices.reshape(-1, len(sizes))
    if (cells < -sizes).any() or (cells >= sizes).any():
        raise ValueError(f"its indices do not fit the shape {dims}")
    cells = cells % sizes
    first, box = cells[0], cells[-1] - cells[0] + 1
    cut = np.flatnonzero(box != sizes)
    is_box = box.min() > 0 and box.prod() == len(cells)
    if len(cut) > 1 or not is_box or not np.array_equal(cells - first, np.indices(box).reshape(len(box), -1).T):
        raise UnsupportedError(_NO_SLICE)
    axis = int(cut[0]) if len(cut) else len(sizes) - 1
    return axis, int(first[axis]), int(first[axis] + box[axis])


OPERATORS: dict[str, Translator] = {"ScatterND": _scatter}
