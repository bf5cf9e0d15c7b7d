"""Checks of the arrays that callers pass. They are converted later, as they are copied into the arena."""

import os
from collections.abc import Mapping, Sequence
from operator import le
from typing import Any

import numpy as np

from pytiml._base.checks import real_array
from pytiml._base.errors import unknown
from pytiml._base.shape import Array, Shape
from pytiml._ir.params import Param
from pytiml._model.losses import CrossEntropy, Loss
from pytiml._planning.layout import ArenaLayout
from pytiml._runtime.bundle import Bundle, Images, bundled


def images_of(value: Any, shapes: Mapping[str, tuple[int, ...]], up_to: bool) -> Images:
    """Any number of images for a network whose inputs have those names and shapes, or any shapes `up_to` those."""
    if len(shapes) == 1:
        (shape,) = shapes.values()
        return _input("x", value if type(value) is np.ndarray else _unwrapped(value, shape), shape, up_to)
    given = zip(shapes.items(), _one_for_each("x", value, list(shapes), "input"), strict=True)
    arrays = {name: _input(f"x[{name!r}]", each, shape, up_to) for (name, shape), each in given}
    if len(set(map(len, arrays.values()))) > 1:
        counts = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise ValueError(f"the inputs must have the same number of images, but {counts}")
    return Bundle(arrays.values())


def _input(name: str, value: Any, shape: tuple[int, ...], up_to: bool) -> Array:
    if isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be an array of real numbers; net.prepare(path) makes one of a picture")
    array = real_array(name, value)
    found = array.shape[1:]
    has_axes = len(found) == len(shape)
    if found == shape or (up_to and has_axes and 0 not in found and all(map(le, found, shape))):
        return array
    hint, expected = _hint(array.shape, shape), f"expected {_spelled(None, shape)}"
    if up_to:
        expected = f"expected N images of any size up to max_input_shape={shape}"
    elif has_axes and not hint and _only_size_differs(found, shape):
        hint = "; a network that is built with max_input_shape= takes other sizes too"
    raise ValueError(f"{name} has the shape {array.shape}, {expected}{hint}")


def _only_size_differs(found: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    channels = -1 if len(shape) == 3 and shape[-1] <= 4 < shape[0] else 0
    return found[channels] == shape[channels] and 0 not in found


def _unwrapped(value: Any, shape: tuple[int, ...]) -> Any:
    """The only input may come as several do: in a dict, under any name, or in a tuple."""
    if isinstance(value, Mapping):
        if len(value) != 1:
            raise ValueError(f"x has {len(value)} entries, but the network has one input")
        return next(iter(value.values()))
    is_wrapped = isinstance(value, tuple) and len(value) == 1 and getattr(value[0], "ndim", 0) > len(shape)
    return value[0] if is_wrapped else value


def _one_for_each(what: str, value: Any, names: list[str], kind: str) -> Sequence[Any]:
    if isinstance(value, Mapping):
        for name in value:
            if name not in names:
                raise ValueError(f"{what}: {unknown(kind, name, names)}")
        if missing := [name for name in names if name not in value]:
            raise ValueError(f"{what} has no entry for the {kind.split()[0]} {missing[0]!r}")
        return [value[name] for name in names]
    wanted = f"{what} must be a tuple or a dict with an array for each {kind} ({', '.join(names)})"
    if not isinstance(value, tuple | list):
        raise TypeError(f"{wanted}, got {type(value).__name__}")
    if len(value) != len(names):
        raise ValueError(f"{wanted}, got {len(value)}")
    return value


def batch_of(name: str, value: Any, shape: tuple[int, ...], count: int) -> Array:
    """An array of `count` images."""
    array = real_array(name, value)
    if not array.ndim or array.shape[1:] != shape or len(array) != count:
        raise ValueError(
            f"{name} has the shape {array.shape}, expected {_spelled(count, shape)}{_hint(array.shape, shape)}"
        )
    return array


def targets_of(value: Any, count: int, layout: ArenaLayout) -> Images:
    """The targets of `count` images, in the shape that the loss stores: an array for each output that has a loss."""
    terms, shapes = layout.terms, layout.graph.shapes
    if len(terms) == 1:
        return _targets("y", value, count, [terms[0].loss], shapes[str(terms[0].output)])
    if not terms:
        is_several = isinstance(value, tuple) and len(value) > 1 and all(np.ndim(each) for each in value)
        return bundled([_rows("y", each, count) for each in (value if is_several else [value])])
    names = list({str(term.output): None for term in terms})
    given = _one_for_each("y", value, names, "output that has a loss") if len(names) > 1 else [value]
    return bundled(
        [
            _targets(f"y[{name!r}]", each, count, [term.loss for term in terms if term.output == name], shapes[name])
            for name, each in zip(names, given, strict=True)
        ]
    )


def _targets(name: str, value: Any, count: int, losses: list[Loss], scores: Shape) -> Array:
    array, shapes = real_array(name, value), losses[0]._target_shapes(scores)
    if not array.ndim or len(array) != count or array.shape[1:] not in shapes:
        are_chances = array.shape[1:] == scores.public and isinstance(losses[0], CrossEntropy)
        raise ValueError(
            f"{name} has the shape {array.shape}, but {type(losses[0]).__name__} expects {_spelled(count, shapes[0])} "
            f"for {count} outputs of the shape {scores}" + "; SoftCrossEntropy takes probabilities" * are_chances
        )
    for loss in losses if count else ():
        loss._check_targets(array)
    return array.reshape(count, *shapes[-1])


def _rows(name: str, value: Any, count: int) -> Array:
    array = real_array(name, value)
    if not array.ndim or len(array) != count:
        raise ValueError(f"{name} has the shape {array.shape}, expected a row for each of {count} images")
    return array


def one_per_output(name: str, value: Any, outputs: int, as_tuple: bool) -> Sequence[Any]:
    if not as_tuple:
        return (value,)
    if not isinstance(value, tuple | list) or len(value) != outputs:
        raise ValueError(f"{name} must be a tuple of {outputs} arrays, one for each output")
    return value


def given_outputs(
    out: Any, count: int, shapes: list[tuple[int, ...]], dtype: np.dtype[Any], as_tuple: bool
) -> list[Array]:
    if not as_tuple:
        shape = shapes[0]
        is_ready = type(out) is np.ndarray and out.dtype is dtype and out.shape == (count, *shape)
        return [out if is_ready and out.flags.writeable else _result_array(out, shape, count)]
    given = one_per_output("out", out, len(shapes), as_tuple=True)
    return [_result_array(each, shape, count) for each, shape in zip(given, shapes, strict=True)]


def _result_array(value: Any, shape: tuple[int, ...], count: int) -> Array:
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        raise TypeError(f"out must be a NumPy array of floats, got {getattr(value, 'dtype', type(value).__name__)}")
    if not value.flags.writeable:
        raise ValueError("out is read-only")
    batch_of("out", value, shape, count)
    return value


def parameters(given: Any, known: Mapping[str, Param], dtype: np.dtype[Any], strict: bool) -> dict[str, Array]:
    if not isinstance(given, Mapping):
        raise TypeError(f"params must be a dict of arrays, got {type(given).__name__}")
    arrays = {}
    for key, value in given.items():
        if key not in known:
            raise ValueError(unknown("parameter", key, known))
        arrays[key] = array = real_array(key, value)
        if array.shape != known[key].shape:
            raise ValueError(f"{key} has the shape {array.shape}, expected {known[key].shape}")
        if not max(-float(array.min()), float(array.max())) <= float(np.finfo(dtype).max):
            raise ValueError(f"{key} has values that are not finite in {dtype}")
        known[key].vet(key, array)
    if strict and (missing := [key for key in known if key not in arrays]):
        raise ValueError(f"missing parameters: {', '.join(missing)}; strict=False allows that")
    return arrays


def _spelled(count: int | None, shape: tuple[int, ...]) -> str:
    return str(("N" if count is None else count, *shape)).replace("'", "")


def _hint(found: tuple[int, ...], image: tuple[int, ...]) -> str:
    if found == image:
        return "; for a batch of one, index it with [None]"
    if len(image) > 1 and found[1:] != image and found[1:] == (*image[1:], image[0]):
        return "; channels come first"
    if len(image) == 3 and found[1:] != image and found[1:] == (image[-1], *image[:-1]):
        return "; this network takes channels last"
    return ""
