"""The three passes of a convolution, reading its input where it is."""

from .._program import Buffer, Map
from .._site import Site
from .geometry import Geometry
from .sweep import OFFSET, PHASE, Sweep


def convolve(site: Site, x: Map, geometry: Geometry, weight: str, adjoint: bool = False) -> Map:
    """A convolution or its adjoint, with both gradients. Each is the other's input gradient."""
    y = _apply(site, x, geometry, site.param(weight), adjoint)
    site.on_backward(y, x, lambda dy: _apply(site, dy, geometry, site.param(weight), not adjoint))
    if gradient := site.gradient(weight):
        site.on_backward(
            y, None, lambda dy: _weight_gradient(site, *((dy, x) if adjoint else (x, dy)), geometry, gradient)
        )
    return y


def _apply(site: Site, x: Map, geometry: Geometry, weights: Buffer, adjoint: bool) -> Map:
    sweep = Sweep.for_convolving(geometry, adjoint, site.build, site.batch, site.storage.copies)
    phases = site.table(sweep.phase_count, PHASE, Sweep.phase_table, sweep)
    if adjoint:
        repacked = site.buffer(
            geometry.packed_groups * site.build.whole_vectors(sweep.targets) * sweep.sources * geometry.taps
        )
        reads = {
            "weights": weights,
            "phases": phases,
            "tap_order": site.table(geometry.taps, OFFSET, Sweep.tap_order, sweep),
        }
        site.emit("AdjointWeights", {**reads}, {"adjoint": repacked}, sweep=sweep.struct(), taps=geometry.taps)
        weights = repacked
    return site.compute(
        "Convolve",
        geometry.input if adjoint else geometry.output,
        {"x": x, "weights": weights, "phases": phases, "patch": _patch(site, sweep)},
        epilogue=True,
        scratch_bytes=sweep.scratch_bytes,
        sweep=sweep.struct(),
        span=sweep.span,
    )


def _weight_gradient(site: Site, x: Map, dy: Map, geometry: Geometry, gradient: Buffer) -> None:
    sweep, parts = Sweep.for_weight_gradient(geometry, site.build, site.batch, site.storage.copies)
    target = site.buffer(parts * gradient.count) if parts > 1 else gradient
    reads = {"x": x.buffer, "dy": dy.buffer, "patch": _patch(site, sweep)}
    op = site.emit(
        "WeightGradient", {**reads}, {"gradient": target}, sweep=sweep.struct(), taps=geometry.taps, parts=parts
    )
    dy_panel = (
        sweep.capacity * min(site.build.panel, site.build.whole_vectors(sweep.targets)) * site.build.dtype.itemsize
    )
    op.scratch_bytes = sweep.scratch_bytes + sweep.block * geometry.taps * OFFSET.itemsize + dy_panel
    if parts > 1:
        site.emit("AddParts", {"parts": target}, {"total": gradient}, count=gradient.count)


def _patch(site: Site, sweep: Sweep) -> Buffer:
    return site.table(sweep.block * sweep.geometry.taps, OFFSET, Sweep.patch, sweep)
