"""Pad and Resize."""

from typing import Any

import numpy as np

from pytiml._base import checks
from pytiml._layers.padding import Pad
from pytiml._model.sampling import COORDINATES, ROUNDINGS, Axis, Resize, picking
from pytiml._model.sizing import padding
from pytiml._onnx.importer.call import Call, Translator
from pytiml._onnx.importer.flows import ACROSS_BATCH, UnsupportedError, View
from pytiml._onnx.importer.formulas import is_traced

PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
POLICIES = ("stretch", "not_larger", "not_smaller")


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
    call.followed.add(1)
    call.draft.sizes.keep(*pads[:2], *pads[rank : rank + 2])
    spatial = pads[2:rank] + pads[rank + 2 :]
    return call.add(Pad(padding(spatial), mode, value), follows={"padding": spatial})


def _require_spatial(changed: list[int]) -> None:
    if 0 in changed or 1 in changed:
        raise UnsupportedError(ACROSS_BATCH if 0 in changed else "it changes the number of channels")


def _resize(call: Call) -> View:
    resize = Resize(
        call.attribute("mode", "nearest", among=("nearest", "linear")),
        call.attribute("coordinate_transformation_mode", "half_pixel", among=COORDINATES),
        call.attribute("nearest_mode", "round_prefer_floor", among=ROUNDINGS),
        call.attribute("keep_aspect_ratio_policy", "stretch", among=POLICIES),
        call.attribute("antialias", 0, among=[0, 1]),
    )
    call.ignore("cubic_coeff_a", "exclude_outside", "extrapolation_value")  # they concern the modes refused above
    dims, (name, position) = call.dims(), ("sizes", 3) if call.integers(3) else ("scales", 2)
    listed = [call.axis(axis, len(dims)) for axis in call.attribute("axes") or range(len(dims))]
    values: list[Any] = [None] * len(dims)
    formulas = list(values)
    for axis, value, formula in zip(listed, call.constant(position).tolist(), call.formulas(position), strict=True):
        values[axis], formulas[axis] = value, formula
    axes = resize.axes(list(map(int, dims)), **{name: values})
    _require_spatial([i for i, axis in enumerate(axes) if axis.scale != 1])
    y = call.add(resize.layer(axes[2:]))
    if name == "sizes" and resize.policy != "stretch" and min(listed) < 2:  # the batch has a say in the ratio
        call.draft.sizes.keep(*dims)
        return y
    call.followed.add(position)
    if None in formulas[2:] or any(map(is_traced, formulas[2:])) or not resize.is_upsample_at_any_size(axes[2:]):
        call.draft.sizes.followers[y.layer] = {"resize": resize._asdict(), name: formulas[2:]}
    return y


def _gather(call: Call) -> View:
    """A nearest Upsample along one axis, as `to_onnx` writes it where runtimes would round differently."""
    dims, cells = call.dims(), call.constant(1)
    along = call.axis(call.attribute("axis", 0), len(dims))
    _require_spatial([along])
    if cells.ndim == 1 and 0 < cells.size <= checks.MAX_SIZE and cells.min() >= 0:
        picked = [cells if axis == along else np.arange(dims[axis]) for axis in range(2, len(dims))]
        axes = [Axis(int(size), len(each), 1) for size, each in zip(dims[2:], picked, strict=True)]
        if layer := picking(axes, picked):
            call.draft.sizes.keep(dims[along])
            return call.add(layer)
    raise ValueError("it picks cells of a map in a way that Upsample does not")


OPERATORS: dict[str, Translator] = {"Gather": _gather, "Pad": _pad, "Resize": _resize}
