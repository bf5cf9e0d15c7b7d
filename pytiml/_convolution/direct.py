"""A convolution's passes on the register tile, which reads each patch where it is."""

from functools import partial

from pytiml._base.records import replace
from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder

from . import cuts
from .emitting import ConvOp, DirectOp, emit_adjoint, emit_convolution, emit_gradient
from .schedule import OFFSET, ConvSchedule

FEW_USES = 32  # of each value of dy in a weight gradient: too few to pay for packing it


def apply(builder: OpBuilder, x: Map, weights: Buffer, whole: ConvSchedule) -> Map:
    schedule = cuts.for_convolving(replace(whole, copied=x.derivable))
    phase = builder.build.catalogue.dtype("Phase")
    phases = builder.table(schedule.phase_count, phase, ConvSchedule.phase_table, schedule)
    if schedule.adjoint:
        tap_order = builder.table(schedule.taps, OFFSET, ConvSchedule.tap_order, schedule)
        weights = emit_adjoint(builder, weights, schedule, phases, tap_order)
    op = DirectOp(
        "Convolve",
        weights=weights,
        schedule=schedule,
        reads={"phases": phases, "patch": schedule.patch_table(builder)},
        settings={"phase_count": schedule.phase_count, "heavy_weights": schedule.heavy_weights},
        scratch_bytes=schedule.scratch_bytes,
        overwrites=("residual",) if schedule.blocks == 1 else (),  # otherwise y holds unfinished sums meanwhile
    )
    if schedule.depthwise and not schedule.adjoint:
        from . import expansion  # here, to keep start-up short

        op.absorb = partial(expansion.absorb, builder)
    return emit_convolution(builder, op, x)


def weight_gradient(builder: OpBuilder, x: Map, dy: Map, gradient: Buffer, whole: ConvSchedule) -> None:
    schedule, build = cuts.for_weight_gradient(replace(whole, copied=x.derivable)), builder.build
    rows, span = schedule.block * schedule.taps, min(schedule.span, build.whole_vectors(schedule.targets))
    packs = bool(schedule.targets % build.lanes) or (rows > FEW_USES and schedule.target_channels > build.panel)
    panel_bytes = packs * schedule.capacity * span * build.dtype.itemsize
    op = ConvOp(
        "WeightGradient",
        schedule=schedule,
        reads={"patch": schedule.patch_table(builder)},
        settings={"packs": packs},
        scratch_bytes=schedule.stage_bytes + panel_bytes + (schedule.capacity + 2 * rows) * OFFSET.itemsize,
    )
    emit_gradient(builder, op, x, dy, gradient)
