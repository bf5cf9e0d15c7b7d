"""The nodes of Upsample and Resize."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pytiml._base.records import replace
from pytiml._ir.axis_taps import AxisTaps
from pytiml._layers.base import Layer
from pytiml._layers.extended.resampling import Resize
from pytiml._layers.resize import CUBIC_COEFFICIENTS, Nearest, Upsample
from pytiml._model.sampling import recorded, simplest

from .pools import seen
from .writer import OneSizeError, Writer

CHECKED_SIZES = 1 << 14  # a scale that does what the layer does up to this size counts as right at any


def _upsample(out: Writer, layer: Upsample, x: str) -> None:
    if _is_followed(out, x):
        return
    shape = out.node.x
    taps = seen(shape, layer._taps(out.node))
    given = seen(shape, shape.per_axis("scale", layer.scale))
    scales = [_single_scale(each, scale) for each, scale in zip(taps, given, strict=True)]
    if layer.scale and out.varies and not all(map(partial(_holds_at_any_size, layer), given, scales)):
        raise OneSizeError
    if any(map(_is_copied, taps)) or (layer.mode == "nearest" and not all(map(_picks_alike, taps, scales))):
        _spell_out(out, x, taps)
        return
    extent: dict[str, Sequence[Any]] = {"scales": list(map(float, scales))}
    if layer.like:
        extent = {"sizes": out.dims(layer.like)[1:]}
    elif layer.size or (layer.align_corners and any(scale % 1 for scale in scales)):
        extent = {"sizes": out.followed_integers("size") or out.node.shape.extents}
    write = _write_filter if layer.mode == "bicubic" or layer.antialias else _write_plain
    write(out, layer, x, **extent)


def _coordinates(layer: Upsample) -> str:
    return "asymmetric" if layer.mode == "nearest" else "align_corners" if layer.align_corners else "half_pixel"


def _write_plain(out: Writer, layer: Upsample, x: str, scales: Sequence[Any] = (), sizes: Sequence[Any] = ()) -> None:
    """With an entry for every axis, which is the form that the most runtimes take."""
    x = out.shielded(x, out.node.x.axes + 2)
    if scales:
        extent = [out.constant("scales", [1, 1, *scales], np.float32)]
    else:
        extent = ["", out.step("Concat", out.step("Shape", x, end=2), out.integers("size", sizes), axis=0)]
    how = {"nearest_mode": "floor"} if layer.mode == "nearest" else {"mode": "linear"}
    out.step("Resize", x, "", *extent, coordinate_transformation_mode=_coordinates(layer), **how)


def _write_filter(out: Writer, layer: Upsample, x: str, scales: Sequence[Any] = (), sizes: Sequence[Any] = ()) -> None:
    resize = Resize(1, None, "linear", _coordinates(layer), antialias=layer.antialias, exclude_outside=layer.antialias)
    if layer.mode == "bicubic":
        resize = replace(resize, mode="cubic", cubic_coeff_a=CUBIC_COEFFICIENTS[layer.antialias])
    _write_resize(out, resize, x, scales, sizes)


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
