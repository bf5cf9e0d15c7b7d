"""Files that list the name and the colour of each class."""

import re
from pathlib import Path

from pytiml._base import checks
from pytiml._base.errors import FormatError
from pytiml._files.text import read_text

from ..folders import NAMES_FILE
from ..tables import LABEL_TITLE, SEPARATORS, Row, is_table, parse, titled, whole_number

LEGENDS = ("labelmap.txt", "class_dict.csv", NAMES_FILE)  # the first two as CVAT and CamVid have them
COLOURED_NAME = r"(.*?[^\s:,;])[\s:,;]++(?:#([0-9a-f]{6})|(\d{1,3})[\s,;]++(\d{1,3})[\s,;]++(\d{1,3})(?::.*)?)"
TITLES = (f"names?|{LABEL_TITLE}", "r|red", "g|green", "b|blue")


def colours_in(folder: Path) -> dict[str, str]:
    """By the name of its class, if a file lists both."""
    for path in (folder / name for name in LEGENDS if (folder / name).is_file()):
        text = read_text(path, "class names")
        rows = (_of_table(path, text) if is_table(path) else None) or _of_lines(path, text)
        if len(rows) > 1 and 2 * sum(len(row.cells) > 1 for row in rows) > len(rows):  # or else they are only names
            return _colours(rows)
    return {}


def _of_table(path: Path, text: str) -> list[Row]:
    """A row has a name, red, green and blue, from the columns with those titles."""
    for separator in SEPARATORS:
        rows = parse(path, text, separator)
        for place, header in enumerate(rows):
            if all(columns := [titled(header, title) for title in TITLES]):
                return [Row(path, row.line, [row[each[0]] for each in columns]) for row in rows[place + 1 :]]
    return []


def _of_lines(path: Path, text: str) -> list[Row]:
    rows = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line.strip(",;") or re.match("#|name[,;]", line, re.IGNORECASE):
            continue
        if found := re.fullmatch(COLOURED_NAME, line, re.IGNORECASE):
            levels = map(str, bytes.fromhex(found[2])) if found[2] else found.groups()[2:]
            rows.append(Row(path, number, [found[1], *levels]))
        else:
            rows.append(Row(path, number, [line]))
    return rows


def _colours(rows: list[Row]) -> dict[str, str]:
    colours, taken = dict[str, str](), set[str]()
    for row in rows:
        name, levels = row[0], [int(whole_number(row[column]) or -1) for column in (1, 2, 3)]
        if not name or re.search(checks.NOT_IN_A_LINE, name) or not 0 <= min(levels) <= max(levels) <= 255:
            raise FormatError(f"{row}: expected a class's name, and its red, green and blue from 0 to 255")
        colour = f"#{bytes(levels).hex()}"
        if name in colours or colour in taken:
            raise FormatError(f"{row}: an earlier line has {repr(name) if name in colours else colour} too")
        colours[name] = colour
        taken.add(colour)
    return colours
