"""Holding signals back until a piece of work is whole."""

import os

# `signal` wraps these in conversions to enums, which take longer than a small network's step.
from _signal import NSIG, SIG_DFL, SIGINT, SIGTERM, getsignal, raise_signal, signal  # type: ignore[import-not-found]
from types import FrameType
from typing import Any, Self

PATIENCE = 2  # requests to stop, since launchers such as mpiexec and timeout pass on one that has already arrived
STOP_REQUESTS: tuple[int, ...] = (SIGINT, SIGTERM)


class DeferredSignals:
    """Within its `with`, no handler runs, so none can raise, fork, or see half of the work. They run at the end.

    A third Ctrl-C or SIGTERM has its effect at once: the work may be stuck.
    """

    def __init__(self) -> None:
        self.caught: list[int] = []
        self._previous: dict[int, Any] = {}
        self._process: int | None = None  # in which they are being held back

    def __enter__(self) -> Self:
        try:
            self._process = os.getpid()
            for number in self._numbers():
                self._previous[number] = getsignal(number)
                signal(number, self._catch)
        except ValueError:  # only the main thread may set handlers, and only it is ever interrupted
            self._previous.popitem()
        except BaseException:
            self._restore()
            raise
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            self._restore()
        except BaseException:  # from a handler that was already back
            self._restore()
            raise
        finally:
            self.deliver()

    def deliver(self) -> None:
        """Lets each signal that has come so far have its usual effect, once."""
        if self.caught:
            number = self.caught[0]
            self.caught[:] = [other for other in self.caught if other != number]
            try:
                self._handle(number, None)
            finally:
                self.deliver()

    def _numbers(self) -> list[int]:
        return [number for number in range(1, NSIG) if callable(each := getsignal(number)) and not self._defers(each)]

    def _defers(self, handler: object) -> bool:
        """Whether it is that of an outer `with`, which must go on counting the requests to stop."""
        outer = getattr(handler, "__self__", None)
        return isinstance(outer, DeferredSignals) and outer._process == self._process

    def _catch(self, number: int, frame: FrameType | None) -> None:
        if self._process != os.getpid():  # a forked worker may never come to the end of the `with`
            self._handle(number, frame)
            return
        self.caught.append(number)
        if number in STOP_REQUESTS and sum(map(self.caught.count, STOP_REQUESTS)) > PATIENCE:
            self._handle(number, frame)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if callable(handler := self._previous.get(number)):
            handler(number, frame)
            return
        if handler is not None:
            signal(number, handler)
        raise_signal(number)

    def _restore(self) -> None:
        for number, handler in self._previous.items():
            signal(number, handler)
        self._process = None


class StopRequests(DeferredSignals):
    """For long work that looks at `caught` as it goes: only Ctrl-C and SIGTERM, even if they would end the process."""

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        del self.caught[0 if error else 1 :]  # after an error the work stops anyway, and a signal would hide why
        super().__exit__(kind, error, traceback)

    def _numbers(self) -> list[int]:
        return [number for number in STOP_REQUESTS if callable(handler := getsignal(number)) or handler == SIG_DFL]
