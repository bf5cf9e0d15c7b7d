"""A convolution's passes on the register tile, which reads each patch where it is."""

from dataclasses import replace
from functools import partial
from typing import Any

from .._program import Buffer, Map, Op
from .._site import Operands, Site
from . import cuts, expansion
from .sweep import OFFSET, PHASE, Sweep

FEW_USES = 32  # of each value of dy in a weight gradient: too few to pay for packing it


def apply(site: Site, x: Map, weights: Buffer, sweep: Sweep) -> Map:
    sweep = cuts.for_convolving(replace(sweep, copied=x.derivable))
    phases = site.table(sweep.phase_count, PHASE, Sweep.phase_table, sweep)
    if sweep.adjoint:
        weights = adjoint_weights(
            site, weights, sweep, phases, site.table(sweep.geometry.taps, OFFSET, Sweep.tap_order, sweep)
        )
    reads: Operands = {"weights": weights, "phases": phases, "patch": sweep.patch_table(site)}
    y = emit_sweep(site, "Convolve", x, sweep, reads, sweep.scratch_bytes, heavy_weights=sweep.heavy_weights)
    if sweep.geometry.depthwise and not sweep.adjoint:
        site.last_op.absorb = partial(expansion.absorb, site, site.last_op, sweep)
    return y


def weight_gradient(site: Site, x: Map, dy: Map, gradient: Buffer, sweep: Sweep) -> None:
    sweep = cuts.for_weight_gradient(replace(sweep, copied=x.derivable))
    rows, span = sweep.block * sweep.geometry.taps, min(sweep.span, site.build.whole_vectors(sweep.targets))
    packs = bool(sweep.targets % site.build.lanes) or (rows > FEW_USES and sweep.channels[1] > site.build.panel)
    op = emit_gradient(site, "WeightGradient", x, dy, gradient, sweep, packs=packs)
    op.reads["patch"] = sweep.patch_table(site)
    op.scratch_bytes = (
        sweep.stage_bytes
        + packs * sweep.capacity * span * site.build.dtype.itemsize
        + (sweep.capacity + 2 * rows) * OFFSET.itemsize
    )


def adjoint_weights(site: Site, weights: Buffer, sweep: Sweep, phases: Buffer, tap_order: Buffer) -> Buffer:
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
        prologue=sweep.staged,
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
    op.has_prologue = sweep.staged
    if parts > 1:
        site.emit("AddParts", {"parts": target}, {"total": gradient}, count=gradient.count)
    return op
