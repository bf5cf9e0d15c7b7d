"""Chooses the boxes, blocks and spans of a direct convolution, so that a task's data stays in the cache."""

from functools import lru_cache
from typing import TypeVar

from pytiml._base.records import replace
from pytiml._base.shape import ceil_div

from .schedule import ConvSchedule

BLOCK_DEPTH = 512  # (source, tap) pairs per product, so that a panel of weights stays in L2
GRADIENT_DEPTH = 256  # and per piece of a weight gradient
CROWDED_CHANNELS = 128  # from here on, a walk down one channel of a map meets few of the cache's sets
DEPTHWISE_SPAN = 1024  # channels per task, at most
BOX_POSITIONS = 400  # enough uses of each weight to pay for fetching it
LEAST_BOX_POSITIONS = 48
BOX_BYTES = 256 * 1024  # for a box's input, and again for a task's output
STREAMING_BYTES = 512 * 1024  # weights up to this size stay in L2 while whole pixels stream past them
STREAMED_BYTES = 128 * 1024  # for a box's output in that stream, which has the next box behind it
FEW_TASKS = 8  # an odd number below this leaves one of two cores waiting too long

Schedule = TypeVar("Schedule", bound=ConvSchedule)


@lru_cache(256)
def for_convolving(whole: ConvSchedule) -> ConvSchedule:
    """With enough tasks, and otherwise as many panels per task as fit, since they share a box's input."""
    taps, itemsize = whole.taps, whole.build.dtype.itemsize
    if whole.depthwise:  # whole pixels, so that a task reads and writes memory in one stream
        return with_enough_boxes(_fitted(whole.spanning(DEPTHWISE_SPAN)))
    per_step = 2 if whole.pairing == "CHANNELS" else 1
    schedule = whole.blocked(ceil_div(BLOCK_DEPTH * per_step * min(whole.phase_count, 2), taps))
    position_bytes = schedule.phase_count * itemsize  # of one target
    if (
        schedule.sources * taps * schedule.targets * itemsize <= STREAMING_BYTES * per_step
        and not schedule.heavy_weights
    ):
        positions = STREAMED_BYTES // (position_bytes * schedule.targets)
        return with_enough_boxes(_fitted(schedule, max(positions, LEAST_BOX_POSITIONS)))
    schedule = with_enough_boxes(_fitted(schedule.spanning(1)))
    return schedule.spanning(
        min(BOX_BYTES // (position_bytes * schedule.capacity), schedule.tasks // schedule.wanted_tasks * schedule.panel)
    )


@lru_cache(256)
def for_weight_gradient(whole: ConvSchedule) -> ConvSchedule:
    """A piece of the gradient, a box of the input and one of the delta each take up to BOX_BYTES."""
    if whole.depthwise:
        return _fitted(whole.spanning(DEPTHWISE_SPAN))
    taps, values = whole.taps, BOX_BYTES // whole.build.dtype.itemsize
    schedule = whole.blocked(ceil_div(GRADIENT_DEPTH, taps))
    schedule = replace(schedule, copied=schedule.copied or schedule.source_channels >= CROWDED_CHANNELS)
    schedule = _fitted(schedule.spanning(values // (schedule.block * taps)))
    return schedule.boxed(min(schedule.capacity, max(values // schedule.span, 1)))


def _fitted(schedule: ConvSchedule, most: int = BOX_POSITIONS) -> ConvSchedule:
    """With the largest boxes whose input fits the cache."""
    if schedule.staged:
        schedule = replace(schedule, rows=schedule.rows.thinned(), cols=schedule.cols.thinned(), copied=True)
    schedule = schedule.boxed(min(most, BOX_POSITIONS))
    while schedule.input_bytes > BOX_BYTES and schedule.capacity >= 2 * LEAST_BOX_POSITIONS:
        schedule = schedule.boxed(schedule.capacity // 2)
    return schedule


def with_enough_boxes(schedule: Schedule) -> Schedule:
    while schedule.tasks < schedule.wanted_tasks and schedule.capacity >= 2 * LEAST_BOX_POSITIONS:
        schedule = schedule.boxed(ceil_div(schedule.capacity, 2))
    uneven = schedule.tasks % 2 and schedule.tasks < min(schedule.wanted_tasks, FEW_TASKS)
    return (
        schedule.boxed(schedule.capacity * 2 // 3) if uneven and schedule.capacity >= LEAST_BOX_POSITIONS else schedule
    )
