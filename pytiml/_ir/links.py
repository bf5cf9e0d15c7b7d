"""Which input cells each output cell reads, along one axis: the tables of the kernels in resample.pxi."""

from typing import Any

import numpy as np

from pytiml._base.records import record
from pytiml._base.shape import Array, Shape

from .program import Map
from .site import Operands, Site


@record(frozen=True)
class Links:
    size: int  # of the input
    count: int  # of the output

    @property
    def most(self) -> int:
        """Links per output cell, at most."""
        return 1

    def sources(self) -> Array:
        """(count, most) input cells. Those outside the input are no links."""
        raise NotImplementedError

    def weights(self) -> Array:
        return np.ones((1, 1))


@record(frozen=True)
class Window(Links):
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


def gather(site: Site, kernel: str, x: Map, axes: tuple[Links, Links], reverse: bool = False, **arguments: Any) -> Map:
    """Emits a `Gather` kernel. With `reverse`, links lead from their outputs back to their inputs."""
    reads: Operands = {"x": x, **arguments.pop("reads", {})}
    link = np.dtype([("source", "i4"), ("tap", "i4"), ("weight", site.build.dtype)], align=True)
    rows, cols = (links.size if reverse else links.count for links in axes)
    for name, links, cells, tap_step in (("row", axes[0], rows, axes[1].most), ("col", axes[1], cols, 1)):
        if links.count * links.most >= 1 << 31:
            raise ValueError(f"{site.name}: {links.count:,} windows of {links.most:,} cells are too many")
        reads[f"{name}_starts"] = site.table(cells + 1, "i4", _starts, links, reverse)
        reads[f"{name}_links"] = site.table(links.count * links.most, link, _entries, links, reverse, tap_step, link)
    shape = Shape(arguments.pop("channels", x.shape.channels), rows, cols, x.shape.axes)
    source = {"source_rows": x.shape.rows, "source_cols": x.shape.cols, "source_channels": x.shape.channels}
    return site.compute(kernel, shape, reads, **{"epilogue": True, **source, **arguments})


def resample(site: Site, x: Map, axes: tuple[Links, Links], fill: float = 0) -> Map:
    """The weighted sums that the links describe, with their gradient."""
    y = gather(site, "Resample", x, axes, fill=fill)
    site.on_backward(y, x, lambda dy: gather(site, "Resample", dy, axes, reverse=True))
    return y


def _listed(links: Links, reverse: bool) -> tuple[Array, Array, Array, Array]:
    """The owner, source, tap and weight of every link, sorted by owner."""
    sources = links.sources()
    owner, tap = np.nonzero((sources >= 0) & (sources < links.size))
    source, weight = sources[owner, tap], np.broadcast_to(links.weights(), sources.shape)[owner, tap]
    if not reverse:
        return owner, source, tap, weight
    order = np.argsort(source, kind="stable")
    return source[order], owner[order], tap[order], weight[order]


def _starts(links: Links, reverse: bool) -> Array:
    return np.searchsorted(_listed(links, reverse)[0], np.arange((links.size if reverse else links.count) + 1))


def _entries(links: Links, reverse: bool, tap_step: int, dtype: np.dtype[Any]) -> Array:
    _, source, tap, weight = _listed(links, reverse)
    entries = np.empty(len(source), dtype)
    entries["source"], entries["tap"], entries["weight"] = source, tap * tap_step, weight
    return entries
