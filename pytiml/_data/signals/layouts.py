"""Finds recordings in folders by class or beside a table of labels, and tables of examples by split."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from pytiml._base.errors import FormatError, unknown
from pytiml._base.shape import Array

from .. import folders
from ..account import remarked
from ..dataset import SPLITS, Dataset
from ..folders import split_named, subfolders
from ..labels import in_order
from ..layouts import Readers
from ..tables import is_table, is_table_of_results, text_of
from ..tables.listed import Files, tables_in
from . import recording, rows
from .dataset import Recordings

FEWEST_SAMPLES = 6


def splits(top: Path, layout: str | None, label_column: str | None, has_values: bool) -> Readers:
    if not top.is_dir():
        return {"train": partial(rows.read, top, label_column, has_values)}
    present = {name: folder for name, folder in subfolders(top).items() if recordings_in(folder)[0]}
    if not present:
        return {split: partial(rows.read, path, label_column, has_values) for split, path in _tables(top).items()}
    if has_values or label_column:
        raise FormatError(f"{top}: folders give classes; values need a table with a row for each recording or example")
    named = {split_named(name): folder for name, folder in present.items() if subfolders(folder)}
    if layout == "groups":
        parts = {"train": [each for folder in present.values() for each in subfolders(folder).items()]}
    elif layout == "splits" or (not layout and named.keys() - {None}):
        if None in named and not layout:
            raise FormatError(f"{top}: {named[None].name!r} lies beside splits; say what it is with layout= (--layout)")
        parts = {split: list(subfolders(named[split]).items()) for split in SPLITS if split in named}
    else:
        parts = {"train": list(present.items())}
    if not any(parts.values()):
        raise FormatError(f"{top}: its folders hold no folders of classes")
    return {split: partial(_read, parts, split) for split in parts}


def tables_of_labels(top: Path, is_wanted: bool) -> list[Path]:
    """Unless one `is_wanted`, folders of classes come first."""
    if not is_wanted and sum(not split_named(name) for name in subfolders(top)) > 1:
        return []
    return list(filter(names_recordings, tables_in(top, [])))


def names_recordings(table: Path) -> bool:
    return any(recording.is_recording(Path(cell.strip('" '))) for cell in re.split(r"[,;\t|]", _last_row(table)))


def files_in(top: Path, tables: list[Path]) -> Files:
    paths, others = recordings_in(top)
    return Files(
        "recording", [path for path in paths if not any(map(path.samefile, tables))], tables, others, _of_files
    )


def _last_row(table: Path) -> str:
    return text_of(table).rstrip(',;|" \t\n').rpartition("\n")[2]


def has_examples(table: Path) -> bool:
    """Whether its last row has many numbers, as one with the names of pictures has not."""
    return len(re.findall(r"(?:^|[,;\t|])[ \"]*-?[\d.]", _last_row(table))) >= FEWEST_SAMPLES


def recordings_in(folder: Path) -> tuple[list[Path], dict[str, str]]:
    """At any depth. Also, why the other files are passed over."""
    found = folders.search(folder)
    paths = sorted(filter(recording.is_recording, map(Path, found.passed_over)))
    others = {*map(str, found.pictures), *found.passed_over} - set(map(str, paths))
    return paths, dict.fromkeys(sorted(others), "no recording's extension")


def _tables(top: Path) -> dict[str, Path]:
    """Such as NAME_TRAIN.tsv and NAME_TEST.tsv."""
    found = [path for path in folders.entries(top) if is_table(path) and not is_table_of_results(path)]
    by_split = {split_named(path.stem) or "train": path for path in found}
    if not found or len(by_split) < len(found):
        raise FormatError(
            f"{top}: expected a folder of recordings for each class, a table that names their files, "
            "or one table for each split with a row per example"
        )
    return {split: by_split[split] for split in SPLITS if split in by_split}


def _read(parts: Mapping[str, folders.ClassFolders], split: str) -> Dataset:
    classes = in_order(name for name, _ in parts.get("train", parts[split]))
    numbers = {name: number for number, name in enumerate(classes)}
    paths, labels, passed_over = list[Path](), list[int](), dict[str, str]()
    for name, folder in parts[split]:
        own, others = recordings_in(folder)
        passed_over |= others
        if own and name not in numbers:
            raise FormatError(f"{folder}: the training split has no such class: {unknown('class', name, classes)}")
        if not own and split == "train":
            raise FormatError(f"{folder}: this class has no recordings")
        paths += own
        labels += [numbers[name]] * len(own) if own else []
    return remarked(_of_files(paths, np.array(labels), classes), passed_over)


def _of_files(paths: list[Path], y: Array, classes: list[str] | None) -> Dataset:
    recordings = list(map(recording.read, paths))
    titles = {title for each in recordings for title in each.columns or ()}
    recordings = [each.with_columns(titles) if each.spare else each for each in recordings]
    return remarked(Recordings(recordings, y, classes), {}, _notes_on_channels(recordings))


def _notes_on_channels(recordings: list[recording.Recording]) -> list[str]:
    untitled = {
        len(each.samples): each.path for each in recordings if not each.columns and is_table(Path(each.path or ""))
    }
    if len(untitled) > 1:
        fewer, more = min(untitled), max(untitled)
        raise FormatError(
            f"{untitled[more]} has {more} channels, but {untitled[fewer]} has {fewer}; a first column that rises "
            "evenly is taken for the time, unless the columns have titles"
        )
    titles = recordings[0].columns if recordings else None
    return (
        [f"the channels are {', '.join(map(repr, titles))}; columns of times and labels are left out"] if titles else []
    )
