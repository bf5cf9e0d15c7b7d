"""Pad and Resize.

Resize has many ways to place its samples. They are worked out as ONNX defines them, and the node is
accepted if an Upsample places its own in just the same way.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from pytiml._base import checks
from pytiml._base.shape import Array, Shape
from pytiml._layers.resize import Pad, Upsample
from pytiml._onnx.importer.call import ACROSS_BATCH, Call, Translator, UnsupportedError, View, decimal
from pytiml._onnx.importer.draft import compact

from .windows import padding

Arguments = dict[str, Any]

_ROUNDING = 3 * np.finfo(np.float32).eps
LINEAR_STYLES: list[Arguments] = [{"mode": "bilinear", "align_corners": aligned} for aligned in (False, True)]
PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
COORDINATES = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric")
ROUNDINGS: dict[str, Any] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def _pad(call: Call) -> View:
    mode: Any = PAD_MODES[call.attribute("mode", "constant", among=PAD_MODES)]
    rank, listed = len(call.dims()), call.integers(1) or []
    axes = call.integers(3) or range(rank)
    pads = [0] * 2 * rank
    for axis, before, after in zip(axes, listed[: len(axes)], listed[len(axes) :], strict=True):
        pads[call.axis(axis, rank) :: rank] = before, after
    _require_spatial([axis for axis in range(rank) if any(pads[axis::rank])])
    if min(pads) < 0:
        raise UnsupportedError("negative pads crop a map, which no layer does")
    if not any(pads):
        return call.view()
    value = call.number(2, 0) if mode == "constant" else 0
    return call.add(Pad(padding(pads[2:rank] + pads[rank + 2 :]), mode, value))


def _require_spatial(changed: list[int]) -> None:
    if 0 in changed or 1 in changed:
        raise UnsupportedError(ACROSS_BATCH if 0 in changed else "it changes the number of channels")


class Axis(NamedTuple):
    size: int
    length: int  # of the output
    scale: float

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


def _axes(call: Call) -> tuple[list[Axis], bool]:
    """Every axis of a Resize, and whether it is given by scales."""
    dims, sizes = call.dims(), call.integers(3)
    listed = [call.axis(axis, len(dims)) for axis in call.attribute("axes") or range(len(dims))]
    policy = call.attribute("keep_aspect_ratio_policy", "stretch", among=("stretch", "not_larger", "not_smaller"))
    axes = [Axis(size, size, 1) for size in dims]
    if not sizes:
        for axis, scale in zip(listed, call.constant(2).astype(np.float32), strict=True):
            axes[axis] = Axis(dims[axis], math.floor(np.float32(dims[axis]) * scale), simplest(scale))
        return axes, True
    ratios = [size / dims[axis] for axis, size in zip(listed, sizes, strict=True)]
    if policy != "stretch":
        ratios = [min(ratios) if policy == "not_larger" else max(ratios)] * len(ratios)
    for axis, ratio in zip(listed, ratios, strict=True):
        axes[axis] = Axis(dims[axis], math.floor(dims[axis] * ratio + 0.5), ratio)
    return axes, False


def simplest(scale: np.float32) -> float:
    """The number that was most likely meant: 2/3 picks other cells than 0.6666667 does."""
    fraction = float(Fraction(float(scale)).limit_denominator(1000))
    return fraction if np.float32(fraction) == scale else decimal(scale)


def _resize(call: Call) -> View:
    mode = call.attribute("mode", "nearest", among=("nearest", "linear"))
    coordinates = call.attribute("coordinate_transformation_mode", "half_pixel", among=COORDINATES)
    rounding = call.attribute("nearest_mode", "round_prefer_floor", among=ROUNDINGS)
    call.ignore("cubic_coeff_a", "exclude_outside", "extrapolation_value")  # they concern the modes refused above
    axes, by_scale = _axes(call)
    call.attribute("antialias", 0, among=[0] if any(axis.scale < 1 for axis in axes) else [0, 1])
    _require_spatial([i for i, axis in enumerate(axes) if axis.scale != 1])
    axes, source = axes[2:], call.source()
    places = [np.clip(axis.places(coordinates), 0, axis.size - 1) for axis in axes]
    extents: list[Arguments] = [{"size": [axis.length for axis in axes]}]
    if by_scale:
        extents.insert(0, {"scale": [axis.long_enough(axis.scale) for axis in axes]})
    if mode == "nearest":
        # PyTorch's own rule. Runtimes differ on a cell's very edge, so there is no one answer to compare with.
        if (coordinates, rounding) == ("asymmetric", "floor") and (by_scale or all(map(_is_stretched, axes))):
            return call.add(Upsample(**_compacted(extents[0])), source)
        places = [ROUNDINGS[rounding](each) for each in places]
    for extent in extents:
        if y := sampling_at(call, source, axes, places, extent, LINEAR_STYLES if mode == "linear" else [{}]):
            call.draft.fits_other_sizes &= extent is extents[0] and coordinates != "half_pixel_symmetric"
            return y
    if mode == "nearest" and (picked := _picking(call, axes, places)):
        return picked
    how = f"coordinate_transformation_mode={coordinates!r}" + f", nearest_mode={rounding!r}" * (mode == "nearest")
    raise ValueError(f"with {how}, it samples at places that Upsample does not")


def sampling_at(
    call: Call, source: str, axes: list[Axis], places: list[Array], extent: Arguments, styles: list[Arguments]
) -> View | None:
    """An Upsample to the `extent`, in the first of the `styles` that samples at just these places."""
    per_axis = [{name: values[i] for name, values in extent.items()} for i in range(len(axes))]
    for style in styles:
        if all(axis.is_sampled_at(at, **own, **style) for axis, at, own in zip(axes, places, per_axis, strict=True)):
            return call.add(Upsample(**_compacted(extent), **style), source)
    return None


def _is_stretched(axis: Axis) -> bool:
    return axis.scale == axis.length / axis.size


def _compacted(extent: Arguments) -> Arguments:
    return {name: compact(values) for name, values in extent.items()}


def _picking(call: Call, axes: list[Axis], cells: list[Array]) -> View | None:
    """A nearest Upsample that picks just these cells along each axis, if there is one."""
    scales = [next(_scales_that_pick(axis, picked), None) for axis, picked in zip(axes, cells, strict=True)]
    call.draft.fits_other_sizes = False
    return None if None in scales else call.add(Upsample(compact(scales)))


def _scales_that_pick(axis: Axis, cells: Array) -> Iterator[float]:
    places = np.arange(axis.length)
    least = max(axis.length / axis.size, (places / (cells + 1)).max())
    most = min((axis.length + 1) / axis.size, np.min(places[cells > 0] / cells[cells > 0], initial=math.inf))
    for scale in (axis.length / axis.size, least, most, (least + most) / 2):
        if axis.is_sampled_at(cells, scale=axis.long_enough(float(scale))):
            yield axis.long_enough(float(scale))


def _gather(call: Call) -> View:
    """A nearest Upsample along one axis, as `to_onnx` writes it where runtimes would round differently."""
    dims, cells = call.dims(), call.constant(1)
    along = call.axis(call.attribute("axis", 0), len(dims))
    _require_spatial([along])
    if cells.ndim == 1 and 0 < cells.size <= checks.MAX_SIZE and cells.min() >= 0:
        picked = [cells if axis == along else np.arange(dims[axis]) for axis in range(2, len(dims))]
        axes = [Axis(size, len(each), 1) for size, each in zip(dims[2:], picked, strict=True)]
        if y := _picking(call, axes, picked):
            return y
    raise ValueError("it picks cells of a map in a way that Upsample does not")


OPERATORS: dict[str, Translator] = {"Gather": _gather, "Pad": _pad, "Resize": _resize}
