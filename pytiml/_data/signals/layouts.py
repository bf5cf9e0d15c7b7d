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
ROW_BYTES = 1 << 12  # that are searched for the name of a file


def splits(top: Path, layout: str | None, label_column: str | None, has_values: bool) -> Readers:
    if not top.is_dir():
        return {"train": partial(rows.read, top, label_column, has_values)}
    present = _folders_with_recordings(top)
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


def _folders_with_recordings(top: Path) -> dict[str, Path]:
    return {name: folder for name, folder in subfolders(top).items() if recordings_in(folder)[0]}


def has_classes(top: Path) -> bool:
    """Whether the folders could be classes, on their own or within splits."""
    present = _folders_with_recordings(top)
    in_splits = (len(subfolders(folder)) for name, folder in present.items() if split_named(name))
    return max((sum(not split_named(name) for name in present), *in_splits)) > 1


def names_recordings(path: Path) -> bool:
    """Whether it is a table whose last row names one, and no picture. Most tables here are long recordings."""
    if not is_table(path) or not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - ROW_BYTES, 0))
        cells = [cell.strip('" ') for cell in re.split(r"[,;\t|]", _last_row(file.read().decode("latin-1")))]
    return any(map(recording.is_recording, map(Path, cells))) and not any(map(folders.is_picture, cells))


def has_examples(table: Path) -> bool:
    """Whether its last row has many numbers, as one with the names of pictures has not."""
    return len(re.findall(r"(?:^|[,;\t|])[ \"]*-?[\d.]", _last_row(text_of(table)))) >= FEWEST_SAMPLES


def _last_row(text: str) -> str:
    return re.split(r"[\r\n]", text.rstrip(',;|" \t\r\n'))[-1]


def tables_of_labels(top: Path) -> list[Path]:
    """One that leaves the extensions out is known by its own name."""
    found = tables_in(top, list(subfolders(top).values()))
    return [
        path for path in found if names_recordings(path) or (path.stem.lower() == "labels" and not has_examples(path))
    ]


def files_in(top: Path, tables: list[Path]) -> Files:
    found, others = recordings_in(top)
    paths = [path for path in found if not any(map(path.samefile, tables))]
    return Files("recording", paths, tables, others, _of_files)


def recordings_in(folder: Path) -> tuple[list[Path], dict[str, str]]:
    """At any depth. Also, why the other files are passed over."""
    found = folders.search(folder)
    suited = sorted(filter(recording.is_recording, map(Path, found.passed_over)))
    others = sorted({*map(str, found.pictures), *found.passed_over} - set(map(str, suited)))
    passed_over = dict.fromkeys(others, "no recording's extension")
    passed_over |= {str(path): "a table of recordings" for path in suited if names_recordings(path)}
    return [path for path in suited if str(path) not in passed_over], passed_over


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
