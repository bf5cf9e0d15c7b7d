"""Cuts a convolution into boxes, blocks and tasks that suit the caches. The structs are in boxes.pxi.

Every choice depends on shapes and the build alone, never on the number of threads.
"""

from dataclasses import asdict, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from .._builds import Build
from .._links import Window
from .._program import ALIGNMENT
from .._records import record
from .._shape import Array, ceil_div
from .geometry import Geometry

BLOCK_DEPTH = 512  # (source, tap) pairs per product, so that a panel of weights stays in L2
DEPTHWISE_SPAN = 1024  # channels per task, at most
BOX_POSITIONS = 400  # enough uses of each weight to pay for fetching it
LEAST_BOX_POSITIONS = 48
BOX_BYTES = 256 * 1024  # for a box's input, and again for a task's output
TASKS = 16  # enough to keep a many-core board busy
LEAST_TASK_WORK = 200_000  # multiplications

OFFSET = np.dtype(np.intp)
PHASE = np.dtype([(name, OFFSET) for name in ("row", "col", "first_tap", "taps")])


class Phase(NamedTuple):
    """Along one axis: the taps that reach the target cells at `cell` modulo the spread."""

    cell: int
    taps: list[int]
    offsets: list[int]  # of the source cell that each tap reads, from the origin


@record(frozen=True)
class Axis:
    positions: int
    source: int
    target: int
    origin: int
    stride: int
    reach: int
    spread: int
    box: int = 1

    @classmethod
    def of(cls, window: Window, adjoint: bool) -> "Axis":
        if not adjoint:
            return cls(window.count, window.size, window.count, -window.before, window.stride, window.reach, 1)
        first, last = (ceil_div(window.before - cell, window.stride) for cell in (window.reach - 1, 0))
        return cls(
            ceil_div(window.size, window.stride), window.count, window.size, first, 1, last - first + 1, window.stride
        )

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


@record(frozen=True)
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

    @classmethod
    def for_convolving(cls, geometry: Geometry, adjoint: bool, build: Build, batch: int, copies: int) -> "Sweep":
        """With enough tasks, and otherwise as many panels per task as fit, since they share a box's input."""
        sweep, groups = cls._largest(geometry, adjoint, build, batch, copies), geometry.packed_groups
        if geometry.depthwise:  # whole pixels, so that a task reads and writes memory in one stream
            sweep = replace(sweep, span=even_share(sweep.panels, DEPTHWISE_SPAN // build.panel) * build.panel).fitted()
        spans = ceil_div(sweep.targets, sweep.span)
        while sweep.boxes * groups * spans < sweep.wanted_tasks and sweep.capacity >= 2 * LEAST_BOX_POSITIONS:
            sweep = sweep.boxed(ceil_div(sweep.capacity, 2))
        if geometry.depthwise:
            return sweep
        panel_bytes = sweep.capacity * sweep.phase_count * build.panel * build.dtype.itemsize
        most = min(BOX_BYTES // panel_bytes, sweep.boxes * groups * sweep.panels // sweep.wanted_tasks)
        return replace(sweep, span=even_share(sweep.panels, max(most, 1)) * build.panel)

    @classmethod
    def for_weight_gradient(cls, geometry: Geometry, build: Build, batch: int, copies: int) -> tuple["Sweep", int]:
        """Also returns into how many parts the boxes are split."""
        sweep = cls._largest(geometry, False, build, batch, copies)
        tasks = geometry.packed_groups * ceil_div(sweep.sources, sweep.block) * sweep.panels
        return sweep, ceil_div(sweep.boxes, ceil_div(sweep.boxes, ceil_div(sweep.wanted_tasks, tasks)))

    @classmethod
    def _largest(cls, geometry: Geometry, adjoint: bool, build: Build, batch: int, copies: int) -> "Sweep":
        """The sweep with the largest boxes that fit the cache, and one panel per task."""
        sources, targets = (geometry.outputs, geometry.inputs) if adjoint else (geometry.inputs, geometry.outputs)
        sources, targets = sources // geometry.groups, targets // geometry.packed_groups
        blocks = ceil_div(sources, build.whole_vectors(ceil_div(BLOCK_DEPTH, geometry.taps)))
        block = min(sources, build.whole_vectors(ceil_div(sources, blocks)))
        rows, cols = Axis.of(geometry.rows, adjoint), Axis.of(geometry.cols, adjoint)
        return cls(geometry, adjoint, build, batch, copies, rows, cols, sources, targets, block, build.panel).fitted()

    def fitted(self) -> "Sweep":
        sweep = self.boxed(BOX_POSITIONS)
        while sweep.input_bytes > BOX_BYTES and sweep.capacity >= 2 * LEAST_BOX_POSITIONS:
            sweep = sweep.boxed(sweep.capacity // 2)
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
    def phase_count(self) -> int:
        return self.rows.phase_count * self.cols.phase_count

    @property
    def capacity(self) -> int:
        return self.box_images * self.rows.box * self.cols.box

    @property
    def boxes(self) -> int:
        down, across = (ceil_div(axis.positions, axis.box) for axis in (self.rows, self.cols))
        return ceil_div(self.batch, self.box_images) * down * across

    @property
    def channels(self) -> tuple[int, int]:
        """Of the whole source and target maps."""
        return self.sources * self.geometry.groups, self.targets * self.geometry.packed_groups

    @property
    def staged(self) -> bool:
        # A block of a deep map is read many times, and in place its cells would crowd into few cache sets.
        scattered = self.geometry.taps > 1 and self.block < self.channels[0]
        return self.rows.needs_padding or self.cols.needs_padding or scattered or self.geometry.depthwise

    @property
    def box_channels(self) -> int:
        """Per staged pixel. An odd number of cache lines spreads the pixels over all of the cache's sets."""
        channels = min(self.span, self.build.whole_vectors(self.targets)) if self.geometry.depthwise else self.block
        line = ALIGNMENT // self.build.dtype.itemsize
        return channels + line * (channels % (2 * line) == 0 and not self.geometry.depthwise)

    @property
    def input_bytes(self) -> int:
        cells = self.box_images * self.rows.cells(self.rows.box) * self.cols.cells(self.cols.box)
        return cells * self.box_channels * self.build.dtype.itemsize

    @property
    def pitches(self) -> tuple[int, int, int]:
        """Between images, rows and columns of the input, as the tile reads it."""
        if self.staged:
            rows, cols, channels = self.rows.cells(self.rows.box), self.cols.cells(self.cols.box), self.box_channels
        else:
            rows, cols, channels = self.rows.source, self.cols.source, self.channels[0]
        return rows * cols * channels, cols * channels, channels

    @property
    def scratch_bytes(self) -> int:
        """Two offsets per position, and the staged input."""
        return 2 * self.capacity * OFFSET.itemsize + ALIGNMENT + self.staged * self.input_bytes

    def struct(self) -> dict[str, Any]:
        return {
            "rows": asdict(self.rows),
            "cols": asdict(self.cols),
            "groups": self.geometry.packed_groups,
            "depthwise": self.geometry.depthwise,
            **{name: getattr(self, name) for name in ("box_images", "sources", "targets", "block", "staged")},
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
