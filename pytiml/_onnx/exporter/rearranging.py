"""The nodes of the layers that reshape, join, cut, pad and reduce maps."""

from collections.abc import Callable, Sequence
from typing import Any

from pytiml._layers.base import Layer
from pytiml._layers.extended.rearranging import (
    ChannelShuffle,
    Expand,
    Identity,
    PixelShuffle,
    PixelUnshuffle,
    Reshape,
    Transpose,
)
from pytiml._layers.extended.reduction import ReduceMax, ReduceMean, ReduceMin, ReduceSum
from pytiml._layers.extended.slicing import Crop, Slice, Split
from pytiml._layers.linear import Flatten
from pytiml._layers.merge import Concat
from pytiml._layers.padding import Pad
from pytiml._onnx.importer.flows import product
from pytiml._onnx.importer.operators.resizing import PAD_MODES

from .writer import Writer

FAR = (1 << 63) - 1  # beyond any axis


def reshaped(out: Writer, x: str, dims: Sequence[int]) -> str:
    """`dims` leaves the batch out."""
    return out.step("Reshape", x, out.integers("shape", [0, *dims]))


def aligned(out: Writer, x: str) -> str:
    """One of the layer's inputs with as many axes as its output. The new ones go behind the batch."""
    missing = out.node.shape.axes - out.graph.shapes[x].axes
    return out.step("Unsqueeze", x, out.integers("axes", range(1, 1 + missing))) if missing else x


def padded(
    out: Writer,
    x: str,
    pads: Sequence[int],
    value: float = 0,
    mode: str = "constant",
    apart: bool = False,
    first: int = 2,
) -> str:
    """`pads` are for the axes from `first` on.

    ONNX Runtime merges a Pad of zeros into the pool after it, unless it lists its axes. That keeps it `apart`.
    """
    count, zeros = len(pads) // 2, [0] * first
    fill = [out.constant("value", value)] if value or apart else []
    if apart:
        x, listed = out.shielded(x, first + count), out.integers("axes", range(first, first + count))
        return out.step("Pad", x, out.integers("pads", pads), *fill, listed, mode=mode)
    return out.step("Pad", x, out.integers("pads", [*zeros, *pads[:count], *zeros, *pads[count:]]), *fill, mode=mode)


def sliced(out: Writer, x: str, parts: dict[int, slice]) -> str:
    """By the place in the public shape."""

    def bounded(index: int | None, default: int) -> int:
        return default if index is None else index if abs(index) < FAR else FAR * (1 if index > 0 else -1)

    steps = [bounded(each.step, 1) for each in parts.values()]
    pairs = list(zip(parts.values(), steps, strict=True))
    starts = out.integers("starts", [bounded(each.start, 0 if step > 0 else -1) for each, step in pairs])
    ends = out.integers("ends", [bounded(each.stop, FAR if step > 0 else -FAR) for each, step in pairs])
    axes = out.integers("axes", [axis + 1 for axis in parts])
    return out.step("Slice", x, starts, ends, axes, *([] if {*steps} == {1} else [out.integers("steps", steps)]))


def reduced(out: Writer, op: str, x: str, axes: Sequence[int], keepdims: bool = True) -> str:
    """`axes` are places in the public shape."""
    return out.step(op, x, out.integers("axes", [axis + 1 for axis in axes]), keepdims=int(keepdims))


def _reduction(out: Writer, layer: ReduceSum | ReduceMean | ReduceMax | ReduceMin, x: str) -> None:
    axes = out.node.x.distinct_axes(layer.axes)
    y = reduced(out, type(layer).__name__, x, axes, layer.keepdims)
    if not layer.keepdims and len(axes) > out.node.x.axes:
        out.step("Unsqueeze", y, out.integers("axis", [1]))


def _concat(out: Writer, layer: Concat, *inputs: str) -> None:
    out.step("Concat", *inputs, axis=out.node.x.axis(layer.axis) + 1)


def _reshape(out: Writer, layer: Reshape, x: str) -> None:
    reshaped(out, x, out.followed_integers("shape") or layer.shape)


def _transpose(out: Writer, layer: Transpose, x: str) -> None:
    out.step("Transpose", x, perm=[0, *(axis + 1 for axis in layer._axes(out.node.x))])


def _expand(out: Writer, layer: Expand, x: str) -> None:
    out.step("Expand", aligned(out, x), out.integers("shape", out.followed_integers("shape") or layer.shape))


def _shuffled(out: Writer, x: str, split: Sequence[int], order: Sequence[int], joined: Sequence[int]) -> None:
    reshaped(out, out.transposed(reshaped(out, x, split), [0, *order]), joined)


def _channel_shuffle(out: Writer, layer: ChannelShuffle, x: str) -> None:
    channels, *extents = dims = out.dims(x)
    _shuffled(out, x, [layer.groups, channels // layer.groups, product(tuple(extents))], (2, 1, 3), dims)


def _pixel_shuffle(out: Writer, layer: PixelShuffle, x: str) -> None:
    if out.node.x.axes == 2:
        out.step("DepthToSpace", x, blocksize=layer.scale, mode="CRD")
        return
    channels = out.dims(x)[0] // layer.scale
    _shuffled(out, x, [channels, layer.scale, -1], (1, 3, 2), [channels, -1])


def _pixel_unshuffle(out: Writer, layer: PixelUnshuffle, x: str) -> None:
    """SpaceToDepth has another order of channels."""
    extents = [size // layer.scale for size in out.dims(x)[1:]]
    split = [0, *(each for size in extents for each in (size, layer.scale))]
    _shuffled(out, x, split, (1, 3, 5, 2, 4) if len(extents) == 2 else (1, 3, 2), [-1, *extents])


def _slice(out: Writer, layer: Slice, x: str) -> None:
    parts = layer._slices()
    starts = out.followed_integers("start") or [each.start for each in parts]
    stops = out.followed_integers("stop") or [each.stop for each in parts]
    parts = list(map(slice, starts, stops, (each.step for each in parts)))
    sliced(out, x, dict(zip(out.node.x.distinct_axes(layer.axis), parts, strict=True)))


def _split(out: Writer, layer: Split, x: str) -> None:
    axis, sizes = out.node.x.axis(layer.axis), out.followed_integers("sizes") or layer.sizes
    if isinstance(sizes, int):
        length = (out.dims(x)[axis] + (sizes - 1)) // sizes
        first = layer.index * length
    else:
        first, length = sum(sizes[: layer.index]), sizes[layer.index]
    sliced(out, x, {axis: slice(first, first + length)})


def _crop(out: Writer, layer: Crop, x: str) -> None:
    dims, parts = out.dims(x), {}
    for axis, cells in layer._cells(out.node).items():
        kept = out.dims(layer.like)[axis - len(dims)] if layer.like else len(cells)
        first = (dims[axis] - kept) // 2
        parts[axis] = slice(first, first + kept)
    sliced(out, x, parts)


def _pad(out: Writer, layer: Pad, x: str) -> None:
    margins = layer._margins(out.node.x)
    mode = next(name for name, mode in PAD_MODES.items() if mode == layer.mode)
    before, after = zip(*margins.values(), strict=True)
    pads = [*before, *after]
    steps = [pads]
    if followed := out.followed_integers("padding"):
        steps = [followed]
    elif mode != "constant" and min(pads) < 0 < max(pads):  # the layer has PyTorch's order of the two
        steps = [[max(pad, 0) for pad in pads], [min(pad, 0) for pad in pads]][:: -1 if mode == "wrap" else 1]
    first = min(margins) + 1
    for pads in steps:
        how = mode if followed or min(pads) >= 0 else "constant"
        every = [dict(zip(margins, side, strict=True)) for side in (pads[: len(margins)], pads[len(margins) :])]
        pads = [side.get(axis, 0) for side in every for axis in range(first - 1, out.node.x.axes + 1)]
        x = padded(out, x, pads, layer.value, how, out.node.name in out.pooled, first)


WRITERS: dict[type[Layer], Callable[..., Any]] = {
    ChannelShuffle: _channel_shuffle,
    Concat: _concat,
    Crop: _crop,
    Expand: _expand,
    Flatten: lambda out, layer, x: out.step("Flatten", x),
    Identity: lambda out, layer, x: out.step("Identity", x),
    Pad: _pad,
    PixelShuffle: _pixel_shuffle,
    PixelUnshuffle: _pixel_unshuffle,
    Reshape: _reshape,
    Slice: _slice,
    Split: _split,
    Transpose: _transpose,
    **dict.fromkeys((ReduceMax, ReduceMean, ReduceMin, ReduceSum), _reduction),
}
