"""Pools to a given size, and ONNX's Resize."""

import math
from typing import Any, Literal

import numpy as np

from pytiml._base import checks
from pytiml._base.records import record
from pytiml._base.shape import Array, Shape, ceil_div
from pytiml._ir.axis_taps import AxisTaps, Window
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.filter_taps import COORDINATES, ROUNDINGS, Filter, Grid, Rounded
from pytiml._layers.base import Layer, Node
from pytiml._layers.conv import AXIS_NAMES
from pytiml._layers.pool import largest
from pytiml._layers.resize import Resampler, unchanged

OptionalSizes = int | tuple[int | None, ...]  # None leaves an axis alone
POLICIES = ("stretch", "not_larger", "not_smaller")
MAX_ROI = 1000  # times the input, so that places stay far within the range of an index


def _optional_sizes(value: Any) -> Any:
    return checks.one_or_several(checks.size if value is None else checks.optional(checks.size), 1, 2)(value)


@record(frozen=True)
class Shares(Window):
    """Each output cell has an equal share of the input, and its window is the cells which that share touches."""

    @classmethod
    def of(cls, size: int, count: int) -> "Shares":
        return cls(size, count, kernel=ceil_div(size + count - math.gcd(size, count), count))

    def bounds(self) -> tuple[Array, Array]:
        cells = np.arange(self.count)[:, None]
        return cells * self.size // self.count, -(-(cells + 1) * self.size // self.count)

    def sources(self) -> Array:
        first, end = self.bounds()
        cells = first + np.arange(self.most)
        return np.where(cells < end, cells, -1)

    def weights(self) -> Array:
        first, end = self.bounds()
        weights: Array = 1 / (end - first)
        return weights


class _AdaptivePool(Resampler, abstract=True):
    size: OptionalSizes

    _checks = {"size": _optional_sizes}

    def _taps(self, node: Node) -> tuple[Shares, Shares]:
        x, (rows, cols) = node.x, node.x.per_axis("size", self.size)
        return Shares.of(x.rows, rows or x.rows), Shares.of(x.cols, cols or x.cols)

    def _keeps_channels(self, node: Node) -> bool:
        return True

    def _flops(self, node: Node) -> int:
        return max(node.x.size, node.shape.size)


class AdaptiveAvgPool(_AdaptivePool):
    """Takes the means of as many windows as give the output `size`, which need not divide the input's.

    In a list of sizes, None keeps that axis as it is.
    """


class AdaptiveMaxPool(_AdaptivePool):
    """Takes the largest values of as many windows as give the output `size`, which need not divide the input's.

    In a list of sizes, None keeps that axis as it is.
    """

    def _shape(self, node: Node) -> Shape:
        rows, cols = self._taps(node)
        if rows.kernel * cols.kernel > checks.MAX_SIZE:
            raise ValueError(f"a window may have {checks.MAX_SIZE:,} cells at most, got {rows.kernel * cols.kernel:,}")
        return super()._shape(node)

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        return largest(builder, x, self._taps(node))


class GlobalMaxPool(Layer):
    """Takes the largest value of each channel, and gives a map of the shape (C, 1, 1)."""

    def _shape(self, node: Node) -> Shape:
        return AdaptiveMaxPool(1)._shape(node)

    def _keeps_channels(self, node: Node) -> bool:
        return True

    def _flops(self, node: Node) -> int:
        return node.x.size

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        return AdaptiveMaxPool(1)._lower(builder, node, x)


class Resize(Resampler):
    """Resizes as ONNX's operator does, by the factor `scale` or to `size`, for the ways that `Upsample` lacks.

    A None in `size` leaves that axis alone. `roi` has the start of the crop along each axis, and then the ends.

    `mode` is "nearest", "linear" or "cubic". The other arguments are the operator's own attributes, and `scale`, `size`
    and `roi` list the spatial axes only. It finds the nearest cell in single precision, as ONNX Runtime does.
    """

    scale: float | tuple[float, ...] | None = None
    size: OptionalSizes | None = None
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    keep_aspect_ratio_policy: str = "stretch"
    roi: tuple[float, ...] | None = None
    extrapolation_value: float = 0

    _checks = {
        "scale": checks.optional(checks.one_or_several(checks.positive, 1, 2)),
        "size": checks.optional(_optional_sizes),
        "mode": checks.one_of("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": checks.one_of(*COORDINATES),
        "nearest_mode": checks.one_of(*ROUNDINGS),
        "cubic_coeff_a": checks.finite_float32,
        "exclude_outside": checks.flag,
        "antialias": checks.flag,
        "keep_aspect_ratio_policy": checks.one_of(*POLICIES),
        "roi": checks.optional(
            checks.several(checks.number(f"from -{MAX_ROI} to {MAX_ROI}", lambda x: abs(x) <= MAX_ROI), 2, 4)
        ),
        "extrapolation_value": checks.bound,
    }

    def _validate(self) -> None:
        if (self.scale is None) == (self.size is None):
            raise ValueError("give either scale or size")
        if self.antialias and self.mode == "nearest":
            raise ValueError("antialias applies to mode='linear' and mode='cubic' only")
        if self.scale and self.keep_aspect_ratio_policy != "stretch":
            raise ValueError("keep_aspect_ratio_policy applies to size only")
        if (self.roi is None) == (self.coordinate_transformation_mode == "tf_crop_and_resize"):
            raise ValueError("give roi with coordinate_transformation_mode='tf_crop_and_resize', and with no other")

    def _scales(self, x: Shape) -> list[float]:
        """For the rows and the columns."""
        if self.scale is not None:
            return list(x.per_axis("scale", self.scale))
        pairs = zip(x.per_axis("size", self.size, None), (x.rows, x.cols), strict=True)
        ratios = {axis: count / size for axis, (count, size) in enumerate(pairs) if count}
        if ratios and self.keep_aspect_ratio_policy != "stretch":
            shared = (min if self.keep_aspect_ratio_policy == "not_larger" else max)(ratios.values())
            ratios = dict.fromkeys(ratios, shared)
        return [ratios.get(axis, 1) for axis in (0, 1)]

    def _grids(self, x: Shape) -> list[Grid]:
        """For the rows and the columns."""
        scales, roi = self._scales(x), self.roi or (0,) * x.axes + (1,) * x.axes
        if len(roi) != 2 * x.axes:
            raise ValueError(f"roi is {roi}, but the input {x} takes {2 * x.axes} numbers")
        crops = [(0, 1), *zip(roi[: x.axes], roi[x.axes :], strict=True)][-2:]
        grids = []
        for size, scale, crop, cells in zip((x.rows, x.cols), scales, crops, AXIS_NAMES, strict=True):
            count = size * scale + (0.5 if self.scale is None else 0)
            if self.scale is not None and count <= checks.MAX_SIZE:  # a file has its scales in single precision
                count = float(np.float32(size) * np.float32(scale))
            if not 1 <= count < checks.MAX_SIZE + 1:
                raise ValueError(f"a scale of {scale:g} gives {size * scale:g} {cells} from the input {x}")
            grids.append(Grid(size, math.floor(count), scale, self.coordinate_transformation_mode, crop))
        return grids

    def _taps(self, node: Node) -> tuple[AxisTaps, AxisTaps]:
        rows, cols = map(self._along, self._grids(node.x))
        return rows, cols

    def _along(self, grid: Grid) -> AxisTaps:
        if grid.is_idle:
            return unchanged(grid.size)
        if self.mode == "nearest":
            return Rounded(grid.size, grid.length, grid, self.nearest_mode)
        cubic = self.cubic_coeff_a if self.mode == "cubic" else None
        return Filter(grid.size, grid.length, grid, cubic, self.antialias, self.exclude_outside)

    def _keeps_channels(self, node: Node) -> bool:
        return self.mode != "cubic" and 0 <= self.extrapolation_value <= 1

    def _fill(self) -> float | None:
        return self.extrapolation_value if self.roi else None
