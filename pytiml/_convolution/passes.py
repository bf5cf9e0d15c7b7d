"""The three passes of a convolution, each by the algorithm that suits it."""

from pytiml._ir.program import Buffer, Map
from pytiml._ir.site import Site

from . import direct, winograd
from .geometry import Geometry
from .sweep import Sweep


def convolve(
    site: Site, x: Map, geometry: Geometry, weight: str, adjoint: bool = False, algorithm: str = "direct"
) -> Map:
    """A convolution or its adjoint, with both gradients. Each is the other's input gradient."""

    def apply(x: Map, adjoint: bool, algorithm: str) -> Map:
        sweep = Sweep.whole(geometry, adjoint, site)
        if tiling := winograd.choose(site, sweep, algorithm):
            return winograd.apply(site, x, site.param(weight), tiling)
        return direct.apply(site, x, site.param(weight), sweep)

    def add_gradient(x: Map, dy: Map, gradient: Buffer) -> None:
        sweep = Sweep.whole(geometry, False, site)
        if tiling := winograd.choose(site, sweep, algorithm, for_gradient=True):
            winograd.weight_gradient(site, x, dy, gradient, tiling)
        else:
            direct.weight_gradient(site, x, dy, gradient, sweep)

    # Winograd rounds each place of a tile in its own way.
    y = apply(x, adjoint, "direct" if algorithm == "auto" and site.keeps_ties else algorithm)
    site.on_backward(y, x, lambda dy: apply(dy, not adjoint, algorithm))
    if gradient := site.gradient(weight):
        site.on_backward(y, None, lambda dy: add_gradient(*((dy, x) if adjoint else (x, dy)), gradient))
    return y
