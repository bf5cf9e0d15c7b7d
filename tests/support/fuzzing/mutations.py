"""Random damage, to bytes and to trees of lists and tables."""

import copy
import math

INTEGERS = (-1, 0, 1, 2, 3, 5, 8, 17, 255, 1000, 1 << 16, 1 << 24, (1 << 31) - 1, 1 << 32, (1 << 63) - 1, -(1 << 63))
NUMBERS = (0.0, -1.0, 0.5, 1.5, 1e-30, 1e30, math.inf, math.nan)
ODD_VALUES = (None, True, "", "input", "x" * 300, [], [[]], {}, {"type": "ReLU"}, 1 << 64, 10**400, *NUMBERS)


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
