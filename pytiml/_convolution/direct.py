"""A convolution's passes on the register tile, which reads each patch where it is."""

from functools import partial

from pytiml._base.records import replace
from pytiml._base.shape import ceil_div
from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder

from . import cuts
from .emitting import ConvOp, DirectOp, emit_adjoint, emit_convolution, emit_gradient
from .schedule import OFFSET, ConvSchedule

FEW_USES = 32  # of each value of dy in a weight gradient: too few to pay for packing it
PAIRED_USES = 24  # of each weight in a training pass, which then pays for rounding them


def _multiplies_pairs(whole: ConvSchedule, is_training: bool, is_frugal: bool) -> bool:
    """A prediction's choice must not depend on the batch."""
    images, output = whole.batch if is_training else 1, whole.geometry.output
    pays = not is_training or images * output.pixels >= PAIRED_USES
    # The rounded weights must take no more than the narrow output saves.
    has_room = not is_frugal or whole.geometry.multiplications // output.pixels <= images * output.size
    return whole.build.word == 2 and whole.sources > 1 and pays and has_room


def _paired(builder: OpBuilder, weights: Buffer, schedule: ConvSchedule) -> Buffer:
    def pair(builder: OpBuilder, pairs: Buffer) -> Buffer:
        builder.emit(ConvOp("PairWeights", weights=weights, schedule=schedule, writes={"pairs": pairs}))
        return pairs

    storage = builder.storage
    if storage.keeps_filters and not (storage.frugal or storage.trains(weights)):
        return builder.refreshed((weights, "pairs"), schedule.weight_count, pair)
    return pair(builder, builder.buffer(schedule.weight_count))


def apply(builder: OpBuilder, x: Map, weights: Buffer, whole: ConvSchedule) -> Map:
    if _multiplies_pairs(whole, builder.trace.training, builder.storage.frugal):
        whole = replace(whole, pairing="CHANNELS")
    schedule = cuts.for_convolving(whole.reading(x))
    phase = builder.build.catalogue.dtype("Phase")
    phases = builder.table(schedule.phase_count, phase, ConvSchedule.phase_table, schedule)
    if schedule.adjoint:
        tap_order = builder.table(schedule.taps, OFFSET, ConvSchedule.tap_order, schedule)
        weights = emit_adjoint(builder, weights, schedule, phases, tap_order)
    elif schedule.pairing == "CHANNELS":
        weights = _paired(builder, weights, schedule.spanning(1))
    op = DirectOp(
        "Convolve",
        weights=weights,
        schedule=schedule,
        reads={"phases": phases, "patch": schedule.patch_table(builder)},
        settings={
            "phase_count": schedule.phase_count,
            "heavy_weights": schedule.heavy_weights,
            "sums_at": schedule.sums_at,
        },
        scratch_bytes=schedule.scratch_bytes,
        overwrites=("residual",)
        if schedule.blocks == 1 or builder.build.is_narrow
        else (),  # or y holds sums meanwhile
    )
    if schedule.depthwise and not schedule.adjoint:
        from . import expansion  # here, to keep start-up short

        op.absorb = partial(expansion.absorb, builder)
    return emit_convolution(builder, op, x)


def weight_gradient(builder: OpBuilder, x: Map, dy: Map, gradient: Buffer, whole: ConvSchedule) -> None:
    build = builder.build
    if build.word == 2 and whole.batch > 1 and not whole.depthwise:
        whole = replace(whole, pairing="IMAGES", batch=ceil_div(whole.batch, 2))
    schedule = cuts.for_weight_gradient(whole.reading(x))
    rows, span = schedule.block * schedule.taps, min(schedule.span, build.whole_vectors(schedule.targets))
    packs = bool(schedule.targets % build.lanes) or (rows > FEW_USES and schedule.target_channels > build.panel)
    packs = packs or dy.dtype != build.dtype or schedule.pairing == "IMAGES"
    panel_bytes = packs * schedule.capacity * span * build.dtype.itemsize
    op = ConvOp(
        "WeightGradient",
        schedule=schedule,
        reads={"patch": schedule.patch_table(builder)},
        settings={"packs": packs},
        scratch_bytes=schedule.stage_bytes + panel_bytes + (schedule.capacity + 2 * rows) * OFFSET.itemsize,
    )
    emit_gradient(builder, op, x, dy, gradient)
