"""Tells what kind of data set a path holds."""

import os
from collections.abc import Callable
from copy import copy
from functools import partial
from pathlib import Path

from pytiml._base.errors import FormatError
from pytiml._base.records import record

from . import cifar, folders, idx, inspected, layouts, npz, tables
from .account import remarked
from .boxes import coco, yolo
from .dataset import SPLITS, Dataset
from .layouts import Readers
from .signals import layouts as signals
from .signals.recording import is_recording
from .tables import listed
from .tables.entries import NoPicturesError

TASKS = ("anomaly", "classify", "segment", "detect", "regress")


@record(frozen=True)
class Choices:
    """The arguments of `datasets.load` that settle what a folder of pictures leaves open."""

    layout: str | None = None
    labels: Path | None = None
    label_column: str | None = None
    skip_conflicts: bool = False


NO_CHOICES = Choices()


def splits(path: Path, choices: Choices = NO_CHOICES, task: str | None = None, are_signals: bool = False) -> Readers:
    """What reads each of the splits that are there. Data that is not split is all for training.

    `task` and `are_signals` say what a model is for and what it takes, as far as that is known.
    """
    readers = (
        _of_folder(path, choices, task, are_signals) if path.is_dir() else _of_file(path, choices, task, are_signals)
    )
    return {split: partial(_read_for, read, task) for split, read in readers.items()}


def _of_file(path: Path, choices: Choices, task: str | None, are_signals: bool) -> Readers:
    if path.suffix.lower() == ".json":
        return coco.splits(path, task)
    if yolo.is_description(path):
        return yolo.splits(path)
    if not tables.is_table(path):
        return _of_arrays(path, choices)
    if choices.labels or choices.layout:
        raise ValueError(f"{path} is a table of labels, so it takes no other table and no layout")
    if signals.names_recordings(path):
        return _listed(path.parent, signals.files_in(path.parent, [path]), path, choices, task)
    if not are_signals:
        try:
            return _listed(path.parent, listed.pictures_in(path.parent), path, choices, task)
        except NoPicturesError as error:
            if not signals.has_examples(path):
                raise NoPicturesError(
                    f"{error}, and its last row is no example of {signals.FEWEST_SAMPLES} or more numbers"
                ) from None
    return signals.splits(path, None, choices.label_column, task == "regress")


def _of_folder(top: Path, choices: Choices, task: str | None, are_signals: bool) -> Readers:
    if arrays := _of_arrays(top, choices):
        return arrays
    wants_table = bool(choices.labels or choices.label_column or task == "regress")
    if not (choices.labels and choices.layout) and (are_signals or _has_only_recordings(top)):
        return _of_recordings(top, choices, task, wants_table)
    if wants_table and choices.layout:
        raise ValueError("labels come from a layout of folders or from a table, so give only one of the two")
    if wants_table or (not choices.layout and task not in ("detect", "segment") and listed.needs_table(top)):
        try:
            return _listed(top, listed.pictures_in(top), choices.labels, choices, task)
        except FormatError:
            if wants_table or task != "anomaly":
                raise
    has_masks = layouts.has_masks(top)
    if (task == "anomaly" and not has_masks) or (not task and not choices.layout and inspected.is_mvtec(top)):
        return inspected.splits(top, choices.layout)
    may_have_boxes = task == "detect" or not (
        task == "classify" or choices.layout or has_masks or layouts.has_classes(top)
    )
    if may_have_boxes and (found := (task != "segment" and yolo.splits(top)) or coco.splits(top, task)):
        return found
    if task == "detect":
        raise FormatError(
            f"{top}: found no boxes; expected images/ beside labels/ with YOLO's text files, or COCO's JSON"
        )
    if not choices.layout and listed.tables_in(top, []):
        listed.check_tables_agree(top, listed.pictures_in(top))
    return layouts.splits(top, choices.layout, choices.skip_conflicts)


def _of_recordings(top: Path, choices: Choices, task: str | None, wants_table: bool) -> Readers:
    if not choices.layout and (found := [choices.labels] if choices.labels else signals.tables_of_labels(top)):
        files = signals.files_in(top, found)
        if wants_table or not signals.has_classes(top):
            return _listed(top, files, choices.labels, choices, task)
        listed.check_tables_agree(top, files)
    return signals.splits(top, choices.layout, choices.label_column, task == "regress")


def _listed(top: Path, files: listed.Files, table: Path | None, choices: Choices, task: str | None) -> Readers:
    return listed.splits(top, files, table, choices.label_column, choices.skip_conflicts, task == "regress")


def _has_only_recordings(top: Path) -> bool:
    """A lone table is more likely to have lost its pictures."""
    found = set()
    for parent, _, names in os.walk(top):
        if any(folders.is_picture(name) and not name.startswith(".") for name in names):
            return False
        found |= {Path(parent, name) for name in names if is_recording(Path(name))}
    if any(map(folders.pictures_in, folders.subfolders(top).values())):  # behind links
        return False
    return any(
        path.parent != top or not tables.is_table(path) or signals.has_examples(path) or signals.names_recordings(path)
        for path in found
    )


def _read_for(read: Callable[[], Dataset], task: str | None) -> Dataset:
    return for_task(read(), task)


def for_task(data: Dataset, task: str | None) -> Dataset:
    if task == "anomaly":
        found = inspected.Inspected.of(data)
        return remarked(found, *vars(data).get("_remarks", ({},))) if found is not data else data
    if task == "regress" and not data._task:
        data = copy(data)
        data._task = task
    return data


def read_split(path: Path, present: Readers, split: str) -> Dataset:
    if split not in present:
        raise FormatError(f"{path}: it has no {split} split, only {' and '.join(present)}")
    return present[split]()


def _of_arrays(path: Path, choices: Choices) -> Readers:
    if (arrays := _array_splits(path)) and choices != NO_CHOICES:
        raise ValueError(f"{path} holds arrays, but a layout, a table of labels and conflicts concern pictures")
    return arrays


def _array_splits(path: Path) -> Readers:
    if not path.is_dir():
        present = [split for split in SPLITS if npz.has_split(path, split)]
        return {split: partial(npz.read_split, path, split) for split in present or ["train"]}
    for reader in (idx, cifar):
        if present := [split for split in SPLITS if reader.has_split(path, split)]:
            return {split: partial(reader.read_split, path, split) for split in present}
    return {}
