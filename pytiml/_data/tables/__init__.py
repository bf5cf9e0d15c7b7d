"""Tables as spreadsheets save them. This reads their rows and titles, and the modules here say what those mean."""

import csv
import io
import re
import unicodedata
from pathlib import Path

from pytiml._base.errors import FormatError, unknown
from pytiml._base.records import record
from pytiml._machine.memory import require

SEPARATORS = ",;\t|"
MOST_COLUMNS, MOST_LINE = 1 << 18, 1 << 23  # the second in characters
BYTES_PER_CHARACTER, BYTES_PER_CELL, BYTES_PER_ROW = 8, 80, 300  # of memory, once a table is parsed
# Titles of columns, in lower case and with nothing but their letters.
LABEL_TITLE = r"(class|label|category|target)(s|es|label|name|id|index|idx)?"
RESULTS_HEADER = rb"(file|image),(start,)?(truth[^,]*,predicted|accuracy,mean IoU|absolute error|boxes,found)"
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


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+−]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan", cell, re.IGNORECASE))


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


def text_of(table: Path) -> str:
    size, lines = table.stat().st_size, list[str]()
    require(BYTES_PER_CHARACTER * size, str(table))
    try:
        with table.open(encoding="utf-8-sig") as file:
            while line := file.readline(MOST_LINE + 1):
                if len(line) > MOST_LINE or (len(line) >= MOST_COLUMNS and _separators_in(line) >= MOST_COLUMNS):
                    raise FormatError(
                        f"{table}, line {len(lines) + 1}: a line may have {MOST_COLUMNS:,} cells and {MOST_LINE:,} "
                        "characters at most; save long recordings with a row for each moment, or as .npy"
                    )
                lines.append(line)
    except UnicodeDecodeError:
        raise FormatError(f'{table}: a table must be saved as UTF-8, which Excel calls "CSV UTF-8"') from None
    text = "".join(lines)
    require(BYTES_PER_CHARACTER * size + BYTES_PER_CELL * _separators_in(text) + BYTES_PER_ROW * len(lines), str(table))
    return unicodedata.normalize("NFC", text)


def _separators_in(text: str) -> int:
    return max(map(text.count, SEPARATORS))


def parse(table: Path, text: str, separator: str) -> list[Row]:
    """The rows that are not empty, without empty cells at their ends."""
    reader, rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), []
    try:
        for raw in reader:
            if cells := trimmed([cell.strip() for cell in raw]):
                rows.append(Row(table, reader.line_num, cells, separator))
    except csv.Error as error:
        raise FormatError(
            f"{table}, line {rows[-1].line + 1 if rows else 1}: {error}; is a quotation mark left open?"
        ) from None
    return rows


def trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_title(cell: str, pattern: str) -> bool:
    letters = re.sub(r"[\W_]", "", cell.lower())
    return bool(letters and re.fullmatch(pattern, letters))


def titled(header: Row, pattern: str) -> list[int]:
    return [column for column, cell in enumerate(header.cells) if is_title(cell, pattern)]


def columns_titled(header: Row, wanted: str) -> list[int]:
    """`wanted` is a title, or several with commas between them."""
    titles = {cell.casefold(): column for column, cell in enumerate(header.cells)}
    whole = unicodedata.normalize("NFC", wanted)
    names = [whole] if whole.casefold() in titles else [each.strip() for each in whole.split(",")]
    for name in names:
        if name.casefold() not in titles:
            raise NoLabelsError(f"{header.table}: {unknown('column', name, header.cells)}")
    return [titles[name.casefold()] for name in names]


def is_table_of_results(path: Path) -> bool:
    """Whether `evaluate` wrote it."""
    with path.open("rb") as file:
        return bool(re.match(RESULTS_HEADER, file.read(256)))
