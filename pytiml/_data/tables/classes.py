"""The classes that a column of labels stands for."""

import re
import unicodedata

from pytiml._base import checks
from pytiml._base.errors import FormatError, unknown

from ..folders import NAMES_FILE
from ..labels import in_order
from . import Row, whole_number

NO_VALUE = r"nan|n/a|na|null|-?inf(inity)?|#[a-z/0]+[!?]|#n/a"  # as programs write a cell that they could not fill
FRACTION = r"-?\d*[.,]\d+(e[-+]?\d+)?"
IF_MEANT = f"correct it, or if it is meant, list the classes in {NAMES_FILE}"


def classes_of(labels: list[tuple[str, Row]], names: list[str] | None) -> tuple[list[str], dict[str, int]]:
    """The classes, and the number of each label as it is spelled. `names` are those of classes.txt."""
    rows: dict[str, Row] = {}  # the first with each label
    for label, row in labels:
        rows.setdefault(label, row)
    meant = {label: whole_number(label) or label for label in rows}
    if not names:
        _check_spelling(meant, rows)
        names = in_order(meant.values())
    numbers = {unicodedata.normalize("NFC", name): number for number, name in enumerate(names)}
    meant |= {label: label for label in rows if label in numbers}
    if all(map(str.isdecimal, meant.values())) and not set(meant.values()) <= numbers.keys():
        numbers = {str(number): number for number in range(len(names))}  # the labels count the names
    for label, name in meant.items():
        if name not in numbers:
            raise FormatError(f"{rows[label]}: {NAMES_FILE} lacks this label: {unknown('class', name, numbers)}")
    return names, {label: numbers[name] for label, name in meant.items()}


def _check_spelling(meant: dict[str, str], rows: dict[str, Row]) -> None:
    """A slip in one cell must not become a class of its own."""
    alike: dict[str, str] = {}
    words = [name for name in meant.values() if not name.removeprefix("-").isdecimal()]
    spoiled_number = words[0] if len(words) == 1 < len(meant) - 1 and re.search(r"\d", words[0]) else None
    for label, name in meant.items():
        if re.search(checks.NOT_IN_A_LINE, name):
            raise FormatError(f"{rows[label]}: the label {label!r} holds a line break or a control code")
        if (
            (is_value := re.fullmatch(FRACTION, name, re.IGNORECASE))
            or name == spoiled_number
            or re.fullmatch(NO_VALUE, name, re.IGNORECASE)
        ):
            hint = '. To learn numbers, give task="regress" (--task regress)' if is_value else ""
            raise FormatError(f"{rows[label]}: the label {label!r} does not look like a class; {IF_MEANT}{hint}")
        several, spaced = [each.strip() for each in re.split("[,;|]", name)], name.split()
        if (several[1:] and any(each in rows for each in several)) or (spaced[1:] and set(spaced) <= rows.keys()):
            raise FormatError(f"{rows[label]}: {label!r} looks like several labels, and one is needed; {IF_MEANT}")
        # Single letters are left alone, since "a" and "A" are two classes of characters.
        plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".") if len(name) > 1 else name
        if meant[other := alike.setdefault(" ".join(plain.split()), label)] != name:
            raise FormatError(f"{rows[label]}: {label!r} is nearly {other!r}, of line {rows[other].line}; {IF_MEANT}")
