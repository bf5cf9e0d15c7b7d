"""A convolution's passes on the register tile, which reads each patch where it is."""

from functools import partial

from pytiml._base.records import replace
from pytiml._ir.builder import OpBuilder, Operands
from pytiml._ir.program import Buffer, Map

from . import cuts, expansion
from .emitting import emit_adjoint, emit_convolution, emit_gradient
from .schedule import OFFSET, PHASE, ConvSchedule

FEW_USES = 32  # of each value of dy in a weight gradient: too few to pay for packing it


def apply(builder: OpBuilder, x: Map, weights: Buffer, schedule: ConvSchedule) -> Map:
    schedule = cuts.for_convolving(replace(schedule, copied=x.derivable))
    phases = builder.table(schedule.phase_count, PHASE, ConvSchedule.phase_table, schedule)
    if schedule.adjoint:
        tap_order = builder.table(schedule.geometry.taps, OFFSET, ConvSchedule.tap_order, schedule)
        weights = emit_adjoint(builder, weights, schedule, phases, tap_order)
    reads: Operands = {"weights": weights, "phases": phases, "patch": schedule.patch_table(builder)}
    y = emit_convolution(
        builder, "Convolve", x, schedule, reads, schedule.scratch_bytes, heavy_weights=schedule.heavy_weights
    )
    if schedule.geometry.depthwise and not schedule.adjoint:
        builder.last_op.absorb = partial(expansion.absorb, builder, builder.last_op, schedule)
    return y


def weight_gradient(builder: OpBuilder, x: Map, dy: Map, gradient: Buffer, schedule: ConvSchedule) -> None:
    schedule = cuts.for_weight_gradient(replace(schedule, copied=x.derivable))
    rows, span = (
        schedule.block * schedule.geometry.taps,
        min(schedule.span, builder.build.whole_vectors(schedule.targets)),
    )
    packs = bool(schedule.targets % builder.build.lanes) or (
        rows > FEW_USES and schedule.channels[1] > builder.build.panel
    )
    op = emit_gradient(builder, "WeightGradient", x, dy, gradient, schedule, packs=packs)
    op.reads["patch"] = schedule.patch_table(builder)
    op.scratch_bytes = (
        schedule.stage_bytes
        + packs * schedule.capacity * span * builder.build.dtype.itemsize
        + (schedule.capacity + 2 * rows) * OFFSET.itemsize
    )
