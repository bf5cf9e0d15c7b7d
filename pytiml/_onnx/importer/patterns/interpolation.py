"""Recognises linear interpolation of a signal where it is spelled out, as PyTorch's dynamo exporter does it.

The cells on either side of each sample are gathered with the signal's axis in front, and then blended.
"""

from dataclasses import dataclass, replace

import numpy as np

from pytiml._base.shape import Array
from pytiml._model.sampling import LINEAR_STYLES, Axis, sampling_at
from pytiml._onnx.importer.call import Call, Value
from pytiml._onnx.importer.flows import Flow, Transposed, UnsupportedError
from pytiml._onnx.importer.operators.reshaping import permutation

_ONLY_USE = "it is supported only as PyTorch writes the interpolation of a signal"


@dataclass(frozen=True, eq=False)
class Cells(Flow):
    """x[below], or once `above` is known, (x[above] - x[below]) * share."""

    x: str
    below: Array
    above: Array | None = None
    share: Array | None = None
    axis_in_front: bool = True

    def refusal(self) -> ValueError:
        return UnsupportedError(_ONLY_USE, self.origin)


def gather_cells(call: Call) -> Cells:
    x = call.inputs[0]
    call.attribute("batch_dims", 0, among=[0])
    if not isinstance(x, Transposed) or x.order != (2, 0, 1) or call.dims(1)[1:] != (1,):
        raise UnsupportedError(_ONLY_USE)
    cells = call.constant(1)[:, 0]
    return Cells((len(cells), *x.dims[1:]), call.context.layer_of(x.view), cells, origin=call.title)


def follow_cells(call: Call) -> Value:
    """The result of a node that is a step of an interpolation, or None if it is no such node."""
    first, last = call.inputs[0], call.inputs[-1]
    if not isinstance(first, Cells):
        return None
    if first.axis_in_front:
        is_undone = call.op == "Transpose" and permutation(call) == (1, 2, 0)
        return replace(first, dims=(*first.dims[1:], first.dims[0]), axis_in_front=False) if is_undone else None
    if first.dims != (call.batch, call.draft.shapes[first.x].channels, len(first.below)):
        return None
    if call.op == "Mul" and first.above is not None and first.share is None and call.dims(1) == first.below.shape:
        return replace(first, share=call.constant(1))
    if not isinstance(last, Cells) or (last.x, last.dims, last.axis_in_front) != (first.x, first.dims, False):
        return None
    if call.op == "Sub" and first.above is None and last.above is None:
        return replace(last, above=first.below)
    if call.op == "Add" and first.above is None and np.array_equal(first.below, last.below):
        return _blended(call, last)
    return None


def _blended(call: Call, step: Cells) -> Value:
    if step.above is None or step.share is None:
        return None
    gaps, size, length = step.above - step.below, call.draft.shapes[step.x].cols, len(step.below)
    if not np.isin(gaps, (0, 1)).all() or step.share.min() < 0 or step.share.max() > 1:
        return None
    call.draft.sizes.keep(*call.draft.sizes.dims[step.x])
    places = step.below + gaps * step.share
    layer = sampling_at([Axis(size, length, length / size)], [places], {"size": [length]}, LINEAR_STYLES)
    return call.add(layer, step.x) if layer else None
