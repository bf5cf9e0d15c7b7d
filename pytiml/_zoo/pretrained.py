"""Weights that other libraries saved as safetensors, from a file or from the Hugging Face hub."""

import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from pytiml._base import checks
from pytiml._base.errors import FormatError, about
from pytiml._files.safetensors import Reader
from pytiml._model.graph import Graph
from pytiml._runtime.param_block import ParamBlock

from . import network_config
from .architectures import HEAD, IMAGENET_CLASSES, Architecture
from .families import Design, design_of, evident, layers_of
from .picture_config import PictureConfig, TimmPictures, TransformersPictures
from .repository import CONFIG_FILE, PROCESSOR_FILE, Repository, hub_config

IMAGENET_NAMES_FROM = "microsoft/resnet-50"
# Tensors that say how to turn quantised weights back, and those of PyTorch's pruning.
MODIFIERS = re.compile(r"scale|zero_point|qzeros|weight_mask")

# From the layer names of transformers to those of timm and torchvision, and from those to ours.
RENAMES: tuple[tuple[str, Any], ...] = (
    (r"^resnet\.embedder\.embedder\.(\w+)", r"\g<1>1"),
    (r"^resnet\.encoder\.stages\.(\d+)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"\.layer\.(\d+)\.(\w+)$", lambda found: f".{found[2]}{int(found[1]) + 1}"),
    ("convolution", "conv"),
    ("normalization", "bn"),
    (r"^(fc|classifier|classifier\.1|head\.fc)$", HEAD),
)
SHORTCUT_RENAMES = ((r"^(layer.*)downsample\.0$", r"\1shortcut.conv"), (r"^(layer.*)downsample\.1$", r"\1shortcut.bn"))
LINEAR_AS_CONVOLUTION = re.compile(r"_mlp_fc[12]\.weight$")


class Pretrained:
    """The tensors under our keys, and what the configuration beside them says, if there is one."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.source, self.repository = source, Repository(source)
        with about(source), self.repository.weights.open("rb") as file:
            reader = Reader(file)
            reader.check_layout()
        for name in reader.entries:
            if MODIFIERS.search(name.rpartition(".")[2]):
                raise FormatError(f"{source}: the weights are to be adjusted by {name!r}; save them with that applied")
        names = [name for name in reader.entries if not name.endswith("num_batches_tracked")]
        self.names = _our_keys(names)
        self.shapes = {key: reader.shape(name) for key, name in self.names.items()}
        for key, shape in self.shapes.items():
            if len(shape) == 2 and LINEAR_AS_CONVOLUTION.search(key):
                self.shapes[key] = (*shape, 1, 1)
        self.counters = {key for key, name in self.names.items() if reader.holds_whole_numbers(name)}

    def fill(self, block: ParamBlock, key: str) -> None:
        if key not in self.names:
            raise FormatError(f"{self.source}: these weights have no head; give them one with classes=, and train it")
        with about(self.source), self.repository.weights.open("rb") as file:
            Reader(file).read_into(self.names[key], block.pieces(key))

    @property
    def has_head(self) -> bool:
        """Weights that were trained without labels come without one."""
        return f"{HEAD}.weight" in self.shapes

    def graph_as(self, name: str, architecture: Architecture) -> Graph:
        """That very network as configured, with the head that these weights have. Raises if they are not for it."""
        if not architecture.timm_name:
            layers = architecture.layers(self._class_count or architecture.classes)
            return self._fitting(name, lambda: Graph(layers, architecture.input_shape))
        graph = self._graph(name, design_of(architecture.timm_name), exactly=True)
        with about(f"{self.source}: {CONFIG_FILE}"):
            network_config.architecture(self._config, architecture.timm_name)
        return graph

    def graph(self, asked: str | None = None) -> Graph:
        """The network that the configuration names, or else the caller, with the widths and depths of the tensors."""
        with about(f"{self.source}: {CONFIG_FILE}"):
            name = network_config.architecture(self._config, asked)
        if name:
            return self._graph(name, design_of(name))
        if design := evident(self.shapes):
            return self._graph(f"a {type(design).__name__}", design)
        raise FormatError(
            f"{self.source}: neither a pytiml model nor weights whose tensors show their network. If they are timm's, "
            f'name it in a {CONFIG_FILE} beside them, as {{"architecture": "efficientnet_b0"}}, or with architecture= '
            "in Python; for others, use ONNX"
        )

    def defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options that make it work as it did in training. What the `given` ones settle is not looked at."""
        pictures, options = self._pictures, dict[str, Any]()
        with about(f"{self.source}: {pictures.file}"):
            if "normalize" not in given:
                options["normalize"] = pictures.normalize()
            if "preprocess" not in given:
                options["preprocess"] = pictures.preprocess()
        if HEAD in (given.get("replace") or {}):
            return options
        with about(f"{self.source}: {CONFIG_FILE}"):
            if "classes" not in given:
                options["classes"] = self._class_names()
            if "classes" not in given or not given.get("optimizer"):  # other names alone make no other task
                options |= network_config.loss_option(self._config)
        return options

    @cached_property
    def _config(self) -> dict[str, Any]:
        return self.repository.config(CONFIG_FILE)

    @cached_property
    def _pictures(self) -> PictureConfig:
        with about(f"{self.source}: {CONFIG_FILE}"):
            timms = network_config.timms_settings(self._config)
        if "pretrained_cfg" in self._config or timms.keys() & TimmPictures.KEYS:
            return TimmPictures(timms)
        processor = self.repository.config(PROCESSOR_FILE)
        if processor or "layer_type" in self._config:
            return TransformersPictures(processor)
        return TimmPictures({})

    @property
    def _class_count(self) -> int | None:
        bias = self.shapes.get(f"{HEAD}.bias")
        return None if bias is None else math.prod(bias)

    def _graph(self, name: str, design: Design, exactly: bool = False) -> Graph:
        pictures = self._pictures
        with about(f"{self.source}: {CONFIG_FILE}"):
            design = network_config.configured(design, self._config, exactly)
            channels = network_config.input_channels(self._config)
        with about(f"{self.source}: {pictures.file}"):
            input_shape = (channels, *pictures.size())
        classes, tensors = self._class_count or 1, None if exactly else self.shapes
        return self._fitting(name, lambda: Graph(layers_of(design, classes, tensors), input_shape))

    def _fitting(self, name: str, describe: Callable[[], Graph]) -> Graph:
        try:
            graph = describe()
        except ValueError as error:
            raise FormatError(f"{self.source}: these weights and settings do not make {name}: {error}") from None
        if misfit := self._misfit(graph):
            raise FormatError(f"{self.source}: these are not weights of {name}: {misfit}")
        return graph

    def _misfit(self, graph: Graph) -> str | None:
        """Whole numbers that the network has no place for are some program's bookkeeping."""
        for key in graph.params | self.shapes:
            if key.startswith(f"{HEAD}.") and not self.has_head:
                continue
            found, expected = self.shapes.get(key), graph.params[key].shape if key in graph.params else None
            if found != expected and (expected or key not in self.counters):
                return (
                    f"for {key} they have {'nothing' if found is None else found}, and it has {expected or 'nothing'}"
                )
        return None

    def _class_names(self) -> list[str] | None:
        names = network_config.class_names(self._config)
        if self.repository.is_remote and self._class_count == IMAGENET_CLASSES and not names:
            with suppress(OSError, FormatError):  # a courtesy, from another repository
                names = network_config.class_names(hub_config(IMAGENET_NAMES_FROM))
        if len(names) != self._class_count:
            return None
        return list(checks.checked("its labels", names, checks.several(checks.text)))


def _our_keys(names: Collection[str]) -> dict[str, str]:
    """From our keys to these names."""
    pools_shortcuts = any(".downsample.2." in name for name in names)
    renames = [*RENAMES, *(() if pools_shortcuts else SHORTCUT_RENAMES), (r"\.", "_")]
    keys = {}
    for name in names:
        layer, _, param = (f"{name}.weight" if name.endswith(".gamma") else name).rpartition(".")
        for pattern, replacement in renames:
            layer = re.sub(pattern, replacement, layer)
        keys[f"{layer}.{param}"] = name
    return keys
