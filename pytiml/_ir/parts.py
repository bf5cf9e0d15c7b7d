"""Taking a part of a view, and putting views together. Each is the other's gradient."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pytiml._base.shape import Array, Shape

from .buffers import Map
from .builder import OpBuilder
from .views import Dims, Order, View, arranged, common_order, copy, new_view

if TYPE_CHECKING:
    from .grids import Grid

Cells = Mapping[int, range]  # by axis


def number(builder: OpBuilder, value: float, rank: int, grid: "Grid | None" = None) -> View:
    if grid:
        table = builder.table(1, "u1", type(grid).codes, grid, (value,))
        table.grid = grid
    else:
        table = builder.table(1, builder.build.dtype, _rounded, value, builder.build.dtype.name)
    return View.dense(Map(table, Shape(1), shared=True), (1,) * rank)


def _rounded(value: float, dtype: str) -> Array:
    with np.errstate(over="ignore"):
        return np.array([value]).astype(dtype)


def repeated(builder: OpBuilder, x: View, dims: Dims, order: Order) -> View:
    """Broadcasts, without a gradient."""
    y = new_view(builder, dims, order, x)
    layout = tuple(runs or (((size, 0),) if size > 1 else ()) for runs, size in zip(x.layout, dims, strict=True))
    copy(builder, View(x.map, dims, layout), y)
    return y


def filled(builder: OpBuilder, shape: Shape, value: float, grid: "Grid | None" = None) -> Map:
    return Map(repeated(builder, number(builder, value, 1, grid), (shape.size,), (0,)).map.buffer, shape)


def _part(x: View, cells: Cells) -> tuple[View, int] | None:
    """The view of those cells and the offset of its first, unless they cut across a scattered axis."""
    dims, layout, first = list(x.dims), list(x.layout), 0
    for axis, taken in cells.items():
        if not layout[axis]:
            continue
        (_, stride), *inner = layout[axis]
        unit = math.prod(size for size, _ in inner)
        if inner and (taken.step != 1 or taken.start % unit or len(taken) % unit):
            return None
        outer = [(len(taken) // unit, stride * taken.step)] if len(taken) > unit else []
        dims[axis], layout[axis], first = len(taken), (*outer, *inner), first + taken.start // unit * stride
    return View(x.map, tuple(dims), tuple(layout)), first


def _take(builder: OpBuilder, x: View, cells: Cells, y: View) -> Map:
    found = _part(x, cells)
    assert found
    copy(builder, found[0], y, x_first=found[1])
    return y.map


def _put(builder: OpBuilder, x: View, y: View, cells: Cells) -> Map:
    found = _part(y, cells)
    assert found
    copy(builder, x, found[0], y_first=found[1])
    return y.map


def sliced(builder: OpBuilder, x: View, cells: Cells) -> View:
    if not (cells := {axis: taken for axis, taken in cells.items() if taken != range(x.dims[axis])}):
        return x
    if not _part(x, cells):
        x = arranged(builder, x, x.order)
    y = new_view(builder, tuple(len(cells.get(axis, range(size))) for axis, size in enumerate(x.dims)), x.order, x)
    _take(builder, x, cells, y)
    builder.on_backward(
        y.map, x.map, lambda dy: _put(builder, y.over(dy), x.over(filled(builder, x.map.shape, 0)), cells)
    )
    return y


def place(builder: OpBuilder, x: View, y: View, cells: Cells) -> None:
    """Writes those cells of a new dense view."""
    _put(builder, x, y, cells)
    builder.on_backward(y.map, x.map, partial(_delta_of_part, builder, x, y, cells))


def _delta_of_part(builder: OpBuilder, x: View, y: View, cells: Cells, dy: Map) -> Map:
    return _take(builder, y.over(dy), cells, x.over(builder.map(x.map.shape)))


def joined(builder: OpBuilder, parts: Sequence[View], dims: Dims, axis: int) -> View:
    y, first = new_view(builder, dims, common_order(parts), parts[0]), 0
    for part in parts:
        place(builder, part, y, {axis: range(first, first + part.dims[axis])})
        first += part.dims[axis]
    return y
