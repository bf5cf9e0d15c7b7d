"""A 1×1 convolution inside the depthwise one that follows it, so that the wide map between them stays in the cache."""

import numpy as np

from pytiml._base.records import replace
from pytiml._ir.builder import OpBuilder
from pytiml._ir.program import Op
from pytiml._machine.builds import BFLOAT16

from .emitting import DirectOp
from .schedule import OFFSET, ConvSchedule

SPAN = 64  # channels per task
STAGE_BYTES = 192 * 1024


def absorb(builder: OpBuilder, op: Op, producer: Op) -> bool:
    """Turns the depthwise `op` into an `ExpandDepthwise`, if `producer` is a plain 1×1 convolution."""
    assert isinstance(op, DirectOp) and producer.epilogue
    transform = replace(producer.epilogue, activation=None).as_input_transform()
    activation = producer.epilogue.activation
    if activation and (activation.slopes or producer.epilogue.slope_at):
        return False
    if not (transform and isinstance(producer, DirectOp) and _is_expansion(producer.schedule, op.schedule)):
        return False
    assert producer.x
    pairing, is_narrow = producer.schedule.pairing, producer.x.dtype == BFLOAT16
    if pairing == "CHANNELS" and (producer.schedule.sources % 2 or not is_narrow):  # x is not made of pairs
        return False
    schedule, depth = _with_tall_boxes(op.schedule), producer.schedule.depth_of(producer.schedule.sources)
    if schedule.rows.bands or schedule.cols.bands:  # it would compute mostly cells that no tap reads
        return False
    op.kernel, op.schedule, op.boxes = "ExpandDepthwise", schedule, schedule.parts
    op.x, op.input_transform, op.transform_width = producer.x, transform, 0  # it can take no second transform
    op.reads.update(
        expansion=producer.weights,
        expansion_patch=builder.table(depth, OFFSET, np.arange, depth),
        patch=schedule.patch_table(builder),
    )
    op.settings.update(depth=depth, pairing=pairing, activation=activation, heavy_weights=False)
    widened_bytes = depth * builder.build.dtype.itemsize * (is_narrow and pairing == "UNPAIRED")
    op.scratch_bytes = schedule.scratch_bytes + schedule.input_cells * (2 * OFFSET.itemsize + widened_bytes)
    return True


def _is_expansion(schedule: ConvSchedule, depthwise: ConvSchedule) -> bool:
    return (
        schedule.geometry.groups == schedule.blocks == 1
        and schedule.targets == depthwise.targets
        and all(
            axis.reach == axis.stride == axis.step == axis.spread == theirs.step == 1
            and axis.origin == 0
            and axis.source == axis.target == theirs.source
            for axis, theirs in ((schedule.rows, depthwise.rows), (schedule.cols, depthwise.cols))
        )
    )


def _with_tall_boxes(schedule: ConvSchedule) -> ConvSchedule:
    """The rows that two boxes share are computed twice, so spans are narrow and boxes tall."""
    schedule = schedule.spanning(SPAN).boxed(schedule.rows.positions * schedule.cols.positions)
    while schedule.input_bytes > STAGE_BYTES and schedule.capacity > 1:
        schedule = schedule.boxed(schedule.capacity * 3 // 4)
    return schedule
