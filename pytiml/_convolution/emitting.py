"""The operations that the direct and Winograd's algorithm emit alike."""

from typing import Any

from pytiml._ir.builder import OpBuilder, Operands
from pytiml._ir.program import Buffer, Map, Op

from .schedule import ConvSchedule


def emit_adjoint(
    builder: OpBuilder, weights: Buffer, schedule: ConvSchedule, phases: Buffer, tap_order: Buffer
) -> Buffer:
    geometry = schedule.geometry
    repacked = builder.buffer(
        geometry.packed_groups * builder.build.whole_vectors(schedule.targets) * schedule.sources * geometry.taps
    )
    reads: Operands = {"weights": weights, "phases": phases, "tap_order": tap_order}
    old_panel = builder.build.panel_for(schedule.sources)
    builder.emit(
        "AdjointWeights",
        reads,
        {"adjoint": repacked},
        schedule=schedule.struct,
        taps=geometry.taps,
        old_panel=old_panel,
    )
    return repacked


def emit_convolution(
    builder: OpBuilder,
    kernel: str,
    x: Map,
    schedule: ConvSchedule,
    reads: Operands,
    scratch_bytes: int,
    **settings: Any,
) -> Map:
    y = builder.compute(
        kernel,
        schedule.geometry.input if schedule.adjoint else schedule.geometry.output,
        {"x": x, **reads},
        transform_width=schedule.staged * x.shape.channels,
        epilogue=True,
        overwrites=("residual",) if kernel == "Winograd" or schedule.blocks == 1 else (),  # else y holds partial sums
        scratch_bytes=scratch_bytes,
        schedule=schedule.struct,
        **settings,
    )
    builder.last_op.boxes = schedule.parts
    return y


def emit_gradient(
    builder: OpBuilder, kernel: str, x: Map, dy: Map, gradient: Buffer, schedule: ConvSchedule, **settings: Any
) -> Op:
    parts = schedule.gradient_parts
    target = builder.buffer(parts * gradient.count) if parts > 1 else gradient
    op = builder.emit(
        kernel,
        {"x": x, "dy": dy},
        {"gradient": target},
        schedule=schedule.struct,
        taps=schedule.geometry.taps,
        parts=parts,
        **settings,
    )
    op.transform_width = schedule.staged * x.shape.channels
    if parts > 1:
        builder.emit("AddParts", {"parts": target}, {"total": gradient}, count=gradient.count)
    return op
