"""Arithmetic on views, with broadcasting and gradients: two operands, reductions and matrix products."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from itertools import groupby
from typing import Literal

from pytiml._base.shape import Shape, ceil_div, even_share

from .buffers import Activation, Map
from .builder import TASK_SIZE, OpBuilder, rows_of
from .parts import number, repeated
from .program import PLAIN_STORE, Op, Rows
from .views import Dims, Loop, View, arranged, common_order, merged, moved, new_view, stored_shape

# The members of `Operation` in arithmetic.pxi.
Operation = Literal["ADD", "SUBTRACT", "MULTIPLY", "DIVIDE", "MINIMUM", "MAXIMUM", "RAISE", "RECTIFY", "EQUAL"]
Reducing = Literal["ADD", "MINIMUM", "MAXIMUM"]

SEGMENT_ROWS, SEGMENT_VALUES = 64, 1024  # that are added one after the other; more would drift
PRODUCT_DEPTH, PRODUCT_ROWS = 256, 96  # of one call of the tile


def activated(builder: OpBuilder, x: View, activation: Activation) -> View:
    x = arranged(builder, x, x.order) if x.map.shared else x
    return x.over(builder.activated(x.map, activation))


# Two operands


def combined(builder: OpBuilder, operation: Operation, a: View, b: View) -> View:
    rank = max(len(a.dims), len(b.dims))
    a, b = a.with_rank(rank), b.with_rank(rank)
    if operation in ("ADD", "MULTIPLY") and (b.size, not b.map.shared) > (a.size, not a.map.shared):
        a, b = b, a
    order = common_order([a, b])
    a, b = (arranged(builder, each, order, may_share=True) for each in (a, b))
    y = _combine(builder, operation, a, b, order)
    builder.on_backward(y.map, a.map, lambda dy: _delta(builder, operation, a, b, y.over(dy), order, of_other=False))
    builder.on_backward(y.map, b.map, lambda dy: _delta(builder, operation, a, b, y.over(dy), order, of_other=True))
    return y


def _combine(
    builder: OpBuilder,
    operation: Operation,
    a: View,
    b: View,
    order: Dims,
    dy: Map | None = None,
    of_other: bool = False,
) -> View:
    """The operands are in that order. With `dy`, it gives each cell's share of an operand's delta."""
    dims = tuple(map(max, a.dims, b.dims))
    shape, is_whole = stored_shape(dims, order), a.dims == dims and not a.map.shared
    if is_whole and not dy and (stored := _by_epilogue(builder, operation, Map(a.map.buffer, shape), b, order)):
        return View.dense(stored, dims, order)
    y, (loops, matrix) = builder.map(shape, a.map, b.map, dy), walk(builder, a, b, order)
    op = Op(
        "Combine", a.map.buffer, dy.buffer if dy else None, y=y.buffer, rows=rows_of(matrix, 1), epilogue=PLAIN_STORE
    )
    op.reads, op.shape, op.overwrites = {"other": b.map.buffer}, matrix, ("dy", "x") if is_whole else ("dy",)
    op.settings = {"operation": operation, "of_other": of_other, "loops": loops, "levels": len(loops)}
    builder.emit(op)
    return View.dense(y, dims, order)


def walk(builder: OpBuilder, a: View, b: View, order: Dims) -> tuple[list[Loop], Shape]:
    """The loops over two operands that broadcast, and their result as a matrix whose rows are the first loop."""
    dims = tuple(map(max, a.dims, b.dims))
    inner, *outer = [Loop(dims[axis], a.strides[axis], b.strides[axis]) for axis in order[::-1]]
    if inner.size < builder.build.lanes:  # longer rows fill the vectors
        inner, *outer = merged([inner, *outer]) or [inner]
    loops = [inner, *merged(outer), Loop(builder.batch, a.image_step, b.image_step)]
    return loops, Shape(inner.size, 1, math.prod(dims) // inner.size)


def _by_epilogue(builder: OpBuilder, operation: Operation, a: Map, b: View, order: Dims) -> Map | None:
    """Sums, and constants and slopes per channel, can join the operation that writes a."""
    if operation == "ADD" and b.size == a.shape.size and not b.map.shared:
        return builder.pointwise(a, residual=b.map)
    is_per_channel = b.size == b.dims[order[-1]] == a.shape.channels >= builder.build.lanes
    if b.map.shared and operation == "RECTIFY" and (is_per_channel or b.size == 1):
        return builder.activate(a, Activation("LEAKY_RELU", slopes=b.map.buffer))
    if b.map.shared and is_per_channel:
        if operation == "ADD":
            return builder.pointwise(a, shift=b.map.buffer)
        if operation == "MULTIPLY":
            return builder.pointwise(a, scale=b.map.buffer)
    return None


def _delta(builder: OpBuilder, operation: Operation, a: View, b: View, dy: View, order: Dims, of_other: bool) -> Map:
    x, other = (b, a) if of_other else (a, b)
    spread = [axis for axis, size in enumerate(x.dims) if size < dy.dims[axis]]
    if operation == "MULTIPLY" and spread and other.dims == dy.dims and not other.map.shared:
        dx = _reduce(builder, "ADD", dy, spread, partner=other.map)
    elif operation == "MULTIPLY":
        dx = _reduce(builder, "ADD", _combine(builder, operation, dy, other, order), spread)
    elif operation in ("ADD", "SUBTRACT"):
        dx = _reduce(builder, "ADD", dy, spread, factor=-1 if of_other and operation == "SUBTRACT" else 1)
    else:
        dx = _reduce(builder, "ADD", _combine(builder, operation, a, b, order, dy.map, of_other), spread)
    return moved(builder, dx, x)


def scaled(builder: OpBuilder, x: View, factor: float) -> View:
    return x if factor == 1 else combined(builder, "MULTIPLY", x, number(builder, factor, len(x.dims)))


def expanded(builder: OpBuilder, x: View, dims: Dims) -> View:
    x = x.with_rank(len(dims))
    if not (spread := [axis for axis, size in enumerate(x.dims) if size < dims[axis]]):
        return x
    if x.is_scattered:  # its runs and the new axes could be more loops than the copy has
        x = arranged(builder, x, x.order)
    y = repeated(builder, x, dims, x.order)
    builder.on_backward(y.map, x.map, lambda dy: moved(builder, _reduce(builder, "ADD", y.over(dy), spread), x))
    return y


# Reductions. They keep the axes, with one cell each.


def summed(builder: OpBuilder, x: View, axes: Collection[int], factor: float = 1, squares: bool = False) -> View:
    """The sum of the values, or of their squares, times the factor."""
    x = arranged(builder, x, order := x.order)
    if all(x.dims[axis] == 1 for axis in axes):
        return scaled(builder, combined(builder, "MULTIPLY", x, x) if squares else x, factor)

    def derive(dy: Map) -> Map:
        share = scaled(builder, y.over(dy), 2 * factor if squares else factor)
        dx = _combine(builder, "MULTIPLY", x, share, order) if squares else repeated(builder, share, x.dims, order)
        return moved(builder, dx, x)

    y = _reduce(builder, "ADD", x, axes, factor, x.map if squares else None)
    builder.on_backward(y.map, x.map, derive)
    return y


def extreme(builder: OpBuilder, operation: Reducing, x: View, axes: Collection[int]) -> View:
    """The largest or smallest value. Equal ones share its delta."""
    x = arranged(builder, x, order := x.order)
    if all(x.dims[axis] == 1 for axis in axes):
        return x

    def derive(dy: Map) -> Map:
        winners = _combine(builder, "EQUAL", x, y, order)
        share = _combine(builder, "DIVIDE", y.over(dy), _reduce(builder, "ADD", winners, axes), order)
        return moved(builder, _combine(builder, "MULTIPLY", winners, share, order), x)

    y = _reduce(builder, operation, x, axes)
    builder.on_backward(y.map, x.map, derive)
    return y


def _reduce(
    builder: OpBuilder,
    operation: Reducing,
    x: View,
    axes: Collection[int],
    factor: float = 1,
    partner: Map | None = None,
) -> View:
    """Of a dense view, or of its products with the partner. The outermost axes go first, as those fill the vectors."""
    order = x.order
    long_axes = [axis for axis in order if x.dims[axis] > 1]
    groups = [(goes, math.prod(x.dims[axis] for axis in each)) for goes, each in groupby(long_axes, axes.__contains__)]
    if not any(goes for goes, _ in groups):
        return scaled(builder, x, factor)
    dims = tuple(1 if axis in axes else size for axis, size in enumerate(x.dims))
    values, outer, inner = x.map, 1, x.size
    for goes, count in groups:
        inner //= count
        while goes and count > 1:
            segment = min(count, SEGMENT_ROWS if inner > 1 else SEGMENT_VALUES)
            parts = ceil_div(count, segment)
            y = builder.exact_map(Shape(inner, 1, outer * parts))
            op = Op("Reduce", values.buffer, y=y.buffer, reads={"partner": partner.buffer if partner else None})
            op.rows = Rows(outer * parts, inner, max(TASK_SIZE // (segment * inner), 1))
            op.settings = {"operation": operation, "count": count, "segment": segment}
            op.settings["factor"] = factor if y.shape.size == math.prod(dims) else 1
            builder.emit(op)
            values, count, partner = y, parts, None
        outer *= count
    return View.dense(Map(values.buffer, stored_shape(dims, order)), dims, order)


# Matrix products


def product(builder: OpBuilder, a: View, b: View) -> View:
    """Of the last two axes, for each cell of the others."""

    def derive(x: View, of_other: bool, dy: Map) -> Map:
        factors = (a.transposed(flipped), y.over(dy)) if of_other else (y.over(dy), b.transposed(flipped))
        spread = [axis for axis in range(rank - 2) if x.dims[axis] < y.dims[axis]]
        return moved(builder, _reduce(builder, "ADD", _multiply(builder, *factors), spread), x)

    rank = max(len(a.dims), len(b.dims))
    public, flipped = tuple(range(rank)), (*range(rank - 2), rank - 1, rank - 2)
    a, b = (arranged(builder, x, public) if x.is_scattered else x for x in (a.with_rank(rank), b.with_rank(rank)))
    y = _multiply(builder, a, b)
    builder.on_backward(y.map, a.map, partial(derive, a, False))
    builder.on_backward(y.map, b.map, partial(derive, b, True))
    return y


def _multiply(builder: OpBuilder, a: View, b: View) -> View:
    leading: Sequence[int] = tuple(map(max, a.dims[:-2], b.dims[:-2]))
    (rows, depth), cols = a.dims[-2:], b.dims[-1]
    y = new_view(builder, (*leading, rows, cols), tuple(range(len(a.dims))))
    loops = merged(map(Loop, leading[::-1], a.strides[-3::-1], b.strides[-3::-1]))
    loops.append(Loop(builder.batch, a.image_step, b.image_step))
    band, block = even_share(rows, PRODUCT_ROWS), even_share(depth, PRODUCT_DEPTH)
    panel = builder.build.panel_for(cols)
    op = Op("MultiplyMaps", a.map.buffer, y=y.map.buffer, reads={"other": b.map.buffer})
    op.settings = {
        **{"loops": loops, "levels": len(loops), "matrices": math.prod(leading)},
        "down": Loop(rows, a.strides[-2], 0, band),
        "across": Loop(cols, 0, b.strides[-1], panel),
        "depth": Loop(depth, a.strides[-1], b.strides[-2], block),
    }
    op.settings["block_size"] = builder.build.whole_vectors(band * (block + panel)) * builder.build.is_narrow
    floats = block * panel + op.settings["block_size"]
    op.scratch_bytes = floats * builder.build.dtype.itemsize + (block + 3 * band) * 8
    builder.emit(op)
    return y
