"""The Attention operator, without a cache of past keys."""

import math

import numpy as np

from pytiml._layers.activation import Tanh
from pytiml._layers.merge import Add
from pytiml._onnx.importer.call import Call, Translator
from pytiml._onnx.importer.flows import Flow, Pending, UnsupportedError, product

from .activations import softmax
from .broadcasting import as_map, combined, common_place, expanded, per_image, unexpanded
from .products import Factor, as_flow, dims_of, factor, flipped, multiplied, seen_as, turned
from .reshaping import reshaped
from .scaling import affine

SWAP = (0, 2, 1, 3)  # tokens and heads


def _attention(call: Call) -> Pending:
    if any(map(call.given, range(4, len(call.inputs)))):
        raise UnsupportedError("it has a cache of past keys")
    call.ignore("softmax_precision", "qk_matmul_output_mode")  # the mode concerns a further output
    queries = _in_heads(call, 0, "q_num_heads")
    heads, width = dims_of(queries)[1::2]
    keys, values = (_for_each_head(call, _in_heads(call, each, "kv_num_heads"), heads) for each in (1, 2))
    if not call.has("scale"):
        call.draft.sizes.keep(width)
    scores = as_flow(multiplied(call, queries, flipped(keys)))
    scale, cap = call.attribute("scale", 1 / math.sqrt(width)), call.attribute("softcap", 0)
    scores = affine(call, scores, scale / (cap or 1))
    scores = affine(call, call.pointwise(Tanh(), scores), cap) if cap else scores
    y = as_flow(multiplied(call, softmax(call, _masked(call, scores), 3), values, (0, 2)))
    if len(call.dims()) == 4:
        return y
    return reshaped(call, as_flow(turned(y, SWAP)), (y.dims[0], y.dims[2], product((y.dims[1], y.dims[3]))))


def _in_heads(call: Call, position: int, attribute: str) -> Factor:
    """An input as (batch, heads, tokens, features)."""
    x, heads = factor(call, position), call.attribute(attribute)
    dims = dims_of(x)
    if len(dims) == 4:
        return x
    if len(dims) != 3 or not heads or dims[2] % heads:
        raise ValueError(f"{attribute}={heads} does not fit the shape {dims}")
    return turned(seen_as(call, x, (*dims[:2], heads, dims[2] // heads)), SWAP)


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


def _masked(call: Call, scores: Pending) -> Pending:
    place, masks = common_place(call, [call.context.settled(scores)], 4), list[Pending]()
    if call.given(3) and call.dims(3)[-1:] != scores.dims[-1:]:
        raise UnsupportedError("its mask is shorter than its keys")
    if call.given(3) and isinstance(call.inputs[3], Flow):
        masks.append(call.flow(3))
    elif call.given(3) and (mask := unexpanded(call.constant(3))).dtype == bool:
        masks.append(call.fixed_map(per_image(call, np.where(mask, 0, -np.inf), 4, place)))
    elif call.given(3):
        masks.append(as_map(call, 3, mask, 4, place))
    if call.attribute("is_causal", 0):
        call.draft.sizes.keep(*scores.dims[2:])
        call.require_room(scores.dims[2:])
        masks.append(call.fixed_map(np.triu(np.full(scores.dims[2:], -np.inf, np.float32), 1)))
    return combined(call, Add(), scores, *masks) if masks else scores


OPERATORS: dict[str, Translator] = {"Attention": _attention}
