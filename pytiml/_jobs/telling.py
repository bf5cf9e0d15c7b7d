"""What `train` says: before the run, what it chose, and afterwards, how it went."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pytiml._api.network import CNN
from pytiml._api.reports import spell_measures
from pytiml._data.account import spell_classes, spell_some
from pytiml._data.dataset import Pictures
from pytiml._data.labels import class_numbers
from pytiml._judging.tables import FORMATS, spell_figures
from pytiml._model.tasks import Values
from pytiml._training.policy import note_on_unvalidated

from .parts import Parts
from .settings import fit_of

FEW_UPDATES = 30  # too few for a schedule to warm up and settle
EPOCH_FORMATS = FORMATS | {"balanced_accuracy": ".2%", "mae": ".4g", "r2": ".4f"}
LINE_SECONDS = 1  # between the lines of a run that may have thousands of short epochs
FITS = {
    "crop": "only the centre of each picture is seen; --fit letterbox sees all of it",
    "stretch": "each picture is seen whole, stretched to the model's size",
    "letterbox": "each picture is seen whole, in a letterbox",
}


def resources(net: CNN) -> str:
    return f"with {net.plan.threads} thread{'s' * (net.plan.threads > 1)} in {net.plan.total_bytes:,} bytes"


def outline(net: CNN, parts: Parts) -> Iterator[str]:
    training, validation = parts.training, parts.validation
    if training.classes and training._task not in ("anomaly", "regress") and not isinstance(net.task, Values):
        yield f"classes: {spell_classes(training.classes)}"
    held_out = f" and validating on {len(validation):,}" if validation else ""
    rate = f" at {net.preprocess.rate:,} Hz" if net.preprocess and net.preprocess.rate else ""
    length = f" of {net._graph.input.cols:,} samples{rate}" * (training._unit == "window")
    yield f"training on {len(training):,} {training._unit}s{length}{held_out}, {resources(net)}"
    if net._options.is_narrow:
        yield "its maps are in bfloat16"
    if net._graph.has_int8:
        learning = {key.rpartition(".")[0]: None for key in net.get_params(trainable_only=True)}
        yield f"the layers in int8 are frozen, and these train: {spell_some(list(learning))}"
    if measures := spell_measures(net.plan):
        yield measures
    if isinstance(training, Pictures):
        yield FITS[fit_of(net.preprocess)]


def choices(arguments: Mapping[str, Any], parts: Parts, is_solved: bool) -> Iterator[str]:
    """Given the arguments of `fit`."""
    figure = arguments.get("monitor") or ("val_loss" if parts.validation else "loss")
    if arguments.get("balance"):
        yield "the classes are weighed so that each counts alike"
    if is_solved:
        yield "the head starts from a linear fit to the frozen layers' features"
    if patience := arguments.get("patience"):
        yield f"it trains until {figure} has not improved for {patience:,} epochs, and {arguments['epochs']:,} at most"
    if average := arguments.get("average"):
        yield f"the parameters are averaged over about {1 / (1 - average):,.0f} updates"
    if arguments.get("keep_best"):
        by_test = "; the test split chooses it, so its figures are a little flattering" * (parts.own_split == "test")
        yield f"the best epoch is kept{by_test}"


def notes(parts: Parts, updates: int) -> Iterator[str]:
    if updates < FEW_UPDATES:
        yield f"so few updates ({updates}) may teach it little; give more --epochs, or a smaller --batch-size"
    if not parts.validation and isinstance(parts.training, Pictures):
        yield "no picture is held out, so the model cannot be validated"
    if not parts.validation and parts.training._unit == "window":
        yield "no recording is held out, so the model cannot be validated; that takes several of each class"
    if parts.validation and parts.training.classes and not parts.training._task:
        labels = (class_numbers(each._y) for each in (parts.training, parts.validation))
        yield from filter(None, [note_on_unvalidated(next(labels), next(labels), parts.training.classes)])


class EpochLines:
    """A line for each epoch, or for a run without a set length, one in a second."""

    def __init__(self, say: Callable[[str], object], epochs: int, is_open_ended: bool) -> None:
        self.say, self.epochs, self.is_open_ended = say, epochs, is_open_ended
        self.said_at = -float("inf")

    def __call__(self, figures: Mapping[str, float]) -> None:
        if self.is_open_ended and time.monotonic() - self.said_at < LINE_SECONDS:
            return
        self.said_at, of_all = time.monotonic(), "" if self.is_open_ended else f"/{self.epochs}"
        self.say(
            f"epoch {figures['epoch']}{of_all}  {spell_figures(figures, EPOCH_FORMATS)}  {figures['seconds']:.1f} s"
        )


def outcome(history: Sequence[Mapping[str, float]], best_epoch: int) -> str:
    return f"kept epoch {best_epoch:,} of {len(history):,}  {spell_figures(history[best_epoch - 1], EPOCH_FORMATS)}"
