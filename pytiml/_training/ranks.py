"""Who shares a training run: this process alone, or several over MPI."""

import os
import stat
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pytiml._base.errors import NonFiniteError, import_extra
from pytiml._base.shape import Array
from pytiml._runtime.fitting.trainer import Peers

COLLECTING_SECONDS = 10.0  # the longest wait for the launcher to take a failing rank's message
FORWARDING_SECONDS = 0.5  # for it to pass that on, which the rank cannot observe
STANDARD_ERROR = 2


class Alone:
    rank, size = 0, 1

    @property
    def peers(self) -> Peers | None:
        return None

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wraps everything that the others could be left waiting for."""
        yield

    def share(self, samples: int) -> slice:
        return slice(samples * self.rank // self.size, samples * (self.rank + 1) // self.size)

    def anyone(self, wish: bool) -> bool:
        return wish


class Ranks(Alone):
    """Each rank takes its share of every batch, and all of them make the same update."""

    def __init__(self, comm: Any) -> None:
        if not hasattr(comm, "Allreduce"):
            raise TypeError(f"comm must be an mpi4py communicator, got {type(comm).__name__}")
        self.comm, self.in_place = comm, import_extra("mpi4py.MPI", "mpi").IN_PLACE
        self.rank, self.size = comm.Get_rank(), comm.Get_size()

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except NonFiniteError:
            raise  # all ranks see the same loss and gradients, so all are here
        except BaseException as error:
            if self.size == 1:
                raise
            try:
                _deliver(f"rank {self.rank} failed: {''.join(traceback.format_exception_only(error))}")
            finally:
                self.comm.Abort(1)
            raise

    @property
    def peers(self) -> Peers:
        return self

    def anyone(self, wish: bool) -> bool:
        return self.sum(wish) > 0

    def sum(self, value: float) -> float:
        total = np.array([value], np.float64)
        self.sum_in_place(total)
        return float(total[0])

    def sum_in_place(self, values: Array) -> None:
        self.comm.Allreduce(self.in_place, values)

    def gather(self, values: Array) -> Array:
        everyones = np.empty((self.size, len(values)), values.dtype)
        self.comm.Allgather(values, everyones)
        return everyones

    def first_ones(self, value: Any) -> Any:
        return self.comm.bcast(value)

    def fill_from_first(self, values: Array) -> None:
        self.comm.Bcast(values)


def _deliver(message: str) -> None:
    """Prints it, and waits for the launcher: once that hears of an abort, it drops what it has not read."""
    print(message, end="", file=sys.stderr, flush=True)
    deadline = time.monotonic() + COLLECTING_SECONDS
    while _has_unread_bytes(STANDARD_ERROR) and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(FORWARDING_SECONDS)


def _has_unread_bytes(descriptor: int) -> bool:
    import fcntl  # here, as only a failure needs them
    import termios

    is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
    return is_pipe and any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
