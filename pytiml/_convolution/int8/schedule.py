"""How a convolution in int8 is cut into tasks. Its sums are exact, so no cut changes a bit."""

from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from pytiml._base.records import record, replace
from pytiml._base.shape import Array, aligned, ceil_div
from pytiml._convolution.axis import Axis
from pytiml._convolution.cuts import BOX_BYTES, BOX_POSITIONS, LEAST_BOX_POSITIONS, with_enough_boxes
from pytiml._convolution.geometry import Geometry
from pytiml._convolution.schedule import OFFSET, ConvSchedule

WORD_BYTES = 4
TILE_ROWS = 8  # a tile may pass the end of a box by fewer than so many positions
STREAMING_BYTES = 128 * 1024  # weights up to this size stay in L2 while whole pixels stream past them
STREAMED_BYTES = 24 * 1024  # for a box's input and output in that stream, which then stay in L1
DEPTHWISE_SPAN = 64  # channels per task: a cache line
DEPTHWISE_BYTES = 96 * 1024  # for its stage
TALL_TILE = 6  # rows


@record(frozen=True)
class Int8Schedule(ConvSchedule):
    """It has one block of sources, and its pitches are in bytes."""

    @cached_property
    def staged(self) -> bool:
        whole_words = self.geometry.groups == 1 and self.sources % WORD_BYTES == 0
        in_place = whole_words and self.build.kernels.CELLS_ARE_CODES
        return self.copied or self.rows.needs_padding or self.cols.needs_padding or not in_place

    @property
    def cell_bytes(self) -> int:
        return WORD_BYTES // self.build.word

    @property
    def box_channels(self) -> int:
        if self.depthwise:
            return min(self.span, self.build.whole_vectors(self.targets)) * WORD_BYTES
        return self.sources * self.cell_bytes

    @property
    def stage_bytes(self) -> int:
        """A run's last word may reach beyond its pixels, where its weights are zero."""
        return aligned(self.box_images * self.image_pitch + WORD_BYTES) if self.staged else 0

    @property
    def scratch_bytes(self) -> int:
        return super().scratch_bytes + TILE_ROWS * OFFSET.itemsize

    @property
    def run_taps(self) -> int:
        return self.geometry.run_taps(self.adjoint)

    @property
    def run_words(self) -> int:
        """In the packed weights."""
        return ceil_div(self.run_taps * self.sources, self.build.word)

    @property
    def filter_words(self) -> int:
        return self.taps // self.run_taps * self.run_words

    def _runs(self) -> list[list[tuple[int, int]]]:
        """Per phase, where each run is in the patch and in the filter."""
        phases, across, taps, words = [], self.geometry.cols.kernel, self.run_taps, self.run_words
        for row, col in self._phases():
            rows = self.rows.staged_offsets(row.offsets) if self.staged else row.offsets
            cols = self.cols.staged_offsets(col.offsets) if self.staged else col.offsets
            runs = [
                (down * self.row_pitch + right * self.col_pitch, (i * across + j) // taps * words)
                for (i, down), (j, right) in product(
                    zip(row.taps, rows, strict=True), zip(col.taps[::taps], cols[::taps], strict=True)
                )
            ]
            if self.depthwise:  # a run for each word, from the right
                ends = [(taps - 1 - word * self.build.word) * self.col_pitch for word in range(words)]
                runs = [(source + end, first + word) for source, first in runs for word, end in enumerate(ends)]
            phases.append(runs)
        return phases

    def phase_table(self) -> Array:
        table, counts = super().phase_table(), np.array([len(runs) for runs in self._runs()])
        table["first_tap"], table["taps"] = counts.cumsum() - counts, counts
        return table

    def run_table(self) -> Array:
        return np.array([run for runs in self._runs() for run in runs], self.build.catalogue.dtype("Run"))


@lru_cache(256)
def direct(whole: Int8Schedule) -> Int8Schedule:
    if whole.geometry.is_pointwise:  # its boxes need not be whole rows
        x = whole.geometry.input
        flat = Geometry.pointwise(x._replace(rows=1, cols=x.pixels), whole.geometry.outputs, whole.geometry.groups)
        whole = replace(whole, geometry=flat, rows=Axis.of(flat.rows, False), cols=Axis.of(flat.cols, False))
    if whole.staged:
        whole = replace(whole, rows=whole.rows.thinned(), cols=whole.cols.thinned(), copied=True)
    if whole.depthwise:
        return _evened(with_enough_boxes(_fitted(whole.spanning(DEPTHWISE_SPAN), 4 * BOX_POSITIONS, DEPTHWISE_BYTES)))
    if whole.sources * whole.taps * whole.targets <= STREAMING_BYTES and not whole.heavy_weights:
        positions = STREAMED_BYTES // (whole.phase_count * whole.targets + whole.box_channels)
        return _evened(with_enough_boxes(_fitted(whole, max(positions, 2 * LEAST_BOX_POSITIONS), BOX_BYTES // 2)))
    schedule = _evened(with_enough_boxes(_fitted(whole.spanning(1), BOX_POSITIONS, BOX_BYTES // 2)))
    return schedule.spanning(schedule.tasks // schedule.wanted_tasks * schedule.panel)


def _evened(schedule: Int8Schedule) -> Int8Schedule:
    """With an even number of boxes along one row, which are whole tiles if there are many."""
    cols = schedule.cols
    if schedule.rows.positions > 1 or cols.box == cols.positions:
        return schedule
    box = ceil_div(cols.positions, 2 * ceil_div(cols.positions, 2 * cols.box))
    return replace(
        schedule, cols=replace(cols, box=box if cols.positions < 8 * box else ceil_div(box, TALL_TILE) * TALL_TILE)
    )


def _fitted(schedule: Int8Schedule, positions: int, input_bytes: int) -> Int8Schedule:
    schedule = schedule.boxed(positions)
    while schedule.input_bytes > input_bytes and schedule.capacity >= 2 * LEAST_BOX_POSITIONS:
        schedule = schedule.boxed(schedule.capacity // 2)
    return schedule
