"""What a caller of `train` has said, checked."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.checks import given
from pytiml._base.errors import unknown
from pytiml._data import sources as data_sources
from pytiml._data.augment import Augment
from pytiml._data.dataset import Dataset
from pytiml._data.layouts import LAYOUTS
from pytiml._model.options import Options
from pytiml._training.loop import Augmenter
from pytiml._training.policy import CHECKS as POLICY_CHECKS

from . import settings
from .sources import ModelSpec

BUILD_OPTIONS = ("threads", "copies", "memory_budget", "micro_batch", "seed", "precision", "optimizer", "loss")
WITH_FLIP = "an Augment, to go with flip or shift"
OF_DESCENT = (
    *("unfreeze", "epochs", "lr", "warmup", "patience", "average", "augment"),
    *("batch_size", "micro_batch", "copies", "resume"),
)


def _file(value: Any) -> Path:
    return Path(checks.path(value))


def _size(value: Any) -> tuple[int, ...]:
    sizes = checks.one_or_several(checks.size, 2)(value)
    return sizes if isinstance(sizes, tuple) else (sizes, sizes)


def _listed(check: checks.Check) -> checks.Check:
    def check_all(value: Any) -> tuple[Any, ...]:
        values = value if np.ndim(value) else [value]
        return () if isinstance(values, list | tuple) and not values else checks.several(check)(values)

    return check_all


def _validation(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, Real | Dataset):
        raise TypeError("a share, or a data set such as datasets.load gives")
    return value


def _function(value: Any) -> Any:
    if not callable(value):
        raise TypeError("a function")
    return value


CHECKS: dict[str, checks.Check] = POLICY_CHECKS | {
    **dict.fromkeys(("freeze", "resume", "skip_conflicts"), checks.flag),
    **dict.fromkeys(("epochs", "batch_size", "bits", "rate"), checks.size),
    **dict.fromkeys(("checkpoint", "labels"), _file),
    **dict.fromkeys(("unfreeze", "up_to"), _listed(checks.text)),
    **dict.fromkeys(("mean", "std"), _listed(checks.finite)),
    **dict.fromkeys(("on_epoch", "log"), _function),
    "augment": lambda value: settings.MILD if value is True else _function(value),
    "task": checks.one_of(*data_sources.TASKS),
    "coreset": checks.positive,
    "size": _size,
    "warmup": checks.integer(0),
    "fit": checks.one_of(*settings.FITS),
    "layout": checks.one_of(*LAYOUTS),
    "label_column": checks.text,
    "validation": _validation,
}


@dataclass
class Choices:
    spec: ModelSpec
    data: Path | Dataset
    output: Path | None
    options: dict[str, Any]  # the build options that were given

    task: str | None = None
    coreset: float | None = None
    rate: int | None = None
    freeze: bool = False
    unfreeze: Sequence[str] = ()
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    warmup: int | None = None
    lr_scales: Mapping[str, float] | None = None
    weight_decays: Mapping[str, float] | None = None
    patience: int | None = None
    keep_best: bool | None = None
    monitor: str | None = None
    average: float | None = None
    balance: bool | None = None
    validation: float | Dataset | None = None
    augment: Augmenter | None = None
    fit: str | None = None
    bits: int | None = None
    mask_values: Any = None
    layout: str | None = None
    labels: Path | None = None
    label_column: str | None = None
    skip_conflicts: bool = False
    checkpoint: Path | None = None
    resume: bool = False
    comm: Any = None
    on_epoch: Callable[[dict[str, float]], object] | None = None
    log: Callable[[str], object] | None = print

    @classmethod
    def of(cls, model: Any, data: Any, output: Any, choices: Mapping[str, Any]) -> "Choices":
        own, of_model = ([each.name for each in fields(kind)] for kind in (cls, ModelSpec))
        for name in choices:
            if name not in (known := (*own[4:], *of_model[1:], *BUILD_OPTIONS, "flip", "shift")):
                raise TypeError(unknown("choice", name, known))
        values = {
            name: checks.checked(name, value, CHECKS.get(name, lambda value: value))
            for name, value in given(**choices).items()
        }
        if changes := {name: value for name in ("flip", "shift") if (value := values.pop(name, None))}:
            augment = checks.checked(
                "augment", values.get("augment", Augment(False)), checks.instance(Augment, WITH_FLIP)
            )
            values["augment"] = replace(augment, **changes)
        model = model if isinstance(model, CNN) else os.fspath(checks.checked("model", model, checks.path))
        spec = ModelSpec(model, **{name: values.pop(name) for name in of_model if name in values})
        options = {name: values.pop(name) for name in BUILD_OPTIONS if name in values}
        if "loss" in options:
            options["loss"] = Options.parse({"loss": options["loss"]}).loss
        data = data if isinstance(data, Dataset) else checks.checked("data", data, _file)
        found = cls(spec, data, checks.checked("output", output, checks.optional(_file)), options, **values)
        found.log = found.log if choices.get("log", print) else None
        if found.output and not found.checkpoint:
            found.checkpoint = found.output.with_name(f"{found.output.stem}.checkpoint.safetensors")
        if found.resume and not found.checkpoint:
            raise ValueError("resume needs output= or checkpoint=, to find the run")
        return found

    def of_descent(self) -> list[str]:
        """Those that were given, as flags."""
        return [f"--{name.replace('_', '-')}" for name in OF_DESCENT if (vars(self) | self.options).get(name)]

    def of_reading(self) -> data_sources.Choices:
        return data_sources.Choices(self.layout, self.labels, self.label_column, self.skip_conflicts)

    def checkpoint_to_resume(self) -> Path | None:
        return self.checkpoint if self.resume and self.checkpoint and self.checkpoint.exists() else None

    @property
    def data_name(self) -> object:
        return self.data if isinstance(self.data, Path) else "data"
