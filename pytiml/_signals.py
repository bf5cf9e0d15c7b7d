"""Holding Ctrl-C and SIGTERM back until a piece of work is whole."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

ECHO_SECONDS = 1  # launchers such as mpiexec and timeout pass on a signal that has already arrived


@contextmanager
def deferred_signals(wanted: bool = True) -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM in a list, and lets the first have its usual effect at the end.

    A later one has its effect at once, since the work may be stuck.
    """
    caught: list[int] = []
    times: list[float] = []
    previous: dict[int, Any] = {}

    def catch(number: int, frame: object) -> None:
        caught.append(number)
        times.append(time.monotonic())
        if times[-1] - times[0] > ECHO_SECONDS:
            signal.signal(number, previous[number])
            signal.raise_signal(number)

    with suppress(ValueError):  # only the main thread may set handlers, and only it is ever interrupted
        for number in (signal.SIGINT, signal.SIGTERM) if wanted else ():
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                previous[number] = signal.signal(number, catch)
    try:
        yield caught
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
    if caught:
        signal.raise_signal(caught[0])
