"""Checks of saved training state. A checksum shows that it is as it was written, not that it makes sense."""

from typing import TYPE_CHECKING

from . import _checks as checks
from ._errors import FormatError
from ._schedules import rate_or_schedule
from ._shape import Array

if TYPE_CHECKING:
    from ._engine import Progress, Run

MAX_COUNT = 1 << 62  # a counter that goes on from here still fits the 64 bits of a state buffer

_counter = checks.integer(0, MAX_COUNT)
_figure = checks.number("a number", lambda _: True)


def _span(value: object) -> None:
    checks.count(checks.several(_counter, 2)(value)[1])


def _history(value: object) -> None:
    for figures in checks.instance(list, "a list")(value):
        for figure in checks.instance(dict, "a list of tables")(figures).values():
            _figure(figure)


_PROGRESS: dict[str, checks.Check] = {
    **dict.fromkeys(("step", "optimizer_steps", "passes"), _counter),
    "stream": checks.seed,
    "lr": checks.optional(rate_or_schedule),
    "fit_span": checks.optional(_span),
}
_RUN: dict[str, checks.Check] = {
    **dict.fromkeys(("epochs", "first_step", "seen"), _counter),
    **dict.fromkeys(("samples", "batch_size"), checks.count),
    "shuffle": checks.flag,
    "history": _history,
    "loss_sum": _figure,
    "seconds": checks.non_negative,
}


def check_progress(progress: "Progress", run: "Run | None") -> None:
    for name, check in _PROGRESS.items():
        checks.checked(name, getattr(progress, name), check)
    if run:
        for name, check in _RUN.items():
            checks.checked(name, getattr(run, name), check)
        checks.checked("seen", run.seen, checks.integer(0, run.samples))


def check_counters(counters: Array, filled: Array, batch: int) -> None:
    """`filled` counts rows, of which a buffer has `batch`."""
    if counters.min() < 0 or counters.max() > MAX_COUNT or filled.min() < 0 or filled.max() > batch:
        raise FormatError("the state is damaged: it counts steps or rows that cannot be")


def check_like(name: str, saved: Array, held: Array, has_rows: bool) -> None:
    """NumPy would broadcast or truncate a tensor of another shape or type, without a word."""
    expected = (*saved.shape[:1], *held.shape[1:]) if has_rows else held.shape
    if (saved.ndim, saved.shape, saved.dtype.kind) != (held.ndim, expected, held.dtype.kind):
        raise FormatError(f"{name} is {saved.dtype} of the shape {saved.shape}, expected {held.dtype} of {expected}")
