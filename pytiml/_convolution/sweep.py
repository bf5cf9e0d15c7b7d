"""Cuts a convolution into boxes, blocks and tasks that suit the caches. The structs are in boxes.pxi.

Every choice depends on shapes and the build alone, never on the number of threads.
"""

from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from .._builds import Build
from .._links import Window
from .._program import ALIGNMENT, Buffer, Parts, aligned
from .._shape import Array, ceil_div
from .._site import Site
from .geometry import Geometry

BLOCK_DEPTH = 512  # (source, tap) pairs per product, so that a panel of weights stays in L2
GRADIENT_DEPTH = 256  # and per piece of a weight gradient
CROWDED_CHANNELS = 128  # from here on, a walk down one channel of a map meets few of the cache's sets
DEPTHWISE_SPAN = 1024  # channels per task, at most
BOX_POSITIONS = 400  # enough uses of each weight to pay for fetching it
LEAST_BOX_POSITIONS = 48
BOX_BYTES = 256 * 1024  # for a box's input, and again for a task's output
TASKS = 16  # enough to keep a many-core board busy
LEAST_TASK_WORK = 200_000  # multiplications

import os
def K(n, d): return int(os.environ.get(n, d))
OFFSET = np.dtype(np.intp)
PHASE = np.dtype([(name, OFFSET) for name in ("row", "col", "first_tap", "taps")])


class Phase(NamedTuple):
    """Along one axis: the taps that reach the target cells at `cell` modulo the spread."""

    cell: int
    taps: list[int]
    offsets: list[int]  # of the source cell that each tap reads, from the origin


@dataclass(frozen=True)
class Axis:
    positions: int
    source: int
    target: int
    origin: int
    stride: int
    reach: int
    spread: int
    step: int = 1
    box: int = 1

    @classmethod
    def of(cls, window: Window, adjoint: bool) -> "Axis":
        if not adjoint:
            return cls(window.count, window.size, window.count, -window.before, window.stride, window.reach, 1)
        first, last = (ceil_div(window.before - cell, window.stride) for cell in (window.reach - 1, 0))
        return cls(
            ceil_div(window.size, window.stride), window.count, window.size, first, 1, last - first + 1, window.stride
        )

    def tiled(self, size: int) -> "Axis":
        """With a position for every `size` outputs. The stride must be one."""
        return replace(self, positions=ceil_div(self.target, size), stride=size, reach=self.reach + size - 1, spread=size)

    def thinned(self) -> "Axis":
        """Skipping the cells between its positions, if no tap reads them."""
        if self.reach > 1 or self.needs_padding:
            return self
        return replace(self, stride=1, step=self.stride * self.step)

    @property
    def phase_count(self) -> int:
        return min(self.spread, self.target)

    @property
    def needs_padding(self) -> bool:
        return self.origin < 0 or self.origin + self.cells(self.positions) > self.source

    def cells(self, positions: int) -> int:
        return (positions - 1) * self.stride + self.reach

    def phases(self, window: Window, adjoint: bool) -> list[Phase]:
        if not adjoint:
            return [Phase(0, list(range(window.kernel)), list(range(0, window.reach, window.dilation)))]
        phases = [Phase(cell, [], []) for cell in range(self.phase_count)]
        for tap in range(window.kernel):
            back, cell = divmod(tap * window.dilation - window.before, window.stride)
            if cell < len(phases):
                phases[cell].taps.append(tap)
                phases[cell].offsets.append(-back - self.origin)
        return phases


@dataclass(frozen=True)
class Sweep:
    """A pass over a convolution's positions: from its input to its output, or as the `adjoint`, back."""

    geometry: Geometry
    adjoint: bool
    build: Build
    batch: int  # of one layer copy
    copies: int  # whose tasks run together
    rows: Axis
    cols: Axis
    sources: int  # channels per group
    targets: int
    block: int
    span: int  # target channels per task
    box_images: int = 1
    copied: bool = False  # staged even if it could be read in place

    @classmethod
    def whole(cls, geometry: Geometry, adjoint: bool, build: Build, batch: int, copies: int) -> "Sweep":
        """With one block, one span, and boxes of one position."""
        sources, targets = (geometry.outputs, geometry.inputs) if adjoint else (geometry.inputs, geometry.outputs)
        sources, targets = sources // geometry.groups, targets // geometry.packed_groups
        rows, cols = Axis.of(geometry.rows, adjoint), Axis.of(geometry.cols, adjoint)
        span = ceil_div(targets, build.panel) * build.panel
        return cls(geometry, adjoint, build, batch, copies, rows, cols, sources, targets, sources, span)

    def for_convolving(self) -> "Sweep":
        """With enough tasks, and otherwise as many panels per task as fit, since they share a box's input."""
        if self.geometry.depthwise:  # whole pixels, so that a task reads and writes memory in one stream
            return self.spanning(DEPTHWISE_SPAN).fitted().with_enough_boxes()
        sweep = self.blocked(ceil_div(BLOCK_DEPTH, self.geometry.taps)).spanning(1).fitted().with_enough_boxes()
        column_bytes = sweep.capacity * sweep.phase_count * self.build.dtype.itemsize
        return sweep.spanning(min(BOX_BYTES // column_bytes, sweep.tasks // sweep.wanted_tasks * self.build.panel))

    def for_weight_gradient(self) -> "Sweep":
        if self.geometry.depthwise:
            return self.spanning(DEPTHWISE_SPAN).fitted()
        sweep = self.blocked(ceil_div(K("GD", GRADIENT_DEPTH), self.geometry.taps))
        sweep = replace(sweep, copied=sweep.copied or self.channels[0] >= K("CC", CROWDED_CHANNELS))
        sweep = sweep.spanning(K("GB", BOX_BYTES) // (sweep.block * self.geometry.taps * self.build.dtype.itemsize)).fitted()
        return sweep.boxed(min(sweep.capacity, max(K("GX", BOX_BYTES) // (sweep.span * self.build.dtype.itemsize), 1)))

    def blocked(self, most: int) -> "Sweep":
        """With blocks of about that many sources at most, as equal as whole vectors let them be."""
        block = self.build.whole_vectors(even_share(self.sources, self.build.whole_vectors(most)))
        return replace(self, block=min(block, self.sources))

    def spanning(self, most: int) -> "Sweep":
        """With spans of at most that many targets, but a panel at least."""
        return replace(self, span=even_share(self.panels, max(most // self.build.panel, 1)) * self.build.panel)

    def fitted(self) -> "Sweep":
        """With the largest boxes whose input fits the cache."""
        sweep = replace(self, rows=self.rows.thinned(), cols=self.cols.thinned(), copied=True) if self.staged else self
        sweep = sweep.boxed(BOX_POSITIONS)
        while sweep.input_bytes > BOX_BYTES and sweep.capacity >= 2 * LEAST_BOX_POSITIONS:
            sweep = sweep.boxed(sweep.capacity // 2)
        return sweep

    def with_enough_boxes(self) -> "Sweep":
        sweep = self
        while sweep.tasks < sweep.wanted_tasks and sweep.capacity >= 2 * LEAST_BOX_POSITIONS:
            sweep = sweep.boxed(ceil_div(sweep.capacity, 2))
        return sweep

    def boxed(self, most: int) -> "Sweep":
        """With boxes of at most that many positions, as equal as can be: whole rows and images if they fit."""
        cols = even_share(self.cols.positions, most)
        rows = even_share(self.rows.positions, most // cols)
        images = even_share(self.batch, most // (rows * cols))
        return replace(self, rows=replace(self.rows, box=rows), cols=replace(self.cols, box=cols), box_images=images)

    @property
    def wanted_tasks(self) -> int:
        work = self.batch * self.geometry.multiplications
        return max(1, min(TASKS // self.copies, work // LEAST_TASK_WORK))

    @property
    def panels(self) -> int:
        return ceil_div(self.targets, self.build.panel)

    @property
    def spans(self) -> int:
        return self.geometry.packed_groups * ceil_div(self.targets, self.span)

    @property
    def blocks(self) -> int:
        return ceil_div(self.sources, self.block)

    @property
    def tasks(self) -> int:
        return self.boxes * self.spans

    @property
    def gradient_parts(self) -> int:
        """Into how many parts a weight gradient's boxes are split."""
        return ceil_div(self.boxes, ceil_div(self.boxes, ceil_div(self.wanted_tasks, self.spans * self.blocks)))

    @property
    def heavy_weights(self) -> bool:
        """Whether the weights are more to fetch than the input."""
        return self.targets * self.geometry.taps > self.batch * self.rows.source * self.cols.source

    @property
    def phase_count(self) -> int:
        return self.rows.phase_count * self.cols.phase_count

    @property
    def capacity(self) -> int:
        return self.box_images * self.rows.box * self.cols.box

    @property
    def parts(self) -> Parts:
        """A tally has a part per box."""
        down, across = (ceil_div(axis.positions, axis.box) for axis in (self.rows, self.cols))
        return Parts(1, self.box_images, down * across)

    @property
    def boxes(self) -> int:
        return self.parts.count(self.batch)

    @property
    def channels(self) -> tuple[int, int]:
        """Of the whole source and target maps."""
        return self.sources * self.geometry.groups, self.targets * self.geometry.packed_groups

    @property
    def staged(self) -> bool:
        # A block of a deep map is read many times, and in place its cells would crowd into few cache sets.
        scattered = self.geometry.taps > 1 and self.block < self.channels[0]
        return self.copied or self.rows.needs_padding or self.cols.needs_padding or scattered or self.geometry.depthwise

    @property
    def box_channels(self) -> int:
        """Per staged pixel. An odd number of cache lines spreads the pixels over all of the cache's sets."""
        channels = min(self.span, self.build.whole_vectors(self.targets)) if self.geometry.depthwise else self.block
        line = ALIGNMENT // self.build.dtype.itemsize
        return channels + line * (channels % (2 * line) == 0 and not self.geometry.depthwise)

    @property
    def input_cells(self) -> int:
        return self.box_images * self.rows.cells(self.rows.box) * self.cols.cells(self.cols.box)

    @property
    def input_bytes(self) -> int:
        return self.input_cells * self.box_channels * self.build.dtype.itemsize

    @property
    def pitches(self) -> tuple[int, int, int]:
        """Between images, rows and columns of the input, as the tile reads it."""
        if self.staged:
            rows, cols, channels = self.rows.cells(self.rows.box), self.cols.cells(self.cols.box), self.box_channels
        else:
            rows, cols, channels = self.rows.source, self.cols.source, self.channels[0]
        return rows * cols * channels, cols * channels, channels

    @property
    def stage_bytes(self) -> int:
        return self.staged * aligned(self.input_bytes)

    @property
    def scratch_bytes(self) -> int:
        """Of `Convolve`: the stage, and two offsets per position."""
        return self.stage_bytes + 2 * self.capacity * OFFSET.itemsize

    def struct(self) -> dict[str, Any]:
        return {
            "rows": asdict(self.rows),
            "cols": asdict(self.cols),
            "groups": self.geometry.packed_groups,
            "depthwise": self.geometry.depthwise,
            **{name: getattr(self, name) for name in ("box_images", "sources", "targets", "block", "span", "staged")},
            "stage_size": self.stage_bytes // self.build.dtype.itemsize,
            **dict(zip(("source_channels", "target_channels"), self.channels, strict=True)),
            **dict(zip(("image_pitch", "row_pitch", "col_pitch"), self.pitches, strict=True)),
        }

    def _phases(self) -> list[tuple[Phase, Phase]]:
        rows, cols = (
            self.rows.phases(self.geometry.rows, self.adjoint),
            self.cols.phases(self.geometry.cols, self.adjoint),
        )
        return list(product(rows, cols))

    def phase_table(self) -> Array:
        entries, first = [], 0
        for row, col in self._phases():
            entries.append((row.cell, col.cell, first, len(row.taps) * len(col.taps)))
            first += entries[-1][-1]
        return np.array(entries, PHASE)

    def tap_order(self) -> Array:
        across = self.geometry.cols.kernel
        return np.array([i * across + j for row, col in self._phases() for i, j in product(row.taps, col.taps)], OFFSET)

    def patch_table(self, site: Site) -> Buffer:
        return site.table(self.block * self.geometry.taps, OFFSET, Sweep.patch, self)

    def patch(self) -> Array:
        _, row_pitch, col_pitch = self.pitches
        phases = [
            np.array([i * row_pitch + j * col_pitch for i, j in product(row.offsets, col.offsets)], OFFSET)
            for row, col in self._phases()
        ]
        return np.concatenate([(np.arange(self.block)[:, None] + taps).ravel() for taps in phases])


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal pieces of at most `most` that cover `total`."""
    return ceil_div(total, ceil_div(total, most))
