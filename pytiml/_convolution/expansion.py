"""A 1×1 convolution inside the depthwise one that follows it, so that the wide map between them stays in the cache."""

import numpy as np

from pytiml._ir.program import PER_CHANNEL, Op
from pytiml._ir.site import Site

from .sweep import OFFSET, Sweep

SPAN = 64  # channels per task
STAGE_BYTES = 192 * 1024


def absorb(site: Site, op: Op, sweep: Sweep, producer: Op) -> bool:
    """Turns the depthwise `op` into an `ExpandDepthwise`, if `producer` is a plain 1×1 convolution."""
    if not _is_expansion(producer, sweep):
        return False
    sweep, depth = _with_tall_boxes(sweep), producer.settings["sweep"]["sources"]
    op.kernel, op.boxes = "ExpandDepthwise", sweep.parts
    op.prologue_width = 0  # the prologue's operands are the expansion's epilogue now
    op.reads.update(
        {f"x_{stage}": producer.reads.get(stage) for stage in PER_CHANNEL},
        x=producer.reads["x"],
        expansion=producer.reads["weights"],
        expansion_patch=site.table(depth, OFFSET, np.arange, depth),
        patch=sweep.patch_table(site),
    )
    op.settings.update(sweep=sweep.struct, x_clamp=producer.settings.get("clamp"), heavy_weights=False)
    op.scratch_bytes = sweep.scratch_bytes + 2 * sweep.input_cells * OFFSET.itemsize
    return True


def _is_expansion(producer: Op, depthwise: Sweep) -> bool:
    if producer.kernel != "Convolve" or "residual" in producer.reads or "gate" in producer.reads:
        return False
    sweep = producer.settings["sweep"]
    return (
        sweep["groups"] == 1
        and not sweep["depthwise"]
        and sweep["block"] == sweep["sources"]
        and sweep["targets"] == depthwise.targets
        and all(
            axis["reach"] == axis["stride"] == axis["step"] == axis["spread"] == theirs.step == 1
            and axis["origin"] == 0
            and axis["source"] == axis["target"] == theirs.source
            for axis, theirs in ((sweep["rows"], depthwise.rows), (sweep["cols"], depthwise.cols))
        )
    )


def _with_tall_boxes(sweep: Sweep) -> Sweep:
    """The rows that two boxes share are computed twice, so spans are narrow and boxes tall."""
    sweep = sweep.spanning(SPAN).boxed(sweep.rows.positions * sweep.cols.positions)
    while sweep.input_bytes > STAGE_BYTES and sweep.capacity > 1:
        sweep = sweep.boxed(sweep.capacity * 3 // 4)
    return sweep
