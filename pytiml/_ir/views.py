"""Maps in any storage order, and the copies that change it.

Transposing or reshaping a map only gives another view of it. Values move when a kernel needs an order that they are not
in, so transposes that cancel cost nothing, and a chain of them costs one copy.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from pytiml._base.shape import Shape

from .buffers import Buffer, Map
from .builder import TASK_SIZE, OpBuilder
from .program import Op, Port

MAX_RUNS = 14  # of a view: the kernels have room for two loops more
CODES_PER_FLOAT = 4
SQUARE = 128  # the side of a block that is transposed at a time

Dims = tuple[int, ...]  # one image's public shape
Order = tuple[int, ...]  # its axes as they are stored, the outermost first
Run = tuple[int, int]  # so many cells, so far apart
Layout = tuple[tuple[Run, ...], ...]  # the runs of each axis: none if it has one cell, and several if it is scattered


class Loop(NamedTuple):
    """One level of a kernel's walk over two operands. A task takes `chunk` of its turns."""

    size: int
    step: int
    other_step: int
    chunk: int = 1


def channels_last(rank: int) -> Order:
    return (*range(1, rank), 0)


@lru_cache(256)
def dense_layout(dims: Dims, order: Order) -> Layout:
    strides = {axis: math.prod(dims[inner] for inner in order[place + 1 :]) for place, axis in enumerate(order)}
    return tuple(((size, strides[axis]),) if size > 1 else () for axis, size in enumerate(dims))


class View(NamedTuple):
    """All values of a map, under another shape or in another order. Its delta is that of the map."""

    map: Map
    dims: Dims
    layout: Layout

    @classmethod
    def of(cls, x: "Map | View") -> "View":
        return x if isinstance(x, View) else cls.dense(x, x.shape.public, channels_last(x.shape.axes + 1))

    @classmethod
    def dense(cls, x: Map, dims: Dims, order: Order | None = None) -> "View":
        """Without an order, in the public one."""
        return cls(x, dims, dense_layout(dims, order or tuple(range(len(dims)))))

    @property
    def size(self) -> int:
        return self.map.shape.size

    @property
    def image_step(self) -> int:
        return 0 if self.map.shared else self.size

    @property
    def is_scattered(self) -> bool:
        return any(len(runs) > 1 for runs in self.layout)

    @property
    def strides(self) -> Dims:
        """Unless it is scattered. An axis of one cell has 0, so that it broadcasts."""
        return tuple(runs[0][1] if runs else 0 for runs in self.layout)

    @property
    def order(self) -> Order:
        """The one that it is in, or for a scattered view, the usual one."""
        usual, strides = channels_last(len(self.dims)), self.strides
        if self.is_in(usual) or self.is_scattered:
            return usual
        return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis] or -math.inf))

    def is_in(self, order: Order) -> bool:
        return self.layout == dense_layout(self.dims, order)

    def over(self, other: Map) -> "View":
        return self._replace(map=other)

    def transposed(self, axes: Sequence[int]) -> "View":
        return View(self.map, tuple(self.dims[axis] for axis in axes), tuple(self.layout[axis] for axis in axes))

    def with_rank(self, rank: int) -> "View":
        """With axes of one cell in front, as broadcasting adds them."""
        added = rank - len(self.dims)
        return View(self.map, (1,) * added + self.dims, ((),) * added + self.layout)


def reshaped(builder: OpBuilder, x: View, dims: Dims) -> View:
    if layout := _regrouped(x.layout, dims):
        return View(x.map, dims, layout)
    return View.dense(arranged(builder, x, tuple(range(len(x.dims)))).map, dims)


def _regrouped(layout: Layout, dims: Dims) -> Layout | None:
    """The same runs on other axes, unless an axis would end in the middle of a step."""
    joined = merged(Loop(size, stride, stride) for runs in layout[::-1] for size, stride in runs[::-1])
    left, axes = [(loop.size, loop.step) for loop in joined], []
    for cells in dims:
        runs = []
        while cells > 1:
            size, stride = left.pop()
            if cells % size:
                if size % cells:
                    return None
                left.append((size // cells, stride))
                size, stride = cells, stride * size // cells
            runs.append((size, stride))
            cells //= size
        axes.append(tuple(runs))
    return tuple(axes) if sum(map(len, axes)) <= MAX_RUNS else None


@lru_cache(256)
def stored_shape(dims: Dims, order: Order) -> Shape:
    """What a dense view's map is to a kernel, which takes the innermost axis for the channels."""
    if order == channels_last(len(dims)):
        return Shape.of(dims)
    return Shape(dims[order[-1]], 1, math.prod(dims) // dims[order[-1]], 1)


def new_view(builder: OpBuilder, dims: Dims, order: Order, like: View | None = None) -> View:
    """Of floats, or of whatever `like` holds."""
    source = like.map if like else None
    return View.dense(builder.map(stored_shape(dims, order), source, grid=source.grid if source else None), dims, order)


def arranged(builder: OpBuilder, x: View, order: Order, may_share: bool = False) -> View:
    """The same values in that order, and unless it `may_share`, in a buffer that has them for each image."""
    if x.is_in(order) and (may_share or not x.map.shared):
        return x
    if (key := (x, order)) not in builder.trace.copies:
        y = builder.trace.copies[key] = new_view(builder, x.dims, order, x)
        copy(builder, x, y)
        builder.on_backward(y.map, x.map, lambda dy: moved(builder, y.over(dy), x))
    found: View = builder.trace.copies[key]
    return found


def moved(builder: OpBuilder, dx: View, like: View) -> Map:
    """A delta as the delta of another view's map."""
    if dx.layout == like.layout:
        return Map(dx.map.buffer, like.map.shape)
    target = like.over(builder.map(like.map.shape, dx.map))
    copy(builder, dx, target)
    return target.map


def stored_as(builder: OpBuilder, x: View, order: Order, shape: Shape | None = None) -> Map:
    """For a kernel that works on channels-last maps."""
    stored, shape = arranged(builder, x, order).map, shape or stored_shape(x.dims, order)
    return stored if stored.shape == shape else builder.reshape(stored, shape)


def as_map(builder: OpBuilder, x: Map | View) -> Map:
    return x if isinstance(x, Map) else stored_as(builder, x, channels_last(len(x.dims)))


def innermost(x: View, axes: Sequence[int]) -> Order:
    """An order that ends in those axes, and is otherwise the view's own."""
    return (*(axis for axis in x.order if axis not in axes), *axes)


def common_order(views: Sequence[View]) -> Order:
    """For a result of several views of one rank, such that the largest of them need no copy."""
    usual = channels_last(len(views[0].dims))
    fullest = max(sum(map(bool, x.layout)) for x in views)
    orders = [x.order for x in views if sum(map(bool, x.layout)) == fullest and not (x.is_scattered or x.map.shared)]
    return orders[0] if orders and usual not in orders else usual


# Between Python and a program


def receive(builder: OpBuilder, shape: Shape, is_exact: bool = False) -> View:
    """A map that Python supplies, in floats and in the public order, before the program runs."""
    x = new_view(builder, shape.public, tuple(range(shape.axes + 1)))
    x.map.buffer.dtype, x.map.buffer.is_exact = builder.build.dtype, is_exact
    builder.trace.program.inputs.append(Port(x.map.buffer, shape.public))
    return x.over(Map(x.map.buffer, shape)) if x.is_in(channels_last(shape.axes + 1)) else x


def deliver(builder: OpBuilder, y: View) -> View:
    """Leaves a map, in the public order, for Python to read after the program."""
    y = arranged(builder, y, tuple(range(len(y.dims))))
    y = y.over(builder.exact(y.map)) if y.map.dtype != builder.build.dtype else y
    builder.trace.program.outputs.append(Port(y.map.buffer, y.dims))
    return y


# The strided copy


def copy(builder: OpBuilder, x: View, y: View, x_first: int = 0, y_first: int = 0) -> None:
    """From one view to another of the same `dims`. One may be scattered, and either may be a part of its map."""
    loops = [loop for pair in zip(x.layout, y.layout, strict=True) for loop in _side_by_side(*pair)]
    _emit_copy(builder, x.map.buffer, y.map.buffer, loops, (x.image_step, y.size), (x_first, y_first))


def _side_by_side(x: tuple[Run, ...], y: tuple[Run, ...]) -> Iterable[Loop]:
    if len(y) > 1:
        return [Loop(size, step, other_step) for size, other_step, step, _ in _side_by_side(y, x)]
    return [Loop(size, stride, y[0][1] * math.prod(n for n, _ in x[i + 1 :])) for i, (size, stride) in enumerate(x)]


def merged(loops: Iterable[Loop]) -> list[Loop]:
    """From the innermost on, with neighbours joined where they make one walk."""
    kept: list[Loop] = []
    for loop in loops:
        if kept and (loop.step, loop.other_step) == (
            kept[-1].size * kept[-1].step,
            kept[-1].size * kept[-1].other_step,
        ):
            kept[-1] = kept[-1]._replace(size=kept[-1].size * loop.size)
        elif loop.size > 1:
            kept.append(loop)
    return kept


def _emit_copy(builder: OpBuilder, x: Buffer, y: Buffer, loops: list[Loop], images: Run, firsts: Run) -> None:
    """The kernel moves a block of the first two loops at a time, so those are the ones that step by 1."""
    loops = merged(sorted(loops, key=lambda loop: abs(loop.other_step))) or [Loop(1, 1, 1)]
    across = next((loop for loop in loops[1:] if loop.step == 1), None)
    if across:
        loops.remove(across)
        loops.insert(1, across)
    loops.append(Loop(builder.batch, *images))
    task_size = TASK_SIZE * (CODES_PER_FLOAT if x.grid else 1)
    room = task_size // min(across.size, SQUARE) if across else task_size
    for level, loop in enumerate(loops):
        chunk = min(loop.size, room if room < 16 else room // 16 * 16)
        loops[level] = loop._replace(chunk=chunk)
        room = max(task_size // math.prod(each.chunk for each in loops[: level + 1]), 1)
    cells = math.prod(loop.size for loop in loops)
    settings = {"loops": loops, "levels": len(loops), "x_first": firsts[0], "y_first": firsts[1]}
    builder.emit(
        Op(
            "CopyCodes" if x.grid else "Copy",
            x,
            y=y,
            settings=settings,
            by_image=True,
            copied_bytes=cells * y.dtype.itemsize,
        )
    )
