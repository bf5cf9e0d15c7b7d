"""Matrix products: MatMul, Gemm and Einsum."""

import string
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.extended.arithmetic import MatMul
from pytiml._layers.extended.reduction import ReduceSum
from pytiml._layers.linear import Linear
from pytiml._layers.merge import Add
from pytiml._onnx.importer.call import Call, Translator
from pytiml._onnx.importer.flows import (
    ACROSS_BATCH,
    Dims,
    Flow,
    Pending,
    UnsupportedError,
    View,
    padded,
    product,
    transposed,
)
from pytiml._onnx.importer.sizes import differing, varies

from .broadcasting import as_map, combined, common_place, image_among, per_image, sources_of, unexpanded
from .reductions import reduced
from .reshaping import broadcast_dims, reshaped
from .scaling import affine

Factor = Pending | Array

# What maps and constants can both do


def factor(call: Call, position: int) -> Factor:
    return call.flow(position) if isinstance(call.inputs[position], Flow) else call.constant(position)


def dims_of(x: Factor) -> Dims:
    return x.shape if isinstance(x, np.ndarray) else x.dims


def turned(x: Factor, order: Sequence[int]) -> Factor:
    return x.transpose(order) if isinstance(x, np.ndarray) else transposed(x, order)


def flipped(x: Factor) -> Factor:
    """With its last two axes swapped."""
    rank = len(dims_of(x))
    return turned(x, (*range(rank - 2), rank - 1, rank - 2))


def seen_as(call: Call, x: Factor, dims: Dims) -> Factor:
    if isinstance(x, np.ndarray):
        return x.reshape(dims)
    return x if len(dims) == len(x.dims) and not differing(dims, x.dims) else reshaped(call, x, dims)


def as_flow(x: Factor) -> Pending:
    if isinstance(x, np.ndarray):
        raise UnsupportedError("a part of it does not depend on the input")
    return x


# Products


def multiplied(call: Call, a: Factor, b: Factor, positions: tuple[int, int] = (0, 1)) -> Factor:
    """a @ b, for two or more axes each. A constant is made from the input at its position."""
    left, right = dims_of(a), dims_of(b)
    if left[-1] != right[-2]:
        raise ValueError(f"it cannot multiply {left} by {right}")
    rank = len(broadcast_dims(left[:-2], right[:-2])) + 2
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        call.require_room((*left[:-1], 1), (*right[:-2], 1, right[-1]))
        return np.asarray(a @ b)
    if isinstance(b, np.ndarray) and product(right[:-2]) == 1:
        y = _linear(call, as_flow(a), call.weight(positions[1], b.reshape(right[-2:]).T))
        return seen_as(call, y, padded(y.dims, rank))
    if isinstance(a, np.ndarray) and product(left[:-2]) == 1:
        y = _linear(call, as_flow(flipped(b)), call.weight(positions[0], a.reshape(left[-2:])))
        return flipped(seen_as(call, y, padded(y.dims, rank)))
    settled = [x if isinstance(x, np.ndarray) else call.context.settled(x) for x in (a, b)]
    place = common_place(call, [x for x in settled if isinstance(x, View)], rank)
    views = [
        x if isinstance(x, View) else as_map(call, position, x, rank, place)
        for x, position in zip(settled, positions, strict=True)
    ]
    images = []
    for view, free_axis in zip(views, (rank - 2, rank - 1), strict=True):
        # The batch may be in a matrix's free axis, if the other matrix is the same for all images.
        is_inside = place is not None and place.axis >= rank - 2
        if is_inside and view.blocks is not None and place and place.axis != free_axis:
            raise UnsupportedError(ACROSS_BATCH)
        images.append(image_among(call, view, rank, None if is_inside and view.blocks is None else place))
    sources = sources_of(call, views, images, least=2)
    first, second = (call.draft.sizes.dims[each] for each in sources)
    y = call.add(MatMul(), *sources, shape=(*broadcast_dims(first[:-2], second[:-2]), first[-2], second[-1]))
    return call.seen(y.layer, padded(y.dims[1:], rank), place)


def _linear(call: Call, flow: Pending, weight: Array, bias: Array | None = None) -> View:
    """Over the last axis."""
    x, features = call.context.settled(flow), len(weight)
    params = {"weight": weight} | ({} if bias is None else {"bias": bias})
    if len(x.dims) == 2 and call.context.has_batch_in_front(x):
        return call.add(Linear(features, bias is not None), x.layer, params=params)
    place = call.context.place(x)
    if place and place.axis == len(x.dims) - 1:
        raise UnsupportedError(ACROSS_BATCH, x.origin)
    rows, own = call.context.image(x.dims, place)[:-1], call.draft.sizes.dims[x.layer]
    if product(rows) == 1 and not varies(rows):
        y = call.add(Linear(features, bias is not None), x.layer, params=params)
    else:
        source = x.layer if len(own) > 1 and own[-1] == x.dims[-1] else call.context.operand(x).source
        call.draft.sizes.match(call.draft.sizes.dims[source][-1:], x.dims[-1:])
        shape = (*call.draft.sizes.dims[source][:-1], features)
        y = call.add(Linear(features, bias is not None, axis=-1), source, params=params, shape=shape)
    return replace(x, dims=(*x.dims[:-1], features), layer=y.layer)


def _mat_mul(call: Call) -> Pending:
    a, b = factor(call, 0), factor(call, 1)
    left, right = dims_of(a), dims_of(b)
    if not left or not right:
        raise ValueError(f"it cannot multiply {left} by {right}")
    y = multiplied(call, seen_as(call, a, padded(left, 2)), seen_as(call, b, right if right[1:] else (*right, 1)))
    *leading, rows, columns = dims_of(y)
    return as_flow(seen_as(call, y, (*leading, *[rows] * (len(left) > 1), *[columns] * (len(right) > 1))))


def _gemm(call: Call) -> Pending:
    alpha, beta = call.attribute("alpha", 1), call.attribute("beta", 1)
    a, b = factor(call, 0), factor(call, 1)
    if len(dims_of(a)) < 2 or len(dims_of(b)) != 2:
        raise ValueError(f"it cannot multiply {dims_of(a)} by {dims_of(b)}")
    a, b = (flipped(x) if call.attribute(name, 0) else x for x, name in ((a, "transA"), (b, "transB")))
    c, dims = factor(call, 2) if call.given(2) else None, (*dims_of(a)[:-1], dims_of(b)[1])
    if c is not None and np.broadcast_shapes(dims_of(c), dims) != dims:
        raise ValueError(f"its third input of the shape {dims_of(c)} is larger than the product")
    keeps_weight = alpha != 1 and call.draft.has_int8  # which may be whole numbers of steps
    if isinstance(b, np.ndarray) and not isinstance(a, np.ndarray) and not keeps_weight:
        bias = _row(call, a, c) if isinstance(c, np.ndarray) else None
        bias = None if bias is None else call.weight(2, np.broadcast_to(_times(bias, beta), b.shape[1]))
        y: Pending = _linear(call, a, call.weight(1, _times(b.T, alpha)), bias)
        c = c if bias is None else None
    else:
        whole = multiplied(call, a, b)
        y = _shared(call, whole * alpha, c) if isinstance(whole, np.ndarray) else affine(call, whole, alpha)
    if c is None:
        return y
    if isinstance(c, np.ndarray):
        c = as_map(call, 2, unexpanded(c), len(dims), call.context.place(call.context.settled(y)))
    return combined(call, Add(), y, affine(call, c, beta))


def _row(call: Call, a: Pending, c: Array) -> Array | None:
    """A Gemm's third input, if it is the same for every row."""
    rows = per_image(call, unexpanded(c), len(a.dims), call.context.place(call.context.settled(a)))
    return rows.reshape(-1) if rows.size == rows.shape[-1] else None


def _shared(call: Call, values: Array, beside: Factor | None) -> View:
    """A product of constants, as a map to add to the third input."""
    views = [call.context.settled(beside)] if isinstance(beside, Flow) else []
    return call.fixed_map(per_image(call, values, values.ndim, common_place(call, views, values.ndim)))


def _times(values: Array, number: float) -> Array:
    return values if number == 1 else values * number


# Einsum


def _einsum(call: Call) -> Pending:
    """Each factor is summed over the axes that nothing else has, and the two are multiplied as stacks of matrices."""
    terms, result = _subscripts(call)
    if len(terms) > 2 or any(len(set(term)) < len(term) for term in (*terms, result)):
        raise UnsupportedError("it takes a diagonal, or has more than two inputs")
    factors = []
    for position, term in enumerate(terms):
        needed = result + "".join(terms[:position] + terms[position + 1 :])
        x, alone = factor(call, position), [axis for axis, letter in enumerate(term) if letter not in needed]
        if alone:
            x = x.sum(tuple(alone)) if isinstance(x, np.ndarray) else reduced(call, ReduceSum, x, alone, False)
        factors.append((x, "".join(letter for letter in term if letter in needed)))
    y, letters = factors[0] if len(factors) == 1 else _contracted(call, *factors[0], *factors[1], result)
    return as_flow(turned(y, [letters.index(letter) for letter in result]))


def _contracted(call: Call, a: Factor, left: str, b: Factor, right: str, result: str) -> tuple[Factor, str]:
    stacks = [letter for letter in left if letter in right and letter in result]
    summed = [letter for letter in left if letter in right and letter not in result]
    rows, columns = ([letter for letter in own if letter not in other] for own, other in ((left, right), (right, left)))

    def sizes(x: Factor, letters: str, chosen: list[str]) -> Dims:
        return tuple(dims_of(x)[letters.index(letter)] for letter in chosen)

    def matrices(x: Factor, letters: str, first: list[str], second: list[str]) -> Factor:
        dims = (*sizes(x, letters, stacks), product(sizes(x, letters, first)), product(sizes(x, letters, second)))
        return seen_as(call, turned(x, [letters.index(letter) for letter in stacks + first + second]), dims)

    y = multiplied(call, matrices(a, left, rows, summed), matrices(b, right, summed, columns))
    dims = (*dims_of(y)[:-2], *sizes(a, left, rows), *sizes(b, right, columns))
    return seen_as(call, y, dims), "".join(stacks + rows + columns)


def _subscripts(call: Call) -> tuple[list[str], str]:
    """A letter for each axis of the inputs and of the result. Digits stand for the axes of an ellipsis."""
    equation = call.attribute("equation").replace(" ", "")
    given, arrow, result = equation.partition("->")
    terms = given.split(",")
    ranks = [len(call.dims(position)) for position in range(len(call.inputs))]
    counts = [rank - len(term) + 3 if "..." in term else 0 for rank, term in zip(ranks, terms, strict=False)]
    extra = string.digits[: max(counts)]
    if not arrow:
        result = "..." + "".join(sorted(each for each in given if each.isalpha() and given.count(each) == 1))
    terms = [term.replace("...", extra[len(extra) - count :]) for term, count in zip(terms, counts, strict=False)]
    result = result.replace("...", extra)
    if list(map(len, terms)) != ranks or given.count(",") >= len(ranks) or not set(result) <= set("".join(terms)):
        raise ValueError(f"the equation {equation!r} does not fit its inputs")
    return terms, result


OPERATORS: dict[str, Translator] = {"Einsum": _einsum, "Gemm": _gemm, "MatMul": _mat_mul}
