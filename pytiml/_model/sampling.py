"""Finds the layer for an ONNX Resize, during the import and again at each other size.

That is an Upsample if there is one that weighs the same cells in the same way, since people know it and older
versions can load it. Otherwise it is a Resize.
"""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from pytiml._base.shape import Array, Shape
from pytiml._ir.filter_taps import ROUNDINGS, Grid
from pytiml._layers.extended.resampling import Resize
from pytiml._layers.resize import CUBIC_COEFFICIENTS, Upsample

from .sizing import compact

Arguments = dict[str, Any]

_ROUNDING = 3 * np.finfo(np.float32).eps
LINEAR_STYLES: list[Arguments] = [{"mode": "bilinear", "align_corners": aligned} for aligned in (False, True)]
_RECORDED = {  # what every sizing record holds of a Resize, by the names that it has there
    "mode": "mode",
    "coordinate_transformation_mode": "coordinates",
    "nearest_mode": "rounding",
    "keep_aspect_ratio_policy": "policy",
}


class Axis(NamedTuple):
    size: int
    length: int  # of the output
    scale: float

    def samples(self, **arguments: Any) -> Array | None:
        """Where an Upsample with these arguments samples, or None if it gives another length."""
        if "scale" in arguments and math.floor(self.size * arguments["scale"]) != self.length:
            return None
        taps = Upsample(**arguments)._axis_taps(Shape.of((1, self.size)), 1)
        places: Array = (taps.sources() * taps.weights()).sum(axis=1)
        return places

    def is_sampled_at(self, places: Array, **arguments: Any) -> bool:
        samples = self.samples(**arguments)
        return samples is not None and _agree(samples, places)

    def long_enough(self, scale: float) -> float:
        """The scale, raised if rounding alone would make the output a cell too short."""
        return scale if self.size * scale >= self.length else math.nextafter(self.length / self.size, math.inf)


def _agree(first: Array, second: Array) -> bool:
    """A file holds its scales in single precision, so places agree to that and no further."""
    return np.allclose(first, second, rtol=_ROUNDING, atol=_ROUNDING)


def simplest(scale: np.float32) -> float:
    """The number that was most likely meant: 2/3 picks other cells than 0.6666667 does."""
    fraction = float(Fraction(float(scale)).limit_denominator(1000))
    return fraction if np.float32(fraction) == scale else float(str(scale))


def extent_of(scales: Sequence[Any] = (), sizes: Sequence[Any] = ()) -> Arguments:
    """The argument of a Resize. One of the lists has a value for each axis, or None where the node leaves it out."""
    if scales:
        return {"scale": compact([1 if scale is None else simplest(np.float32(scale)) for scale in scales])}
    return {"size": tuple(sizes) if None in sizes else compact(sizes)}


def record_of(resize: Resize) -> Arguments:
    """Its attributes, for a sizing record."""
    others = ("cubic_coeff_a", "exclude_outside", "roi", "extrapolation_value")
    record = {key: getattr(resize, name) for name, key in _RECORDED.items()} | {"antialias": int(resize.antialias)}
    return record | {name: getattr(resize, name) for name in others if getattr(resize, name) != getattr(Resize, name)}


def recorded(record: Arguments, scales: Sequence[Any] = (), sizes: Sequence[Any] = ()) -> Resize:
    names = {key: name for name, key in _RECORDED.items()}
    return resize_of({names.get(key, key): value for key, value in record.items()}, scales, sizes)


def resize_of(attributes: Arguments, scales: Sequence[Any] = (), sizes: Sequence[Any] = ()) -> Resize:
    """Leaves out the attributes that the operator ignores and the layer refuses."""
    antialias = bool(attributes["antialias"]) and attributes["mode"] != "nearest"
    policy = "stretch" if scales else attributes["keep_aspect_ratio_policy"]
    changes: Arguments = {"antialias": antialias, "keep_aspect_ratio_policy": policy}
    return Resize(**attributes | changes | extent_of(scales, sizes))


def plainest(resize: Resize, x: Shape) -> Resize | Upsample:
    """The Upsample that does the same on the input `x`, or else the Resize itself."""
    grids = resize._grids(x)[2 - x.axes :]
    if resize.roi:
        return resize
    axes = [Axis(grid.size, grid.length, grid.scale) for grid in grids]
    extents: list[Arguments] = [{"size": [axis.length for axis in axes]}]
    if resize.scale:
        extents.insert(0, {"scale": [axis.long_enough(axis.scale) for axis in axes]})
    if resize.mode == "cubic" or (resize.antialias and any(axis.scale < 1 for axis in axes)):
        return _filtering(resize, x, extents) or resize
    places = [np.clip(grid.places(), 0, grid.size - 1) for grid in grids]
    if resize.mode == "nearest":
        places = [ROUNDINGS[resize.nearest_mode](each.round(9)) for each in places]  # 0.9999999999999999 means 1
        # PyTorch's own rule. Runtimes differ on a cell's very edge, so there is no one answer to compare with.
        if _is_floor(resize) and all(_steps_alike(resize, *each) for each in zip(axes, places, strict=True)):
            return Upsample(**_compacted(extents[0]))
    for extent in extents:
        if layer := sampling_at(axes, places, extent, LINEAR_STYLES if resize.mode == "linear" else [{}]):
            return layer
    return (resize.mode == "nearest" and picking(axes, places)) or resize


def is_upsample_at_any_size(resize: Resize, x: Shape) -> bool:
    """Whether the Upsample for this input is also the one for any other, given a constant scale or size."""
    coordinates = resize.coordinate_transformation_mode
    is_centred = "half_pixel" in coordinates and (resize.mode != "nearest" or "round" in resize.nearest_mode)
    if resize.scale:
        return (_is_floor(resize) or is_centred) and not np.any(np.mod(resize.scale, 1))
    sizes = x.visible(*x.per_axis("size", resize.size))
    if None in sizes or resize.keep_aspect_ratio_policy != "stretch" or resize.antialias:
        return False
    return _is_floor(resize) or (resize.mode != "nearest" and is_centred and min(sizes) > 1)


def _is_floor(resize: Resize) -> bool:
    how = (resize.mode, resize.coordinate_transformation_mode, resize.nearest_mode)
    return how == ("nearest", "asymmetric", "floor")


def _filtering(resize: Resize, x: Shape, extents: list[Arguments]) -> Upsample | None:
    """A bicubic or antialiased Upsample, if the filter is PyTorch's and lies at the same places."""
    is_cubic, is_aligned = resize.mode == "cubic", resize.coordinate_transformation_mode == "align_corners"
    if resize.exclude_outside != resize.antialias or (is_aligned and resize.antialias):
        return None
    if is_cubic and resize.cubic_coeff_a != CUBIC_COEFFICIENTS[resize.antialias]:
        return None
    style: Arguments = {"mode": "bicubic" if is_cubic else "bilinear", "align_corners": is_aligned}
    style["antialias"] = resize.antialias
    wanted = resize._grids(x)
    for extent in extents:
        layer = Upsample(**_compacted(extent), **style)
        if all(_lie_alike(grid, _grid_of(layer, x, axis)) for axis, grid in enumerate(wanted)):
            return layer
    return None


def _grid_of(layer: Upsample, x: Shape, axis: int) -> Grid:
    taps = layer._axis_taps(x, axis)
    if taps.most == 1:
        return Grid(taps.size, taps.count, 1)
    scale = x.per_axis("scale", layer.scale)[axis] or taps.count / taps.size
    return Grid(taps.size, taps.count, scale, "align_corners" if layer.align_corners else "half_pixel")


def _lie_alike(first: Grid, second: Grid) -> bool:
    """The scale matters apart from the places, since it sets the width of an antialiasing filter."""
    is_as_wide = first.coordinates == "align_corners" or math.isclose(first.scale, second.scale, rel_tol=_ROUNDING)
    return first.length == second.length and is_as_wide and _agree(first.places(), second.places())


def sampling_at(axes: list[Axis], places: list[Array], extent: Arguments, styles: list[Arguments]) -> Upsample | None:
    """An Upsample to the `extent`, in the first of the `styles` that samples at just these places."""
    per_axis = [{name: values[i] for name, values in extent.items()} for i in range(len(axes))]
    for style in styles:
        if all(axis.is_sampled_at(at, **own, **style) for axis, at, own in zip(axes, places, per_axis, strict=True)):
            return Upsample(**_compacted(extent), **style)
    return None


def _steps_alike(resize: Resize, axis: Axis, cells: Array) -> bool:
    """Upsample copies an axis that keeps its length, where Resize still steps by the scale."""
    if axis.length == axis.size:
        return np.array_equal(cells, np.arange(axis.size))
    return bool(resize.scale) or axis.scale == axis.length / axis.size


def _compacted(extent: Arguments) -> Arguments:
    return {name: compact(values) for name, values in extent.items()}


def picking(axes: list[Axis], cells: list[Array]) -> Upsample | None:
    """A nearest Upsample that picks just these cells along each axis, if there is one."""
    scales = [next(_scales_that_pick(axis, picked), None) for axis, picked in zip(axes, cells, strict=True)]
    return None if None in scales else Upsample(compact(scales))


def _scales_that_pick(axis: Axis, cells: Array) -> Iterator[float]:
    places = np.arange(axis.length)
    least = max(axis.length / axis.size, (places / (cells + 1)).max())
    most = min((axis.length + 1) / axis.size, np.min(places[cells > 0] / cells[cells > 0], initial=math.inf))
    for scale in (axis.length / axis.size, least, most, (least + most) / 2):
        if axis.is_sampled_at(cells, scale=axis.long_enough(float(scale))):
            yield axis.long_enough(float(scale))
