"""A 1×1 convolution inside the depthwise one that follows it, so that the wide map between them stays in the cache."""

import numpy as np

from pytiml._ir.builder import OpBuilder
from pytiml._ir.program import PER_CHANNEL, Op

from .schedule import OFFSET, ConvSchedule

SPAN = 64  # channels per task
STAGE_BYTES = 192 * 1024


def absorb(builder: OpBuilder, op: Op, schedule: ConvSchedule, producer: Op) -> bool:
    """Turns the depthwise `op` into an `ExpandDepthwise`, if `producer` is a plain 1×1 convolution."""
    if not _is_expansion(producer, schedule):
        return False
    schedule, depth = _with_tall_boxes(schedule), producer.settings["schedule"]["sources"]
    op.kernel, op.boxes = "ExpandDepthwise", schedule.parts
    op.transform_width = 0  # the input transform's operands are the expansion's epilogue now
    op.reads.update(
        {f"x_{stage}": producer.reads.get(stage) for stage in PER_CHANNEL},
        x=producer.reads["x"],
        expansion=producer.reads["weights"],
        expansion_patch=builder.table(depth, OFFSET, np.arange, depth),
        patch=schedule.patch_table(builder),
    )
    op.settings.update(schedule=schedule.struct, x_clamp=producer.settings.get("clamp"), heavy_weights=False)
    op.scratch_bytes = schedule.scratch_bytes + 2 * schedule.input_cells * OFFSET.itemsize
    return True


def _is_expansion(producer: Op, depthwise: ConvSchedule) -> bool:
    if producer.kernel != "Convolve" or "residual" in producer.reads or "clamp_mask" in producer.reads:
        return False
    schedule = producer.settings["schedule"]
    return (
        schedule["groups"] == 1
        and not schedule["depthwise"]
        and schedule["block"] == schedule["sources"]
        and schedule["targets"] == depthwise.targets
        and all(
            axis["reach"] == axis["stride"] == axis["step"] == axis["spread"] == theirs.step == 1
            and axis["origin"] == 0
            and axis["source"] == axis["target"] == theirs.source
            for axis, theirs in ((schedule["rows"], depthwise.rows), (schedule["cols"], depthwise.cols))
        )
    )


def _with_tall_boxes(schedule: ConvSchedule) -> ConvSchedule:
    """The rows that two boxes share are computed twice, so spans are narrow and boxes tall."""
    schedule = schedule.spanning(SPAN).boxed(schedule.rows.positions * schedule.cols.positions)
    while schedule.input_bytes > STAGE_BYTES and schedule.capacity > 1:
        schedule = schedule.boxed(schedule.capacity * 3 // 4)
    return schedule
