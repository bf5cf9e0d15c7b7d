"""Brings maps and constants together in the layers that broadcast, wherever their batch is."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.base import Layer
from pytiml._layers.extended.rearranging import Expand
from pytiml._layers.merge import Add, Concat, Mul
from pytiml._layers.resize import Upsample
from pytiml._model.sizing import compact
from pytiml._onnx.importer.call import Call, Translator
from pytiml._onnx.importer.flows import (
    ACROSS_BATCH,
    Dims,
    Flow,
    Pending,
    Place,
    Transposed,
    UnsupportedError,
    View,
    padded,
    product,
    replaced,
    transposed,
)
from pytiml._onnx.importer.sizes import varies

from .reshaping import broadcast_dims, reshaped

MAX_REPEATS = 1 << 14  # of one channel, each of which is an input of a Concat

# The batch


def common_place(call: Call, views: Sequence[View], rank: int) -> Place | None:
    """Where the batch is among that many axes, with which the views are aligned at their end."""
    found = ((call.context.place(view), rank - len(view.dims)) for view in views)
    places = {place._replace(axis=place.axis + lead) for place, lead in found if place}
    if len(places) > 1:
        raise UnsupportedError(ACROSS_BATCH)
    return next(iter(places), None)


def image_among(call: Call, view: View, rank: int, place: Place | None) -> Dims:
    """A view's image, with leading ones up to that rank."""
    dims = padded(view.dims, rank)
    if view.blocks is not None:
        return call.context.image(dims, place)
    if place and dims[place.axis] != 1:
        raise UnsupportedError(ACROSS_BATCH)
    return dims


def unexpanded(values: Array) -> Array:
    """A constant without the repeats of an Expand."""
    return values[(..., *(slice(None if step else 1) for step in values.strides))]


def per_image(call: Call, constant: Array, rank: int, place: Place | None) -> Array:
    """One image's part of a constant, with that rank."""
    values = constant.reshape(padded(constant.shape, rank))
    if not place or values.shape[place.axis] == 1:
        return values
    before, after = values.shape[: place.axis], values.shape[place.axis + 1 :]
    images = np.moveaxis(values.reshape(*before, place.outer, call.batch, -1, *after), place.axis + 1, 0)
    if images.strides[0] and not (images == images[0]).all():
        raise ValueError("its constant differs from image to image")
    image: Array = images[0].reshape(*before, -1, *after)
    return image


def as_map(call: Call, position: int, values: Array, rank: int, place: Place | None) -> View:
    """A constant input, or `values` that are made from it, as a map beside others that have that rank."""
    image = per_image(call, values, rank, place)
    return call.constant_map(position, image.reshape(image.shape[rank - values.ndim :]))


def maps_of(call: Call, *positions: int) -> list[Pending]:
    """Inputs that broadcast against each other, with the constants among them as maps."""
    flows = {position: call.flow(position) for position in positions if isinstance(call.inputs[position], Flow)}
    if len(flows) == len(positions):
        return list(flows.values())
    views = {position: call.view(position) for position in flows}
    rank = len(broadcast_dims(*map(call.dims, positions)))
    place = common_place(call, list(views.values()), rank)
    return [views.get(each) or as_map(call, each, unexpanded(call.constant(each)), rank, place) for each in positions]


# Layers that broadcast


def sources_of(call: Call, views: Sequence[View], images: Sequence[Dims], least: int = 1) -> list[str]:
    """For a layer that aligns its inputs at their end, and wants `least` axes in each. The images have one rank."""
    start = int(len(images[0]) > least and all(image[0] == 1 for image in images))
    call.draft.sizes.keep(*(image[0] for image in images if start))
    sources = []
    for view, image in zip(views, images, strict=True):
        shape, own = image[start:], call.draft.sizes.dims[view.layer]
        if least <= len(own) < len(shape) and padded(own, len(shape)) == shape:
            call.context.require_reshaped(shape, padded(own, len(shape)))
            sources.append(view.layer)
        else:
            sources.append(call.context.shaped(view, shape))
    return sources


def combined(call: Call, layer: Layer, *flows: Pending) -> Pending:
    """Adds a layer that combines its inputs value by value."""
    pending = [x for x in flows if isinstance(x, Transposed)]
    if len(pending) == len(flows) and len({x.order for x in pending}) == 1:
        return transposed(combined(call, layer, *(x.view for x in pending)), pending[0].order, pending[0].origin)
    views, sizes = list(map(call.context.settled, flows)), call.draft.sizes
    dims = broadcast_dims(*(view.dims for view in views))
    if len({(view.dims, view.blocks, call.draft.shapes[view.layer]) for view in views}) == 1:
        return _alike(call, layer, views)
    if isinstance(layer, Add | Mul) and all(_is_basic(call, view, dims) for view in views):
        pixel = (*dims[:2], *(1 for _ in dims[2:]))  # which the layers broadcast themselves
        fitted = [_repeated(call, view, pixel if math.prod(view.dims[2:]) == 1 else dims) for view in views]
        return call.add(layer, *map(call.context.layer_of, fitted), shape=dims[1:])
    place = common_place(call, views, len(dims))
    images = [image_among(call, view, len(dims), place) for view in views]
    sources = sources_of(call, views, images)
    y = call.add(layer, *sources, shape=broadcast_dims(*(sizes.dims[each] for each in sources)))
    return call.seen(y.layer, padded(y.dims[1:], len(dims)), place)


def _alike(call: Call, layer: Layer, views: Sequence[View]) -> View:
    """Maps that are reshaped alike need not be reshaped at all."""
    own = [call.context.view(view.layer).dims for view in views]
    y = call.add(layer, *(view.layer for view in views), shape=broadcast_dims(*own)[1:])
    if all(map(call.context.is_as_given, views)):
        return replace(y, origin=views[0].origin)
    for view, dims in zip(views[1:], own[1:], strict=True):
        call.context.require_reshaped(view.dims, views[0].dims)
        call.context.require_reshaped(dims, own[0])
    return replace(views[0], layer=y.layer)


# Repeating


def _is_basic(call: Call, x: View, dims: Dims) -> bool:
    """Whether x is repeated by Concat and Upsample, as in a network that needs only the basic layers."""
    fits = len(x.dims) == len(dims) <= 4 and call.context.has_batch_in_front(x) and x.dims[0] == dims[0]
    return call.draft.is_basic and fits and (x.dims[1] == dims[1] or dims[1] <= MAX_REPEATS)


def _repeated(call: Call, x: View, dims: Dims) -> View:
    if x.dims[1] != dims[1]:
        call.draft.sizes.keep(x.dims[1], dims[1])
        x = call.add(Concat(), *[call.context.layer_of(x)] * dims[1], shape=(int(dims[1]), *x.dims[2:]))
    if x.dims == dims:
        return x
    layer, shape = Upsample(size=compact(dims[2:])), (x.dims[1], *dims[2:])
    return call.add(layer, call.context.layer_of(x), follows={"size": dims[2:]}, shape=shape)


def expanded(call: Call, flow: Pending, shape: Dims) -> Pending:
    """The tensor broadcast against that shape."""
    dims = broadcast_dims(flow.dims, shape)
    if dims == flow.dims:
        call.draft.sizes.match(flow.dims, dims)
        return flow
    x = reshaped(call, flow, padded(flow.dims, len(dims)))
    if _is_basic(call, x, dims):
        y = _repeated(call, x, dims)
        call.draft.sizes.match(y.dims[:2], dims[:2])
        return y
    if x.dims == dims:
        call.draft.sizes.match(x.dims, dims)
        return x
    operand = call.context.operand(x, [axis for axis, size in enumerate(dims) if size != x.dims[axis]])
    image = call.context.image(dims, operand.place)
    call.draft.sizes.match(image[: 1 - operand.shift], operand.image[: 1 - operand.shift])
    wanted = image[1 - operand.shift :]
    return call.apply(Expand(tuple(map(int, wanted))), operand, image, follows={"shape": wanted})


def without_expands(call: Call) -> None:
    """Drops the `expand_as` of a gate or a norm, where the operator broadcasts as far by itself."""
    for position, other in ((0, 1), (1, 0)):
        before = call.before(position, "Expand")
        if before and isinstance(x := before.inputs[0], Pending) and isinstance(call.inputs[position], Pending):
            is_needless = isinstance(call.inputs[other], Pending) and call.dims(other) == call.dims(position)
            call.inputs[position] = x if is_needless else call.inputs[position]


def _expand(call: Call) -> Pending:
    call.followed.add(1)
    return expanded(call, call.flow(), tuple(call.integers(1) or ()))


def _tile(call: Call) -> Pending:
    x, repeats = call.flow(), call.integers(1) or []
    if len(repeats) != len(x.dims) or min(repeats, default=1) < 1:
        raise ValueError(f"it cannot repeat {x.dims} by {repeats}")
    call.followed.add(1)
    for axis, count in enumerate(repeats):
        if count > 1 or varies([count]):
            dims, beside = x.dims, partial(_with_axis, x.dims, axis)
            copies = expanded(call, reshaped(call, x, beside(1)), beside(count))
            x = reshaped(call, copies, replaced(dims, {axis: product((count, dims[axis]))}))
    return x


def _with_axis(dims: Dims, axis: int, size: int) -> Dims:
    return (*dims[:axis], size, *dims[axis:])


OPERATORS: dict[str, Translator] = {"Expand": _expand, "Tile": _tile}
