"""From an ONNX file to a network."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pytiml._api.assembly import assemble
from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.errors import FormatError, about, unknown
from pytiml._model.options import Options
from pytiml._onnx.yolo import yolo_options

from .draft import Imported
from .flows import Dims
from .reading import Model
from .translation import translate

# Shape arithmetic is computed on numbers. A symbolic batch must lead to the same layers for each of these.
TRIAL_BATCHES = (2, 3)
SHAPE_OPTIONS = ("input_shape", "max_input_shape")


def import_network(path: str | os.PathLike[str], options: Mapping[str, Any]) -> CNN:
    imported, defaults, given = read_network(path, options)
    return assemble(imported.graph, defaults, given, imported.hand_over)


def read_network(
    path: str | os.PathLike[str], options: Mapping[str, Any]
) -> tuple[Imported, dict[str, Any], dict[str, Any]]:
    """Also gives the options that the file sets, and the caller's with the network's names in place of the file's."""
    given = dict(options)
    shapes = {name: checks.checked(name, given[name], _shapes) for name in SHAPE_OPTIONS if given.get(name) is not None}
    outputs = Options.parse({"outputs": given.get("outputs")}).outputs
    names = [outputs] if isinstance(outputs, str) else list(outputs or ())
    with about(path):
        model = Model(path)
        if (recorded := model.recorded) and recorded.graph.nodes.keys() >= set(names):
            imported = Imported(recorded.graph, recorded.params(model.graph, model.array), recorded.outputs)
            return imported, _defaults(model, imported, recorded.dtype, keeps_classes=True), given
        imported, layers = _with_outputs(model, names, shapes)
        defaults = _defaults(model, imported, model.dtype, keeps_classes=model.outputs[0] == model.all_outputs[0])
        each: dict[str, Dims] = {}
        for option, shape in shapes.items():
            each = _by_input(model, option, each | shape if isinstance(shape, dict) else shape)
            given[option] = each if len(each) > 1 else next(iter(each.values()))
    if outputs:
        given["outputs"] = layers[0] if isinstance(outputs, str) else layers
    return imported, defaults, given


def _defaults(model: Model, imported: Imported, dtype: str, keeps_classes: bool) -> dict[str, Any]:
    defaults = model.options | {"dtype": dtype}
    if not keeps_classes:
        defaults.pop("classes", None)
    if "task" in defaults and not (keeps_classes and len(imported.outputs) == len(model.all_outputs)):
        defaults |= dict.fromkeys(("task", "loss", "classes"))
    if not model.is_ours and len(imported.graph.inputs) == 1:
        shapes = [imported.graph.shapes[name] for name in imported.outputs]
        defaults = yolo_options(imported.graph.input, shapes, model.metadata) | defaults
    if imported.outputs != (imported.graph.layers[-1].name,):
        defaults["outputs"] = imported.outputs
    try:
        Options.parse(defaults).outputs_of(imported.graph)
    except ValueError as error:
        raise FormatError(f"its metadata does not fit its graph: {error}") from None
    return defaults


def _with_outputs(model: Model, names: Sequence[str], shapes: Mapping[str, Any]) -> tuple[Imported, list[str]]:
    """The import, and its layers for names of layers or tensors. What names a layer of the whole model means that."""
    tensors = list(dict.fromkeys(name for name in names if name in model.tensors))
    are_all_tensors = bool(names) and set(names) <= model.tensors
    if not tensors or len(model.all_inputs) == 1:
        with suppress(*([ValueError, MemoryError] if are_all_tensors else [])):
            whole = _at_shapes(model, model.all_outputs, shapes)
            tensors = [name for name in tensors if name not in whole.graph.nodes]
            if not tensors:
                return whole, _layers(model, whole, names, {})
            del whole
    wanted = list(dict.fromkeys(names)) if are_all_tensors else [*model.all_outputs, *tensors]
    imported = _at_shapes(model, wanted, shapes)
    kept = 0 if are_all_tensors else len(model.all_outputs)
    layers = dict(zip(wanted[kept:], imported.outputs[kept:], strict=True))
    return imported, _layers(model, imported, names, layers)


def _layers(model: Model, imported: Imported, names: Sequence[str], of_tensors: Mapping[str, str]) -> list[str]:
    for name in names:
        if name not in of_tensors and name not in imported.graph.nodes:
            known = [*imported.graph.nodes, *sorted(model.tensors - imported.graph.nodes.keys())]
            raise ValueError(f"outputs: {unknown('layer or tensor', name, known)}")
    return [of_tensors.get(name, name) for name in names]


def _shapes(given: Any) -> Mapping[str, Dims] | list[Dims]:
    if isinstance(given, Mapping):
        return {name: checks.shape(shape) for name, shape in given.items()}
    is_nested = isinstance(given, list | tuple) and given and all(isinstance(each, list | tuple) for each in given)
    return [checks.shape(shape) for shape in (given if is_nested else [given])]


def _by_input(model: Model, option: str, shapes: Mapping[str, Dims] | list[Dims]) -> dict[str, Dims]:
    """A shape for each input that is needed. One that is left out keeps that of the file."""
    if isinstance(shapes, list):
        names = next((each for each in (model.inputs, model.all_inputs) if len(each) == len(shapes)), None)
        if not names:
            raise ValueError(f"{option} has {len(shapes)} shapes, but the inputs are {list(model.inputs)}")
        shapes = dict(zip(names, shapes, strict=True))
    for name in shapes:
        if name not in model.all_inputs:
            raise ValueError(f"{option}: {unknown('input', name, model.all_inputs)}")
    for name, declared in model.inputs.items():
        if name not in shapes and not (declared and all(declared)):
            subject = f"the shape of its input {name!r}" if len(model.inputs) > 1 else "its input's shape"
            raise ValueError(
                f"{subject} is {declared or 'not given'}: pass input_shape=, without the batch, to set the sizes, "
                "or max_input_shape= to take any size up to that"
            )
    return {name: shapes.get(name) or tuple(filter(None, declared)) for name, declared in model.inputs.items()}


def _at_shapes(model: Model, outputs: Sequence[str], shapes: Mapping[str, Any]) -> Imported:
    model.select(outputs)
    option, given = next(iter(shapes.items()), ("input_shape", {}))
    wanted = _by_input(model, option, given)
    try:
        return _for_any_batch(model, wanted, "max_input_shape" in shapes)
    except ValueError:
        # An export at a fixed size has that size in its constants, though its layers may well run at another.
        if model.is_fixed and wanted != model.inputs:
            with suppress(ValueError):
                return _for_any_batch(model, _by_input(model, option, {}))  # its graph knows where that holds
        raise


def _for_any_batch(model: Model, shapes: Mapping[str, Dims], for_any_size: bool = False) -> Imported:
    batches = [model.batch] if model.batch else TRIAL_BATCHES
    first, *others = (translate(model, shapes, batch, for_any_size) for batch in batches)
    if not all(map(first.matches, others)):
        raise ValueError("what it computes for an image depends on the size of the batch")
    return first
