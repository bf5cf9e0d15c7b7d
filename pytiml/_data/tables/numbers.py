"""Tables of numbers, as spreadsheets and loggers save them."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pytiml._base.checks import MAX_FLOAT32
from pytiml._base.errors import FormatError
from pytiml._base.records import replace
from pytiml._base.shape import Array

from . import LABEL_TITLE, Row, is_number, is_title, parse, text_of

THOUSANDS = r"[-+−]?[1-9]\d{0,2}(,\d{3})+"
# Titles of columns that only count the rows, perhaps with a unit.
TIME_TITLE = (
    r"(t|time|timestamp|elapsed|elapsedtime|date|datetime|epoch|unixtime|zeit|zeitstempel|uhrzeit|datum)(in)?"
    r"(s|sec|secs|seconds|ms|us|µs|ns|min|minutes|hours|utc)?|seconds(elapsed)?|ms|millis"
)
COUNTER_TITLE = rf"{TIME_TITLE}|index|idx|id|no|nr|row|sample|step|frame|unnamed0"
SAMPLE_LINES = 50  # that tell the separator


class Sheet(NamedTuple):
    header: Row  # which has no cells if the file has none
    rows: list[Row]

    @property
    def width(self) -> int:
        return len(self.header.cells) or len(self.rows[0].cells)

    def counters(self) -> list[int]:
        """The columns of times and row numbers, as far as their titles tell."""
        return [place for place, cell in enumerate(self.header.cells) if not cell or is_title(cell, COUNTER_TITLE)]

    def labels(self) -> list[int]:
        return [place for place, cell in enumerate(self.header.cells) if is_title(cell, LABEL_TITLE)]

    def numbers(self, columns: Sequence[int], may_be_nan: bool = False) -> Array:
        return numbers_in(self.rows, [[row.cells[each] for each in columns] for row in self.rows], may_be_nan)


def read_sheet(path: Path) -> Sheet:
    """Titles and remarks may stand above the header. All rows below it have the same number of cells."""
    text = re.sub(r"\A\"?sep=.\"?(?=\n)", "", text_of(path))  # Excel's hint
    lines = [line for line in text[-1 << 20 :].splitlines() if line.strip()][-SAMPLE_LINES:]
    separator = next((each for each in "\t;|" if 2 * sum(each in line for line in lines) > len(lines)), ",")
    rows = parse(path, text, separator)
    if (first := _first_of_body(rows)) is None:
        raise FormatError(f"{path}: it has no row of numbers, with commas, semicolons or tabs between them")
    if separator == "," and _is_one_column_with_commas(rows[:first], rows[first:]):
        rows, separator = parse(path, text, ";"), ";"
    first += first + 1 < len(rows) and _is_a_header_of_numbers(rows[first], rows[first + 1 :])
    body = rows[first:]
    width = int(np.bincount([len(row.cells) for row in body]).argmax())
    titled = [row for row in rows[:first] if len(row.cells) == width]
    titled = [row for row in titled if not _places_of_numbers(row)] or titled
    if not titled and first and len(rows[first - 1].cells) > width:  # the last column is mostly empty
        header = rows[first - 1]
        width = min(max(len(row.cells) for row in body), len(header.cells))
        titled = [replace(header, cells=header.cells[:width])]
    for row in body:
        if len(row.cells) != width:
            raise FormatError(f"{row}: it has {len(row.cells):,} cells, but the table has {width:,} columns")
    return Sheet(titled[0] if titled else Row(path, 0, []), body)


def _first_of_body(rows: list[Row]) -> int | None:
    """The last rows tell which columns hold numbers. A remark may have one too, and a row of data a few slips."""
    uncommented = {place: row for place, row in enumerate(rows) if not row[0].startswith("#")}
    last = (row for place, row in uncommented.items() if place >= len(rows) - SAMPLE_LINES)
    counts = Counter(column for row in last for column in _places_of_numbers(row))
    if not (columns := {column for column, count in counts.items() if 2 * count >= max(counts.values())}):
        return None
    is_below_header = False
    for place, row in uncommented.items():
        if not (numbers := _places_of_numbers(row)):
            is_below_header |= len(row.cells) > max(columns)
            continue
        is_data = 2 * len(numbers & columns) > len(columns) or len(numbers) == len(row.cells)
        if is_data or (is_below_header and min(numbers) == min(columns)):
            return place
    return None


def _places_of_numbers(row: Row) -> set[int]:
    return {place for place, cell in enumerate(row.cells) if is_number(cell)}


def _is_one_column_with_commas(above: list[Row], rows: list[Row]) -> bool:
    """Such as 0,25, which could also be two columns of whole numbers."""
    if not all(re.fullmatch(r"-?\d+(,\d+(E[-+]\d+)?)?", ",".join(row.cells)) for row in rows):
        return False
    if above:
        return len(above[-1].cells) == 1
    return any(row[0] == "-0" or re.match(r"0\d", row[1]) for row in rows)


def _is_a_header_of_numbers(first: Row, others: list[Row]) -> bool:
    """pandas numbers its columns, and a spectrometer gives their wavelengths beside a title for the class."""
    words = {place: cell for place, cell in enumerate(first.cells) if not is_number(cell)}
    if any(is_title(cell, f"{LABEL_TITLE}|{COUNTER_TITLE}") for cell in words.values()):
        return True
    numbers = [cell for cell in first.cells if is_number(cell)]
    if len(numbers) < 3 or any(row[place] == cell for place, cell in words.items() for row in others):
        return False
    if not words:
        return numbers == list(map(str, range(len(numbers))))
    steps = np.diff(numbers_in([first], [numbers])[0])
    return bool((steps > 0).all() or (steps < 0).all())


def numbers_in(rows: Sequence[Row], cells: Sequence[Sequence[str]], may_be_nan: bool = False) -> Array:
    """`cells` has some of each row's. A comma in a number is the decimal mark, unless that is in doubt."""
    with_comma = [(row, cell) for row, each in zip(rows, cells, strict=True) for cell in each if "," in cell]
    if with_comma := [(row, cell) for row, cell in with_comma if is_number(cell)]:
        _check_decimal_commas(rows, cells, with_comma)
    values = np.empty((len(rows), len(cells[0])))
    for place, (row, each) in enumerate(zip(rows, cells, strict=True)):
        try:
            values[place] = each
        except ValueError:
            values[place] = [_number(row, cell) for cell in each]
    is_wrong = np.abs(values) > MAX_FLOAT32 if may_be_nan else ~(np.abs(values) <= MAX_FLOAT32)
    for place, column in np.argwhere(is_wrong)[:1].tolist():
        raise FormatError(f"{rows[place]}: expected a finite number, found {cells[place][column]!r}")
    return values


def _number(row: Row, cell: str) -> float:
    try:
        return float(cell.replace("−", "-").replace(",", "."))
    except ValueError:
        found = f"{cell!r} in column {row.cells.index(cell) + 1}" if cell in row.cells and cell else "an empty cell"
        raise FormatError(f"{row}: expected a number, found {found}") from None


def _check_decimal_commas(
    rows: Sequence[Row], cells: Sequence[Sequence[str]], with_comma: list[tuple[Row, str]]
) -> None:
    row, example = with_comma[0]
    advice = "save the numbers without separators for thousands"
    for other, each in zip(rows, cells, strict=True):
        if dotted := next((cell for cell in each if "." in cell and is_number(cell)), None):
            raise FormatError(f"{row}: {example!r} has a comma, but {dotted!r} in line {other.line} a point; {advice}")
    if row.separator != ";" and all(re.fullmatch(THOUSANDS, cell) for _, cell in with_comma):
        raise FormatError(f"{row}: the comma in {example!r} may mark decimals or thousands; {advice}")
