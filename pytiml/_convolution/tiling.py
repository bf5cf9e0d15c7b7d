"""How a Winograd convolution is cut into blocks, and whether that beats the direct one. See winograd.pxi.

Costs are in multiply-adds of vectors. They were fitted to timings on one processor, and only their order matters.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import product
from typing import Literal

from pytiml._base.records import record, replace
from pytiml._base.shape import ALIGNMENT, ceil_div

from .cuts import for_convolving
from .geometry import Geometry
from .schedule import ConvSchedule

TILE_SIZES = {3: (4, 2), 5: (4,)}  # outputs along a tile's side, by the kernel's size
BOX_TILES = (32, 16, 8)
SPANS = (64, 128)
CACHED_BYTES = 640 * 1024  # transformed weights up to this size stay in L2
NEAR_BYTES = 1200 * 1024  # and up to this, a network's other layers seldom push them out of the last level
FRUGAL_SHARE = 0.5

DIRECT_COSTS = (2.0, 1.4, 1.2)  # per multiply-add, in a tile that is one vector wide, two, or wider
PAIRED_COST = 0.62  # of that, where the tile multiplies pairs of bfloat16
PRODUCT_COST = 1.35
TRANSFORM_COST = 18  # per vector of patches or tiles
FILTER_COST = 22  # per vector of filters that is transformed
CACHED_COST = 2  # per vector of filters that a box takes from L2
REFETCH_COST = 10  # or that has left it since the last box
MEMORY_COST = 15  # per vector of weights that comes from memory or goes there
CORES = {2: 0.8, 4: 0.15, 16: 0.05}  # how much each machine counts, since a plan may not depend on the threads

# Who transforms the weights: each task for itself, an operation in every pass, or one whenever they change.
# The filters of a "gradient" are its result.
Filters = Literal["task", "pass", "change", "gradient"]


@record(frozen=True)
class Tiling:
    schedule: ConvSchedule  # whose positions are tiles
    filters: Filters

    @property
    def transformed(self) -> bool:
        return self.filters in ("pass", "change")

    @property
    def points(self) -> int:
        return self.schedule.rows.reach**2

    @property
    def pairs(self) -> bool:
        return _multiplies_pairs(self.schedule, self.filters)

    @cached_property
    def pitches(self) -> dict[str, int]:
        """An odd number of cache lines from one point to the next spreads them over the cache's sets."""
        schedule, build = self.schedule, self.schedule.build
        width, rounding = schedule.panel, build.kernels.DENSE_ROWS
        depth = schedule.block >> self.pairs
        tiles, sources = (ceil_div(rows, rounding) * rounding for rows in (schedule.capacity, depth))
        sizes = {"patches": tiles * build.kernels.DENSE_BLOCK, "filters": sources * width, "tiles": tiles * width}
        line = ALIGNMENT // build.dtype.itemsize
        return {name: (ceil_div(size, line) | 1) * line for name, size in sizes.items()}

    @cached_property
    def starts(self) -> dict[str, int]:
        """Of the three blocks in scratch. The patches come last."""
        schedule = self.schedule
        _, filters, tiles = (self.points * pitch for pitch in self.pitches.values())
        panels = schedule.span // schedule.panel
        filters *= panels if self.filters == "gradient" else not self.transformed
        if self.filters != "gradient" and schedule.blocks == panels == 1:
            tiles = self.pitches["patches"]  # each point's product takes the place of the patches before it
        elif self.filters != "gradient" and schedule.blocks > 1:
            tiles *= panels
        first = schedule.stage_bytes // schedule.build.dtype.itemsize + filters
        return {"filters_at": first - filters, "tiles_at": first, "patches_at": first + tiles}

    @property
    def scratch_bytes(self) -> int:
        end = self.starts["patches_at"] + self.points * self.pitches["patches"]
        return end * self.schedule.build.dtype.itemsize

    @property
    def filter_count(self) -> int:
        """Of all the transformed weights."""
        schedule = self.schedule
        return schedule.geometry.groups * schedule.panels * schedule.blocks * self.points * self.pitches["filters"]

    @property
    def nbytes(self) -> int:
        """With one worker."""
        return self.scratch_bytes + self.transformed * self.filter_count * self.schedule.build.dtype.itemsize

    @property
    def blocks(self) -> dict[str, int]:
        """The C struct of that name."""
        sides = {"points": self.schedule.rows.reach, "taps": self.schedule.geometry.rows.kernel}
        return sides | {"pairs": self.pairs} | self.pitches | self.starts

    @cached_property
    def cost(self) -> float:
        schedule, build, groups = self.schedule, self.schedule.build, self.schedule.geometry.groups
        tiles = schedule.batch * schedule.rows.positions * schedule.cols.positions
        source_vecs, target_vecs = (ceil_div(count, build.lanes) for count in (schedule.sources, schedule.targets))
        filters = groups * self.points * (schedule.sources >> self.pairs) * target_vecs
        least_rows = build.kernels.DENSE_ROWS // ceil_div(schedule.panel, build.lanes)  # that the tile computes
        products = max(tiles, schedule.boxes * least_rows) * filters * PRODUCT_COST
        patches = self.points * tiles * source_vecs * schedule.spans
        outputs = self.points * tiles * target_vecs * groups
        if self.filters == "gradient":
            transforms = (patches + outputs * schedule.blocks) * TRANSFORM_COST
            return (
                products
                + transforms
                + filters * (schedule.boxes * REFETCH_COST / 2 + schedule.gradient_parts * FILTER_COST)
            )
        nbytes, making = filters * build.lanes * build.dtype.itemsize, FILTER_COST << self.pairs
        refetching = schedule.boxes * (CACHED_COST if nbytes <= CACHED_BYTES else REFETCH_COST)
        per_filter = {
            "task": schedule.boxes * making,
            "pass": refetching + making + MEMORY_COST,
            "change": refetching + MEMORY_COST * (nbytes > NEAR_BYTES),
        }[self.filters]
        return (products + (patches + outputs) * TRANSFORM_COST + filters * per_filter) * _waiting(schedule)


def applies(geometry: Geometry) -> bool:
    rows, cols = geometry.rows, geometry.cols
    plain = rows.stride == cols.stride == rows.dilation == cols.dilation == 1
    return plain and rows.kernel == cols.kernel and rows.kernel in TILE_SIZES and not geometry.depthwise


@lru_cache(256)
def cheapest(schedule: ConvSchedule, choices: tuple[Filters, ...], forced: bool) -> Tiling | None:
    """None if the direct convolution costs less."""
    return _best(_tilings(schedule, choices), schedule, forced)


@lru_cache(256)
def cheapest_for_inference(schedule: ConvSchedule, choices: tuple[Filters, ...], forced: bool) -> Tiling | None:
    """Whatever decides the rounding is chosen for one image, so that only a tight budget changes a prediction."""
    if single := cheapest(replace(schedule, batch=1, copies=1), ("task", "change"), forced):
        tiled = replace(single.schedule, batch=schedule.batch, copies=schedule.copies)
        return min((each for filters in choices for each in _cuts(tiled, filters)), key=lambda tiling: tiling.cost)
    return None


@lru_cache(256)
def cheapest_in_little_memory(schedule: ConvSchedule, choices: tuple[Filters, ...], forced: bool) -> Tiling | None:
    """Of those whose blocks are small beside the layer's own maps."""
    maps = (
        schedule.batch * (schedule.geometry.input.size + schedule.geometry.output.size) * schedule.build.dtype.itemsize
    )
    tilings = list(_tilings(schedule, choices))
    small = [tiling for tiling in tilings if tiling.nbytes <= FRUGAL_SHARE * maps]
    return (
        _best(small or [min(tilings, key=lambda tiling: tiling.nbytes)], schedule, forced) if small or forced else None
    )


def _best(tilings: Iterable[Tiling], whole: ConvSchedule, forced: bool) -> Tiling | None:
    best = min(tilings, key=lambda tiling: tiling.cost)
    return best if forced or best.cost < _direct_cost(whole, best.filters == "gradient") else None


def _tilings(whole: ConvSchedule, choices: tuple[Filters, ...]) -> Iterator[Tiling]:
    block = whole.build.kernels.DENSE_BLOCK
    for size, filters in product(TILE_SIZES[whole.geometry.rows.kernel], choices):
        tiled = replace(whole, rows=whole.rows.tiled(size), cols=whole.cols.tiled(size), copied=True)
        most = (block // 2 if filters == "task" else block) << _multiplies_pairs(tiled, filters)
        yield from _cuts(tiled.blocked(most), filters)


def _multiplies_pairs(tiled: ConvSchedule, filters: Filters) -> bool:
    return tiled.build.word == 2 and tiled.rows.reach == 4 and tiled.sources % 2 == 0 and filters != "gradient"


def _cuts(tiled: ConvSchedule, filters: Filters) -> Iterator[Tiling]:
    for span in SPANS[:1] if filters == "gradient" or tiled.targets <= SPANS[0] else SPANS:
        spanned = tiled.spanning(span)
        yield from (Tiling(spanned.boxed(tiles), filters) for tiles in BOX_TILES)


def _direct_cost(schedule: ConvSchedule, for_gradient: bool) -> float:
    vecs = ceil_div(schedule.targets, schedule.build.lanes)
    weights = schedule.geometry.groups * schedule.taps * schedule.sources * vecs
    cost = schedule.batch * schedule.rows.positions * schedule.cols.positions * weights * DIRECT_COSTS[min(vecs, 3) - 1]
    if schedule.build.word == 2 and (schedule.batch > 1 or not for_gradient):
        cost *= PAIRED_COST
    return cost if for_gradient else cost * _waiting(for_convolving(schedule))


def _waiting(schedule: ConvSchedule) -> float:
    """By how much a pass is drawn out because its tasks do not divide among the cores."""
    tasks, useful = schedule.tasks * schedule.copies, schedule.wanted_tasks * schedule.copies
    machines = ((min(cores, useful), weight) for cores, weight in CORES.items())
    return sum(weight * ceil_div(tasks, cores) * cores / tasks for cores, weight in machines)
