"""Arithmetic between maps, and with constants."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pytiml._layers.base import Layer
from pytiml._layers.conv import Conv, ConvSum, ConvTranspose
from pytiml._layers.extended.arithmetic import Div, Max, Min, Sub
from pytiml._layers.extended.curves import Pow, Sqrt
from pytiml._layers.merge import Add, Mul
from pytiml._model.sizing import UNTRACED
from pytiml._onnx.importer.call import Call, Translator
from pytiml._onnx.importer.flows import Flow, Pending, UnsupportedError, View, padded
from pytiml._onnx.importer.patterns.curves import as_curve
from pytiml._onnx.importer.patterns.norms import as_norm
from pytiml._onnx.importer.patterns.softplus import Above, thresholded

from .activations import clipped
from .attention import without_hidden_rows
from .broadcasting import combined, common_place, expanded, maps_of, per_image, unexpanded, without_expands
from .reshaping import broadcast_dims
from .scaling import affine, with_constant

_LAYERS: dict[str, Layer] = {"Add": Add(), "Sub": Sub(), "Mul": Mul(), "Div": Div(), "Min": Min(), "Max": Max()}


def _flows(call: Call) -> list[int]:
    return [position for position, each in enumerate(call.inputs) if isinstance(each, Flow)]


def _all_combined(call: Call, layer: Layer) -> Pending:
    return _widened(call, combined(call, layer, *maps_of(call, *range(len(call.inputs)))))


def _widened(call: Call, y: Pending) -> Pending:
    """A constant comes without its repeats. The result needs those that no other input has."""
    dims = np.broadcast_shapes(*map(call.dims, range(len(call.inputs))))
    if dims == y.dims:
        return y
    if any(trace is not None for trace in call.traces):
        call.draft.sizes.require((UNTRACED, True))
    pairs = zip(dims, padded(y.dims, len(dims)), strict=True)
    return expanded(call, y, tuple(1 if size == have else size for size, have in pairs))


def _arithmetic(call: Call) -> Pending:
    if len(call.inputs) != 2:
        raise ValueError(f"it takes 2 inputs, but has {len(call.inputs)}")
    without_expands(call)
    if call.op in ("Mul", "Div") and (y := as_curve(call) or as_norm(call)):
        return y
    flows = _flows(call)
    if flows == [1] and call.op == "Sub":
        y = with_constant(call, "Add", affine(call, call.flow(1), -1), 0, private=True)
    elif flows == [0] or (flows == [1] and call.op != "Div"):
        y = with_constant(call, call.op, call.flow(flows[0]), 1 - flows[0], call.is_only_reader(flows[0]))
    elif call.op == "Sub" and call.draft.is_basic:
        y = combined(call, Add(), call.flow(0), affine(call, call.flow(1), -1))
    else:
        y = None
    return y or _all_combined(call, _LAYERS[call.op])


def _sum(call: Call) -> Pending:
    flows = _flows(call)
    terms = [call.flow(position) for position in flows]
    total = _conv_sum(call, terms) if all(map(call.is_only_reader, flows)) else None
    total = total or (combined(call, Add(), *terms) if len(terms) > 1 else terms[0])
    for position in range(len(call.inputs)):
        if position not in flows and not (total := with_constant(call, "Add", total, position, private=False)):
            return _all_combined(call, Add())
    return total


def _conv_sum(call: Call, flows: list[Pending]) -> Pending | None:
    views = [each for each in flows if isinstance(each, View) and call.context.has_batch_in_front(each)]
    terms = [call.draft.layer(view.layer) for view in views]
    plain = [replace(t, name=None, inputs=None) for t in terms if isinstance(t, Conv | ConvTranspose) and not t.bias]
    shapes = {dims for view in views for dims in (view.dims, call.context.view(view.layer).dims)}
    if call.op != "Sum" or len(plain) < len(flows) or len(shapes) > 1:
        return None
    if any(view.layer in call.draft.sizes.followers for view in views):  # a term cannot follow the size
        return None
    sources = [call.draft.nodes[view.layer].sources[0] for view in views]
    weights = {f"weight{i}": call.draft.params[view.layer]["weight"] for i, view in enumerate(views)}
    return call.add(ConvSum(plain, bias=False), *sources, params=weights)


def _number_beside(call: Call, position: int) -> float | None:
    """The other of two inputs, if it is one number that leaves the shape of this one as it is."""
    other = call.inputs[1 - position]
    is_number = isinstance(other, np.ndarray) and other.size == 1 and other.ndim <= len(call.dims(position))
    return call.number(1 - position) if is_number and len(call.inputs) == 2 else None


def _extreme(call: Call) -> Pending:
    if len(call.inputs) == 1:
        return call.flow()
    position = min(_flows(call)[0], 1)
    if (bound := _number_beside(call, position)) is None:
        return _all_combined(call, _LAYERS[call.op])
    return clipped(call, call.flow(position), *((bound, math.inf) if call.op == "Max" else (-math.inf, bound)))


def power(call: Call, x: Pending, exponent: float) -> Pending:
    if exponent == 2:
        return combined(call, Mul(), x, x)
    return x if exponent == 1 else call.pointwise(Sqrt() if exponent == 0.5 else Pow(exponent), x)


def _power(call: Call) -> Pending:
    exponent = _number_beside(call, 0)
    return _all_combined(call, Pow()) if exponent is None else power(call, call.flow(), exponent)


@dataclass(frozen=True, eq=False)
class NotANumber(Flow):
    """PyTorch's attention ends its softmax with Where(IsNaN(p), 0, p). It is for rows that a mask hides wholly."""

    of: str

    def refusal(self) -> ValueError:
        return UnsupportedError("it is supported only as a guard after Softmax", self.origin)


def _guarded(call: Call, guard: NotANumber) -> Pending:
    shares = call.before(2, "Softmax")
    if not shares or guard.of != call.node.input[2] or math.prod(call.dims(1)) > 1 or call.number(1):
        raise guard.refusal()
    masking = shares.before(0, "Add")
    masks = [each for each in (masking.inputs if masking else ()) if isinstance(each, np.ndarray)]
    is_last = shares.attribute("axis", -1) in (-1, len(call.dims(2)) - 1)
    return without_hidden_rows(call, call.flow(2), unexpanded(masks[0])) if masks and is_last else call.flow(2)


def _where(call: Call) -> Pending:
    """Each side times the mask of its places. A side that is constant is filled in ahead."""
    if isinstance(guard := call.inputs[0], NotANumber):
        return _guarded(call, guard)
    if isinstance(guard, Above):
        return thresholded(call, guard)
    condition = unexpanded(call.constant(0))
    rank = len(broadcast_dims(*map(call.dims, range(3))))
    sides = {position: call.view(position) for position in _flows(call)}
    place = common_place(call, list(sides.values()), rank)
    call.require_room(*(call.dims(position) for position in range(3) if position not in sides))
    terms: list[Pending] = []
    for position, mask in ((1, condition), (2, ~condition)):
        if position not in sides:
            if (filling := np.where(mask, unexpanded(call.constant(position)), 0)).any():
                terms.append(call.fixed_map(per_image(call, filling, rank, place)))
        elif mask.all():
            terms.append(sides[position])
        else:
            terms.append(combined(call, Mul(), sides[position], call.fixed_map(per_image(call, mask, rank, place))))
    return _widened(call, combined(call, Add(), *terms) if len(terms) > 1 else terms[0])


OPERATORS: dict[str, Translator] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    "IsNaN": lambda call: NotANumber(call.dims(), call.node.input[0], origin=call.title),
    "Max": _extreme,
    "Mean": lambda call: affine(call, _sum(call), 1 / len(call.inputs)),
    "Min": _extreme,
    "Pow": _power,
    "Sum": _sum,
    "Where": _where,
}
