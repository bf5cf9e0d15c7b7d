"""Tells what kind of data set a path holds."""

from functools import partial
from pathlib import Path

from pytiml._base.errors import FormatError
from pytiml._base.records import record

from . import cifar, idx, layouts, listed, npz, tables
from .dataset import SPLITS, Dataset
from .layouts import Readers


@record(frozen=True)
class Choices:
    """The arguments of `datasets.load` that settle what a folder of pictures leaves open."""

    layout: str | None = None
    labels: Path | None = None
    label_column: str | None = None
    skip_conflicts: bool = False


NO_CHOICES = Choices()


def splits(path: Path, choices: Choices = NO_CHOICES) -> Readers:
    """What reads each of the splits that are there. Data that is not split is all for training."""
    if tables.is_table(path) and not path.is_dir():
        if choices.labels or choices.layout:
            raise ValueError(f"{path} is a table of labels, so it takes no other table and no layout")
        return listed.splits(path.parent, path, choices.label_column, choices.skip_conflicts)
    if arrays := _array_splits(path):
        if choices != NO_CHOICES:
            raise ValueError(f"{path} holds arrays, but a layout, a table of labels and conflicts concern pictures")
        return arrays
    wants_table = choices.labels or choices.label_column
    if wants_table and choices.layout:
        raise ValueError("labels come from a layout of folders or from a table, so give only one of the two")
    if wants_table or (not choices.layout and listed.needs_table(path)):
        return listed.splits(path, choices.labels, choices.label_column, choices.skip_conflicts)
    if not choices.layout:
        listed.check_tables_agree(path)
    return layouts.splits(path, choices.layout, choices.skip_conflicts)


def read_split(path: Path, present: Readers, split: str) -> Dataset:
    if split not in present:
        raise FormatError(f"{path}: it has no {split} split, only {' and '.join(present)}")
    return present[split]()


def _array_splits(path: Path) -> Readers:
    if not path.is_dir():
        present = [split for split in SPLITS if npz.has_split(path, split)]
        return {split: partial(npz.read_split, path, split) for split in present or ["train"]}
    for reader in (idx, cifar):
        if present := [split for split in SPLITS if reader.has_split(path, split)]:
            return {split: partial(reader.read_split, path, split) for split in present}
    return {}
