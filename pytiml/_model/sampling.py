"""Finds the Upsample for an ONNX Resize, during the import and again at each other size.

Resize has many ways to place its samples. They are worked out as ONNX defines them, and an Upsample
is accepted if it places its own in just the same way.
"""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from pytiml._base import checks
from pytiml._base.shape import Array, Shape
from pytiml._layers.resize import Upsample

from .sizing import compact

Arguments = dict[str, Any]

_ROUNDING = 3 * np.finfo(np.float32).eps
LINEAR_STYLES: list[Arguments] = [{"mode": "bilinear", "align_corners": aligned} for aligned in (False, True)]
COORDINATES = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric")
ROUNDINGS: dict[str, Any] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


class Axis(NamedTuple):
    size: int
    length: int  # of the output
    scale: float
    by_scale: bool = False  # the node gives the scale, and not the length

    def places(self, coordinates: str) -> Array:
        """Where in the input each output cell lies."""
        cells = np.arange(checks.checked("an output size", self.length, checks.size))
        if coordinates == "align_corners" or (coordinates == "pytorch_half_pixel" and self.length == 1):
            return cells * (self.size - 1) / max(self.length - 1, 1)
        if coordinates == "asymmetric":
            return cells / self.scale
        shift = (self.size - self.length / self.scale) / 2 if coordinates == "half_pixel_symmetric" else 0
        return shift + (cells + 0.5) / self.scale - 0.5

    def samples(self, **arguments: Any) -> Array | None:
        """Where an Upsample with these arguments samples, or None if it gives another length."""
        if "scale" in arguments and math.floor(self.size * arguments["scale"]) != self.length:
            return None
        taps = Upsample(**arguments)._axis_taps(Shape.of((1, self.size)), 1)
        places: Array = (taps.sources() * taps.weights()).sum(axis=1)
        return places

    def is_sampled_at(self, places: Array, **arguments: Any) -> bool:
        samples = self.samples(**arguments)
        # A file holds its scales in single precision, so places agree to that and no further.
        return samples is not None and np.allclose(samples, places, rtol=_ROUNDING, atol=_ROUNDING)

    def long_enough(self, scale: float) -> float:
        """The scale, raised if rounding alone would make the output a cell too short."""
        return scale if self.size * scale >= self.length else math.nextafter(self.length / self.size, math.inf)


class Resize(NamedTuple):
    """The attributes of the operator."""

    mode: str
    coordinates: str
    rounding: str
    policy: str  # keep_aspect_ratio_policy
    antialias: int

    def axes(self, dims: Sequence[int], scales: Sequence[Any] = (), sizes: Sequence[Any] = ()) -> list[Axis]:
        """One of `scales` and `sizes` has a value for each axis, or None where the node leaves that axis out."""
        if scales:
            singles = [np.float32(1 if scale is None else scale) for scale in scales]
            return [
                Axis(size, math.floor(np.float32(size) * scale), simplest(scale), by_scale=True)
                for size, scale in zip(dims, singles, strict=True)
            ]
        ratios = {i: length / dims[i] for i, length in enumerate(sizes) if length is not None}
        if self.policy != "stretch":
            ratios = dict.fromkeys(ratios, (min if self.policy == "not_larger" else max)(ratios.values()))
        return [Axis(size, math.floor(size * ratios.get(i, 1) + 0.5), ratios.get(i, 1)) for i, size in enumerate(dims)]

    def layer(self, axes: list[Axis]) -> Upsample:
        """For the spatial axes."""
        if self.antialias and any(axis.scale < 1 for axis in axes):
            raise ValueError("antialias=1 is not supported")
        places = [np.clip(axis.places(self.coordinates), 0, axis.size - 1) for axis in axes]
        extents: list[Arguments] = [{"size": [axis.length for axis in axes]}]
        if any(axis.by_scale for axis in axes):
            extents.insert(0, {"scale": [axis.long_enough(axis.scale) for axis in axes]})
        if self.mode == "nearest":
            places = [ROUNDINGS[self.rounding](each.round(9)) for each in places]  # 0.9999999999999999 means 1
            # PyTorch's own rule. Runtimes differ on a cell's very edge, so there is no one answer to compare with.
            if (self.coordinates, self.rounding) == ("asymmetric", "floor") and all(map(_steps_alike, axes, places)):
                return Upsample(**_compacted(extents[0]))
        for extent in extents:
            if layer := sampling_at(axes, places, extent, LINEAR_STYLES if self.mode == "linear" else [{}]):
                return layer
        if self.mode == "nearest" and (layer := picking(axes, places)):
            return layer
        how = f", nearest_mode={self.rounding!r}" if self.mode == "nearest" else ""
        raise ValueError(
            f"with coordinate_transformation_mode={self.coordinates!r}{how}, "
            "it samples at places that Upsample does not"
        )

    def is_upsample_at_any_size(self, axes: list[Axis]) -> bool:
        """Given that its scales or sizes are constants."""
        is_floor = (self.mode, self.coordinates, self.rounding) == ("nearest", "asymmetric", "floor")
        is_centred = "half_pixel" in self.coordinates and (self.mode == "linear" or "round" in self.rounding)
        if all(axis.by_scale for axis in axes):
            return (is_floor or is_centred) and not any(axis.scale % 1 for axis in axes)
        is_linear = self.mode == "linear" and is_centred and all(axis.length > 1 for axis in axes)
        return (is_floor or is_linear) and self.policy == "stretch" and not self.antialias


def simplest(scale: np.float32) -> float:
    """The number that was most likely meant: 2/3 picks other cells than 0.6666667 does."""
    fraction = float(Fraction(float(scale)).limit_denominator(1000))
    return fraction if np.float32(fraction) == scale else float(str(scale))


def sampling_at(axes: list[Axis], places: list[Array], extent: Arguments, styles: list[Arguments]) -> Upsample | None:
    """An Upsample to the `extent`, in the first of the `styles` that samples at just these places."""
    per_axis = [{name: values[i] for name, values in extent.items()} for i in range(len(axes))]
    for style in styles:
        if all(axis.is_sampled_at(at, **own, **style) for axis, at, own in zip(axes, places, per_axis, strict=True)):
            return Upsample(**_compacted(extent), **style)
    return None


def _steps_alike(axis: Axis, cells: Array) -> bool:
    """Upsample copies an axis that keeps its length, where Resize still steps by the scale."""
    if axis.length == axis.size:
        return np.array_equal(cells, np.arange(axis.size))
    return axis.by_scale or axis.scale == axis.length / axis.size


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
