"""From an ONNX file to a network."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pytiml._api.assembly import assemble
from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.errors import FormatError, about
from pytiml._model.options import Options

from .draft import Imported
from .reading import Model
from .translation import translate

# Shape arithmetic is computed on numbers. A symbolic batch must lead to the same layers for each of these.
TRIAL_BATCHES = (2, 3)


def import_network(path: str | os.PathLike[str], options: Mapping[str, Any]) -> CNN:
    imported, defaults = read_network(path, options)
    return assemble(imported.graph, defaults, options, imported.hand_over)


def read_network(path: str | os.PathLike[str], options: Mapping[str, Any]) -> tuple[Imported, dict[str, Any]]:
    shape_check = checks.optional(checks.several(checks.size, 1, 2, 3))
    input_shape = checks.checked("input_shape", options.get("input_shape"), shape_check)
    with about(path):
        model = Model(path)
        imported = _at_shape(model, input_shape)
        defaults = model.options | {"dtype": model.dtype}
        if imported.outputs != (imported.graph.layers[-1].name,):
            defaults["outputs"] = imported.outputs
        try:
            Options.parse(defaults).outputs_of(imported.graph)
        except ValueError as error:
            raise FormatError(f"its metadata does not fit its graph: {error}") from None
    return imported, defaults


def _at_shape(model: Model, wanted: tuple[int, ...] | None) -> Imported:
    declared = tuple(filter(None, model.input_shape))
    if wanted is None and not model.is_fixed:
        found = model.input_shape or "not given"
        raise ValueError(f"its input's shape is {found}: pass input_shape=, without the batch, to set the sizes")
    try:
        return _for_any_batch(model, wanted or declared)
    except ValueError:
        # An export at a fixed size has that size in its constants, though its layers may well run at another.
        if model.is_fixed and wanted not in (None, declared):
            with suppress(ValueError):
                return _for_any_batch(model, declared)  # its graph knows where that holds
        raise


def _for_any_batch(model: Model, input_shape: Sequence[int]) -> Imported:
    first, *others = (
        translate(model, input_shape, batch) for batch in ([model.batch] if model.batch else TRIAL_BATCHES)
    )
    if not all(map(first.matches, others)):
        raise ValueError("what it computes for an image depends on the size of the batch")
    return first
