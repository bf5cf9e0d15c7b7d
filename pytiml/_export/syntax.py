"""Python's values as C."""

import textwrap
from collections.abc import Iterable, Mapping

import numpy as np

PLAIN = frozenset(range(32, 127)) - frozenset(b'"\\?*')  # the last two could start a trigraph or end a comment


class Name(str):
    """C as it stands, unlike other text."""

    __slots__ = ()


def literal(value: object) -> str:
    match value:
        case Name():
            return value
        case str():
            encoded = value.encode(errors="replace")
            return '"' + "".join(chr(byte) if byte in PLAIN else f"\\{byte:03o}" for byte in encoded) + '"'
        case int() | np.integer():
            return str(int(value)) + "u" * (int(value) >= 1 << 63)
        case float() | np.floating():
            return repr(float(value))
        case Iterable():
            return "{" + ", ".join(map(literal, value)) + "}"
    raise TypeError(f"C has no literal for {value!r}")


def constant(ctype: str, name: str, value: object) -> str:
    return f"static const {ctype} {name} = {literal(value)};"


def array(ctype: str, name: str, values: Iterable[object]) -> str:
    return f"static const {ctype} {name}[] = {{\n" + "".join(f"    {literal(each)},\n" for each in values) + "};"


def numbers(values: Iterable[object]) -> str:
    """Indented lines of them."""
    return textwrap.fill(
        " ".join(f"{literal(each)}," for each in values), 120, initial_indent="    ", subsequent_indent="    "
    )


def defines(values: Mapping[str, object]) -> str:
    return "\n".join(f"#define {name} {literal(value)}" for name, value in values.items())
