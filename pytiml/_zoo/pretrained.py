"""Weights that other libraries saved as safetensors, from a file or from the Hugging Face hub."""

import json
import math
import os
import re
from pathlib import Path
from typing import Any

from pytiml._base.errors import FormatError, about, import_extra
from pytiml._files.safetensors import Reader
from pytiml._layers.norm import Normalize
from pytiml._model.graph import Graph
from pytiml._model.preprocess import Preprocess
from pytiml._runtime.param_block import ParamBlock

from .architectures import ARCHITECTURES, HEAD

IMAGENET: dict[str, Any] = {
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "crop_pct": 0.875,
    "interpolation": "bilinear",
}
IMAGENET_CLASSES = 1000
IMAGENET_NAMES_FROM = "microsoft/resnet-50"
WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"

# From the layer names of transformers to those of timm and torchvision, and from those to ours.
RENAMES: tuple[tuple[str, Any], ...] = (
    (r"^resnet\.embedder\.embedder\.(\w+)", r"\g<1>1"),
    (r"^resnet\.encoder\.stages\.(\d+)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"\.layer\.(\d+)\.(\w+)$", lambda found: f".{found[2]}{int(found[1]) + 1}"),
    ("convolution", "conv"),
    ("normalization", "bn"),
    (r"downsample\.0$", "shortcut.conv"),
    (r"downsample\.1$", "shortcut.bn"),
    (r"^(fc|classifier\.1)$", HEAD),
    (r"\.", "_"),
)


def is_hub_name(name: str | os.PathLike[str]) -> bool:
    return (
        isinstance(name, str)
        and bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))
        and not name.endswith((".safetensors", ".onnx", ".toml"))
        and not Path(name).exists()
    )


class Pretrained:
    """The tensors under our keys, and what the config.json beside them says, if there is one."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.source, self.from_hub = source, is_hub_name(source)
        if self.from_hub:
            self.path, config = (_download(str(source), name) for name in (WEIGHTS_FILE, CONFIG_FILE))
        else:
            self.path = Path(source, WEIGHTS_FILE) if Path(source).is_dir() else Path(source)
            config = self.path.with_name(CONFIG_FILE)
            if Path(source).is_dir() and not self.path.exists():
                raise FileNotFoundError(f"{source} is given as the model, but it is a folder without a {WEIGHTS_FILE}")
        with about(source), self.path.open("rb") as file:
            reader = Reader(file)
            reader.check_layout()
        self.config = _read_config(config) if config.exists() else {}
        self.names = {_our_key(name): name for name in reader.entries if not name.endswith("num_batches_tracked")}
        self.shapes = {key: reader.shape(name) for key, name in self.names.items()}

    def fill(self, block: ParamBlock, key: str) -> None:
        with self.path.open("rb") as file:
            Reader(file).read_into(self.names[key], block.pieces(key))

    def graph(self, architecture: str) -> Graph:
        """The architecture with the head that these weights have. Raises if they are not for it."""
        layers, input_shape, classes, _ = ARCHITECTURES[architecture]
        graph = Graph(layers(math.prod(self.shapes.get(f"{HEAD}.bias", (classes,)))), input_shape)
        for key in graph.params | self.shapes:
            found, expected = self.shapes.get(key), graph.params[key].shape if key in graph.params else None
            if found != expected:
                raise FormatError(
                    f"{self.source}: these are not weights of {architecture}: "
                    f"for {key} they have {found or 'nothing'}, and it has {expected or 'nothing'}"
                )
        return graph

    def defaults(self, with_names: bool) -> dict[str, Any]:
        """The options that make it see pictures as it did in training."""
        with about(f"{self.source}: {CONFIG_FILE}"):
            given = self.config.get("pretrained_cfg") or {}
            # transformers keeps these in another file; its ResNets all use ImageNet's, resized bicubically.
            settings: dict[str, Any] = (
                IMAGENET | ({"interpolation": "bicubic"} if "layer_type" in self.config else {}) | given
            )
            options = {
                "normalize": Normalize(settings["mean"], settings["std"], 1 / 255),
                "preprocess": Preprocess(settings["crop_pct"], interpolation=settings["interpolation"]),
            }
        return options | {"classes": self._class_names() if with_names else None}

    def _class_names(self) -> list[str] | None:
        config, count = self.config, self.shapes[f"{HEAD}.bias"][0]
        if self.from_hub and count == IMAGENET_CLASSES and not config.keys() & {"id2label", "label_names"}:
            config = _read_config(_download(IMAGENET_NAMES_FROM, CONFIG_FILE))
        by_number = config.get("id2label") or {}
        names = config.get("label_names") or [by_number[str(i)] for i in range(count) if str(i) in by_number]
        return names if len(names) == count else None


def _our_key(name: str) -> str:
    layer, _, param = name.rpartition(".")
    for pattern, replacement in RENAMES:
        layer = re.sub(pattern, replacement, layer)
    return f"{layer}.{param}"


def _download(repository: str, name: str) -> Path:
    hub = import_extra("huggingface_hub", "hub")
    try:
        return Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # its errors and those of its HTTP client have no base in common
        reason = str(error).strip().partition("\n")[0]
        raise OSError(
            f"{repository} is not a file, and the Hugging Face hub gave no {name} for it: {reason}"
        ) from error


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise FormatError(f"{path}: not a model's configuration: {error}") from None
