"""DATA for a command that needs only typical inputs, and uses labels where they fit the model."""

import argparse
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
from pytiml._data.sources import NO_CHOICES, read_split
from pytiml._jobs.tasks import splits_for
from pytiml._model.losses import ClassLoss

from .shared import data_choices, print_notes

MOST_PICTURES = 512  # without labels, since those are all decoded at once


class Part(NamedTuple):
    data: Dataset | Array  # ready for the network; an array has no labels
    split: str = ""  # if DATA has several

    def __str__(self) -> str:
        return " ".join(filter(None, (f"{len(self.data):,}", self.split, f"{getattr(self.data, '_unit', 'image')}s")))


def read(args: argparse.Namespace, net: CNN, wanted: Sequence[Sequence[str]], say: Callable[[str], Any]) -> list[Part]:
    """A part for each list in `wanted`: the first of those splits that DATA has, or else the last, which it lacks."""
    path: Path = args.data
    if path.suffix == ".npy":
        with npz.reading(path, "an array from numpy.save") as file:
            return [Part(np.lib.format.read_array(file))] * len(wanted)
    try:
        present = splits_for(net, path, data_choices(args))
    except FormatError as error:
        if (
            len(net._graph.inputs) == 1 == net._graph.input.axes
            and path.is_dir()
            and (files := recordings_in(path)[0][:MOST_PICTURES])
        ):
            print_notes("the recordings are taken without labels")
            unlabelled = Recordings(list(map(recording.read, files)), np.zeros(len(files), int), None)
            return [Part(unlabelled._windows_for(net)._x)] * len(wanted)
        if data_choices(args) != NO_CHOICES or not path.is_dir() or not (pictures := folders.pictures_in(path)):
            raise
        if folders.subfolders(path):
            print_notes(f"the pictures are taken without labels: {error}")
        return [Part(_prepared(net, pictures))] * len(wanted)
    chosen = [next((split for split in order if split in present), order[-1]) for order in wanted]
    found = {split: read_split(path, present, split) for split in dict.fromkeys(chosen)}
    say(spell({split: describe(data) for split, data in found.items()}))
    with about(path):
        parts = {split: Part(_for_model(data, net), split if len(present) > 1 else "") for split, data in found.items()}
    return [parts[split] for split in chosen]


def _for_model(data: Dataset, net: CNN) -> Dataset | Array:
    """Pictures of any subject can show what a backbone's maps are like."""
    try:
        _check_classes(data, net)
        return data.prepared_for(net)
    except FormatError:
        raise
    except ValueError as error:
        if isinstance(data, Recordings):
            raise
        if isinstance(data, Arrays):
            data = Arrays(data.x, np.zeros(len(data), int))._fitted_to(net)
        images = data.x if isinstance(data, Arrays) else _prepared(net, _sources_of(data))
        print_notes(f"the images are taken without their labels: {error}")
        return images


def _check_classes(data: Dataset, net: CNN) -> None:
    if not data._has_labels or net.task:
        return
    scores, classes = net._scores.shape, len(data.classes) if data.classes else int(data._y.max(initial=0)) + 1
    is_named = data.classes and net.classes
    if scores.pixels > 1 or (
        not is_named and isinstance(net._options.loss._lead, ClassLoss) and classes != scores.channels
    ):
        raise ValueError(f"they are of {classes:,} classes, and the model gives {scores}")


def _sources_of(data: Dataset) -> list[Any]:
    assert isinstance(data, Pictures)
    return list(map(data._source, range(len(data))))


def _prepared(net: CNN, pictures: Sequence[Any]) -> Array:
    """Spread evenly, so that every folder has its share."""
    return np.concatenate([net.prepare(each) for each in pictures[:: ceil_div(len(pictures), MOST_PICTURES)]])
