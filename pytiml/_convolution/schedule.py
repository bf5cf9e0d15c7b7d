"""A convolution, cut into boxes of positions, blocks of sources and spans of targets. See boxes.pxi.

Every choice depends on shapes and the build alone, never on the number of threads. sharing.py may cut finer for those.
"""

from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from pytiml._base.records import record, replace
from pytiml._base.shape import ALIGNMENT, Array, aligned, ceil_div, even_share
from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.program import Parts
from pytiml._machine.builds import BFLOAT16, Build

from .axis import Axis, Phase
from .geometry import Geometry

TASKS = 16  # enough to keep a many-core board busy
LEAST_TASK_WORK = 200_000  # multiplications
CACHE_BYTES = 6 << 20  # what a network's maps may count on in the last level
FETCH_USES = 8  # a weight takes as long to fetch as to use so many times

OFFSET = np.dtype(np.intp)


@record(frozen=True)
class ConvSchedule:
    """A pass over a convolution's positions: from its input to its output, or as the `adjoint`, back.

    The C struct of the same name is bound to its fields and properties.
    """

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
    pairing: str = "UNPAIRED"  # a member of Pairing in boxes.pxi

    @classmethod
    def whole(cls, geometry: Geometry, adjoint: bool, builder: OpBuilder, build: Build | None = None) -> Self:
        """With one block, one span, and boxes of one position."""
        build, batch, copies = build or builder.build, builder.batch, builder.storage.copies
        sources, targets = (geometry.outputs, geometry.inputs) if adjoint else (geometry.inputs, geometry.outputs)
        sources, targets = sources // geometry.groups, targets // geometry.packed_groups
        rows, cols = Axis.of(geometry.rows, adjoint), Axis.of(geometry.cols, adjoint)
        span = ceil_div(targets, build.panel) * build.panel_for(targets)
        return cls(geometry, adjoint, build, batch, copies, rows, cols, sources, targets, sources, span)

    def blocked(self, most: int) -> Self:
        """With blocks of about that many sources at most, as equal as whole vectors let them be."""
        block = self.build.whole_vectors(even_share(self.sources, self.build.whole_vectors(most)))
        return replace(self, block=min(block, self.sources))

    def spanning(self, most: int) -> Self:
        """With spans of at most that many targets, but a panel at least."""
        return replace(self, span=even_share(self.panels, max(most // self.panel, 1)) * self.panel)

    def boxed(self, most: int) -> Self:
        """With boxes of at most that many positions, as equal as can be: whole rows and images if they fit."""
        cols = even_share(self.cols.positions, most)
        rows = even_share(self.rows.positions, most // cols)
        images = even_share(self.batch, most // (rows * cols))
        return replace(self, rows=replace(self.rows, box=rows), cols=replace(self.cols, box=cols), box_images=images)

    def depth_of(self, sources: int) -> int:
        """The steps that the tile takes for so many sources at one tap."""
        return ceil_div(sources, 2) if self.pairing == "CHANNELS" else sources

    def reading(self, x: Map) -> Self:
        """Staged, unless the tile can take that map as it is stored."""
        if self.pairing == "UNPAIRED":
            is_ready = x.dtype == self.build.dtype
        else:
            is_ready = self.pairing == "CHANNELS" and x.dtype == BFLOAT16 and self.sources % 2 == 0
        return replace(self, copied=x.derivable or not is_ready)

    @property
    def weight_count(self) -> int:
        """Of values or pairs, as they are packed."""
        return self.groups * self.build.whole_vectors(self.targets) * self.depth_of(self.sources) * self.taps

    @property
    def wanted_tasks(self) -> int:
        positions = self.geometry.output.pixels
        work = max(self.batch * positions, FETCH_USES) * self.geometry.multiplications // positions
        return max(1, min(TASKS // self.copies, work // LEAST_TASK_WORK))

    @property
    def panel(self) -> int:
        return self.build.panel_for(self.targets)

    @property
    def panels(self) -> int:
        return ceil_div(self.targets, self.panel)

    @property
    def spans(self) -> int:
        return self.groups * ceil_div(self.targets, self.span)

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
        return self.targets * self.taps > self.batch * self.rows.source * self.cols.source

    @property
    def outgrows_cache(self) -> bool:
        values = self.batch * self.copies * (self.geometry.input.size + self.geometry.output.size)
        return values * self.build.map_dtype.itemsize > CACHE_BYTES

    @property
    def phase_count(self) -> int:
        return self.rows.phase_count * self.cols.phase_count

    @property
    def capacity(self) -> int:
        return self.box_images * self.rows.box * self.cols.box

    @property
    def parts(self) -> Parts:
        """Partial sums have a part per box."""
        return Parts(1, self.box_images, self.boxes_per_image, self.target_channels)

    @property
    def boxes_per_image(self) -> int:
        return ceil_div(self.rows.positions, self.rows.box) * ceil_div(self.cols.positions, self.cols.box)

    @property
    def boxes(self) -> int:
        return ceil_div(self.batch, self.box_images) * self.boxes_per_image

    @property
    def groups(self) -> int:
        return self.geometry.packed_groups

    @property
    def taps(self) -> int:
        return self.geometry.taps

    @property
    def depthwise(self) -> bool:
        return self.geometry.depthwise

    @property
    def source_channels(self) -> int:
        """Of the whole map."""
        return self.sources * self.geometry.groups

    @property
    def target_channels(self) -> int:
        return self.targets * self.groups

    @cached_property
    def staged(self) -> bool:
        # A block of a deep map is read many times, and in place its cells would crowd into few cache sets.
        scattered = self.taps > 1 and self.block < self.source_channels
        return self.copied or self.rows.needs_padding or self.cols.needs_padding or scattered or self.depthwise

    @property
    def box_channels(self) -> int:
        """Per staged pixel. An odd number of cache lines spreads the pixels over all of the cache's sets."""
        channels = (
            min(self.span, self.build.whole_vectors(self.targets)) if self.depthwise else self.depth_of(self.block)
        )
        line = ALIGNMENT // self.build.dtype.itemsize
        return channels + line * (channels % (2 * line) == 0 and not self.depthwise)

    @property
    def input_cells(self) -> int:
        return self.box_images * self.rows.cells(self.rows.box) * self.cols.cells(self.cols.box)

    @property
    def input_bytes(self) -> int:
        """Of all that a box spans, which is more than it stages if it has bands."""
        return self.input_cells * self.box_channels * self.build.dtype.itemsize

    # The pitches are those of the input as the tile reads it.

    @cached_property
    def col_pitch(self) -> int:
        return self.box_channels if self.staged else self.depth_of(self.source_channels)

    @cached_property
    def row_pitch(self) -> int:
        return self.col_pitch * (self.cols.staged_cells if self.staged else self.cols.source)

    @cached_property
    def image_pitch(self) -> int:
        return self.row_pitch * (self.rows.staged_cells if self.staged else self.rows.source)

    @property
    def stage_bytes(self) -> int:
        return aligned(self.box_images * self.image_pitch * self.build.dtype.itemsize) if self.staged else 0

    @cached_property
    def stage_size(self) -> int:
        return self.stage_bytes // self.build.dtype.itemsize

    @property
    def sums_at(self) -> int:
        """Where the sums wait from block to block in scratch, since a narrow map cannot hold them."""
        return aligned(self.stage_bytes + 3 * self.capacity * OFFSET.itemsize) // self.build.dtype.itemsize

    @property
    def scratch_bytes(self) -> int:
        """Of `Convolve`: the stage, two offsets per position, and perhaps those sums."""
        if self.build.is_narrow and self.blocks > 1:
            return (self.sums_at + self.phase_count * self.capacity * self.span) * self.build.dtype.itemsize
        return self.stage_bytes + 2 * self.capacity * OFFSET.itemsize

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
        return np.array(entries, self.build.catalogue.dtype("Phase"))

    def tap_order(self) -> Array:
        across = self.geometry.cols.kernel
        return np.array([i * across + j for row, col in self._phases() for i, j in product(row.taps, col.taps)], OFFSET)

    def patch_table(self, builder: OpBuilder) -> Buffer:
        return builder.table(self.depth_of(self.block) * self.taps, OFFSET, ConvSchedule.patch, self)

    def patch(self) -> Array:
        row_pitch, col_pitch = self.row_pitch, self.col_pitch
        phases = []
        for row, col in self._phases():
            rows = self.rows.staged_offsets(row.offsets) if self.staged else row.offsets
            cols = self.cols.staged_offsets(col.offsets) if self.staged else col.offsets
            phases.append(np.array([i * row_pitch + j * col_pitch for i, j in product(rows, cols)], OFFSET))
        return np.concatenate([(np.arange(self.depth_of(self.block))[:, None] + taps).ravel() for taps in phases])
