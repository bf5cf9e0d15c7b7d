"""Random damage, to bytes, to text and to trees of lists and tables."""

import copy
import json
import math
import re

INTEGERS = (-1, 0, 1, 2, 3, 5, 8, 17, 255, 1000, 1 << 16, 1 << 24, (1 << 31) - 1, 1 << 32, (1 << 63) - 1, -(1 << 63))
NUMBERS = (0.0, -1.0, 0.5, 1.5, 1e-30, 1e30, math.inf, math.nan)
ODD_VALUES = (None, True, "", "input", "x" * 300, [], [[]], {}, {"type": "ReLU"}, 1 << 64, 10**400, *NUMBERS)
ODD_WORDS = (
    *(
        "",
        " ",
        "\n",
        "\r",
        "\t",
        ",",
        ";",
        "|",
        '"',
        "'",
        "#",
        ":",
        "-",
        ".",
        "\0",
        "\ufeff",
        "\u2028",
        "\xa0",
        "²",
        "٣",
    ),
    *("0", "1", "-1", "007", "1.0", "1,5", "1,234", "1e5", "1e39", "1e-320", "1e400", "nan", "inf", "1_0", "9" * 5000),
    *("label", "time", "step", "split", "test", "file", "remarks", "1.png", "x" * 300, "#N/A", "sep=;"),
    *("[", "]", "{", "}", "&a", "*a", "!!int", "? ", '"\\UFFFFFFFF"', '"\\ud800"', '"\\0"'),
)


def damaged(data, random, head=None):
    """Changes, drops, inserts or repeats a few bytes, within the first `head` half of the time."""
    data = bytearray(data)
    for _ in range(random.pick(1, 1, 1, 2, 4)):
        at = random.between(0, min(len(data), random.pick(head, None) or len(data)))
        length = random.pick(1, 1, 2, 4, 8, 64)
        match random.pick("flip", "flip", "set", "set", "drop", "insert", "repeat", "cut"):
            case "flip":
                data[at : at + 1] = bytes(byte ^ 1 << random.between(0, 7) for byte in data[at : at + 1])
            case "set":
                data[at : at + length] = bytes([random.pick(0, 1, 0x7F, 0x80, 0xFF)]) * len(data[at : at + length])
            case "drop":
                del data[at : at + length]
            case "insert":
                data[at:at] = random.bytes(length)
            case "repeat":
                data[at:at] = data[at : at + length]
            case "cut":
                del data[at:]
    return bytes(data)


def retyped(text, random):
    """Its bytes, with a few words, marks or lines changed, or else damaged as any bytes are."""
    if not random.between(0, 4):
        return damaged(text.encode(), random)
    for _ in range(random.pick(1, 1, 2, 4)):
        parts = random.pick(*[re.findall(r"[\w.]+|\W", text)] * 3, text.splitlines(keepends=True)) or [""]
        at, odd, other = random.between(0, len(parts) - 1), random.pick(*ODD_WORDS), random.pick(*parts)
        new = random.pick(odd, odd, parts[at] + odd, other, parts[at] + other, "")
        text = (
            "".join(parts).replace(parts[at], new)
            if len(new) < 9 and not random.between(0, 7)
            else "".join([*parts[:at], new, *parts[at + 1 :]])
        )
    return text.encode()


def changed_json(document, random):
    """Its bytes, with damage to its members or to its text."""
    if not random.between(0, 3):
        return retyped(json.dumps(document, indent=0), random)
    document = json.loads(json.dumps(document))
    for _ in range(random.pick(1, 1, 2)):
        if document:
            mutate(document, random)
    return json.dumps(document).encode()


def another_integer(value, random):
    return random.pick(value - 1, value + 1, 2 * value, random.between(0, 4), random.pick(*INTEGERS))


def mutate(tree, random):
    """Changes, drops or repeats one member, at any depth."""
    places = list(_places(tree))
    parent, key = random.pick(*places)
    value, (other_parent, other_key) = parent[key], random.pick(*places)
    match random.pick("alike", "alike", "alike", "odd", "borrow", "drop", "repeat"):
        case "alike" if isinstance(value, bool):
            parent[key] = not value
        case "alike" if isinstance(value, int):
            parent[key] = another_integer(value, random)
        case "alike" if isinstance(value, float):
            parent[key] = random.pick(*NUMBERS)
        case "alike" | "borrow":
            parent[key] = copy.deepcopy(other_parent[other_key])
        case "drop":
            del parent[key]
        case "repeat" if isinstance(parent, list):
            parent.insert(key, copy.deepcopy(value))
        case _:
            parent[key] = copy.deepcopy(random.pick(*ODD_VALUES))


def _places(tree):
    if isinstance(tree, dict | list):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from _places(tree[key])
