"""The values of `train`'s flags that have a grammar of their own."""

import argparse
import re
from functools import reduce
from operator import add
from typing import Any

import pytiml as tm
from pytiml._base.errors import unknown
from pytiml._model.losses import Loss

LOSSES = (
    *("CrossEntropy", "Focal", "Dice", "SoftCrossEntropy"),
    *("BinaryCrossEntropy", "BinaryFocal", "BinaryDice", "MSE", "L1", "Huber"),
)
MILD = "flip,rotate=10,scale=0.1,brightness=0.2,contrast=0.2"
SWITCHES = ("flip", "flip_vertical")


def loss(text: str) -> Loss:
    """Such as `focal`, or `cross-entropy+0.5*dice`."""
    names, terms = {name.lower(): name for name in LOSSES}, []
    for term in text.split("+"):
        weight, _, name = term.rpartition("*")
        if (plain := re.sub(r"[-_\s]", "", name.lower())) not in names:
            raise argparse.ArgumentTypeError(unknown("loss", name.strip(), LOSSES))
        each: Loss = getattr(tm, names[plain])()
        terms.append((each, _number(weight) if weight else None))
    try:
        return reduce(add, [each if weight is None else weight * each for each, weight in terms])
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def augmentation(text: str) -> dict[str, Any]:
    """The arguments of `Augment`, such as `flip,rotate=10`."""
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
