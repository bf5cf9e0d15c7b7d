"""Data sets of pictures or recordings whose labels are listed in tables."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pytiml._base.errors import FormatError
from pytiml._base.shape import Array

from .. import folders, tables
from ..account import remarked, spell_some
from ..dataset import SPLITS, Dataset, Pictures
from ..folders import NAMES_FILE, split_named, subfolders
from ..index import Index
from ..layouts import Readers
from .classes import classes_of
from .entries import Entry, Table, read_table
from .numbers import numbers_in


class Files(NamedTuple):
    """What a folder holds, and how to make a data set of some of it, given targets and names."""

    noun: str
    paths: list[Path]
    tables: list[Path]  # that may label them
    passed_over: dict[str, str]
    dataset: Callable[[list[Path], Array, list[str] | None], Dataset]


def pictures_in(top: Path) -> Files:
    found, holders = folders.search(top), [folder for name, folder in subfolders(top).items() if _is_holder(name)]
    return Files("picture", found.pictures, tables_in(top, holders), found.passed_over, _pictures)


def _pictures(paths: list[Path], y: Array, classes: list[str] | None) -> Dataset:
    return Pictures(folders.checked(paths), y, classes)


def needs_table(top: Path) -> bool:
    """Whether there is a table, and the folders cannot be classes."""
    present = subfolders(top)
    holders = [folder for name, folder in present.items() if _is_holder(name)]
    if not tables_in(top, holders):
        return False
    if not holders:
        return len(present) <= 1 or not any(map(folders.pictures_in, present.values()))
    # A holder with several folders has classes, or images and masks. Other pictures are classes or masks too.
    return not any(len(subfolders(folder)) > 1 for folder in holders if split_named(folder.name)) and not any(
        folders.pictures_in(folder) for name, folder in present.items() if not _is_holder(name)
    )


def check_tables_agree(top: Path, files: Files) -> None:
    """Folders such as batch1/ and batch2/ look like classes, until a table sorts their files in another way."""
    index = Index(top, files.paths)
    for table in (each for each in files.tables if each.parent == top):
        try:
            read = read_table(table, index, None)
        except FormatError:
            continue  # it is reported as passed over
        if "label" not in table.stem.lower() and not tables.is_title(read.label_title or "", tables.LABEL_TITLE):
            continue  # it may hold anything else that is known about the pictures
        pairs = {(_class_folder(entry.file, top), label) for entry in read.entries for label in entry.labels}
        names = {folder for folder, _ in pairs}
        if len(names) < len(pairs) and not any(name.lower() in folders.IMAGE_FOLDERS for name in names):
            raise FormatError(
                f"{table} sorts the {files.noun}s in another way than their folders do; "
                'give it as labels= (--labels), or go by the folders with layout="classes" or "splits" (--layout)'
            )


def splits(
    top: Path, files: Files, table: Path | None, label_column: str | None, skip_conflicts: bool, has_values: bool
) -> Readers:
    by_table, unread = _read_tables(top, table, files, label_column, has_values)
    entries = [entry for each in by_table.values() for entry in each.entries if any(entry.labels)]
    if has_values:
        classes, targets = _values(list(by_table.values()), entries)
    else:
        names, numbers = classes_of(
            [(label, each.row) for each in entries for label in each.labels], folders.names_in(top)
        )
        classes, targets = names, [numbers[entry.labels[0]] for entry in entries]
    conflicts = set() if has_values else _conflicts(entries, numbers, skip_conflicts)

    by_folder = all(split_named(path.parts[len(top.parts)]) for path in files.paths)
    parts: dict[str, dict[Path, Any]] = defaultdict(dict)
    for entry, target in zip(entries, targets, strict=True):
        if entry.file not in conflicts:
            split = (
                entry.split
                or (table is None and _split_of(entry.row.table, top))
                or (by_folder and split_named(entry.file.parts[len(top.parts)]))
            )
            if parts[split or "train"].setdefault(entry.file, target) != target:
                raise FormatError(f"{entry.row}: an earlier row gives {entry.file} other values")
    if not parts:
        raise FormatError(f"{next(iter(by_table))}: it gives no {files.noun} exactly one label")

    labelled = {path for part in parts.values() for path in part}
    used = {str(path) for path in (*by_table, top / NAMES_FILE)}
    passed_over = {name: why for name, why in (files.passed_over | unread).items() if name not in used} | {
        str(path): folders.IN_TWO_CLASSES if path in conflicts else "no label in the table"
        for path in files.paths
        if path not in labelled
    }
    notes = [
        f"labels are from {path}" + (f", column {each.label_title!r}" if each.label_title else "")
        for path, each in by_table.items()
    ]
    if repeated := sum(map(len, parts.values())) - len(labelled):
        notes.append(f"{files.noun}s that are in more than one split: {repeated:,}")

    def read(split: str) -> Dataset:
        paths = [path for path in files.paths if path in parts[split]]  # so that the rows' order does not matter
        data = files.dataset(paths, np.array([parts[split][path] for path in paths]), classes)
        return remarked(data, passed_over, notes)

    return {split: partial(read, split) for split in SPLITS if split in parts}


def _is_holder(name: str) -> bool:
    return name.lower() in folders.IMAGE_FOLDERS or bool(split_named(name))


def tables_in(top: Path, holders: list[Path]) -> list[Path]:
    """A competition's sample submission has made-up labels, and `evaluate` may have left its results."""
    found = (path for folder in (top, *holders) for path in folder.iterdir() if tables.is_table(path))
    named = (path for path in found if not re.search(r"^[.~]|submission", path.name, re.IGNORECASE))
    return sorted(path for path in named if path.is_file() and not tables.is_table_of_results(path))


def _class_folder(picture: Path, top: Path) -> str:
    parents = picture.parts[len(top.parts) : -1]
    return next((name for name in parents if not split_named(name)), parents[-1] if parents else "")


def _is_local(table: Path, top: Path) -> bool:
    """Whether it labels only the files of its own folder, as one in train/ does, and one in meta/ does not."""
    return table.parent != top and _is_holder(table.parent.name)


def _split_of(table: Path, top: Path) -> str | None:
    return split_named(table.parent.name if _is_local(table, top) else table.stem)


def _is_held_out(table: Path, top: Path) -> bool:
    return _split_of(table, top) in ("validation", "test")


def _read_tables(
    top: Path, table: Path | None, files: Files, column: str | None, has_values: bool
) -> tuple[dict[Path, Table], dict[str, str]]:
    """The table that was asked for, or else one for all pictures or for each split. Also, why others were left."""
    index = Index(top, files.paths, files.noun)
    if table:
        return {table: read_table(table, index, column, has_values)}, {}
    by_table: dict[Path, Table] = {}
    unread: dict[str, str] = {}
    for each in sorted(files.tables, key=lambda each: _is_held_out(each, top)):
        own = Index(top, [p for p in files.paths if each.parent in p.parents]) if _is_local(each, top) else index
        # The only other column of a test table need not be its labels.
        title = next(iter(by_table.values())).label_title if by_table and _is_held_out(each, top) else None
        try:
            by_table[each] = read_table(each, own, column or title, has_values)
        except tables.NoLabelsError as error:
            unread[str(each)] = str(error).removeprefix(f"{each}: ")
    if not by_table:
        reasons = "; ".join(map(": ".join, unread.items()))
        raise FormatError(reasons or f"{top}: found no .csv table; name one with labels= (--labels)")
    if len({_split_of(each, top) or "train" for each in by_table}) < len(by_table):
        raise FormatError(
            f"{top}: the labels could be in {spell_some([each.name for each in by_table])}; "
            "name one with labels= (--labels)"
        )
    return by_table, unread


def _values(found: list[Table], entries: list[Entry]) -> tuple[list[str] | None, list[Any]]:
    """Their titles, and a row of them for each entry."""
    titles = list(found[0].titles)
    for each in found[1:]:
        if list(each.titles) != titles:
            raise FormatError(
                f"{each.entries[0].row.table}: its values are {each.titles}, but another table has {titles}"
            )
    values = (
        numbers_in([entry.row for entry in entries], [entry.labels for entry in entries]).tolist() if entries else []
    )
    return titles if all(titles) else None, values


def _conflicts(entries: list[Entry], numbers: dict[str, int], skip_conflicts: bool) -> set[Path]:
    """The pictures that are in two classes, by one row, by several, or by links to one file."""
    identities = [folders.identity(entry.file) for entry in entries]
    firsts: dict[tuple[int, int], Entry] = {}
    conflicts = set()
    for entry, key in zip(entries, identities, strict=True):
        for label in entry.labels:
            first = firsts.setdefault(key, entry)
            if numbers[label] == numbers[first.labels[0]]:
                continue
            if not skip_conflicts:
                raise FormatError(
                    f"{entry.row}: {entry.file} is in two classes, {label!r} here and {first.labels[0]!r} in "
                    f"{first.row}; {folders.CONFLICT_ADVICE}"
                )
            conflicts.add(key)
    return {entry.file for entry, key in zip(entries, identities, strict=True) if key in conflicts}
