"""Tables of numbers, as spreadsheets and loggers save them."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pytiml._base.checks import MAX_FLOAT32, NOT_IN_A_LINE
from pytiml._base.errors import FormatError
from pytiml._base.records import replace
from pytiml._base.shape import Array

from . import LABEL_TITLE, Row, is_number, is_title, parse, text_of, titled, trimmed

THOUSANDS = r"[-+−]?[1-9]\d{0,2}(,\d{3})+"
# Titles of columns that only count the rows, perhaps with a unit.
TIME_TITLE = (
    r"(t|time|timestamp|elapsed|elapsedtime|date|datetime|epoch|unixtime|zeit|zeitstempel|uhrzeit|datum)(in)?"
    r"(s|sec|secs|seconds|ms|us|µs|ns|min|minutes|hours|utc)?|seconds(elapsed)?|ms|millis"
)
COUNTER_TITLE = rf"{TIME_TITLE}|index|idx|id|no|nr|row|sample|step|frame|unnamed0"
AMBIGUOUS_TITLE = "t|sample|step|frame"  # which may also be a temperature, or what a sensor gives
REMARK_TITLE = "comments?|remarks?|notes|bemerkung(en)?|kommentar"
SAMPLE_LINES = 50  # that tell the separator


class Sheet(NamedTuple):
    header: Row  # which has no cells if the file has none
    rows: list[Row]

    @property
    def width(self) -> int:
        return len(self.header.cells) or len(self.rows[0].cells)

    def counters(self, may_be_shuffled: bool = True) -> list[int]:
        """The columns of times and row numbers. Where a title leaves that open, the numbers tell."""
        return [
            place
            for place, cell in enumerate(self.header.cells)
            if not cell
            or (
                self._counts(place, may_be_shuffled)
                if is_title(cell, AMBIGUOUS_TITLE)
                else is_title(cell, COUNTER_TITLE)
            )
        ]

    def _counts(self, column: int, may_be_shuffled: bool) -> bool:
        """A counter rises from most rows to the next, though it may start again now and then."""
        try:
            values = self.numbers([column])[:, 0]
        except FormatError:  # dates or names, unless a few cells are slips
            return 2 * sum(is_number(row[column]) for row in self.rows) <= len(self.rows)
        if may_be_shuffled and not (values % 1).any():
            return True
        steps = np.diff(values)
        return bool(2 * (steps > 0).sum() >= len(steps) >= 5 * (steps < 0).sum())

    def labels(self) -> list[int]:
        return titled(self.header, LABEL_TITLE)

    def titles(self, columns: Sequence[int]) -> list[str] | None:
        """None unless each has one of its own."""
        titles = [self.header[column] for column in columns]
        are_distinct = len({title.casefold() for title in titles} - {""}) == len(titles)
        return titles if are_distinct and not re.search(NOT_IN_A_LINE, "".join(titles)) else None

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
    first += first + 1 < len(rows) and _is_a_header_of_numbers(rows[:first], rows[first], rows[first + 1 :])
    rows = _without_remarks(rows, first)
    sheet = _sheet(rows[:first], rows[first:])
    _refuse_totals(sheet)
    return sheet


def _without_remarks(rows: list[Row], first: int) -> list[Row]:
    """Their columns are emptied."""
    columns = {column for row in rows[:first] for column in titled(row, REMARK_TITLE)}
    if not (columns and (columns := columns - _columns_of_numbers(rows[first:]))):
        return rows
    kept = (["" if place in columns else cell for place, cell in enumerate(row.cells)] for row in rows)
    return [replace(row, cells=trimmed(cells)) for row, cells in zip(rows, kept, strict=True)]


def _sheet(above: list[Row], body: list[Row]) -> Sheet:
    width = int(np.bincount([len(row.cells) for row in body]).argmax())
    headers = [row for row in above if len(row.cells) == width]
    headers = [row for row in headers if not _places_of_numbers(row)] or headers
    if not headers and above and len(above[-1].cells) > width:  # the last column is mostly empty
        width = min(max(len(row.cells) for row in body), len(above[-1].cells))
        headers = [replace(above[-1], cells=above[-1].cells[:width])]
    for row in body:
        if len(row.cells) != width:
            raise FormatError(f"{row}: it has {len(row.cells):,} cells, but the table has {width:,} columns")
    return Sheet(headers[0] if headers else Row(body[0].table, 0, []), body)


def _refuse_totals(sheet: Sheet) -> None:
    *others, last = sheet.rows
    for column in titled(sheet.header, COUNTER_TITLE) if len(others) > 1 else ():
        if not re.search(r"\d", last[column]) and all(re.search(r"\d", row[column]) for row in others):
            raise FormatError(
                f"{last}: it has no {sheet.header[column]!r}, as the other rows have; if it holds totals, take it out"
            )


def _columns_of_numbers(rows: list[Row]) -> set[int]:
    """By the last rows. A remark may have a number too, and a row of data a few slips."""
    last = (row for row in rows[-SAMPLE_LINES:] if not row[0].startswith("#"))
    counts = Counter(column for row in last for column in _places_of_numbers(row))
    most = max(counts.values(), default=0)
    return {column for column, count in counts.items() if 2 * count >= most}


def _first_of_body(rows: list[Row]) -> int | None:
    if not (columns := _columns_of_numbers(rows)):
        return None
    is_below_header, leftmost, rightmost = False, min(columns), max(columns)
    for place, row in enumerate(rows):
        if row[0].startswith("#"):
            continue
        if not (numbers := _places_of_numbers(row)):
            is_below_header |= len(row.cells) > rightmost
            continue
        is_data = 2 * len(numbers & columns) > len(columns) or len(numbers) == len(row.cells)
        if is_data or (is_below_header and min(numbers) == leftmost):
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


def _is_a_header_of_numbers(above: list[Row], first: Row, others: list[Row]) -> bool:
    """pandas numbers its columns, and a spectrometer gives their wavelengths beside a title for the class."""
    words = {place: cell for place, cell in enumerate(first.cells) if not is_number(cell)}
    if any(is_title(cell, f"{LABEL_TITLE}|{COUNTER_TITLE}") for cell in words.values()):
        return True
    numbers = [cell for cell in first.cells if is_number(cell)]
    if len(numbers) < 3 or any(len(row.cells) == len(first.cells) for row in above):
        return False
    if not words:
        return numbers == list(map(str, range(len(numbers))))
    if any(words.items() & enumerate(row.cells) for row in others):
        return False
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
            if "_" in "".join(each):  # Python would read 1_2 as twelve
                raise ValueError
            values[place] = each
        except ValueError:
            values[place] = [_number(row, cell) for cell in each]
    is_wrong = np.abs(values) > MAX_FLOAT32 if may_be_nan else ~(np.abs(values) <= MAX_FLOAT32)
    for place, column in np.argwhere(is_wrong)[:1].tolist():
        raise FormatError(f"{rows[place]}: expected a finite number, found {cells[place][column]!r}")
    return values


def _number(row: Row, cell: str) -> float:
    try:
        return float(cell.replace("−", "-").replace(",", ".").replace("_", " "))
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
            if "," in dotted:
                raise FormatError(f"{other}: {dotted!r} has both a comma and a point; {advice}")
            raise FormatError(f"{row}: {example!r} has a comma, but {dotted!r} in line {other.line} a point; {advice}")
    if row.separator != ";" and all(re.fullmatch(THOUSANDS, cell) for _, cell in with_comma):
        raise FormatError(f"{row}: the comma in {example!r} may mark decimals or thousands; {advice}")
