"""The errors that callers may want to tell apart, and how a message gets its subject."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


class FormatError(ValueError):
    """A file or state buffer is damaged, too new, or not what it should be."""

    __module__ = "pytiml"


class NonFiniteError(ArithmeticError):
    """A loss or gradient was infinite or NaN, or too large for an update. The model is as it was before the step."""

    __module__ = "pytiml"


class BudgetError(MemoryError):
    """No plan fits the `memory_budget`. `needed_bytes` is the smallest budget that works, and all above it do."""

    __module__ = "pytiml"

    def __init__(self, message: str, needed_bytes: int) -> None:
        super().__init__(message)
        self.needed_bytes = needed_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.needed_bytes)


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Starts the message of a ValueError or TypeError with what it is about."""
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = next(kind for kind in (FormatError, ValueError, TypeError) if isinstance(error, kind))
        raise kind(f"{subject}: {error}") from None


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        package = module.partition(".")[0].replace("PIL", "pillow").replace("yaml", "pyyaml")
        raise ImportError(f"this needs {package}, the `{extra}` extra: pip install {package}") from None


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """A message for a name that is not among the known ones, with the nearest of those."""
    import difflib  # here, to keep start-up short

    names = {str(option).lower(): option for option in known}
    if nearest := difflib.get_close_matches(str(name).lower(), names, n=1):
        return f"unknown {what} {name!r}; did you mean {names[nearest[0]]!r}?"
    choices = list(names.values())
    listed = ", ".join(choices if len(choices) <= 40 else [*choices[:6], "...", *choices[-6:]])
    return f"unknown {what} {name!r}; " + (f"expected one of {listed}" if choices else "there are none")
