"""`predict` and `prepare` for what is not yet an input: files, encoded bytes, a camera's frames and data sets."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pytiml._base.errors import about
from pytiml._base.shape import Array

from . import arrays
from .network import CNN

LEAST_BATCH = 16  # pictures that are decoded together


def are_pictures(x: Any, net: CNN) -> bool:
    """Frames count only where they cannot be the input itself, and the model says how to fit them to it."""
    if _is_encoded(x) or hasattr(x, "_inputs_for"):
        return True
    if len(net._limits) > 1:
        return False
    if isinstance(x, list | tuple) and x and any(map(_is_encoded, x)):
        return True
    are_many = isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.ndim == 4)
    return bool(are_many and net.preprocess and len(x) and _is_frame(x[0], net))


def _is_encoded(source: Any) -> bool:
    is_pillows = type(source).__module__.startswith("PIL.")
    return isinstance(source, str | os.PathLike | bytes | bytearray) or is_pillows


def _is_frame(source: Any, net: CNN) -> bool:
    if not (isinstance(source, np.ndarray) and source.dtype.kind == "u" and source.ndim in (2, 3)):
        return False
    (limit,) = net._limits.values()
    fits = source.ndim == len(limit) and all(size <= most for size, most in zip(source.shape, limit, strict=True))
    is_input = source.shape == net._only_shape or (net._resizes and fits)
    return not is_input and (source.ndim == 2 or source.shape[2] in (1, 3, 4))


def _several(source: Any) -> Sequence[Any] | None:
    """None for one picture, which may also be nested lists of numbers."""
    if isinstance(source, np.ndarray):
        return list(source) if source.ndim == 4 else None
    if not isinstance(source, list | tuple):
        return None
    return source if all(_is_encoded(each) or getattr(each, "ndim", 0) in (2, 3) for each in source) else None


def prepared(net: CNN, source: Any, bgr: bool) -> Array:
    framing = net._framing()
    if (sources := _several(source)) is None:
        return framing.pixels(source, bgr)[None]
    return framing.batch(sources, bgr, net.plan.threads)


def batches_of(net: CNN, x: Any) -> tuple[int, Iterable[Array]]:
    """How many pictures there are, and their inputs, of which only a few are decoded at a time."""
    most = max(net._options.batch, LEAST_BATCH)
    if hasattr(x, "_inputs_for"):
        return len(x), x._inputs_for(net, most)
    sources = _several(x) or [x]
    return len(sources), _decoded(net, sources, most)


def predict_pictures(net: CNN, x: Any, out: Any) -> Any:
    count, batches = batches_of(net, x)
    results, first = None, 0
    for images in batches:
        shapes = net._layout_for(net._images(images)).output_shapes
        results = results or _results(net, count, shapes, out)
        rows = [each[first : first + len(images)] for each in results]
        net.predict(images, tuple(rows) if net._as_tuple else rows[0])
        first += len(images)
    results = results or _results(net, 0, net._output_shapes, out)
    return tuple(results) if net._as_tuple else results[0]


def _results(net: CNN, count: int, shapes: list[tuple[int, ...]], out: Any) -> list[Array]:
    if out is None:
        return net._new_outputs(count, shapes)
    return arrays.given_outputs(out, count, shapes, net._dtype, net._as_tuple)


def _decoded(net: CNN, sources: Sequence[Any], most: int) -> Iterator[Array]:
    with about("x"):
        framing = net._framing()
    for first in range(0, len(sources), most):
        yield framing.batch(sources[first : first + most], False, net.plan.threads)
