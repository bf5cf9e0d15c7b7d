"""The Attention operator, as two products with a softmax between them."""

import math

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.activation import Tanh
from pytiml._layers.merge import Add, Mul
from pytiml._onnx.importer.call import Call, Translator, Value
from pytiml._onnx.importer.flows import Flow, Pending, UnsupportedError, product

from .activations import softmax
from .broadcasting import as_map, combined, common_place, expanded, per_image, unexpanded
from .products import Factor, as_flow, dims_of, factor, flipped, multiplied, seen_as, turned
from .reshaping import reshaped
from .scaling import affine
from .slicing import joined

QUERIES, KEYS, VALUES, MASK, PAST_KEYS, PAST_VALUES, LENGTHS = range(7)  # the inputs
SWAP = (0, 2, 1, 3)  # tokens and heads


def _attention(call: Call) -> tuple[Value, ...]:
    call.ignore("softmax_precision")
    queries = _in_heads(call, QUERIES, "q_num_heads")
    keys, values = _with_past(call, KEYS, PAST_KEYS), _with_past(call, VALUES, PAST_VALUES)
    heads, width = dims_of(queries)[1::2]
    if not call.has("scale"):
        call.draft.sizes.keep(width)
    products = as_flow(multiplied(call, queries, flipped(_for_each_head(call, keys, heads))))
    scores = affine(call, products, call.attribute("scale", 1 / math.sqrt(width)))
    cap = call.attribute("softcap", 0)
    capped = affine(call, call.pointwise(Tanh(), affine(call, scores, 1 / cap)), cap) if cap > 0 else scores
    masked, bias = _masked(call, capped)
    shares = without_hidden_rows(call, softmax(call, masked, 3), bias)
    y = as_flow(multiplied(call, shares, _for_each_head(call, values, heads), (QUERIES, VALUES)))
    if len(call.dims()) == 3:
        y = reshaped(call, as_flow(turned(y, SWAP)), (y.dims[0], y.dims[2], product((y.dims[1], y.dims[3]))))
    stage = call.attribute("qk_matmul_output_mode", 0, among=range(4))
    if stage == 2 and any(call.node.output[3:]) and np.isinf(bias).any():  # the masks here are finite
        raise UnsupportedError("it gives scores that are infinite")
    return y, keys, values, (scores, capped, masked, shares)[stage]


def _in_heads(call: Call, position: int, attribute: str) -> Factor:
    """An input as (batch, heads, tokens, features)."""
    x, heads = factor(call, position), call.attribute(attribute)
    dims = dims_of(x)
    if len(dims) == 4:
        return x
    if len(dims) != 3 or not heads or dims[2] % heads:
        raise ValueError(f"{attribute}={heads} does not fit the shape {dims}")
    return turned(seen_as(call, x, (*dims[:2], heads, dims[2] // heads)), SWAP)


def _with_past(call: Call, position: int, past: int) -> Factor:
    """The keys or the values, after those of the cache."""
    x = _in_heads(call, position, "kv_num_heads")
    if not call.given(past):
        return x
    parts = {past: factor(call, past), position: x}
    views = {each: call.context.settled(part) for each, part in parts.items() if isinstance(part, Flow)}
    constants = {each: part for each, part in parts.items() if isinstance(part, np.ndarray)}
    if not views:
        return np.concatenate(list(constants.values()), 2)
    place = common_place(call, list(views.values()), 4)
    return joined(call, [views.get(each) or as_map(call, each, constants[each], 4, place) for each in parts], 2)


def _for_each_head(call: Call, x: Factor, heads: int) -> Factor:
    """Neighbouring heads may share their keys and values."""
    images, count, *matrix = dims_of(x)
    if count in (1, heads):
        return x
    if heads % count:
        raise ValueError(f"{heads} heads cannot share {count} of keys")
    if isinstance(x, np.ndarray):
        call.require_room((images, heads, *matrix))
        return x.repeat(heads // count, 1)
    repeated = expanded(call, reshaped(call, x, (images, count, 1, *matrix)), (heads // count, 1, 1))
    return reshaped(call, repeated, (images, heads, *matrix))


# Masks


def _masked(call: Call, scores: Pending) -> tuple[Pending, Array]:
    """The scores with their masks, and the sum of the constant ones."""
    place, hidden = common_place(call, [call.context.settled(scores)], 4), _hidden_by_place(call, scores.dims)
    masks: list[Pending] = []
    bias = np.zeros(())
    if call.given(MASK) and isinstance(call.inputs[MASK], Flow):
        if call.dims(MASK)[-1:] != scores.dims[-1:]:
            raise UnsupportedError("its mask is shorter than its keys")
        masks.append(call.flow(MASK))
    elif call.given(MASK):
        mask = call.constant(MASK)
        if missing := scores.dims[3] - mask.shape[-1]:
            call.require_room((*mask.shape[:-1], scores.dims[3]))
            beyond = False if mask.dtype == bool else -np.inf
            mask = np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, missing)], constant_values=beyond)
        if mask.dtype == bool:
            hidden = hidden | ~unexpanded(mask)
        else:
            masks.append(as_map(call, MASK, bias := unexpanded(mask), 4, place))
    if hidden.any():
        masks.append(call.fixed_map(per_image(call, np.where(hidden, -np.inf, 0), 4, place)))
    return combined(call, Add(), scores, *masks) if masks else scores, np.where(hidden, -np.inf, bias)


def _hidden_by_place(call: Call, dims: tuple[int, ...]) -> Array:
    """The keys that lie after a query in causal attention, outside its window, or in the padding."""
    behind, ahead = call.attribute("left_window_size", -1), call.attribute("right_window_size", -1)
    ahead = 0 if call.attribute("is_causal", 0) else ahead
    hidden = np.zeros((), bool)
    if behind < 0 and ahead < 0 and not call.given(LENGTHS):
        return hidden
    offset: Array | int = call.dims(PAST_KEYS)[2] if call.given(PAST_KEYS) else 0
    call.draft.sizes.keep(*dims[2:], *call.dims(PAST_KEYS)[2:3] if call.given(PAST_KEYS) else ())
    call.require_room(dims)
    keys = np.arange(dims[3])
    if call.given(LENGTHS):
        lengths = call.constant(LENGTHS).reshape(-1, 1, 1, 1)
        hidden, offset = keys >= lengths, lengths - dims[2]
    distances = keys - (np.arange(dims[2])[:, None] + offset)
    return np.asarray(hidden | ((ahead >= 0) & (distances > ahead)) | ((behind >= 0) & (distances < -behind)))


def without_hidden_rows(call: Call, shares: Pending, bias: Array) -> Pending:
    """A query that may see no key gets zeros. `bias` was added before the softmax along the last axis."""
    is_hidden = np.asarray(np.isneginf(np.atleast_1d(bias)).all(-1, keepdims=True))
    if not is_hidden.any():
        return shares
    view = call.context.settled(shares)
    return combined(
        call, Mul(), view, call.fixed_map(per_image(call, ~is_hidden, len(view.dims), call.context.place(view)))
    )


OPERATORS: dict[str, Translator] = {"Attention": _attention}
