"""The operations that the direct and Winograd's algorithm emit alike."""

from typing import Any

from pytiml._ir.program import Buffer, Map, Op
from pytiml._ir.site import Operands, Site

from .sweep import Sweep


def emit_adjoint(site: Site, weights: Buffer, sweep: Sweep, phases: Buffer, tap_order: Buffer) -> Buffer:
    geometry = sweep.geometry
    repacked = site.buffer(
        geometry.packed_groups * site.build.whole_vectors(sweep.targets) * sweep.sources * geometry.taps
    )
    reads: Operands = {"weights": weights, "phases": phases, "tap_order": tap_order}
    old_panel = site.build.panel_for(sweep.sources)
    site.emit(
        "AdjointWeights", reads, {"adjoint": repacked}, sweep=sweep.struct, taps=geometry.taps, old_panel=old_panel
    )
    return repacked


def emit_sweep(
    site: Site, kernel: str, x: Map, sweep: Sweep, reads: Operands, scratch_bytes: int, **settings: Any
) -> Map:
    y = site.compute(
        kernel,
        sweep.geometry.input if sweep.adjoint else sweep.geometry.output,
        {"x": x, **reads},
        prologue_width=sweep.staged * x.shape.channels,
        epilogue=True,
        overwrites=("residual",) if kernel == "Winograd" or sweep.blocks == 1 else (),  # else y holds partial sums
        scratch_bytes=scratch_bytes,
        sweep=sweep.struct,
        **settings,
    )
    site.last_op.boxes = sweep.parts
    return y


def emit_gradient(site: Site, kernel: str, x: Map, dy: Map, gradient: Buffer, sweep: Sweep, **settings: Any) -> Op:
    parts = sweep.gradient_parts
    target = site.buffer(parts * gradient.count) if parts > 1 else gradient
    op = site.emit(
        kernel,
        {"x": x, "dy": dy},
        {"gradient": target},
        sweep=sweep.struct,
        taps=sweep.geometry.taps,
        parts=parts,
        **settings,
    )
    op.prologue_width = sweep.staged * x.shape.channels
    if parts > 1:
        site.emit("AddParts", {"parts": target}, {"total": gradient}, count=gradient.count)
    return op
