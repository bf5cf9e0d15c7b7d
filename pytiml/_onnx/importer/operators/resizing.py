"""Pad and Resize."""

from typing import Any

import numpy as np

from pytiml._base import checks
from pytiml._ir.filter_taps import COORDINATES, ROUNDINGS
from pytiml._layers.extended.resampling import POLICIES, Resize
from pytiml._layers.padding import Pad
from pytiml._layers.resize import Upsample
from pytiml._model.sampling import Axis, is_upsample_at_any_size, picking, plainest, record_of, resize_of
from pytiml._model.sizing import compact, padding
from pytiml._onnx.importer.call import Call, Translator, decimal
from pytiml._onnx.importer.flows import ACROSS_BATCH, Place, UnsupportedError, View
from pytiml._onnx.importer.formulas import formula_of, is_traced, traced
from pytiml._onnx.importer.sizes import varies

PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _pad(call: Call) -> View:
    mode: Any = PAD_MODES[call.attribute("mode", "constant", among=PAD_MODES)]
    rank, listed = len(call.dims()), call.integers(1) or []
    axes = call.integers(3) or range(rank)
    pads = [0] * 2 * rank
    for axis, before, after in zip(axes, listed[: len(axes)], listed[len(axes) :], strict=True):
        pads[call.axis(axis, rank) :: rank] = before, after
    changed = [axis for axis in range(rank) if any(pads[axis::rank])]
    if not changed and not varies(pads):
        return call.view()
    x = call.context.operand(call.view(), changed)
    # Pads that follow a size need their layer even where they come to nothing.
    unpadded = {*([x.place.axis] if x.place else []), *([] if x.shift else [0])}
    padded = [axis for axis in range(rank) if axis in changed or (axis not in unpadded and varies(pads[axis::rank]))]
    if not padded:
        return call.view()
    for axis in padded:
        if mode == "reflect" and min(pads[axis::rank]) < 0 and sum(map(abs, pads[axis::rank])) >= x.image[axis]:
            raise ValueError(f"it mirrors more cells of axis {axis} than its negative pad leaves")
    call.followed.add(1)
    call.draft.sizes.keep(*(pad for axis in unpadded for pad in pads[axis::rank]))
    spatial = range(2 - x.shift, rank)
    is_spatial = len(spatial) in (1, 2) and {*padded} <= {*spatial} and unpadded.isdisjoint(spatial)
    margins = [pads[side + axis] for side in (0, rank) for axis in (spatial if is_spatial else padded)]
    value = call.number(2, 0) if mode == "constant" else 0
    layer = Pad(padding(margins), mode, value, None if is_spatial else tuple(axis + x.shift for axis in padded))
    y = call.add(layer, x.source, follows={"padding": margins})
    own = y.dims[x.shift :]  # with sizes of its own, which follow it however the layer is replaced
    image = tuple(own[axis] if axis in padded else size for axis, size in enumerate(x.image))
    return call.seen(y.layer, image, x.place) if x.shift or x.place not in (None, Place(0)) else y


def _resize(call: Call) -> View:
    dims, (name, position) = call.dims(), ("sizes", 3) if call.integers(3) else ("scales", 2)
    listed = [call.axis(axis, len(dims)) for axis in call.attribute("axes") or range(len(dims))]
    values = dict(zip(listed, call.constant(position).tolist(), strict=True))
    formulas = dict(zip(listed, call.formulas(position), strict=True))
    attributes = _attributes(call)
    crops = _crops(call, listed) if attributes["coordinate_transformation_mode"] == "tf_crop_and_resize" else {}
    shares_ratio = name == "sizes" and attributes["keep_aspect_ratio_policy"] != "stretch"

    factors = {axis: value / int(dims[axis]) if name == "sizes" else value for axis, value in values.items()}
    if shares_ratio:
        choose = min if attributes["keep_aspect_ratio_policy"] == "not_larger" else max
        factors = dict.fromkeys(factors, choose(factors.values()))
    idle = [axis for axis in range(len(dims)) if factors.get(axis, 1) == 1 and crops.get(axis, (0, 1)) == (0, 1)]
    # What is left alone at any size is the better guess for the channels.
    steady = [axis for axis in idle if formulas.get(axis) in (None, formula_of(dims[axis])) or name == "scales"]
    order = _channels_first(len(dims), steady, idle)
    spatial = order[2:]
    if crops:
        attributes["roi"] = [crops.get(axis, (0, 1))[end] for end in (0, 1) for axis in spatial]
    extent = [values.get(axis) for axis in spatial]
    if shares_ratio and not values.keys() <= set(spatial):  # the batch or the channels set the ratio, to 1
        call.draft.sizes.keep(*dims)
        return call.add(Upsample(size=compact(list(map(int, dims[2:])))))
    resize = resize_of(attributes, **{name: extent})

    x = _transposed(call, call.source(), order)
    layer = plainest(resize, call.draft.shapes[x])
    y = call.add(layer, x).layer
    call.followed.add(position)
    if name == "sizes" and order[1] in values and order[1] not in steady:
        call.draft.sizes.match([traced(values[order[1]], formulas[order[1]])], [dims[order[1]]])
    follows = [formulas.get(axis) for axis in spatial]
    if any(map(is_traced, follows)) or not (layer is resize or is_upsample_at_any_size(resize, call.draft.shapes[x])):
        call.draft.sizes.followers[y] = {"resize": record_of(resize), name: follows}
    return call.context.view(_transposed(call, y, np.argsort(order).tolist()))


def _attributes(call: Call) -> dict[str, Any]:
    """As the layer Resize takes them, but for the crop."""
    attributes = {
        name: call.attribute(name, getattr(Resize, name), among)
        for name, among in {
            "mode": ("nearest", "linear", "cubic"),
            "coordinate_transformation_mode": (*COORDINATES, "tf_half_pixel_for_nn"),
            "nearest_mode": ROUNDINGS,
            "cubic_coeff_a": None,
            "exclude_outside": (0, 1),
            "antialias": (0, 1),
            "keep_aspect_ratio_policy": POLICIES,
            "extrapolation_value": None,
        }.items()
    }
    if attributes["coordinate_transformation_mode"] == "tf_half_pixel_for_nn":  # of opset 11: half a cell further
        call.attribute("mode", "nearest", among=["nearest"])
        call.attribute("nearest_mode", "round_prefer_floor", among=["floor"])
        attributes |= {"coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_ceil"}
    return attributes | {"exclude_outside": bool(attributes["exclude_outside"])}


def _crops(call: Call, listed: list[int]) -> dict[int, tuple[float, float]]:
    """The start and the end along each listed axis."""
    roi = list(map(decimal, call.constant(1).flat))
    if len(roi) != 2 * len(listed):
        raise ValueError(f"its roi has {len(roi)} values, where {2 * len(listed)} belong")
    return {axis: (roi[i], roi[len(listed) + i]) for i, axis in enumerate(listed)}


def _channels_first(rank: int, steady: list[int], idle: list[int]) -> list[int]:
    """An order of the axes that has two in front which the node leaves alone."""
    if 0 not in idle:
        raise UnsupportedError(ACROSS_BATCH)
    channels = next((axis for among in (steady, idle) for axis in (1, rank - 1, 2) if axis in among), None)
    if rank not in (3, 4) or channels is None:
        raise UnsupportedError("only the one or two spatial axes of a signal or an image can be resized")
    return [0, channels, *(axis for axis in range(1, rank) if axis != channels)]


def _transposed(call: Call, key: str, order: list[int]) -> str:
    return key if order == sorted(order) else call.draft.transposed(key, tuple(order))


def as_upsample(call: Call) -> View | None:
    """A Gather that is a nearest Upsample along one axis, as `to_onnx` writes it where runtimes round otherwise."""
    dims, cells = call.dims(), call.constant(1)
    along = call.axis(call.attribute("axis", 0), len(dims))
    if 2 <= along < len(dims) <= 4 and cells.ndim == 1 and 0 < cells.size <= checks.MAX_SIZE and cells.min() >= 0:
        picked = [cells if axis == along else np.arange(dims[axis]) for axis in range(2, len(dims))]
        axes = [Axis(int(size), len(each), 1) for size, each in zip(dims[2:], picked, strict=True)]
        if layer := picking(axes, picked):
            call.draft.sizes.keep(dims[along])
            return call.add(layer)
    return None


OPERATORS: dict[str, Translator] = {"Pad": _pad, "Resize": _resize}
