"""Reads a table of pictures and their labels. Recordings may stand in for the pictures.

The pictures that are there tell the separator, the first row and the column of files, so none of those is guessed.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from pytiml._base.errors import FormatError
from pytiml._base.records import record

from ..folders import as_text, is_picture, split_named
from ..index import Index
from ..signals.recording import is_recording
from . import (
    COLUMN_OPTION,
    LABEL_TITLE,
    SEPARATORS,
    NoLabelsError,
    Row,
    columns_titled,
    is_number,
    is_title,
    parse,
    text_of,
    titled,
    whole_number,
)

SAMPLE_ROWS = 200  # that the separator is tried on
FILE_TITLE = r"(image|img|picture|photo|recording|audio|file)?(file)?(name|path|id)?"
COUNTER_TITLE = "no|nr|row|index|idx"
SPLIT_TITLE = r"(data)?(split|set)s?|subset|partition|usage"


class NoPicturesError(NoLabelsError):
    """It may hold the data itself."""


@record(frozen=True)
class Entry:
    row: Row
    file: Path
    labels: list[str]  # of which there should be one
    split: str | None


@record(frozen=True)
class Table:
    entries: list[Entry]
    label_title: str | None  # unless it has no header, or a column for each class
    titles: Sequence[str] = ()  # of the values, if its labels are those


def read_table(table: Path, index: Index, label_column: str | None, has_values: bool = False) -> Table:
    """If it `has_values`, an entry's labels are the cells that hold those."""
    rows = _rows(table, index) if index else []
    files = _file_column(table, rows, index)
    header, rows = _header_and_body(rows, files, index, label_column)
    splits = next((column for column in titled(header, SPLIT_TITLE) if split_named(rows[0][column])), None)
    labels = _label_columns(header, rows, {files, splits}, label_column, has_values)
    entries = []
    for row in rows:
        split = None if splits is None else split_named(row[splits])
        if splits is not None and not split:
            raise FormatError(f"{row}: expected the split train, val or test, found {row[splits]!r}")
        if has_values:
            names = [row[column] for column in labels]
        elif len(labels) == 1:
            names = [row[labels[0]]] if row[labels[0]] else []
        else:
            names = [header[column] for column in labels if whole_number(row[column]) == "1"]
        entries.append(Entry(row, _file(row, row[files], index, split), names, split))
    titles = [header[column] for column in labels]
    return Table(entries, (titles[0] or None) if len(labels) == 1 else None, titles if has_values else ())


def _rows(table: Path, index: Index) -> list[Row]:
    def fit(separator: str) -> tuple[int, int]:
        try:
            rows = [row for row in parse(table, sample, separator) if any(map(index.find, row.cells))]
        except FormatError:  # with a wrong separator, a long line is one vast cell
            return -1, 0
        return sum(len(row.cells) > 1 for row in rows), len(rows)

    text = text_of(table)
    sample = "\n".join(text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS])
    return parse(table, text, max(SEPARATORS, key=fit))


def _is_file(cell: str) -> bool:
    return is_picture(cell) or is_recording(Path(cell))


def _file_column(table: Path, rows: list[Row], index: Index) -> int:
    """Row numbers and labels can match pictures like 1.png too, so extensions count first, and then a title."""
    ranks, by_column = {}, defaultdict[int, list[str]](list)
    for row in rows:
        for column, cell in enumerate(row.cells):
            by_column[column].append(cell)
    for column in range(max((len(row.cells) for row in rows[:SAMPLE_ROWS]), default=0)):
        cells = by_column[column]
        if found := {cell for cell in set(cells) if cell and index.find(cell)}:
            above = cells[: next(place for place, cell in enumerate(cells) if cell in found)]
            is_titled = any(is_title(cell, FILE_TITLE) for cell in above)
            ranks[column] = any(map(_is_file, found)), is_titled, len(found)
    if not ranks:
        raise NoPicturesError(f"{table}: no column names the {index.noun}s that are there")
    highest = max(ranks.values())
    best = [column for column, rank in ranks.items() if rank == highest]
    if any(index.find(row[best[0]]) != index.find(row[other]) for other in best[1:] for row in rows):
        raise FormatError(
            f"{table}: the columns {best[0] + 1} and {best[1] + 1} could both name the {index.noun}s; "
            'give only the right one the title "file"'
        )
    return best[0]


def _header_and_body(rows: list[Row], files: int, index: Index, label_column: str | None) -> tuple[Row, list[Row]]:
    """Titles and remarks may stand above the header. A table without one gets an empty one."""
    first = next(place for place, row in enumerate(rows) if index.find(row[files]))
    above = [place for place in range(first) if not (_is_file(rows[place][files]) or rows[place][files].isdecimal())]
    known = [
        place
        for place in above
        if is_title(rows[place][files], FILE_TITLE)
        or titled(rows[place], LABEL_TITLE)
        or label_column in rows[place].cells
    ]
    if not above:
        return Row(rows[0].table, 0, []), rows
    place = (known or above)[-1]
    return rows[place], rows[place + 1 :]


def _label_columns(
    header: Row, rows: list[Row], taken: set[int | None], wanted: str | None, has_values: bool
) -> list[int]:
    """The column of class names, a column of 0 and 1 for each class, or the columns of values."""
    if len(header.cells) > 1 and (wide := next((row for row in rows if len(row.cells) > len(header.cells)), None)):
        raise FormatError(f"{wide}: it has more cells than the header; a row takes one label, quoted if need be")
    if wanted:
        if len(columns := columns_titled(header, wanted)) > 1 and not has_values:
            raise FormatError(f"{header.table}: the classes are in one column, but {wanted!r} names several")
        return columns
    filled = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell} - taken)
    if len(header.cells) > 1:  # row numbers have no title, or one like "id"
        filled = [column for column in filled if header[column] and not is_title(header[column], FILE_TITLE)]
    if has_values:  # a column of words is a remark, but a single word among numbers is a slip
        numbers = Counter(column for row in rows for column, cell in enumerate(row.cells) if is_number(cell))
        filled = [column for column in filled if 2 * numbers[column] >= len(rows)]
        filled = [column for column in filled if not _counts_rows(header, rows, column)] or filled
    named = set(titled(header, LABEL_TITLE)) - taken
    if has_values:
        named &= set(filled)
    columns = [column for column in filled if column in named] if named else filled
    if not columns:
        raise NoLabelsError(f"{header.table}: it has no labels beside the names of the files")
    if (
        has_values
        or len(columns) == 1
        or (
            not named
            and all(header[column] for column in columns)
            and all(whole_number(row[column] or "0") in ("0", "1") for row in rows for column in columns)
        )
    ):
        return columns
    choices = ", ".join(repr(header[column]) if header[column] else f"column {column + 1}" for column in columns)
    raise FormatError(f"{header.table}: the labels could be {choices}; give the right one's title as {COLUMN_OPTION}")


def _counts_rows(header: Row, rows: list[Row], column: int) -> bool:
    """The title alone does not tell: NO is also a gas."""
    numbers = [int(whole_number(row[column]) or -1) for row in rows] if is_title(header[column], COUNTER_TITLE) else []
    return bool(numbers) and all(earlier < later for earlier, later in pairwise([-1, *numbers]))


def _file(row: Row, cell: str, index: Index, split: str | None) -> Path:
    found = index.find(cell)
    if len(found) > 1:  # a table that is not named for a split labels the training pictures
        split = split or split_named(row.table.stem) or "train"
        found = [path for path in found if index.is_in_split(path, split)] or found
    if len(found) > 1:
        found = [path for path in found if Path(cell).name in (as_text(path.name), as_text(path.stem))] or found
    if not found:
        raise FormatError(
            f"{row}: found no {index.noun} named {cell!r}" if cell else f"{row}: it names no {index.noun}"
        )
    if len(found) > 1:
        raise FormatError(f"{row}: {cell!r} could be {found[0]} or {found[1]}; write more of its path")
    return found[0]
