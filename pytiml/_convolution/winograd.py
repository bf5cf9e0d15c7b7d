"""A convolution's passes by Winograd's algorithm, which needs fewer multiplications."""

from functools import partial

import numpy as np

from pytiml._base.shape import Array
from pytiml._ir.program import Buffer, Map
from pytiml._ir.site import Operands, Site

from .emitting import emit_adjoint, emit_gradient, emit_sweep
from .geometry import Geometry
from .sweep import OFFSET, PHASE, Sweep
from .tiling import Filters, Tiling, applies, cheapest, cheapest_for_inference, cheapest_in_little_memory


def check(geometry: Geometry) -> None:
    if not applies(geometry):
        raise ValueError(
            "algorithm='winograd' takes a 3×3 or 5×5 kernel with no stride or dilation, and no depthwise convolution"
        )


def choose(site: Site, sweep: Sweep, algorithm: str, for_gradient: bool = False) -> Tiling | None:
    """None stands for the direct algorithm. The precise build keeps to that unless it is told otherwise."""
    automatic = algorithm == "auto" and site.build.dtype == np.float32 and applies(sweep.geometry)
    if algorithm != "winograd" and not automatic:
        return None
    # Kept filters would be stale after every step of training, and would add up over the layers. An adjoint's
    # are made by way of the pool, which `refresh` may not touch: a pass's targets are waiting there.
    keeps = not (site.storage.gradients.count or site.storage.frugal or sweep.adjoint)
    kept: Filters = "change" if keeps else "pass"
    search = cheapest if site.trace.training else cheapest_for_inference
    if site.storage.frugal:
        search = cheapest_in_little_memory
    return search(sweep, ("gradient",) if for_gradient else ("task", kept), not automatic)


def apply(site: Site, x: Map, weights: Buffer, tiling: Tiling) -> Map:
    sweep = tiling.sweep
    if tiling.filters == "change":
        filters = site.refreshed((weights, tiling), tiling.filter_count, partial(_transform, weights, tiling))
    elif tiling.filters == "pass":
        _transform(weights, tiling, site, filters := site.buffer(tiling.filter_count))
    else:
        filters = _oriented(site, weights, sweep)
    settings = {"blocks": tiling.struct, "transformed": tiling.transformed}
    return emit_sweep(site, "Winograd", x, sweep, {"weights": filters}, tiling.scratch_bytes, **settings)


def weight_gradient(site: Site, x: Map, dy: Map, gradient: Buffer, tiling: Tiling) -> None:
    op = emit_gradient(site, "WinogradGradient", x, dy, gradient, tiling.sweep, blocks=tiling.struct)
    op.scratch_bytes = tiling.scratch_bytes


def _transform(weights: Buffer, tiling: Tiling, site: Site, filters: Buffer) -> None:
    reads: Operands = {"weights": _oriented(site, weights, tiling.sweep)}
    site.emit("WinogradWeights", reads, {"filters": filters}, sweep=tiling.sweep.struct, blocks=tiling.struct)


def _oriented(site: Site, weights: Buffer, sweep: Sweep) -> Buffer:
    """The adjoint is a convolution with the channels' roles swapped and the taps reversed."""
    if not sweep.adjoint:
        return weights
    taps = sweep.geometry.taps
    phases, order = site.table(1, PHASE, _one_phase, taps), site.table(taps, OFFSET, np.arange, taps - 1, -1, -1)
    return emit_adjoint(site, weights, sweep, phases, order)


def _one_phase(taps: int) -> Array:
    return np.array([(0, 0, 0, taps)], PHASE)
