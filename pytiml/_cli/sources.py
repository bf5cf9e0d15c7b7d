"""MODEL on the command line: a description, a saved model, ONNX, pretrained weights, or a name."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from pytiml import models
from pytiml._api.assembly import assemble, restored
from pytiml._api.network import CNN
from pytiml._base.errors import about, import_extra, unknown
from pytiml._files import safetensors
from pytiml._files.models import SavedNetwork, is_onnx
from pytiml._files.recipe import read_recipe
from pytiml._layers.norm import Normalize
from pytiml._model.graph import Graph
from pytiml._model.losses import BinaryCrossEntropy, CrossEntropy
from pytiml._model.options import FOR_INFERENCE, Options
from pytiml._model.picture_input import (
    gives_channels_last,
    normalized,
    require_one_input,
    takes_channels_last,
    with_channels_first,
)
from pytiml._model.preprocess import Preprocess
from pytiml._runtime.progress import Run
from pytiml._zoo.architectures import ARCHITECTURES, IMAGENET_CLASSES
from pytiml._zoo.repository import is_hub_name

from .shared import count, from_flags, given, is_safetensors, refuse_foreign

TRAINED = "a saved model, an ONNX file, pretrained weights or their hub name"


@dataclass
class Source:
    """A model that is known well enough to choose options for, and not yet built."""

    graph: Graph
    options: dict[str, Any]  # those that it brings with it
    build: Callable[..., CNN]  # takes further ones, and `replace`
    trained: bool = True
    general: bool = False  # made for other data than the user's, so its head is likely to be replaced
    settings: dict[str, Any] = field(default_factory=dict)  # `epochs` and `shuffle`, if it has them
    step: int | None = None  # of a checkpoint
    run: Run | None = None  # of one that `fit` wrote
    note: str | None = None  # on a likely mistake


def add_arguments(parser: argparse.ArgumentParser, untrained_too: bool = False) -> None:
    names = ", ".join(name for name, each in ARCHITECTURES.items() if untrained_too or each.hub_weights)
    parser.add_argument("model", metavar="MODEL", help=f"{TRAINED}{', a TOML file' * untrained_too}, or one of {names}")
    wording = "import an ONNX file only as far as these tensors, which become its outputs"
    parser.add_argument("--up-to", type=lambda names: names.split(","), metavar="NAME,...", help=wording)
    group = parser.add_argument_group("the model's input")
    group.add_argument("--size", type=_size, metavar="N|HxW", help="another image size than the model's own")
    for name, example in (("mean", "0.485,0.456,0.406"), ("std", "0.229,0.224,0.225")):
        wording = f"for ONNX that expects (pixels / 255 - mean) / std, such as {example}"
        group.add_argument(f"--{name}", type=_numbers, metavar="R,G,B", help=wording)


def open_source(args: argparse.Namespace) -> Source:
    name, path = args.model, Path(args.model)
    refuse_foreign(path)
    if max((*(args.mean or ()), *(args.std or ()), 0)) > 1:
        raise ValueError("--mean and --std are on a scale of 0 to 1: divide them by 255")
    normalize = Normalize(args.mean or 0, args.std or 1, 1 / 255) if args.mean or args.std else None
    if is_onnx(path):
        source = _imported(path, normalize, args.size, args.up_to)
    elif args.up_to:
        raise ValueError("--up-to is for ONNX files")
    elif normalize:
        raise ValueError("--mean and --std are for ONNX files; other models say themselves how they scale pixels")
    elif name in ARCHITECTURES and not path.is_file():
        weights = ARCHITECTURES[name].hub_weights
        source = _pretrained(weights) if weights else _untrained(name, args.size)
    elif is_hub_name(name) or path.is_dir():
        source = _pretrained(name)
    elif not path.suffix and not path.exists():
        raise ValueError(f"there is no file {name}, and it is an {unknown('network', name, ARCHITECTURES)}")
    elif is_safetensors(path):
        source = saved(path) if _has_graph(path) else _pretrained(name)
    else:
        source = _described(path, args.size)
    if args.size:
        shape = _resized(source.graph, args.size)
        source.graph = source.graph.varied(shape, None)[0]
        source.build = partial(source.build, input_shape=shape, max_input_shape=None)
        source.options.pop("max_input_shape", None)  # a checkpoint's may be smaller
    return source


def open_for_data(args: argparse.Namespace) -> Source:
    """For commands that read classes off the output. A model that gives them last gets a layer to put them first."""
    source = open_source(args)
    options = Options.parse({"max_batch": 1} | source.options)
    scores, *others = options.outputs_of(source.graph)
    if not (isinstance(options.loss, CrossEntropy | BinaryCrossEntropy) and gives_channels_last(source.graph, scores)):
        return source
    graph = with_channels_first(source.graph, scores)
    turned = next(reversed(graph.nodes))
    defaults = source.options | {"outputs": (turned, *others) if others else turned}

    def build(**options: Any) -> CNN:
        if not source.trained:
            return _initialised(graph, defaults, **options)
        original = source.build(**FOR_INFERENCE, max_batch=1)
        return assemble(graph, defaults, options, original._fill)

    return replace(source, graph=graph, options=defaults, build=build)


def for_inference(source: Source, args: argparse.Namespace, batch: int = 1, **options: Any) -> CNN:
    if not source.trained:
        raise ValueError(f"{args.model} has no trained parameters; `pytiml train` makes a model from it")
    return source.build(**FOR_INFERENCE | options | {"max_batch": batch} | from_flags(args))


def saved(path: Path) -> Source:
    with SavedNetwork(path) as file:
        settings = {"epochs": file.run.epochs, "shuffle": file.run.shuffle} if file.run else {}
        step = file.progress.step if file.progress else None
        general = len(file.options.classes or ()) == IMAGENET_CLASSES  # as `convert` saves a pretrained one
        options = given(**file.options.as_dict())
        build = partial(_loaded, path, file.stamp)
        return Source(file.graph, options, build, general=general, settings=settings, step=step, run=file.run)


def _loaded(path: Path, stamp: object, **options: Any) -> CNN:
    with SavedNetwork(path, stamp) as file:
        return restored(file, **options)


def _described(path: Path, size: tuple[int, int] | None) -> Source:
    recipe = read_recipe(path)
    with about(path):
        graph = Graph(recipe.graph.layers, _resized(recipe.graph, size)) if size else recipe.graph
    settings = given(epochs=recipe.epochs, shuffle=recipe.shuffle)
    return Source(graph, recipe.options, partial(_initialised, graph, recipe.options), trained=False, settings=settings)


def _untrained(name: str, size: tuple[int, int] | None) -> Source:
    layers, input_shape, classes, *_ = ARCHITECTURES[name]
    graph = Graph([Normalize(0.5, 0.25, 1 / 255), *layers(classes)], (input_shape[0], *(size or input_shape[1:])))
    options = {"preprocess": Preprocess(stretch=name == "segnet")}
    return Source(graph, options, partial(_initialised, graph, options), trained=False, general=True)


def _initialised(graph: Graph, defaults: dict[str, Any], **options: Any) -> CNN:
    return assemble(graph, {"max_batch": 1} | defaults, options)


def _pretrained(name: str) -> Source:
    from pytiml._zoo.pretrained import Pretrained  # here, to keep start-up short

    weights = Pretrained(name)
    graph, options = weights.graph(), weights.defaults({})
    graph = graph.behind(options.pop("normalize"))
    options.pop("loss", None)  # it goes with the old classes, and must not keep them from being replaced
    return Source(graph, given(**options), partial(models.pretrained, name), general=True)


def _imported(
    path: Path, normalize: Normalize | None, size: tuple[int, int] | None, outputs: list[str] | None
) -> Source:
    import_extra("onnx", "onnx")
    from pytiml._onnx.importer.importing import read_network

    input_shape = size and _onnx_shape(path, size)
    try:
        imported, defaults, named = read_network(path, {"input_shape": input_shape, "outputs": outputs})
    except ValueError as error:
        if "Pass outputs=" in str(error):
            raise ValueError(f"{error}. On the command line, give those names as --up-to NAME,...") from None
        if size or "input_shape=" not in str(error):
            raise
        raise ValueError(f"{error}. On the command line, give --size") from None
    if outputs:
        defaults["outputs"] = tuple(named["outputs"]) if len(outputs) > 1 else named["outputs"][0]
    graph, _ = imported.graph.varied(input_shape, None)
    is_scaled = isinstance(graph.layers[0], Normalize)
    if normalize and is_scaled:
        raise ValueError(f"{path} normalises its input itself, so it takes no --mean and --std")

    def build(**options: Any) -> CNN:
        return assemble(imported.graph, defaults, options | {"normalize": normalize}, imported.hand_over)

    options = given(**Options.parse(defaults).as_dict())
    is_raw = len(graph.inputs) == 1 and graph.input.axes == 2 and not (normalize or is_scaled)
    graph = normalized(graph, normalize) if normalize else graph
    note = f"{path} gets pixels from 0 to 255; if it expects them scaled, give --mean and --std" if is_raw else None
    return Source(graph, options, build, general=True, note=note)


def _onnx_shape(path: Path, size: tuple[int, int]) -> tuple[int, ...]:
    from pytiml._onnx.importer.reading import Model

    with about(path):
        model = Model(path)
        model.select(model.all_outputs)
        if len(model.inputs) > 1:
            raise ValueError(f"--size is for one input, but it has {', '.join(model.inputs)}")
        (shape,) = model.inputs.values()
        if len(shape) == 3 and shape[-1] in (1, 3, 4) and shape[0] not in (1, 3, 4):
            return (*size, shape[-1])
        if not shape or not shape[0]:
            raise ValueError("its input has no fixed number of channels; use from_onnx(input_shape=...) in Python")
    return (shape[0], *size)


def _resized(graph: Graph, size: tuple[int, int]) -> tuple[int, ...]:
    require_one_input(graph, "--size is")
    if graph.input.axes != 2:
        raise ValueError(f"--size is for images, but the model takes {graph.input}")
    return (*size, graph.input.public[-1]) if takes_channels_last(graph) else (graph.input.channels, *size)


def _has_graph(path: Path) -> bool:
    with about(path), path.open("rb") as file:
        return "graph" in safetensors.Reader(file).metadata


def _size(text: str) -> tuple[int, int]:
    rows, _, cols = text.lower().replace("×", "x").partition("x")
    return count(rows), count(cols or rows)


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers with commas between them, got {text!r}") from None
