"""The three passes of a convolution, each by the algorithm that suits it."""

from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder

from . import direct, winograd
from .geometry import Geometry
from .schedule import ConvSchedule


def convolve(
    builder: OpBuilder, x: Map, geometry: Geometry, weight: str, adjoint: bool = False, algorithm: str = "direct"
) -> Map:
    """A convolution or its adjoint, with both gradients. Each is the other's input gradient."""

    def apply(x: Map, adjoint: bool, algorithm: str) -> Map:
        schedule = ConvSchedule.whole(geometry, adjoint, builder)
        if tiling := winograd.choose(builder, schedule, algorithm):
            return winograd.apply(builder, x, builder.param(weight), tiling)
        return direct.apply(builder, x, builder.param(weight), schedule)

    def add_gradient(x: Map, dy: Map, gradient: Buffer) -> None:
        schedule = ConvSchedule.whole(geometry, False, builder)
        if tiling := winograd.choose(builder, schedule, algorithm, for_gradient=True):
            winograd.weight_gradient(builder, x, dy, gradient, tiling)
        else:
            direct.weight_gradient(builder, x, dy, gradient, schedule)

    # Winograd rounds each place of a tile in its own way.
    y = apply(x, adjoint, "direct" if algorithm == "auto" and builder.keeps_ties else algorithm)
    builder.on_backward(y, x, lambda dy: apply(dy, not adjoint, algorithm))
    if gradient := builder.gradient(weight):
        builder.on_backward(y, None, lambda dy: add_gradient(*((dy, x) if adjoint else (x, dy)), gradient))
    return y
