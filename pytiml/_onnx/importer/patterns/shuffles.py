"""Recognises a reshape, a transpose and a reshape that shuffle channels or pixels."""

from dataclasses import replace

from pytiml._layers.base import Layer
from pytiml._layers.extended.rearranging import ChannelShuffle, PixelShuffle, PixelUnshuffle
from pytiml._onnx.importer.call import Call
from pytiml._onnx.importer.flows import Dims, Transposed, View, product


def as_shuffle(call: Call, x: Transposed, dims: Dims) -> View | None:
    """The transposed tensor reshaped to `dims`, if all of that is one layer on the map before the first reshape."""
    view, own = x.view, call.context.view(x.view.layer).dims
    if not call.context.has_batch_in_front(view) or len(view.dims) < 3:
        return None
    images, *split = view.dims
    layer: Layer
    if x.order == (0, 2, 1, *range(3, len(x.order))) and own[1] == split[0] * split[1] and dims[:2] == own[:2]:
        call.draft.sizes.keep(split[0])
        call.context.require_reshaped((images, product(view.dims[1:3])), own[:2])
        layer, shape = ChannelShuffle(int(split[0])), own[1:]
        return replace(call.add(layer, view.layer, shape=shape), dims=dims)
    if x.order == (0, 1, 4, 2, 5, 3) and split[1] == split[2]:
        channels, side, other, rows, cols = split
        before, shape = (product((channels, side, side)), rows, cols), (channels, rows * side, cols * side)
        layer = PixelShuffle(int(side))
    elif x.order == (0, 1, 3, 5, 2, 4) and split[2] == split[4]:
        channels, rows, side, cols, other = split
        before, shape = (channels, rows * side, cols * side), (product((channels, side, side)), rows, cols)
        layer = PixelUnshuffle(int(side))
    else:
        return None
    if own[1:] != before or dims != (images, *shape):
        return None
    call.draft.sizes.keep(side, other)
    return replace(call.add(layer, call.context.layer_of(replace(view, dims=(images, *before)))), dims=dims)
