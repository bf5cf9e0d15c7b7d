"""A convolution's passes by Winograd's algorithm, which needs fewer multiplications."""

from functools import partial
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder

from .emitting import ConvOp, emit_adjoint, emit_convolution, emit_gradient
from .geometry import Geometry
from .schedule import OFFSET, ConvSchedule
from .tiling import Filters, Tiling, applies, cheapest, cheapest_for_inference, cheapest_in_little_memory


def check(geometry: Geometry) -> None:
    if not applies(geometry):
        raise ValueError(
            "algorithm='winograd' takes a 3×3 or 5×5 kernel with no stride or dilation, and no depthwise convolution"
        )


def choose(builder: OpBuilder, schedule: ConvSchedule, algorithm: str, for_gradient: bool = False) -> Tiling | None:
    """None stands for the direct algorithm. The precise build keeps to that unless it is told otherwise."""
    automatic = algorithm == "auto" and builder.build.dtype == np.float32 and applies(schedule.geometry)
    if algorithm != "winograd" and not automatic:
        return None
    # Kept filters would be stale after every step of training, and would add up over the layers. An adjoint's
    # are made by way of the pool, which `refresh` may not touch: a pass's targets are waiting there.
    storage = builder.storage
    keeps = storage.keeps_filters and not (storage.gradients.count or storage.frugal or schedule.adjoint)
    kept: Filters = "change" if keeps else "pass"
    search = cheapest if builder.trace.training else cheapest_for_inference
    if storage.frugal:
        search = cheapest_in_little_memory
    return search(schedule, ("gradient",) if for_gradient else ("task", kept), not automatic)


def apply(builder: OpBuilder, x: Map, weights: Buffer, tiling: Tiling) -> Map:
    schedule = tiling.schedule
    if tiling.filters == "change":
        filters = builder.refreshed((weights, tiling), tiling.filter_count, partial(_transform, weights, tiling))
    elif tiling.filters == "pass":
        _transform(weights, tiling, builder, filters := builder.buffer(tiling.filter_count))
    else:
        filters = _oriented(builder, weights, schedule)
    op = ConvOp(
        "Winograd",
        weights=filters,
        schedule=schedule,
        settings={"blocks": tiling.blocks, "transformed": tiling.transformed},
        scratch_bytes=tiling.scratch_bytes,
        overwrites=("residual",),
    )
    return emit_convolution(builder, op, x)


def weight_gradient(builder: OpBuilder, x: Map, dy: Map, gradient: Buffer, tiling: Tiling) -> None:
    settings = {"blocks": tiling.blocks}
    op = ConvOp("WinogradGradient", schedule=tiling.schedule, settings=settings, scratch_bytes=tiling.scratch_bytes)
    emit_gradient(builder, op, x, dy, gradient)


def _transform(weights: Buffer, tiling: Tiling, builder: OpBuilder, filters: Buffer) -> None:
    op = ConvOp(
        "WinogradWeights",
        weights=_oriented(builder, weights, tiling.schedule),
        schedule=tiling.schedule,
        writes={"filters": filters},
        settings={"blocks": tiling.blocks},
    )
    builder.emit(op)


def _oriented(builder: OpBuilder, weights: Buffer, schedule: ConvSchedule) -> Buffer:
    """The adjoint is a convolution with the channels' roles swapped and the taps reversed."""
    if not schedule.adjoint:
        return weights
    taps, phase = schedule.taps, builder.build.catalogue.dtype("Phase")
    phases = builder.table(1, phase, _one_phase, taps, phase)
    return emit_adjoint(builder, weights, schedule, phases, builder.table(taps, OFFSET, np.arange, taps - 1, -1, -1))


def _one_phase(taps: int, phase: np.dtype[Any]) -> Array:
    return np.array([(0, 0, 0, taps)], phase)
