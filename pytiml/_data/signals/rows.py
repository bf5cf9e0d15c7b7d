"""Tables with a row for each example, as in the UCR archive."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.errors import FormatError, unknown
from pytiml._base.shape import Array
from pytiml._model.preprocess import Preprocess

from .. import folders
from ..account import remarked
from ..dataset import Arrays, Dataset, Model
from ..tables import COLUMN_OPTION, Row, columns_titled, is_number, is_title, whole_number
from ..tables.classes import classes_of
from ..tables.numbers import TIME_TITLE, Sheet, read_sheet

ENDS = {"first": 0, "last": -1}  # as the label's column, where there are no titles
MOST_CHANNELS = 16  # that a logger is likely to have


class Examples(Arrays):
    """A model remembers the titles of their columns, and finds its samples by them."""

    _header: Row
    _titles: list[str] | None

    def _settled(self, preprocess: Preprocess | None, model: Model) -> Preprocess | None:
        given = preprocess or Preprocess()
        if given.columns or not self._titles or math.prod(model.input_shape) != len(self._titles):
            return preprocess
        return replace(given, columns=self._titles)

    def _fitted_to(self, net: CNN) -> Dataset:
        ordered = copy(self)
        ordered._x = self._x[..., _order(self._header, self._titles, net.preprocess)]
        return Arrays._fitted_to(ordered, net)

    def _inputs_for(self, net: CNN, most: int) -> Iterator[Array]:
        x = self._x[..., _order(self._header, self._titles, net.preprocess)]
        return Arrays(x, self._y)._inputs_for(net, most)


def read(path: Path, label_column: str | None, has_values: bool) -> Arrays:
    sheet = read_sheet(path)
    labels = label_columns(sheet, label_column, has_values)
    x, titles = examples(sheet, labels), [sheet.header[column] for column in labels]
    if has_values:
        data = Examples(x, sheet.numbers(labels), sheet.titles(labels))
    else:
        cells = [(_label(row[labels[0]]), row) for row in sheet.rows]
        for _, row in (each for each in cells if not each[0]):
            raise FormatError(f"{row}: it has no label")
        classes, numbers = classes_of(cells, folders.names_in(path.parent))
        data = Examples(x, np.array([numbers[label] for label, _ in cells]), classes)
        _check_rows_are_examples(sheet, data._y, x.shape[2])
    data._header, data._titles = sheet.header, sheet.titles(_sample_columns(sheet, labels))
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


def _sample_columns(sheet: Sheet, labels: Sequence[int]) -> list[int]:
    left_out = {*labels, *sheet.counters()}
    if len(columns := [column for column in range(sheet.width) if column not in left_out]) < 2:
        raise FormatError(f"{sheet.rows[0]}: expected a label and a row of samples, but found {len(columns)} of those")
    return columns


def _order(header: Row, titles: Sequence[str] | None, preprocess: Preprocess | None) -> list[int] | slice:
    """The place of each of a model's samples. Titles that are all other words, or other numbers, tell nothing."""
    if not (titles and preprocess and (wanted := preprocess.columns)):
        return slice(None)
    places = {title.casefold(): place for place, title in enumerate(titles)}
    if not (missing := [title for title in wanted if title.casefold() not in places]):
        return [places[title.casefold()] for title in wanted]
    if len(missing) == len(wanted) or all(map(is_number, wanted)):
        return slice(None)
    raise FormatError(f"{header}: the model needs a column that it lacks: {unknown('column', missing[0], titles)}")


def examples(sheet: Sheet, labels: Sequence[int], preprocess: Preprocess | None = None) -> Array:
    """As (rows, 1, samples), in a model's order. A row that ends in NaN is shorter, and keeps its last value."""
    columns = _sample_columns(sheet, labels)
    order = _order(sheet.header, sheet.titles(columns), preprocess)
    values = sheet.numbers(columns, may_be_nan=True)
    lengths = (is_there := ~np.isnan(values)).sum(axis=1, keepdims=True)
    for place in np.flatnonzero((is_there != (np.arange(len(columns)) < lengths.clip(1))).any(axis=1))[:1]:
        raise FormatError(f"{sheet.rows[place]}: a sample is NaN, which only those at the end of a row may be")
    values = np.take_along_axis(values, np.minimum(np.arange(len(columns)), lengths - 1), 1)
    return values.astype(np.float32)[:, None, order]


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
