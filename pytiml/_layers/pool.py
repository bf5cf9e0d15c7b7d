"""Pooling and unpooling."""

from typing import Any

import numpy as np

from pytiml._base import checks
from pytiml._base.errors import unknown
from pytiml._base.records import record, replace
from pytiml._base.shape import Array, Shape, Sizes
from pytiml._ir.axis_taps import Window, gather, reach, resample, weighted_sums
from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.storage import MapState
from pytiml._ir.views import View
from pytiml._machine.builds import Build

from .activation import clamp_mask
from .base import Layer, Node
from .conv import AXIS_NAMES

Windows = tuple[Window, Window]
ONE_TASK_PIXELS = 256  # a window is one task, so a larger global pool is a reduction


@record(frozen=True)
class Average(Window):
    """A window whose divisor counts the cells from `first` up to `end`."""

    first: int = 0
    end: int = 0

    def weights(self) -> Array:
        sources = self.sources()
        counted: Array = ((sources >= self.first) & (sources < self.end)).sum(axis=1, keepdims=True)
        return 1 / counted


class _Pool(Layer, abstract=True):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0

    _checks = {
        "kernel_size": checks.sizes,
        "stride": checks.optional(checks.sizes),
        "padding": checks.paddings,
        "dilation": checks.sizes,
        "ceil_mode": checks.flag,
    }

    def _keeps_channels(self, node: Node) -> bool:
        return True

    def _windows(self, x: Shape) -> Windows:
        raise NotImplementedError

    def _slide(self, x: Shape, axis: int, dilation: Sizes, ceil_mode: bool) -> Window:
        kernel = x.per_axis("kernel_size", self.kernel_size)[axis]
        stride = x.per_axis("stride", self.stride or self.kernel_size)[axis]
        step = x.per_axis("dilation", dilation)[axis]
        size, (before, after) = (x.rows, x.cols)[axis], x.margins(self.padding)[axis]
        room = size + before + after - reach(kernel, step)
        count = (room + (stride - 1) * ceil_mode) // stride + 1
        if ceil_mode and (count - 1) * stride >= size + before:  # no window starts in the trailing padding
            count -= 1
        if count < 1:
            raise ValueError(
                f"the input {x} has {size + before + after} {AXIS_NAMES[axis]} with its padding, "
                f"fewer than the {reach(kernel, step)} that the window spans"
            )
        starts_before = range(-before, min(0, count * stride - before), stride)
        skips_input = step > size and any(start % step >= size for start in starts_before)
        if before >= reach(kernel, step) or (count - 1) * stride - before >= size or skips_input:
            raise ValueError(
                f"with padding {self.padding}, a window of {kernel} {AXIS_NAMES[axis]} "
                f"would see nothing of the input {x}"
            )
        return Window(size, count, kernel, stride, step, before)

    def _shape(self, node: Node) -> Shape:
        rows, cols = self._windows(node.x)
        if rows.kernel * cols.kernel > checks.MAX_SIZE:
            raise ValueError(f"a window may have {checks.MAX_SIZE:,} cells at most, got {rows.kernel * cols.kernel:,}")
        return node.x._replace(rows=rows.count, cols=cols.count)

    def _flops(self, node: Node) -> int:
        rows, cols = self._windows(node.x)
        return node.shape.size * rows.kernel * cols.kernel


class MaxPool(_Pool):
    """Takes the largest value of each window. `stride` defaults to `kernel_size`."""

    dilation: Sizes = 1
    ceil_mode: bool = False

    def _windows(self, x: Shape) -> Windows:
        return self._slide(x, 0, self.dilation, self.ceil_mode), self._slide(x, 1, self.dilation, self.ceil_mode)

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        return largest(builder, x, self._windows(node.x))


def largest(builder: OpBuilder, x: Map, windows: Windows) -> Map:
    """The largest value of each window, with its gradient."""
    state = Winners(x.shape._replace(rows=windows[0].count, cols=windows[1].count), windows=windows)
    winners = (
        builder.own("max_index", state)
        if builder.inspects
        else builder.buffer(state.stored_as(builder.build, builder.batch)[1], "u1")
    )
    builder.trace.winners[builder.name], winners.per_image = winners, True
    settings: dict[str, Any] = {"transform_width": x.shape.channels, "wide": _is_wide(windows)}
    y = gather(builder, "MaxPool", x, windows, may_write={"winners": winners}, **settings)

    def derive(dy: Map) -> Map:
        if x.clamp:  # only winners get a delta, and y holds their values in less memory
            dy = clamp_mask(builder, dy, y, x.clamp)
        dx = _by_winners(builder, "MaxPoolGradient", dy, windows, winners, reverse=True)
        return replace(dx, masked_by=x.buffer if x.clamp else None)

    builder.on_backward(y, x, derive)
    return y


class MaxUnpool(Layer):
    """Returns each value to the cell that won in the `MaxPool` named `pool`. All other cells are zero."""

    pool: str

    _checks = {"pool": checks.text}

    def _pools_followed(self) -> tuple[str, ...]:
        return (self.pool,)

    def _keeps_channels(self, node: Node) -> bool:
        return True

    def _tied(self, node: Node) -> tuple[MaxPool, Node]:
        tied = node.earlier.get(self.pool)
        if tied is None or not isinstance(tied.layer, MaxPool):
            pools = [name for name, other in node.earlier.items() if isinstance(other.layer, MaxPool)]
            raise ValueError(f"{unknown('MaxPool', self.pool, pools)} (it must be an earlier layer)")
        return tied.layer, tied

    def _shape(self, node: Node) -> Shape:
        _, tied = self._tied(node)
        if node.x != tied.shape:
            raise ValueError(f"its input has the shape {node.x}, but {self.pool} gives {tied.shape}")
        return tied.x

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        pool, tied = self._tied(node)
        windows, winners = pool._windows(tied.x), builder.trace.winners[self.pool]
        y = _by_winners(builder, "Unpool", x, windows, winners, reverse=True)
        builder.on_backward(y, x, lambda dy: _by_winners(builder, "PickWinners", dy, windows, winners))
        return y


class AvgPool(_Pool):
    """Takes the mean of each window. `stride` defaults to `kernel_size`.

    Padding counts as zeros if `count_include_pad` is true. With `ceil_mode`, the last window may hang over the edge,
    and that overhang never counts.
    """

    ceil_mode: bool = False
    count_include_pad: bool = True
    dilation: Sizes = 1

    _checks = {"count_include_pad": checks.flag}

    def _windows(self, x: Shape) -> Windows:
        def average(axis: int) -> Average:
            window = self._slide(x, axis, self.dilation, self.ceil_mode)
            before, after = x.margins(self.padding)[axis] if self.count_include_pad else (0, 0)
            return Average(**vars(window), first=-before, end=window.size + after)

        return average(0), average(1)

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        return resample(builder, x, self._windows(node.x))


class GlobalAvgPool(Layer):
    """Takes the mean of each channel, and gives a map of the shape (C, 1, 1)."""

    def _shape(self, node: Node) -> Shape:
        node.x.require_axes()
        return node.x._replace(rows=1, cols=1)

    def _keeps_channels(self, node: Node) -> bool:
        return True

    def _flops(self, node: Node) -> int:
        return node.x.size

    @staticmethod
    def _windows(x: Shape) -> Windows:
        rows, cols = (Average(size, 1, kernel=size, end=size) for size in (x.rows, x.cols))
        return rows, cols

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        rows, cols = self._windows(node.x)
        if x.shape.pixels <= ONE_TASK_PIXELS:
            return resample(builder, x, (rows, cols))
        from pytiml._ir.algebra import summed  # here, to keep start-up short

        means = summed(builder, View.of(x), range(1, x.shape.axes + 1), 1 / x.shape.pixels)
        y = Map(means.map.buffer, node.shape)  # with a gradient that can take an epilogue
        builder.on_backward(y, x, lambda dy: weighted_sums(builder, dy, (rows, cols), reverse=True))
        return y


@record()
class Winners(MapState):
    """Stored as each winner's number within its window, and shown as row * columns + column of the input."""

    windows: tuple[Window, ...] = ()

    def _tap_type(self, build: Build) -> np.dtype[Any]:
        return build.dtype if _is_wide(self.windows) else np.dtype("u1")

    def _corners(self) -> tuple[Array, Array]:
        rows, cols = self.windows
        return rows.sources()[:, :1].reshape(-1, *(1,) * (self.shape.axes - 1)), cols.sources()[:, 0]

    def stored_as(self, build: Build, batch: int) -> tuple[np.dtype[Any], int]:
        return np.dtype("u1"), batch * self.shape.size * self._tap_type(build).itemsize

    def to_public(self, stored: Array, build: Build) -> Array:
        (rows, cols), (top, left) = self.windows, self._corners()
        down, across = np.divmod(
            self.shape.channels_first(stored.view(self._tap_type(build))).astype(np.int64), cols.kernel
        )
        return np.ascontiguousarray((top + down * rows.dilation) * cols.size + left + across * cols.dilation)

    def from_public(self, values: Array, stored: Array, build: Build) -> None:
        (rows, cols), (top, left) = self.windows, self._corners()
        row, col = np.divmod(values, cols.size)
        taps = (row - top) // rows.dilation * cols.kernel + (col - left) // cols.dilation
        super().from_public(taps, stored.view(self._tap_type(build)), build)


def _is_wide(windows: tuple[Window, ...]) -> bool:
    return windows[0].kernel * windows[1].kernel > 256


def _by_winners(builder: OpBuilder, kernel: str, x: Map, windows: Windows, winners: Buffer, **arguments: Any) -> Map:
    return gather(builder, kernel, x, windows, reads={"winners": winners}, wide=_is_wide(windows), **arguments)
