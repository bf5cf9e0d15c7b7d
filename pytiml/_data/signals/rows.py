"""Tables with a row for each example, as in the UCR archive."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pytiml._base.errors import FormatError
from pytiml._base.shape import Array

from .. import folders
from ..account import remarked
from ..dataset import Arrays
from ..tables import COLUMN_OPTION, columns_titled, is_number, is_title, whole_number
from ..tables.classes import classes_of
from ..tables.numbers import TIME_TITLE, Sheet, read_sheet

ENDS = {"first": 0, "last": -1}  # as the label's column, where there are no titles
MOST_CHANNELS = 16  # that a logger is likely to have


def read(path: Path, label_column: str | None, has_values: bool) -> Arrays:
    sheet = read_sheet(path)
    labels = label_columns(sheet, label_column, has_values)
    x, titles = examples(sheet, labels), [sheet.header[column] for column in labels]
    if has_values:
        data = Arrays(x, sheet.numbers(labels), titles if all(titles) else None)
    else:
        cells = [(_label(row[labels[0]]), row) for row in sheet.rows]
        for _, row in (each for each in cells if not each[0]):
            raise FormatError(f"{row}: it has no label")
        classes, numbers = classes_of(cells, folders.names_in(path.parent))
        data = Arrays(x, np.array([numbers[label] for label, _ in cells]), classes)
        _check_rows_are_examples(sheet, data._y, x.shape[2])
    where = ", ".join(repr(title) if title else str(column + 1) for title, column in zip(titles, labels, strict=True))
    return remarked(data, {}, [f"labels are from column {where}, and each example has {x.shape[2]:,} samples"])


def _check_rows_are_examples(sheet: Sheet, labels: Array, samples: int) -> None:
    path, has_times = sheet.rows[0].table, any(is_title(cell, TIME_TITLE) for cell in sheet.header.cells)
    if has_times and samples <= MOST_CHANNELS and 10 * np.count_nonzero(np.diff(labels)) < len(labels):
        raise FormatError(
            f"{path}: it looks like one recording with a label for each moment, and not like a row for each example; "
            "save each stretch as a file in a folder for its class, or else take out the column of times"
        )
    if len(set(labels.tolist())) == len(labels) > MOST_CHANNELS:
        raise FormatError(f"{path}: every row has a label of its own; name the column of classes as {COLUMN_OPTION}")


def examples(sheet: Sheet, labels: Sequence[int]) -> Array:
    """As (rows, 1, samples). A row that ends in NaN is shorter, and keeps its last value."""
    left_out = {*labels, *sheet.counters()}
    if len(columns := [column for column in range(sheet.width) if column not in left_out]) < 2:
        raise FormatError(f"{sheet.rows[0]}: expected a label and a row of samples, but found {len(columns)} of those")
    values = sheet.numbers(columns, may_be_nan=True)
    lengths = (is_there := ~np.isnan(values)).sum(axis=1, keepdims=True)
    for place in np.flatnonzero((is_there != (np.arange(len(columns)) < lengths.clip(1))).any(axis=1))[:1]:
        raise FormatError(f"{sheet.rows[place]}: a sample is NaN, which only those at the end of a row may be")
    return np.take_along_axis(values, np.minimum(np.arange(len(columns)), lengths - 1), 1).astype(np.float32)[:, None]


def label_columns(sheet: Sheet, wanted: str | None, has_values: bool) -> list[int]:
    """Without a title that tells, the first column, unless only the last one looks like classes."""
    if wanted in ENDS and wanted not in sheet.header.cells:
        return [ENDS[wanted] % sheet.width]
    columns = columns_titled(sheet.header, wanted) if wanted else sheet.labels()
    if len(columns) > 1 and not has_values:
        raise FormatError(f"{sheet.header}: several columns could hold the classes; name one as {COLUMN_OPTION}")
    if columns:
        return columns
    first, last = min(set(range(sheet.width)) - set(sheet.counters()), default=0), sheet.width - 1
    if has_values and sheet.header.cells:
        raise FormatError(f"{sheet.header}: give the titles of the values to learn as {COLUMN_OPTION}")
    if has_values:
        return [first]
    kinds = [{_label(row[column]) for row in sheet.rows} for column in (first, last)]
    are_classes = [not any(is_number(cell) and not cell.lstrip("-").isdecimal() for cell in each) for each in kinds]
    is_last = are_classes[1] and (not are_classes[0] or 1 < len(kinds[1]) < len(kinds[0]) / 4)
    return [last if is_last else first]


def _label(cell: str) -> str:
    """-1.0 and -1 are one class."""
    size = whole_number(cell.lstrip("+-−"))
    return cell if size is None else "-" * (cell.startswith(("-", "−")) and size != "0") + size
