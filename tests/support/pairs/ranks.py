"""Two MPI ranks as threads of this process. tests/training/test_ranks.py starts real ones."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

from samples import PATIENCE


class Comm:
    """The part of an mpi4py communicator that pytiml calls."""

    def __init__(self, rank, barrier, board):
        self.rank, self.barrier, self.board = rank, barrier, board

    def _everyones(self, value):
        self.board[self.rank] = value
        self.barrier.wait()
        values = copy.deepcopy(self.board)
        self.barrier.wait()
        return values

    def Get_rank(self):
        return self.rank

    def Get_size(self):
        return len(self.board)

    def Allreduce(self, in_place, values):
        values[...] = sum(self._everyones(values))

    def Allgather(self, values, everyones):
        everyones[...] = self._everyones(values)

    def Bcast(self, values):
        values[...] = self.bcast(values)

    def bcast(self, value):
        return self._everyones(value)[0]

    def Abort(self, status):
        """The jobs here fail on both ranks or on neither."""


def on_two_ranks(work):
    """What `work(comm)` gives on each."""
    barrier, board = threading.Barrier(2, timeout=PATIENCE), [None, None]
    mpi = SimpleNamespace(IN_PLACE=None)
    without_mpi = mock.patch.multiple("pytiml._training.ranks", import_extra=lambda *_: mpi, _deliver=print)
    with without_mpi, ThreadPoolExecutor(1) as pool:
        second = pool.submit(work, Comm(1, barrier, board))
        return work(Comm(0, barrier, board)), second.result()
