"""Checks of arguments. Each returns the value in its plain Python form, or says what it must be."""

import math
import numbers
import os
import re
import reprlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .shape import MAX_AXES, Array

T = TypeVar("T")
Check = Callable[[Any], Any]

MAX_SIZE = 1 << 24  # of a dimension, a kernel or a batch: far above real use, and exact as a float32
MAX_FLOAT32 = (2 - 2**-23) * 2**127
NOT_IN_A_LINE = r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"  # control codes, line breaks and half characters


def checked(name: str, value: object, check: Callable[[Any], T]) -> T:
    try:
        return check(value)
    except (ValueError, TypeError) as error:
        raise type(error)(f"{name} must be {error}, got {reprlib.repr(value)}") from None


def integer(least: int, most: int = MAX_SIZE) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError("a whole number")
        if not least <= int(value) <= most:
            raise ValueError(f"at least {least}" if int(value) < least else f"at most {most}")
        return int(value)

    return check


def number(wording: str, holds: Callable[[float], bool]) -> Callable[[Any], float]:
    def check(value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError("a number")
        if (isinstance(value, int) and value.bit_length() > 1000) or not holds(float(value)):
            raise ValueError(wording)
        return float(value)

    return check


def fits_float32(value: float) -> bool:
    return abs(value) <= MAX_FLOAT32


size = integer(1)
count = integer(1, 1 << 62)
seed = integer(0, (1 << 64) - 1)
finite = number("a finite number", math.isfinite)
finite_float32 = number("finite in float32", fits_float32)
bound = number("a number, not NaN", lambda x: not math.isnan(x))
positive = number("finite and above 0", lambda x: 0 < x < math.inf)
non_negative = number("finite and at least 0", lambda x: 0 <= x < math.inf)
fraction = number("from 0 to 1", lambda x: 0 <= x <= 1)
share = number("between 0 and 1", lambda x: 0 < x < 1)
below_one = number("at least 0 and below 1", lambda x: 0 <= x < 1)


def flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError("True or False")
    return bool(value)


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("text")
    # `isprintable` alone would refuse the spaces and joiners of many scripts, and characters newer than Python.
    if not value or (not value.isprintable() and re.search(NOT_IN_A_LINE, value)):
        raise ValueError("printable text that is not empty")
    return str(value)


def path(value: Any) -> str | os.PathLike[str]:
    if not isinstance(value, str | os.PathLike):
        raise TypeError("a path")
    return value


def real_array(name: str, value: Any) -> Array:
    try:
        array: Array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got the dtype {array.dtype}")
    return array


def one_of(*choices: object) -> Check:
    def check(value: Any) -> object:
        plain = value.item() if isinstance(value, np.generic) else value
        for choice in choices:
            if isinstance(plain, type(choice)) and plain == choice:
                return choice
        raise ValueError(" or ".join(map(repr, choices)))

    return check


def optional(check: Check) -> Check:
    return lambda value: None if value is None else check(value)


def instance(kind: type[T], wording: str) -> Callable[[Any], T]:
    def check(value: Any) -> T:
        if not isinstance(value, kind):
            raise TypeError(wording)
        return value

    return check


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def several(check: Check, *lengths: int) -> Callable[[Any], tuple[Any, ...]]:
    """A list that is not empty, of one of the `lengths` if any are given. It becomes a tuple."""

    def check_all(value: Any) -> tuple[Any, ...]:
        if not _is_sequence(value):
            raise TypeError("a list")
        if lengths and len(value) not in lengths:
            raise ValueError(f"a list of {' or '.join(map(str, lengths))} values")
        if not len(value):
            raise ValueError("a list that is not empty")
        try:
            return tuple(check(item) for item in value)
        except (ValueError, TypeError) as error:
            raise type(error)(f"a list in which each is {error}") from None

    return check_all


def one_or_several(check: Check, *lengths: int) -> Check:
    return lambda value: several(check, *lengths)(value) if _is_sequence(value) else check(value)


sizes = one_or_several(size, 1, 2)
paddings = one_or_several(integer(0), 1, 2, 4)
axis = integer(-MAX_AXES - 1, MAX_AXES)
axes = one_or_several(axis)


def shape(value: Any, check: Check = size) -> tuple[int, ...]:
    """Of one image."""
    sizes = several(check)(value)
    if len(sizes) > MAX_AXES:
        raise ValueError(f"a list of 1 to {MAX_AXES} values")
    return sizes


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
