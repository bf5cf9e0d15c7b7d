"""Holding Ctrl-C and SIGTERM back until a piece of work is whole."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def deferred_signals(wanted: bool = True) -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM in a list, and lets the first have its usual effect at the end."""
    caught: list[int] = []
    previous = {}
    with suppress(ValueError):  # only the main thread may set handlers, and only it is ever interrupted
        for number in (signal.SIGINT, signal.SIGTERM) if wanted else ():
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                previous[number] = signal.signal(number, lambda number, frame: caught.append(number))
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])
