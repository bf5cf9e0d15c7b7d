"""Samples from files. They need only be typical inputs, and keep their labels where those fit the model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.errors import FormatError, about
from pytiml._base.shape import Array, ceil_div
from pytiml._data import folders, npz
from pytiml._data.account import describe, spell
from pytiml._data.dataset import Arrays, Dataset, Pictures
from pytiml._data.signals import recording
from pytiml._data.signals.dataset import Recordings
from pytiml._data.signals.layouts import recordings_in
from pytiml._data.sources import NO_CHOICES, Choices, read_split
from pytiml._judging.reading import SPLITS, splits_for
from pytiml._model.losses import ClassLoss
from pytiml._model.picture_input import require_one_input, takes_signals

from .samples import windows_of

MOST_FILES = 512  # without labels, since those are all decoded at once
Say = Callable[[str], object]


class Part(NamedTuple):
    data: Dataset | Array  # ready for the network; an array has no labels
    split: str = ""  # if the data has several

    def __str__(self) -> str:
        return " ".join(filter(None, (f"{len(self.data):,}", self.split, f"{getattr(self.data, '_unit', 'image')}s")))


def calibration_splits(split: str | None, max_drop: float | None) -> Sequence[str]:
    """In the order of preference. A model is too sure of the images that it was trained on for them to show a drop."""
    return [split] if split else SPLITS[::-1] if max_drop is None else ("validation", "test", "train")


def read(
    net: CNN,
    path: Path,
    wanted: Sequence[Sequence[str]],
    choices: Choices = NO_CHOICES,
    say: Say = lambda _: None,
    note: Say = lambda _: None,
) -> list[Part]:
    """A part for each list in `wanted`: the first of those splits that is there, or else the last, which is not.

    `say` gets the account of what was read, and `note` the reason why labels are left out.
    """
    require_one_input(net._graph, "samples in files are")
    if path.suffix == ".npy":
        with npz.reading(path, "an array from numpy.save") as file:
            return [Part(np.lib.format.read_array(file))] * len(wanted)
    try:
        present = splits_for(net, path, choices, may_be_backbone=True)
    except FormatError as error:
        is_signal = takes_signals(net._graph)
        if choices != NO_CHOICES or not path.is_dir():
            raise
        if not (files := recordings_in(path)[0] if is_signal else folders.pictures_in(path)):
            raise
        if folders.subfolders(path):
            note(f"the {'recordings' if is_signal else 'pictures'} are taken without labels: {error}")
        return [Part(_windows(net, files) if is_signal else _prepared(net, files))] * len(wanted)
    chosen = [next((split for split in order if split in present), order[-1]) for order in wanted]
    found = {split: read_split(path, present, split) for split in dict.fromkeys(chosen)}
    say(spell({split: describe(data) for split, data in found.items()}))
    with about(path):
        parts = {
            split: Part(_for_model(data, net, note), split if len(present) > 1 else "") for split, data in found.items()
        }
    return [parts[split] for split in chosen]


def _for_model(data: Dataset, net: CNN, note: Say) -> Dataset | Array:
    """Pictures of any subject can show what a backbone's maps are like."""
    try:
        _check_classes(data, net)
        return data.prepared_for(net)
    except FormatError:
        raise
    except ValueError as error:
        if isinstance(data, Recordings):
            inputs = windows_of(data, net)
        elif isinstance(data, Arrays):
            fitted = Arrays(data.x, np.zeros(len(data), int))._fitted_to(net)
            inputs = fitted.x if isinstance(fitted, Arrays) else _prepared(net, _sources_of(fitted))
        else:
            inputs = _prepared(net, _sources_of(data))
        note(f"the {data._noun}s are taken without their labels: {error}")
        return inputs


def _check_classes(data: Dataset, net: CNN) -> None:
    if not data._has_labels or net.task:
        return
    scores, classes = net._scores.shape, len(data.classes) if data.classes else int(data._y.max(initial=0)) + 1
    is_named = data.classes and net.classes
    if scores.pixels > 1 or (
        not is_named and isinstance(net._options.loss._lead, ClassLoss) and classes != scores.channels
    ):
        raise ValueError(f"they are of {classes:,} class{'es' * (classes > 1)}, and the model gives {scores}")


def _sources_of(data: Dataset) -> list[Any]:
    assert isinstance(data, Pictures)
    return list(map(data._source, range(len(data))))


def _some(files: Sequence[Any]) -> Sequence[Any]:
    """Spread evenly, so that every folder has its share."""
    return files[:: ceil_div(len(files), MOST_FILES)]


def _prepared(net: CNN, pictures: Sequence[Any]) -> Array:
    return np.concatenate([net.prepare(each) for each in _some(pictures)])


def _windows(net: CNN, files: Sequence[Path]) -> Array:
    recordings = list(map(recording.read, _some(files)))
    return windows_of(Recordings(recordings, np.zeros(len(recordings), int), None), net)
