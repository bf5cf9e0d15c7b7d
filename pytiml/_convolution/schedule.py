"""A convolution, cut into boxes of positions, blocks of sources and spans of targets. See boxes.pxi.

Every choice depends on shapes and the build alone, never on the number of threads.
"""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from pytiml._base.records import record, replace
from pytiml._base.shape import ALIGNMENT, Array, aligned, ceil_div
from pytiml._ir.builder import OpBuilder
from pytiml._ir.program import Buffer, Parts
from pytiml._machine.builds import Build

from .axis import Axis, Phase
from .geometry import Geometry

TASKS = 16  # enough to keep a many-core board busy
LEAST_TASK_WORK = 200_000  # multiplications

OFFSET = np.dtype(np.intp)
PHASE = np.dtype([(name, OFFSET) for name in ("row", "col", "first_tap", "taps")])


@record(frozen=True)
class ConvSchedule:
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
    def whole(cls, geometry: Geometry, adjoint: bool, builder: OpBuilder) -> "ConvSchedule":
        """With one block, one span, and boxes of one position."""
        build, batch, copies = builder.build, builder.batch, builder.storage.copies
        sources, targets = (geometry.outputs, geometry.inputs) if adjoint else (geometry.inputs, geometry.outputs)
        sources, targets = sources // geometry.groups, targets // geometry.packed_groups
        rows, cols = Axis.of(geometry.rows, adjoint), Axis.of(geometry.cols, adjoint)
        span = ceil_div(targets, build.panel) * build.panel_for(targets)
        return cls(geometry, adjoint, build, batch, copies, rows, cols, sources, targets, sources, span)

    def blocked(self, most: int) -> "ConvSchedule":
        """With blocks of about that many sources at most, as equal as whole vectors let them be."""
        block = self.build.whole_vectors(even_share(self.sources, self.build.whole_vectors(most)))
        return replace(self, block=min(block, self.sources))

    def spanning(self, most: int) -> "ConvSchedule":
        """With spans of at most that many targets, but a panel at least."""
        return replace(self, span=even_share(self.panels, max(most // self.panel, 1)) * self.panel)

    def boxed(self, most: int) -> "ConvSchedule":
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
    def panel(self) -> int:
        return self.build.panel_for(self.targets)

    @property
    def panels(self) -> int:
        return ceil_div(self.targets, self.panel)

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
        """Partial sums have a part per box."""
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

    @cached_property
    def struct(self) -> dict[str, Any]:
        return {
            "rows": vars(self.rows),
            "cols": vars(self.cols),
            "groups": self.geometry.packed_groups,
            "depthwise": self.geometry.depthwise,
            **{
                name: getattr(self, name)
                for name in ("box_images", "sources", "targets", "block", "panel", "span", "staged")
            },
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

    def patch_table(self, builder: OpBuilder) -> Buffer:
        return builder.table(self.block * self.geometry.taps, OFFSET, ConvSchedule.patch, self)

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
