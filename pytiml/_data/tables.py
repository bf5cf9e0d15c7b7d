"""Reads a table of pictures and their labels, as spreadsheets save it.

The pictures that are there tell the separator, the first row and the column of files, so none of those is guessed.
"""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pytiml._base.errors import FormatError, unknown
from pytiml._base.records import record

from .folders import as_text, is_picture, split_named

SEPARATORS = ",;\t|"
SAMPLE_ROWS = 200  # that the separator is tried on
# Titles of columns, in lower case and with nothing but their letters.
FILE_TITLE = r"(image|img|picture|photo|file)?(file)?(name|path|id)?"
LABEL_TITLE = r"(class|label|category|target)(s|es|label|name|id|index|idx)?"
SPLIT_TITLE = r"(data)?(split|set)s?|subset|partition|usage"
COLUMN_OPTION = "label_column= (--label-column)"


class NoLabelsError(FormatError):
    """A table of something else, which may lie beside the one with the labels."""


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def whole_number(text: str) -> str | None:
    """The plain digits, however a spreadsheet has spelled the number: "7" for 007, 7.0 or 7.00E+00."""
    if text.isdecimal() and len(text) < 100:
        return str(int(text))
    if re.fullmatch(r"\d{1,15}([.,]\d+)?([eE]\+?0?\d)?", text):
        number = float(text.replace(",", "."))
        return str(int(number)) if number.is_integer() else None
    return None


class Index:
    """Finds pictures by the end of their path, in any case, and with or without the extension."""

    def __init__(self, top: Path, paths: Sequence[Path]) -> None:
        self._top = top
        self._whole: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._ends: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in paths:
            *parents, name = (as_text(part).casefold() for part in path.parts[len(top.parts) :])
            stem = name.rpartition(".")[0]
            for spelled in (name, whole_number(stem) or stem):
                self._whole[(*parents, spelled)].append(path)
                for start in range(len(parents) + 1):
                    self._ends[(*parents[start:], spelled)].append(path)

    def find(self, cell: str) -> list[Path]:
        *parents, name = re.split(r"[/\\]", cell.casefold())
        parts = (*(part for part in parents if part not in ("", ".", "..")), whole_number(name) or name)
        # A path may start further up than the data set does, as on the machine where the table was made.
        longer = (self._whole.get(parts[start:]) for start in range(len(parts)))
        return self._whole.get(parts) or self._ends.get(parts) or next(filter(None, longer), [])

    def is_in_split(self, path: Path, split: str) -> bool:
        return split in map(split_named, path.parts[len(self._top.parts) : -1])


@record(frozen=True)
class Row:
    table: Path
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def __str__(self) -> str:
        return f"{self.table}, line {self.line}"


@record(frozen=True)
class Entry:
    row: Row
    picture: Path
    labels: list[str]  # of which there should be one
    split: str | None


@record(frozen=True)
class Table:
    entries: list[Entry]
    label_title: str | None  # unless it has no header, or a column for each class


def read(table: Path, index: Index, label_column: str | None) -> Table:
    rows = _rows(table, index)
    files = _file_column(table, rows, index)
    header, rows = _header_and_body(rows, files, index, label_column)
    splits = next((column for column in _titled(header, SPLIT_TITLE) if split_named(rows[0][column])), None)
    labels = _label_columns(header, rows, {files, splits}, label_column)
    entries = []
    for row in rows:
        split = None if splits is None else split_named(row[splits])
        if splits is not None and not split:
            raise FormatError(f"{row}: expected the split train, val or test, found {row[splits]!r}")
        if len(labels) == 1:
            names = [row[labels[0]]] if row[labels[0]] else []
        else:
            names = [header[column] for column in labels if whole_number(row[column]) == "1"]
        entries.append(Entry(row, _picture(row, row[files], index, split), names, split))
    return Table(entries, (header[labels[0]] or None) if len(labels) == 1 else None)


def _rows(table: Path, index: Index) -> list[Row]:
    """Those that are not empty, without empty cells at their ends."""
    try:
        text = unicodedata.normalize("NFC", table.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise FormatError(f'{table}: a table must be saved as UTF-8, which Excel calls "CSV UTF-8"') from None

    def parse(text: str, separator: str) -> list[Row]:
        reader, rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), []
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(table, reader.line_num, cells))
        return rows

    def fit(separator: str) -> tuple[int, int]:
        rows = [row for row in parse(sample, separator) if any(map(index.find, row.cells))]
        return sum(len(row.cells) > 1 for row in rows), len(rows)

    sample = "\n".join(text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS])
    try:
        return parse(text, max(SEPARATORS, key=fit))
    except csv.Error as error:
        raise FormatError(f"{table}: {error}; is a quotation mark left open?") from None


def is_title(cell: str, pattern: str) -> bool:
    letters = re.sub(r"[\W_]", "", cell.lower())
    return bool(letters and re.fullmatch(pattern, letters))


def _titled(header: Row, pattern: str) -> list[int]:
    return [column for column, cell in enumerate(header.cells) if is_title(cell, pattern)]


def _file_column(table: Path, rows: list[Row], index: Index) -> int:
    """Row numbers and labels can match pictures like 1.png too, so extensions count first, and then a title."""
    ranks = {}
    for column in range(max((len(row.cells) for row in rows[:SAMPLE_ROWS]), default=0)):
        cells = [row[column] for row in rows]
        if found := {cell for cell in set(cells) if cell and index.find(cell)}:
            above = cells[: next(place for place, cell in enumerate(cells) if cell in found)]
            is_titled = any(is_title(cell, FILE_TITLE) for cell in above)
            ranks[column] = any(map(is_picture, found)), is_titled, len(found)
    if not ranks:
        raise NoLabelsError(f"{table}: no column names the pictures that are there")
    highest = max(ranks.values())
    best = [column for column, rank in ranks.items() if rank == highest]
    if any(index.find(row[best[0]]) != index.find(row[other]) for other in best[1:] for row in rows):
        raise FormatError(
            f"{table}: the columns {best[0] + 1} and {best[1] + 1} could both name the pictures; "
            'give only the right one the title "file"'
        )
    return best[0]


def _header_and_body(rows: list[Row], files: int, index: Index, label_column: str | None) -> tuple[Row, list[Row]]:
    """Titles and remarks may stand above the header. A table without one gets an empty one."""
    first = next(place for place, row in enumerate(rows) if index.find(row[files]))
    above = [place for place in range(first) if not (is_picture(rows[place][files]) or rows[place][files].isdecimal())]
    known = [
        place
        for place in above
        if is_title(rows[place][files], FILE_TITLE)
        or _titled(rows[place], LABEL_TITLE)
        or label_column in rows[place].cells
    ]
    if not above:
        return Row(rows[0].table, 0, []), rows
    place = (known or above)[-1]
    return rows[place], rows[place + 1 :]


def _label_columns(header: Row, rows: list[Row], taken: set[int | None], wanted: str | None) -> list[int]:
    """The column of class names, or a column of 0 and 1 for each class."""
    titles = {cell.casefold(): column for column, cell in enumerate(header.cells)}
    if len(header.cells) > 1 and (wide := next((row for row in rows if len(row.cells) > len(header.cells)), None)):
        raise FormatError(f"{wide}: it has more cells than the header; a picture takes one label, quoted if need be")
    if wanted:
        if (column := titles.get(unicodedata.normalize("NFC", wanted).casefold())) is None:
            raise NoLabelsError(f"{header.table}: {unknown('column', wanted, header.cells)}")
        return [column]
    filled = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell} - taken)
    if len(header.cells) > 1:  # row numbers have no title, or one like "id"
        filled = [column for column in filled if header[column] and not is_title(header[column], FILE_TITLE)]
    named = [column for column in _titled(header, LABEL_TITLE) if column not in taken]
    columns = [column for column in named if column in filled] if named else filled
    if not columns:
        raise NoLabelsError(f"{header.table}: it has no labels beside the names of the pictures")
    if len(columns) == 1 or (
        not named
        and all(header[column] for column in columns)
        and all(whole_number(row[column] or "0") in ("0", "1") for row in rows for column in columns)
    ):
        return columns
    choices = ", ".join(repr(header[column]) if header[column] else f"column {column + 1}" for column in columns)
    raise FormatError(f"{header.table}: the labels could be {choices}; give the right one's title as {COLUMN_OPTION}")


def _picture(row: Row, cell: str, index: Index, split: str | None) -> Path:
    found = index.find(cell)
    if len(found) > 1:  # a table that is not named for a split labels the training pictures
        split = split or split_named(row.table.stem) or "train"
        found = [path for path in found if index.is_in_split(path, split)] or found
    if len(found) > 1:
        found = [path for path in found if Path(cell).name in (as_text(path.name), as_text(path.stem))] or found
    if not found:
        raise FormatError(f"{row}: found no picture named {cell!r}")
    if len(found) > 1:
        raise FormatError(f"{row}: {cell!r} could be {found[0]} or {found[1]}; write more of its path")
    return found[0]


def is_table_of_results(path: Path) -> bool:
    """Whether `evaluate` wrote it."""
    with path.open("rb") as file:
        return bool(re.match(rb"(file|image),(truth( 0)?,predicted|accuracy,mean IoU|absolute error)", file.read(64)))
