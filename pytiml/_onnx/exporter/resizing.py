"""The nodes of Upsample and Resize."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pytiml._base.records import replace
from pytiml._ir.axis_taps import AxisTaps
from pytiml._layers.base import Layer
from pytiml._layers.extended.resampling import Resize
from pytiml._layers.resize import CUBIC_COEFFICIENTS, Nearest, Upsample
from pytiml._model.sampling import recorded, simplest

from .pools import seen
from .writer import Writer

CHECKED_SIZES = 1 << 14  # a scale that does what the layer does up to this size counts as right at any


def _upsample(out: Writer, layer: Upsample, x: str) -> None:
    if _is_followed(out, x):
        return
    shape = out.node.x
    taps = seen(shape, layer._taps(out.node))
    given = seen(shape, shape.per_axis("scale", layer.scale))
    scales = [_single_scale(each, scale) for each, scale in zip(taps, given, strict=True)]
    if (
        layer.scale
        and out.varies
        and not all(_holds_at_any_size(layer, *each) for each in zip(given, scales, strict=True))
    ):
        out.hold_at_one_size()
    if layer.mode == "nearest" and not all(map(_picks_alike, taps, scales)):
        _spell_out(out, x, taps)
        return
    sizes = out.dims(layer.like)[1:] if layer.like else out.followed_integers("size") or out.node.shape.extents
    by_sizes = layer.scale is None or (layer.align_corners and any(scale % 1 for scale in scales))
    coordinates = "align_corners" if layer.align_corners else "half_pixel"
    if layer.mode == "bicubic" or layer.antialias:
        mode: Any = "cubic" if layer.mode == "bicubic" else "linear"
        resize = Resize(1, None, mode, coordinates, antialias=layer.antialias, exclude_outside=layer.antialias)
        resize = replace(resize, cubic_coeff_a=CUBIC_COEFFICIENTS[layer.antialias and mode == "cubic"])
        if any(map(_is_copied, taps)):
            _spell_out(out, x, taps)
        else:
            _write_resize(out, resize, x, **{"sizes": sizes} if by_sizes else {"scales": list(map(float, scales))})
        return
    x = out.shielded(x, shape.axes + 2)
    if by_sizes:
        extent = ["", out.step("Concat", out.step("Shape", x, end=2), out.integers("size", sizes), axis=0)]
    else:
        extent = [out.constant("scales", [1, 1, *map(float, scales)], np.float32)]
    if layer.mode == "nearest":
        out.step("Resize", x, "", *extent, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    else:
        out.step("Resize", x, "", *extent, coordinate_transformation_mode=coordinates, mode="linear")


def _single_scale(taps: AxisTaps, scale: float | None) -> np.float32:
    """The scale in single precision, such that it still gives the layer's output size."""
    single = np.float32(taps.count / taps.size if scale is None or taps.count == taps.size else scale)
    while scale and float(single) * taps.size < taps.count:
        single = np.nextafter(single, np.float32(math.inf))
    while scale and single * np.float32(taps.size) >= taps.count + 1:
        single = np.nextafter(single, np.float32(0))
    return single


def _picks_alike(taps: AxisTaps, scale: np.float32) -> bool:
    """Resize divides by the scale and the layer multiplies by its inverse: on a cell's edge, the two can differ."""
    places = np.arange(taps.count, dtype=np.float32) / scale
    in_runtime = np.minimum(places.astype(np.int64), taps.size - 1)[:, None]
    read_back = Nearest(taps.size, taps.count, 1 / simplest(scale)).sources()
    return np.array_equal(in_runtime, taps.sources()) and np.array_equal(read_back, taps.sources())


def _holds_at_any_size(layer: Upsample, scale: float, single: np.float32) -> bool:
    """Whether the scale gives the layer's size everywhere, and with it, the layer's samples."""
    sizes = np.arange(2, CHECKED_SIZES)
    counts = np.floor(sizes * scale)
    if not np.array_equal(counts, np.floor(sizes.astype(np.float32) * single)) or (scale != 1 and any(counts == sizes)):
        return False
    if layer.mode == "nearest":
        return _picks_alike(Nearest(CHECKED_SIZES, min(int(counts[-1]), 16 * CHECKED_SIZES), 1 / scale), single)
    return not (layer.align_corners and scale % 1)


def _is_copied(taps: AxisTaps) -> bool:
    """ONNX Runtime may copy an axis that keeps its length, though the samples lie elsewhere."""
    return taps.count == taps.size and not isinstance(taps, Nearest)


def _spell_out(out: Writer, x: str, axes: Sequence[AxisTaps], fill: float = 0) -> None:
    """Gathers the cells of each tap, and adds them up by their weights."""
    out.hold_at_one_size()
    for axis, taps in enumerate(axes, 2):
        sources, trailing = taps.sources(), (1,) * (len(axes) + 1 - axis)
        weights = np.where(sources < 0, 0, taps.weights())
        terms = []
        for cells, factors in zip(np.maximum(sources, 0).T, weights.T, strict=True):
            term = out.step("Gather", x, out.constant("cells", cells, np.int64), axis=axis)
            is_whole = np.all(factors == 1)
            terms.append(
                term if is_whole else out.step("Mul", term, out.constant("weights", factors.reshape(-1, *trailing)))
            )
        x = out.step("Sum", *terms) if terms[1:] else terms[0]
    is_outside = np.logical_or.reduce(np.meshgrid(*((taps.sources() < 0).all(axis=1) for taps in axes), indexing="ij"))
    if fill and is_outside.any():
        out.step("Add", x, out.constant("outside", np.where(is_outside, fill, 0)))


def _resize(out: Writer, layer: Resize, x: str) -> None:
    if _is_followed(out, x):
        return
    shape = out.node.x
    taps = seen(shape, layer._taps(out.node))
    if layer.roi or not all(scale <= 1 or scale >= 1.5 for scale in np.ravel(layer.scale or 1)):
        out.hold_at_one_size()  # at some size, an axis keeps its length
    if any(map(_is_copied, taps)):
        _spell_out(out, x, taps, layer._fill() or 0)
    elif layer.scale:
        _write_resize(out, layer, x, scales=seen(shape, shape.per_axis("scale", layer.scale)))
    else:
        _write_resize(out, layer, x, sizes=seen(shape, shape.per_axis("size", layer.size)))


def _is_followed(out: Writer, x: str) -> bool:
    """Writes an imported layer that follows the size as the node that it came from."""
    if not (record := out.followed("resize")):
        return False
    scales, sizes = out.followed("scales") or (), out.followed_integers("sizes")
    _write_resize(out, recorded(record, sizes=[1]), x, scales, sizes)
    return True


def _write_resize(out: Writer, resize: Resize, x: str, scales: Sequence[Any] = (), sizes: Sequence[Any] = ()) -> None:
    """With the attributes of `resize`. One of the lists gives the extent, by an entry or None for each axis."""
    # ONNX Runtime has the wider filters for images only.
    is_lifted = out.node.x.axes == 1 and (resize.mode == "cubic" or resize.antialias)
    if is_lifted:
        x = out.step("Unsqueeze", x, new_axis := out.integers("axis", [2]))
    x = out.shielded(x, out.node.x.axes + 2 + is_lifted)
    extent, roi = list(scales or sizes), np.reshape(resize.roi or (), (2, -1))
    listed = [axis for axis, value in enumerate(extent) if value is not None] or list(range(len(extent)))
    if scales:
        inputs = [out.vector("scales", [extent[axis] or 1 for axis in listed], np.float32)]
    else:
        inputs = [
            "",
            out.integers("sizes", [extent[axis] or out.dims(out.node.sources[0])[axis + 1] for axis in listed]),
        ]
    if resize.mode != "cubic" and not resize.antialias:  # it changes nothing there, and ONNX Runtime refuses it
        resize = replace(resize, exclude_outside=False)
    names = [name for name in Resize._fields if name not in (*Layer._fields, "scale", "size", "roi")]
    attributes = {name: getattr(resize, name) for name in names if getattr(resize, name) != getattr(Resize, name)}
    crop = out.constant("roi", roi[:, listed].ravel(), np.float32) if resize.roi else ""
    y = out.step("Resize", x, crop, *inputs, axes=[axis + 2 + is_lifted for axis in listed], **attributes)
    if is_lifted:
        out.step("Squeeze", y, new_axis)


WRITERS: dict[type[Layer], Callable[..., Any]] = {Resize: _resize, Upsample: _upsample}
