"""A convolution's passes on the register tile, which reads each patch where it is."""

from functools import partial

from pytiml._base.records import replace
from pytiml._ir.program import Buffer, Map
from pytiml._ir.site import Operands, Site

from . import cuts, expansion
from .emitting import emit_adjoint, emit_gradient, emit_sweep
from .sweep import OFFSET, PHASE, Sweep

FEW_USES = 32  # of each value of dy in a weight gradient: too few to pay for packing it


def apply(site: Site, x: Map, weights: Buffer, sweep: Sweep) -> Map:
    sweep = cuts.for_convolving(replace(sweep, copied=x.derivable))
    phases = site.table(sweep.phase_count, PHASE, Sweep.phase_table, sweep)
    if sweep.adjoint:
        tap_order = site.table(sweep.geometry.taps, OFFSET, Sweep.tap_order, sweep)
        weights = emit_adjoint(site, weights, sweep, phases, tap_order)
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
