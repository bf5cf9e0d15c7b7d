"""Which input cells each output cell reads, along one axis: the tables of the kernels in resample.pxi."""

from typing import Any

import numpy as np

from pytiml._base.records import record
from pytiml._base.shape import Array, Shape

from .buffers import Map
from .builder import OpBuilder, Operands


@record(frozen=True)
class AxisTaps:
    size: int  # of the input
    count: int  # of the output

    @property
    def most(self) -> int:
        """Taps per output cell, at most."""
        return 1

    def sources(self) -> Array:
        """(count, most) input cells. Those outside the input are no taps."""
        raise NotImplementedError

    def weights(self) -> Array:
        return np.ones((1, 1))


@record(frozen=True)
class Window(AxisTaps):
    """A kernel that slides along an axis. Its first position starts `before` cells ahead of the input."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def most(self) -> int:
        return self.kernel

    @property
    def reach(self) -> int:
        return reach(self.kernel, self.dilation)

    def sources(self) -> Array:
        return np.arange(self.count)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before


def reach(kernel: int, dilation: int) -> int:
    """The size of a dilated kernel."""
    return (kernel - 1) * dilation + 1


def gather(
    builder: OpBuilder,
    kernel: str,
    x: Map,
    axes: tuple[AxisTaps, AxisTaps],
    *,
    reverse: bool = False,
    channels: int | None = None,
    reads: Operands | None = None,
    epilogue: bool = True,
    **arguments: Any,
) -> Map:
    """Emits a kernel whose base is `Gather`. With `reverse`, taps lead from their outputs back to their inputs."""
    tables, tap = dict(reads or {}), builder.build.catalogue.dtype("Tap")
    rows, cols = (taps.size if reverse else taps.count for taps in axes)
    for name, taps, cells, step in (("row", axes[0], rows, axes[1].most), ("col", axes[1], cols, 1)):
        if taps.count * taps.most >= 1 << 31:
            raise ValueError(f"{builder.name}: {taps.count:,} windows of {taps.most:,} cells are too many")
        tables[f"{name}_starts"] = builder.table(cells + 1, "i4", _starts, taps, reverse)
        tables[f"{name}_taps"] = builder.table(taps.count * taps.most, tap, _entries, taps, reverse, step, tap)
    shape = Shape(channels or x.shape.channels, rows, cols, x.shape.axes)
    arguments.update(cols=cols, source_rows=x.shape.rows, source_cols=x.shape.cols, source_channels=x.shape.channels)
    return builder.compute(kernel, x, shape=shape, reads=tables, epilogue=epilogue, by_image=True, **arguments)


def weighted_sums(
    builder: OpBuilder, x: Map, axes: tuple[AxisTaps, AxisTaps], reverse: bool = False, fill: float = 0
) -> Map:
    """Of the cells that the taps describe. A cell with no tap gets `fill`."""
    return gather(builder, "Resample", x, axes, reverse=reverse, fill=fill)


def resample(builder: OpBuilder, x: Map, axes: tuple[AxisTaps, AxisTaps], fill: float = 0) -> Map:
    """The weighted sums, with their gradient."""
    y = weighted_sums(builder, x, axes, fill=fill)
    builder.on_backward(y, x, lambda dy: weighted_sums(builder, dy, axes, reverse=True))
    return y


def _listed(taps: AxisTaps, reverse: bool) -> tuple[Array, Array, Array, Array]:
    """The owner, source, number and weight of every tap, sorted by owner."""
    sources = taps.sources()
    owner, number = np.nonzero((sources >= 0) & (sources < taps.size))
    source, weight = sources[owner, number], np.broadcast_to(taps.weights(), sources.shape)[owner, number]
    if not reverse:
        return owner, source, number, weight
    order = np.argsort(source, kind="stable")
    return source[order], owner[order], number[order], weight[order]


def _starts(taps: AxisTaps, reverse: bool) -> Array:
    return np.searchsorted(_listed(taps, reverse)[0], np.arange((taps.size if reverse else taps.count) + 1))


def _entries(taps: AxisTaps, reverse: bool, number_step: int, dtype: np.dtype[Any]) -> Array:
    _, source, number, weight = _listed(taps, reverse)
    entries = np.empty(len(source), dtype)
    entries["source"], entries["number"], entries["weight"] = source, number * number_step, weight
    return entries
