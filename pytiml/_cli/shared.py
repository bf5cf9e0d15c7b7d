"""What several commands need."""

import argparse
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import about
from .._network import CNN
from ..datasets import Arrays


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def is_saved_network(path: Path) -> bool:
    """A safetensors file starts with a 64-bit length, whose upper half no text has."""
    with path.open("rb") as file:
        return file.read(8)[4:] == bytes(4) or path.suffix == ".safetensors"


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def fitted(data: Arrays, net: CNN, folder: Path) -> Arrays:
    if data.x.shape[1:] != net.input_shape:
        with about(folder):
            raise ValueError(f"its images have the shape {data.x.shape[1:]}, but the model takes {net.input_shape}")
    return data


def spell_figures(figures: Mapping[str, Any]) -> str:
    formats = {"loss": ".4f", "accuracy": ".2%", "mean_iou": ".2%"}
    return "  ".join(
        f"{name} {value:{formats[name.removeprefix('val_')]}}"
        for name, value in figures.items()
        if name.removeprefix("val_") in formats
    )


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no arrays of NumPy's, and no NaN: that becomes null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
