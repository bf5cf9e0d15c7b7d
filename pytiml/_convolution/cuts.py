"""Chooses the boxes, blocks and spans of a direct convolution, so that a task's data stays in the cache."""

from functools import lru_cache

from pytiml._base.records import replace
from pytiml._base.shape import ceil_div

from .sweep import Sweep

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


@lru_cache(256)
def for_convolving(whole: Sweep) -> Sweep:
    """With enough tasks, and otherwise as many panels per task as fit, since they share a box's input."""
    taps, itemsize = whole.geometry.taps, whole.build.dtype.itemsize
    if whole.geometry.depthwise:  # whole pixels, so that a task reads and writes memory in one stream
        return _with_enough_boxes(_fitted(whole.spanning(DEPTHWISE_SPAN)))
    sweep = whole.blocked(ceil_div(BLOCK_DEPTH * min(whole.phase_count, 2), taps))
    position_bytes = sweep.phase_count * itemsize  # of one target
    if sweep.sources * taps * sweep.targets * itemsize <= STREAMING_BYTES and not sweep.heavy_weights:
        positions = STREAMED_BYTES // (position_bytes * sweep.targets)
        return _with_enough_boxes(_fitted(sweep, max(positions, LEAST_BOX_POSITIONS)))
    sweep = _with_enough_boxes(_fitted(sweep.spanning(1)))
    return sweep.spanning(
        min(BOX_BYTES // (position_bytes * sweep.capacity), sweep.tasks // sweep.wanted_tasks * sweep.panel)
    )


@lru_cache(256)
def for_weight_gradient(whole: Sweep) -> Sweep:
    """A piece of the gradient, a box of the input and one of the delta each take up to BOX_BYTES."""
    if whole.geometry.depthwise:
        return _fitted(whole.spanning(DEPTHWISE_SPAN))
    taps, values = whole.geometry.taps, BOX_BYTES // whole.build.dtype.itemsize
    sweep = whole.blocked(ceil_div(GRADIENT_DEPTH, taps))
    sweep = replace(sweep, copied=sweep.copied or sweep.channels[0] >= CROWDED_CHANNELS)
    sweep = _fitted(sweep.spanning(values // (sweep.block * taps)))
    return sweep.boxed(min(sweep.capacity, max(values // sweep.span, 1)))


def _fitted(sweep: Sweep, most: int = BOX_POSITIONS) -> Sweep:
    """With the largest boxes whose input fits the cache."""
    if sweep.staged:
        sweep = replace(sweep, rows=sweep.rows.thinned(), cols=sweep.cols.thinned(), copied=True)
    sweep = sweep.boxed(min(most, BOX_POSITIONS))
    while sweep.input_bytes > BOX_BYTES and sweep.capacity >= 2 * LEAST_BOX_POSITIONS:
        sweep = sweep.boxed(sweep.capacity // 2)
    return sweep


def _with_enough_boxes(sweep: Sweep) -> Sweep:
    while sweep.tasks < sweep.wanted_tasks and sweep.capacity >= 2 * LEAST_BOX_POSITIONS:
        sweep = sweep.boxed(ceil_div(sweep.capacity, 2))
    uneven = sweep.tasks % 2 and sweep.tasks < min(sweep.wanted_tasks, FEW_TASKS)
    return sweep.boxed(sweep.capacity * 2 // 3) if uneven and sweep.capacity >= LEAST_BOX_POSITIONS else sweep
