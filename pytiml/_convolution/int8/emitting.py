"""Emits a convolution or its adjoint."""

from pytiml._convolution.geometry import Geometry
from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.int8.builder import Int8Builder
from pytiml._ir.int8.operations import Int8Op
from pytiml._ir.program import Op

from .schedule import Int8Schedule, direct
from .winograd import MIDDLE_CODE, TileSchedule, tiled


def convolve(builder: Int8Builder, x: Map, geometry: Geometry, adjoint: bool, bias: Buffer | None) -> Map:
    """Of a map of codes."""

    def start_sums(builder: OpBuilder, starts: Buffer) -> None:
        assert x.grid
        own = {"zero_point": x.grid.zero_point - (MIDDLE_CODE if tiles else 0)}
        builder.emit(Op("StartSums", weights=weights, reads=tables, writes={"starts": starts}, settings=settings | own))

    build = builder.int8_build
    schedule = direct(Int8Schedule.whole(geometry, adjoint, builder, build))
    tiles = tiled(TileSchedule.whole(geometry, adjoint, builder, build))
    weights, dtype = builder.param("weight"), build.catalogue.dtype
    most_runs = schedule.filter_words // (1 if schedule.depthwise else schedule.run_words)
    tables: dict[str, Buffer | None] = {
        "phases": builder.table(schedule.phase_count, dtype("Phase"), Int8Schedule.phase_table, schedule),
        "runs": builder.table(most_runs, dtype("Run"), Int8Schedule.run_table, schedule),
    }
    settings = {
        "schedule": schedule,
        "phase_count": schedule.phase_count,
        "run_words": 1 if schedule.depthwise else schedule.run_words,
        "filter_words": schedule.filter_words,
    }
    count = schedule.phase_count * schedule.groups * build.whole_vectors(schedule.targets)
    starts = builder.refreshed((builder.name, "starts", bool(tiles)), count, start_sums, "i4")
    op = Int8Op(
        "Int8Winograd" if tiles else "Int8Convolve",
        x.buffer,
        weights=weights,
        reads=tables | {"starts": starts, "weight_scale": builder.param("weight_scale"), "bias": bias},
        settings=settings | {"schedule": tiles or schedule, "heavy_weights": schedule.heavy_weights},
        scratch_bytes=(tiles or schedule).scratch_bytes,
        overwrites=("residual",),
    )
    return builder.result(op, geometry.input if adjoint else geometry.output)
