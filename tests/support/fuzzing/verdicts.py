"""What counts as a clear refusal."""

from contextlib import contextmanager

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
