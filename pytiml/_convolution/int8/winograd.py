"""Chooses where Winograd's algorithm in whole numbers pays, and cuts it into tasks. See pyx/int8/winograd.pxi."""

from functools import cached_property, lru_cache

from pytiml._base.records import record, replace
from pytiml._base.shape import ALIGNMENT, aligned, ceil_div
from pytiml._convolution.schedule import OFFSET

from .schedule import TILE_ROWS, WORD_BYTES, Int8Schedule

MIDDLE_CODE = 128
SUM_BITS = {2: 29, 4: 25}  # by a tile's size: what is left of 31 when the powers of two in its factor are taken off
# Vector instructions by a tile's size: for a tile of inputs, for all points of a filter, and for a tile of outputs
TRANSFORM_COSTS = {2: (90, 56, 50), 4: (300, 150, 260)}
INPUT_BYTES = 256 * 1024  # of a box, transformed
LEAST_TILES, MOST_TILES = 24, 32  # per box, which has to transform all filters


@record(frozen=True)
class TileSchedule(Int8Schedule):
    """Its stage has a matrix of transformed inputs for each point, and `image_pitch` is the size of one."""

    @property
    def size(self) -> int:
        return self.rows.spread

    @property
    def points(self) -> int:
        return self.rows.reach**2

    @cached_property
    def col_pitch(self) -> int:
        return self.sources * self.cell_bytes

    @cached_property
    def image_pitch(self) -> int:
        lines = ceil_div(self.capacity * self.col_pitch, ALIGNMENT)
        return (lines | 1) * ALIGNMENT  # an odd number spreads the points over the cache's sets

    @property
    def stage_bytes(self) -> int:
        return self.points * self.image_pitch

    @property
    def scratch_bytes(self) -> int:
        filters = self.rows.reach * (self.col_pitch * self.panel + ALIGNMENT)
        per_tile = self.points * self.panel * WORD_BYTES + OFFSET.itemsize
        return aligned(self.stage_bytes + filters + (self.capacity + TILE_ROWS + 1) * per_tile + self.sources)

    @property
    def cost(self) -> float:
        tiles = self.batch * self.rows.positions * self.cols.positions
        (inputs, filters, outputs), words = TRANSFORM_COSTS[self.size], self.sources // 2
        per_vector = tiles * (2 * self.points * words + outputs) + self.boxes * words * filters
        return per_vector * _vectors(self) + tiles * ceil_div(words, self.build.lanes) * inputs


@lru_cache(256)
def tiled(whole: TileSchedule) -> TileSchedule | None:
    """The cheapest way, unless that is the direct one."""
    windows = whole.geometry.rows, whole.geometry.cols
    is_plain = not whole.adjoint and all((each.kernel, each.stride, each.dilation) == (3, 1, 1) for each in windows)
    if whole.build.word != 2 or not is_plain or whole.sources % 2 or whole.sources < 2 * whole.build.lanes:
        return None
    largest_sum = whole.taps * whole.sources * MIDDLE_CODE * 128
    ways = (_cut(whole, size) for size, bits in SUM_BITS.items() if largest_sum < 1 << bits)
    best = min(ways, key=lambda way: way.cost, default=None)
    direct_cost = whole.batch * whole.geometry.output.pixels * whole.taps * whole.sources * _vectors(whole)
    return best if best and best.cost < direct_cost else None


def _vectors(schedule: TileSchedule) -> int:
    return ceil_div(schedule.targets, schedule.build.lanes)


def _cut(whole: TileSchedule, size: int) -> TileSchedule:
    """A worker keeps a box's inputs from one span to the next, so narrow spans cost nothing."""
    tiles = replace(whole, rows=whole.rows.tiled(size), cols=whole.cols.tiled(size))
    tiles = tiles.boxed(min(max(INPUT_BYTES // (tiles.points * tiles.col_pitch), LEAST_TILES), MOST_TILES))
    return tiles.spanning(tiles.boxes * tiles.panels // tiles.wanted_tasks * tiles.panel)
