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
from pytiml._machine.memory import require

from ..folders import as_text, is_picture, split_named

SEPARATORS = ",;\t|"
SAMPLE_ROWS = 200  # that the separator is tried on
BYTES_PER_CHARACTER = 24  # of memory, once a table is parsed
# Titles of columns, in lower case and with nothing but their letters.
FILE_TITLE = r"(image|img|picture|photo|file)?(file)?(name|path|id)?"
LABEL_TITLE = r"(class|label|category|target)(s|es|label|name|id|index|idx)?"
SPLIT_TITLE = r"(data)?(split|set)s?|subset|partition|usage"
RESULTS_HEADER = rb"(file|image),(start,)?(truth[^,]*,predicted|accuracy,mean IoU|absolute error|boxes,found)"
COLUMN_OPTION = "label_column= (--label-column)"


class NoLabelsError(FormatError):
    """A table of something else, which may lie beside the one with the labels."""


class NoPicturesError(NoLabelsError):
    """It may hold the data itself."""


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


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+−]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan", cell, re.IGNORECASE))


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
    separator: str = ","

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
    titles: Sequence[str] = ()  # of the values, if its labels are those


def read(table: Path, index: Index, label_column: str | None, has_values: bool = False) -> Table:
    """If it `has_values`, an entry's labels are the cells that hold those."""
    rows = _rows(table, index)
    files = _file_column(table, rows, index)
    header, rows = _header_and_body(rows, files, index, label_column)
    splits = next((column for column in _titled(header, SPLIT_TITLE) if split_named(rows[0][column])), None)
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
        entries.append(Entry(row, _picture(row, row[files], index, split), names, split))
    titles = [header[column] for column in labels]
    return Table(entries, (titles[0] or None) if len(labels) == 1 else None, titles if has_values else ())


def text_of(table: Path) -> str:
    require(BYTES_PER_CHARACTER * table.stat().st_size, str(table))
    try:
        return unicodedata.normalize("NFC", table.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise FormatError(f'{table}: a table must be saved as UTF-8, which Excel calls "CSV UTF-8"') from None


def parse(table: Path, text: str, separator: str) -> list[Row]:
    """The rows that are not empty, without empty cells at their ends."""
    reader, rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), []
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(table, reader.line_num, cells, separator))
    except csv.Error as error:
        raise FormatError(f"{table}: {error}; is a quotation mark left open?") from None
    return rows


def _rows(table: Path, index: Index) -> list[Row]:
    def fit(separator: str) -> tuple[int, int]:
        rows = [row for row in parse(table, sample, separator) if any(map(index.find, row.cells))]
        return sum(len(row.cells) > 1 for row in rows), len(rows)

    text = text_of(table)
    sample = "\n".join(text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS])
    return parse(table, text, max(SEPARATORS, key=fit))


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
        raise NoPicturesError(f"{table}: no column names the pictures that are there")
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


def columns_titled(header: Row, wanted: str) -> list[int]:
    """`wanted` is a title, or several with commas between them."""
    titles = {cell.casefold(): column for column, cell in enumerate(header.cells)}
    whole = unicodedata.normalize("NFC", wanted)
    names = [whole] if whole.casefold() in titles else [each.strip() for each in whole.split(",")]
    for name in names:
        if name.casefold() not in titles:
            raise NoLabelsError(f"{header.table}: {unknown('column', name, header.cells)}")
    return [titles[name.casefold()] for name in names]


def _label_columns(
    header: Row, rows: list[Row], taken: set[int | None], wanted: str | None, has_values: bool
) -> list[int]:
    """The column of class names, a column of 0 and 1 for each class, or the columns of values."""
    if len(header.cells) > 1 and (wide := next((row for row in rows if len(row.cells) > len(header.cells)), None)):
        raise FormatError(f"{wide}: it has more cells than the header; a picture takes one label, quoted if need be")
    if wanted:
        if len(columns := columns_titled(header, wanted)) > 1 and not has_values:
            raise FormatError(f"{header.table}: the classes are in one column, but {wanted!r} names several")
        return columns
    filled = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell} - taken)
    if len(header.cells) > 1:  # row numbers have no title, or one like "id"
        filled = [column for column in filled if header[column] and not is_title(header[column], FILE_TITLE)]
    if has_values:  # a column of words is a remark, but a single word among numbers is a slip
        filled = [column for column in filled if 2 * sum(is_number(row[column]) for row in rows) >= len(rows)]
    named = [each for each in _titled(header, LABEL_TITLE) if each not in taken and (each in filled or not has_values)]
    columns = [column for column in named if column in filled] if named else filled
    if not columns:
        raise NoLabelsError(f"{header.table}: it has no labels beside the names of the pictures")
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
        return bool(re.match(RESULTS_HEADER, file.read(256)))
