"""The operations that the direct and Winograd's algorithm emit alike."""

from typing import ClassVar

from pytiml._base.records import field, record, replace
from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.program import PLAIN_STORE, Op

from .schedule import ConvSchedule

FEW_WORKERS = 2  # whom a schedule suits as it is


@record(eq=False)
class ConvOp(Op):
    """An operation whose tasks are those of a schedule."""

    TYPED_ARGUMENTS: ClassVar[tuple[str, ...]] = (*Op.TYPED_ARGUMENTS, "schedule")

    schedule: ConvSchedule = field(kw_only=True)

    def for_workers(self, workers: int) -> Op:
        if workers <= FEW_WORKERS or not self.by_image:
            return self
        from .sharing import shared_among  # here, to keep start-up short

        is_gradient = self.dy is not None
        keeps_boxes = is_gradient or self.partial_sums is not None
        return replace(self, schedule=shared_among(self.schedule, workers, keeps_boxes, is_gradient))


class DirectOp(ConvOp):
    """A convolution by the direct algorithm."""


def emit_adjoint(
    builder: OpBuilder, weights: Buffer, schedule: ConvSchedule, phases: Buffer, tap_order: Buffer
) -> Buffer:
    """Repacks the weights for the adjoint's schedule."""
    build = builder.build
    repacked = builder.buffer(schedule.weight_count)
    op = ConvOp(
        "AdjointWeights",
        weights=weights,
        schedule=schedule,
        reads={"phases": phases, "tap_order": tap_order},
        writes={"adjoint": repacked},
        settings={"phase_count": phases.count, "old_panel": build.panel_for(schedule.sources)},
    )
    builder.emit(op)
    return repacked


def emit_convolution(builder: OpBuilder, op: ConvOp, x: Map) -> Map:
    """Gives `op`, which has its algorithm's own arguments, its input and a new output."""
    schedule = op.schedule
    y = builder.map(schedule.geometry.input if schedule.adjoint else schedule.geometry.output)
    op.x, op.transform_width = x.buffer, schedule.staged * x.shape.channels
    op.y, op.shape, op.epilogue, op.boxes, op.by_image = y.buffer, y.shape, PLAIN_STORE, schedule.parts, True
    builder.emit(op)
    return y


def emit_gradient(builder: OpBuilder, op: ConvOp, x: Map, dy: Map, gradient: Buffer) -> None:
    """The same for a weight gradient. One that is computed in parts takes a second operation to add those."""
    parts = op.schedule.gradient_parts
    target = builder.buffer(parts * gradient.count) if parts > 1 else gradient
    op.x, op.dy, op.transform_width = x.buffer, dy.buffer, op.schedule.staged * x.shape.channels
    op.writes, op.by_image = {"gradient": target}, True
    op.settings.update(part_count=parts, part_size=gradient.count)
    builder.emit(op)
    if parts > 1:
        sizes = {"count": gradient.count, "part_count": parts}
        builder.emit(Op("AddParts", reads={"values": target}, writes={"total": gradient}, settings=sizes))
