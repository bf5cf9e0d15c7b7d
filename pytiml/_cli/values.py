"""Reads the values of flags."""

import argparse
import os
import re
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import pytiml as tm
from pytiml._base.errors import unknown
from pytiml._model.losses import Loss
from pytiml._model.options import byte_count

LOSSES = (
    *("CrossEntropy", "Focal", "Dice", "SoftCrossEntropy"),
    *("BinaryCrossEntropy", "BinaryFocal", "BinaryDice", "MSE", "L1", "Huber"),
)
MILD = "mild"
SWITCHES = ("flip", "flip_vertical")


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def share(text: str) -> float:
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = -1
    if not 0 <= number < 1:
        raise argparse.ArgumentTypeError(f"expected a share such as 0.5% or 0.005, got {text!r}")
    return number


def byte_size(text: str) -> int:
    try:
        return byte_count(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"expected {error}, got {text!r}") from None


def size(text: str) -> tuple[int, int]:
    rows, _, cols = text.lower().replace("×", "x").partition("x")
    return count(rows), count(cols or rows)


def numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers with commas between them, got {text!r}") from None


def names(text: str) -> list[str]:
    return text.split(",")


def file_path(text: str) -> Path:
    if text.endswith(os.sep):  # which a Path would drop
        raise argparse.ArgumentTypeError(f"expected the name of a file, got the folder {text!r}")
    return Path(text)


def mask_meaning(text: str) -> str | list[str]:
    return text.replace(",", " ").split() if "#" in text else text


def loss(text: str) -> Loss:
    """Such as `focal`, or `cross-entropy+0.5*dice`."""
    known, terms = {name.lower(): name for name in LOSSES}, []
    for term in text.split("+"):
        weight, _, name = term.rpartition("*")
        if (plain := re.sub(r"[-_\s]", "", name.lower())) not in known:
            raise argparse.ArgumentTypeError(unknown("loss", name.strip(), LOSSES))
        each: Loss = getattr(tm, known[plain])()
        terms.append((each, _number(weight) if weight else None))
    try:
        return reduce(add, [each if weight is None else weight * each for each, weight in terms])
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def augmentation(text: str) -> dict[str, Any] | bool:
    """The arguments of `Augment`, such as `flip,rotate=10`, or True for mild changes."""
    if text == MILD:
        return True
    arguments: dict[str, Any] = {}
    for part in text.split(","):
        name, has_value, value = (each.strip() for each in part.partition("="))
        name = {"color": "colour"}.get(name.lower(), name.lower().replace("-", "_"))
        if name not in tm.Augment._fields:
            raise argparse.ArgumentTypeError(unknown("change", name, tm.Augment._fields))
        if bool(has_value) == (name in SWITCHES):
            raise argparse.ArgumentTypeError(
                f"{name} takes no value" if has_value else f"{name} needs a value: {name}=…"
            )
        number = _number(value) if has_value else True
        arguments[name] = int(number) if name == "shift" and float(number).is_integer() else number
    return arguments


def for_pattern(text: str) -> tuple[str, float]:
    """Such as `layer1*=0.1`. A number alone is for all layers."""
    pattern, _, number = text.rpartition("=")
    return pattern or "*", _number(number)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number, got {text!r}") from None
