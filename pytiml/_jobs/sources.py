"""The model that a job starts from: a description, a saved model, ONNX, pretrained weights, or a name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from pytiml import models
from pytiml._api.assembly import assemble, restored
from pytiml._api.network import CNN
from pytiml._base.checks import given
from pytiml._base.errors import about, import_extra, unknown
from pytiml._files import safetensors
from pytiml._files.models import SavedNetwork, is_onnx
from pytiml._layers.base import Layer, Node
from pytiml._layers.norm import Normalize
from pytiml._model.graph import Graph
from pytiml._model.losses import MSE, BinaryLoss, SoftmaxLoss
from pytiml._model.options import FOR_INFERENCE, Options
from pytiml._model.picture_input import (
    gives_channels_last,
    normalized,
    require_one_input,
    takes_channels_last,
    takes_signals,
    with_channels_first,
)
from pytiml._model.preprocess import Preprocess
from pytiml._model.sizing import without
from pytiml._runtime.progress import Run
from pytiml._zoo.architectures import ARCHITECTURES, IMAGENET_CLASSES
from pytiml._zoo.repository import is_hub_name

from .files import is_safetensors, refuse_foreign


@dataclass
class Source:
    """A model that is known well enough to choose options for, and not yet built."""

    graph: Graph
    options: dict[str, Any]  # those that it brings with it
    build: Callable[..., CNN]  # takes further ones, and `replace`
    trained: bool = True
    general: bool = False  # made for other data than the user's, so its head is likely to be replaced
    settings: dict[str, Any] = field(default_factory=dict)  # `epochs`, `shuffle` and `policy`, if it has them
    step: int | None = None  # of a checkpoint
    run: Run | None = None  # of one that `fit` wrote
    note: str | None = None  # on a likely mistake
    architecture: str | None = None  # the name of an untrained one, which may yet follow the data
    new_part: str | None = None  # says what it has gained for a task

    @property
    def scores(self) -> Node:
        """The first output."""
        return self.graph.nodes[Options(outputs=self.options.get("outputs")).outputs_of(self.graph)[0]]

    @property
    def takes_signals(self) -> bool:
        return takes_signals(self.graph)

    def grafted(
        self, last: str | None, layers: Sequence[Layer], shape: tuple[int, ...], new_part: str, **options: Any
    ) -> "Source":
        """The model up to that layer and on that input, with new layers behind it. `options` are theirs."""
        old, defaults = (
            self.graph,
            self.options | dict.fromkeys(("outputs", "classes", "loss", "provenance", "max_input_shape")) | options,
        )
        kept, defaults = old.layers[: old.nodes[last].number + 1] if last else [], given(**defaults)
        sizing = old.sizing and without(old.sizing, list(old.nodes)[len(kept) :])
        kept = Graph(kept, old.input_shape, sizing).varied(shape, None)[0].layers if kept else kept
        graph = Graph([*kept, *layers], {next(iter(old.inputs)): shape}, sizing)

        def build(**options: Any) -> CNN:
            if not self.trained:
                return _initialised(graph, defaults, **options)
            original = self.build(**FOR_INFERENCE, max_batch=1, threads=1)
            return assemble(graph, defaults, options, original._fill, list(graph.nodes)[len(kept) :])

        return replace(self, graph=graph, options=defaults, build=build, general=True, new_part=new_part)


@dataclass(frozen=True)
class ModelSpec:
    """A model as a user names it."""

    model: str | CNN
    size: tuple[int, int] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    up_to: Sequence[str] | None = None

    def __str__(self) -> str:
        return self.model if isinstance(self.model, str) else "the network"


def open_source(spec: ModelSpec) -> Source:
    name, path = str(spec), Path(str(spec))
    refuse_foreign(path)
    if max((*(spec.mean or ()), *(spec.std or ()), 0)) > 1:
        raise ValueError("--mean and --std are on a scale of 0 to 1: divide them by 255")
    normalize = Normalize(spec.mean or 0, spec.std or 1, 1 / 255) if spec.mean or spec.std else None
    if is_onnx(path):
        source = _imported(path, normalize, spec.size, list(spec.up_to) if spec.up_to else None)
    elif spec.up_to:
        raise ValueError("--up-to is for ONNX files")
    elif normalize:
        raise ValueError("--mean and --std are for ONNX files; other models say themselves how they scale pixels")
    elif isinstance(spec.model, CNN):
        source = _built(spec.model)
    elif name in ARCHITECTURES and not path.is_file():
        weights = ARCHITECTURES[name].hub_weights
        source = _pretrained(weights) if weights else _untrained(name, spec.size)
    elif is_hub_name(name) or path.is_dir():
        source = _pretrained(name)
    elif not path.suffix and not path.exists():
        raise ValueError(f"there is no file {name}, and it is an {unknown('network', name, ARCHITECTURES)}")
    elif is_safetensors(path):
        source = saved(path) if _has_graph(path) else _pretrained(name)
    else:
        source = _described(path, spec.size)
    if spec.size:
        shape = _resized(source.graph, spec.size)
        source.graph = source.graph.varied(shape, None)[0]
        source.build = partial(source.build, input_shape=shape, max_input_shape=None)
        source.options.pop("max_input_shape", None)  # a checkpoint's may be smaller
    return source


def open_for_data(spec: ModelSpec) -> Source:
    """For commands that read classes off the output. A model that gives them last gets a layer to put them first."""
    source = open_source(spec)
    options = Options.parse({"max_batch": 1} | source.options)
    scores, *others = options.outputs_of(source.graph)
    if options.task or not (
        isinstance(options.loss._lead, SoftmaxLoss | BinaryLoss) and gives_channels_last(source.graph, scores)
    ):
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


def saved(path: Path) -> Source:
    with SavedNetwork(path) as file:
        settings = (
            {"epochs": file.run.epochs, "shuffle": file.run.shuffle, "policy": file.run.policy} if file.run else {}
        )
        step = file.progress.step if file.progress else None
        general = len(file.options.classes or ()) == IMAGENET_CLASSES  # as `convert` saves a pretrained one
        options = given(**file.options.as_dict())
        build = partial(_loaded, path, file.stamp)
        return Source(file.graph, options, build, general=general, settings=settings, step=step, run=file.run)


def _built(net: CNN) -> Source:
    """Of its options, those that its file would hold."""
    forgotten = FOR_INFERENCE | {"level": None, "max_batch": None, "threads": None}
    options = given(**net._options.as_dict() | forgotten)
    build = partial(net.copy, share_params=False, seed=net._options.seed, **forgotten)
    return Source(net._graph, options, build, general=len(net.classes or ()) == IMAGENET_CLASSES)


def _loaded(path: Path, stamp: object, **options: Any) -> CNN:
    with SavedNetwork(path, stamp) as file:
        return restored(file, **options)


def _described(path: Path, size: tuple[int, int] | None) -> Source:
    from pytiml._files.recipe import read_recipe  # here, to keep start-up short

    recipe = read_recipe(path)
    with about(path):
        graph = Graph(recipe.graph.layers, _resized(recipe.graph, size)) if size else recipe.graph
    settings = given(epochs=recipe.epochs, shuffle=recipe.shuffle)
    return Source(graph, recipe.options, partial(_initialised, graph, recipe.options), trained=False, settings=settings)


def _untrained(name: str, size: tuple[int, int] | None) -> Source:
    layers, input_shape, classes, *_ = ARCHITECTURES[name]
    if len(input_shape) == 2:
        return from_scratch(name, Graph(layers(classes), input_shape), {})
    graph = Graph([Normalize(0.5, 0.25, 1 / 255), *layers(classes)], (input_shape[0], *(size or input_shape[1:])))
    options: dict[str, Any] = {"preprocess": Preprocess(stretch=name == "segnet")}
    return from_scratch(name, graph, options | ({"loss": MSE()} if name == "autoencoder" else {}))


def from_scratch(architecture: str, graph: Graph, options: dict[str, Any]) -> Source:
    build = partial(_initialised, graph, options)
    return Source(graph, options, build, trained=False, general=True, architecture=architecture)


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
    if normalize and "preprocess" in options:
        options["preprocess"] = replace(options["preprocess"], white=255)
    is_scaled = is_scaled or options.get("preprocess", Preprocess()).white != 255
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
    is_signal = len(shape) == 2 and size[0] == size[1]
    return (shape[0], size[0]) if is_signal else (shape[0], *size)


def _resized(graph: Graph, size: tuple[int, int]) -> tuple[int, ...]:
    require_one_input(graph, "--size is")
    if graph.input.axes == 1 and size[0] == size[1]:
        return graph.input.channels, size[0]
    if graph.input.axes != 2:
        raise ValueError(f"--size is for images, but the model takes {graph.input}")
    return (*size, graph.input.public[-1]) if takes_channels_last(graph) else (graph.input.channels, *size)


def _has_graph(path: Path) -> bool:
    with about(path), path.open("rb") as file:
        return "graph" in safetensors.Reader(file).metadata
