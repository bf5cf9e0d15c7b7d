"""What `train` chooses where nobody has said anything. `info` plans with the same build options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytiml._base.checks import given
from pytiml._base.errors import about
from pytiml._base.shape import ceil_div
from pytiml._data import scale
from pytiml._data.augment import Augment
from pytiml._data.dataset import Dataset, Pictures
from pytiml._data.labels import class_numbers
from pytiml._files.pictures import upright_size
from pytiml._model.optimizers import AdamW, Optimizer
from pytiml._model.options import Level
from pytiml._model.preprocess import Preprocess
from pytiml._model.schedules import OneCycle, Schedule, StepLR, Warmup
from pytiml._zoo.decoders import DECODER

from . import heads
from .sources import Source

DEFAULT_BATCH = 32
DEFAULT_EPOCHS = 3  # for a model that brings its own optimizer, and so its own schedule
FITS = ("crop", "stretch", "letterbox")
LEAST_SIDE = 64  # of an input that is chosen for the pictures, so that the coarsest map has some cells
SAME_PROPORTIONS = 1.05
UNEVEN = 1.5  # the largest class over the smallest, from which on they are balanced
MILD = Augment(flip=True, rotate=10, scale=0.1, brightness=0.2, contrast=0.2)  # for `augment=True`


@dataclass(frozen=True)
class Pace:
    """How a kind of run goes. Spans count updates, so that they suit a few pictures as well as many."""

    peak: float  # the rate of a run of known length
    rate: float  # that of a run that goes on until it stops improving
    warmup: int
    halving: int  # of that rate
    patience: int
    longest: int
    average: float | None = None
    monitor: str | None = None
    batch: int = DEFAULT_BATCH

    @property
    def optimizer(self) -> Optimizer:
        return AdamW(OneCycle(self.peak))

    def open_ended(self, per_epoch: int) -> tuple[Optimizer, dict[str, Any]]:
        """With the arguments of `fit`. However many updates an epoch has, each span takes some epochs."""
        schedule = Warmup(StepLR(self.rate, max(self.halving, 2 * per_epoch), 0.5), self.warmup)
        epochs, patience = max(ceil_div(self.longest, per_epoch), 20), max(ceil_div(self.patience, per_epoch), 3)
        ending = given(epochs=epochs, patience=patience, keep_best=True, monitor=self.monitor)
        return AdamW(schedule), ending | given(average=self.average)

    def without_length(self, per_epoch: int, is_validated: bool) -> tuple[Optimizer, dict[str, Any]]:
        """For a run whose epochs nobody has given."""
        if is_validated:
            return self.open_ended(per_epoch)
        return self.optimizer, {"epochs": max(ceil_div(2 * self.halving, per_epoch), DEFAULT_EPOCHS)}


@dataclass(frozen=True)
class SetPace(Pace):
    """One cycle of about `longest` updates. A new part that starts slowly would look as if it had stopped improving."""

    most_epochs: int = 200

    @classmethod
    def of(cls, peak: float, updates: int, batch: int, monitor: str | None = None, most_epochs: int = 200) -> "SetPace":
        return cls(peak, peak, 0, 0, 0, updates, monitor=monitor, batch=batch, most_epochs=most_epochs)

    def without_length(self, per_epoch: int, is_validated: bool) -> tuple[Optimizer, dict[str, Any]]:
        epochs = min(max(round(self.longest / per_epoch), DEFAULT_EPOCHS), self.most_epochs)
        best = {"keep_best": True, "monitor": self.monitor} if is_validated and self.monitor else {}
        return self.optimizer, {"epochs": epochs} | best


FROM_SCRATCH = Pace(3e-3, 3e-3, warmup=30, halving=250, patience=200, longest=2000, average=0.98)
FINE_TUNING = Pace(1e-3, 1e-3, warmup=16, halving=48, patience=48, longest=320)  # a higher rate would make it forget
HEAD_ALONE = Pace(1e-2, 1e-2, warmup=10, halving=500, patience=400, longest=2000)
# For a head that is solved already. A few pictures' loss would fall as its scores sharpen, so a better epoch must be
# right more often.
REFINING = Pace(1e-2, 3e-4, warmup=100, halving=200, patience=100, longest=400, monitor="val_balanced_accuracy")
SEARCHING = replace(REFINING, rate=3e-3, warmup=200, halving=400, patience=400, longest=1200)
TRUSTED = 20  # images of each class, with which validation can pick among epochs that stray from the solution


def pace_from_solution(validation: Dataset | None) -> Pace:
    labels = class_numbers(validation._y) if validation else None
    return SEARCHING if labels is not None and np.unique(labels, return_counts=True)[1].min() >= TRUSTED else REFINING


def pace_of(source: Source, freeze: bool, unfreeze: Sequence[str]) -> Pace:
    is_all_frozen = source.graph.has_int8 and len(heads.learners(source)) == 1
    if not source.trained:
        return FROM_SCRATCH
    return HEAD_ALONE if is_all_frozen or (freeze and not unfreeze) else FINE_TUNING


def for_training(
    source: Source, name: object, freeze: bool, unfreeze: Sequence[str], pace: Pace | None = None
) -> dict[str, Any]:
    """The build options. What the model says comes before the defaults."""
    pace = pace or pace_of(source, freeze, unfreeze)
    defaults = {"max_batch": pace.batch, "optimizer": pace.optimizer}
    options = {option: source.options.get(option, default) for option, default in defaults.items()}
    return options | freezing(source, name, freeze, unfreeze)


def freezing(source: Source, name: object, freeze: bool, unfreeze: Sequence[str]) -> dict[str, Any]:
    """The build options for those two choices. A decoder counts as part of the head, unless int8 freezes it."""
    if not (freeze or unfreeze):
        return {}
    if not source.trained:
        raise ValueError(f"{name} is untrained, so freezing it would keep random layers")
    decoder = [f"{DECODER}*"] * has_decoder(source)
    if decoder and source.graph.has_int8:
        decoder = [name for name in heads.learners(source) if name.startswith(DECODER)]
    learners = (heads.find(source).name, *decoder, *unfreeze)
    return {"level": Level.INFER, "levels": dict.fromkeys(learners, Level.TRAIN)}


def has_decoder(source: Source) -> bool:
    return any(re.match(rf"{DECODER}\d+(_\d)?_conv$", name) for name in source.graph.nodes)


def adjusted(
    optimizer: Optimizer,
    lr: float | None,
    warmup: int | None,
    lr_scales: Mapping[str, float] | None,
    weight_decays: Mapping[str, float] | None,
) -> Optimizer:
    schedule = optimizer.lr
    if lr is not None:
        with about("--lr"):
            optimizer = replace(optimizer, lr=(schedule := schedule._at(lr) if isinstance(schedule, Schedule) else lr))
    if warmup is not None:
        plain = schedule.lr if isinstance(schedule, Warmup) else schedule
        optimizer = replace(optimizer, lr=Warmup(plain, warmup) if warmup else plain)
    return replace(optimizer, **given(lr_scales=lr_scales, weight_decays=weight_decays))


def preprocess_of(source: Source, fit: str | None, bits: int | None, masks: Any) -> Preprocess | None:
    """The model's, with those on top."""
    own: Preprocess | None = source.options.get("preprocess")
    changes = given(bits=bits, masks=masks)
    if fit:
        changes |= {"stretch": fit == "stretch", "letterbox": fit == "letterbox"} | (
            {} if fit == "crop" else {"crop": 1}
        )
    return replace(own or Preprocess(), **changes) if changes else own


def default_fit(source: Source, data: Dataset) -> str | None:
    """A model that is new to the job sees the whole frame. One that has learned it, or was told how, stays as it is.

    One camera's frames are all distorted alike, so they are stretched: bars would cost pixels, and with them recall.
    """
    own, own_classes = source.options.get("preprocess"), source.options.get("classes")
    is_same_job = own_classes and sorted(own_classes) == sorted(data.classes or ())
    is_other_job = source.general or (source.trained and own_classes and data.classes)
    is_new = (is_other_job and not is_same_job) or not (source.trained or own)
    if not (is_new and isinstance(data, Pictures) and data.paths) or (own and (own.stretch or own.letterbox)):
        return None
    proportions = [np.divide(*upright_size(data._x[index])) for index in scale.sample(len(data))]
    return "stretch" if max(proportions) <= SAME_PROPORTIONS * min(proportions) else "letterbox"


def fit_of(preprocess: Preprocess | None) -> str:
    if preprocess and preprocess.letterbox:
        return "letterbox"
    return "stretch" if preprocess and preprocess.stretch else "crop"


def is_uneven(data: Dataset) -> bool:
    """Only for a class per image. Balanced by their pixels, small objects would swell."""
    if (labels := class_numbers(data._y)) is None:
        return False
    counts = np.unique(labels[labels >= 0], return_counts=True)[1]
    return bool(counts.size and counts.max() >= UNEVEN * counts.min())


def size_for(data: Dataset, most_side: int, most_zoom: float = 1) -> tuple[int, int]:
    """The height and width of typical pictures, shrunk to the area of a square of that side if they are larger."""
    if not (isinstance(data, Pictures) and data.paths):
        return data._x.shape[-2], data._x.shape[-1]
    size = np.median([upright_size(data._x[index]) for index in scale.sample(len(data))], axis=0)[::-1]
    zoom = max(
        min(most_side / np.sqrt(size.prod()), most_zoom), min(LEAST_SIDE / size.min(), LEAST_SIDE * 4 / size.max())
    )
    rows, cols = np.rint(size) if zoom == 1 else np.maximum(np.rint(size * zoom / 16), 1) * 16
    return int(rows), int(cols)
