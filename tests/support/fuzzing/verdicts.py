"""What counts as a clear refusal, and as a faithful reading."""

import re
from contextlib import contextmanager, suppress

import numpy as np

import pytiml as tm


class Refused(Exception):
    """Ends a case that pytiml has refused as it should."""


@contextmanager
def may_refuse(error, subject=""):
    """Allows that kind of error, if it starts with the file's name, and a MemoryError that says what is lacking."""
    try:
        yield
    except MemoryError as caught:
        if "the fuzzer grants" not in str(caught) and not isinstance(caught, tm.BudgetError):
            raise
        raise Refused from caught
    except error as caught:
        if not str(caught).startswith(str(subject)):
            raise
        raise Refused from caught


def assert_are_names(names):
    tm.Preprocess(columns=names)  # which refuses what a model could not hold


def numbers_in(table):
    """The size of each number that is written in it, whether commas part cells or mark decimals."""
    text, sizes = table.read_text("utf-8-sig").replace('"', ""), set()
    for word in (
        re.split(r"[\s;|,]", text) + re.split(r"[\s;|]", text) + re.findall(r"(?=(\d*,\d+(?:[eE]-?\d+)?))", text)
    ):
        with suppress(ValueError), np.errstate(over="ignore"):
            sizes.add(abs(np.float32(float(word.replace(",", ".")))))
    return sizes
