"""A network and its training settings, as a TOML file. docs/reference/command-line.md describes it."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytiml._base import checks
from pytiml._base.errors import FormatError, about, unknown
from pytiml._layers.base import Layer
from pytiml._model.graph import Graph
from pytiml._model.losses import Loss
from pytiml._model.optimizers import Optimizer
from pytiml._model.options import Options
from pytiml._model.preprocess import Preprocess

from .schema import from_table

MODEL_KEYS = ("input_shape", "layers", "classes", "preprocess", "outputs", "dtype", "precision", "training")
TRAINING_KEYS = (
    *("epochs", "batch_size", "shuffle", "optimizer", "loss", "level", "levels", "seed", "copies", "threads"),
    *("memory_budget", "micro_batch"),
)
MAX_BYTES = 1 << 24
ENDLESS_KEY = re.compile(r"(\.[^.,=\n]++){100}")  # tomllib's memory grows with the square of its parts


@dataclass(frozen=True)
class Recipe:
    graph: Graph
    options: dict[str, Any]  # build options
    epochs: int | None
    shuffle: bool | None


def read_recipe(path: Path) -> Recipe:
    with about(path):
        if (size := path.stat().st_size) > MAX_BYTES:
            raise FormatError(f"not a saved model, and too large for TOML: {size:,} bytes, of {MAX_BYTES:,} at most")
        try:
            text = path.read_text("utf-8-sig")
            if ENDLESS_KEY.search(text):
                raise FormatError("a key has a hundred dots or more")
            document = tomllib.loads(text)
        except UnicodeDecodeError:
            raise FormatError("neither a saved model nor UTF-8 text; a TOML file must be saved as UTF-8") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise FormatError(f"not valid TOML: {error}") from None
        return _parse(document)


def _parse(document: dict[str, Any]) -> Recipe:
    training = checks.checked("training", document.get("training", {}), checks.instance(dict, "a table"))
    _check_keys(document, MODEL_KEYS, TRAINING_KEYS, "under [training]")
    with about("[training]"):
        _check_keys(training, TRAINING_KEYS, MODEL_KEYS, "above the first [table]")
        options = {key: value for key, value in training.items() if key not in ("epochs", "batch_size", "shuffle")}
        for key, base in (("optimizer", Optimizer), ("loss", Loss)):
            if key in options:
                with about(key):
                    options[key] = from_table(options[key], base)
        epochs, batch_size, shuffle = (
            checks.checked(key, training.get(key), checks.optional(check))
            for key, check in (("epochs", checks.size), ("batch_size", checks.size), ("shuffle", checks.flag))
        )
    options |= {key: document[key] for key in ("classes", "outputs", "dtype", "precision") if key in document}
    if "preprocess" in document:
        with about("preprocess"):
            table = checks.checked("it", document["preprocess"], checks.instance(dict, "a table"))
            options["preprocess"] = from_table({"type": "Preprocess"} | table, Preprocess)
    Options.parse(options | {"max_batch": 1})
    if batch_size:
        options["max_batch"] = batch_size

    for key in ("input_shape", "layers"):
        if key not in document:
            raise ValueError(f"the key {key!r} is missing; it belongs above the first [table]")
    layers = []
    for number, table in enumerate(
        checks.checked("layers", document["layers"], checks.several(lambda table: table)), 1
    ):
        with about(f"layer {number}"):
            layers.append(from_table(table, Layer))
    return Recipe(Graph(layers, document["input_shape"]), options, epochs, shuffle)


def _check_keys(table: dict[str, Any], known: tuple[str, ...], misplaced: tuple[str, ...], their_place: str) -> None:
    for key in table:
        if key == "max_batch":
            raise ValueError("the key 'max_batch' is called 'batch_size' here, and belongs under [training]")
        if key not in known:
            raise ValueError(
                f"the key {key!r} belongs {their_place}" if key in misplaced else unknown("key", key, known)
            )
