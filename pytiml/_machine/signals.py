"""Holding Ctrl-C and SIGTERM back until a piece of work is whole."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

PATIENCE = 2  # signals, since launchers such as mpiexec and timeout pass on one that has already arrived


@contextmanager
def deferred_signals(fatal_too: bool = False) -> Iterator[list[int]]:
    """Collects in a list those that Python handles, and lets the first have its usual effect at the end.

    With `fatal_too`, also those that would end the process. A third has its effect at once: the work may be stuck.
    """
    caught: list[int] = []
    previous: dict[int, Any] = {}

    def catch(number: int, frame: object) -> None:
        caught.append(number)
        if len(caught) > PATIENCE:
            signal.signal(number, previous[number])
            signal.raise_signal(number)

    with suppress(ValueError):  # only the main thread may set handlers, and only it is ever interrupted
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(number)) or (fatal_too and handler == signal.SIG_DFL):
                previous[number] = signal.signal(number, catch)
    try:
        yield caught
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
    if caught:
        signal.raise_signal(caught[0])
