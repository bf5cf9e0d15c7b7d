"""Who shares a training run: this process alone, or several over MPI."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pytiml._base.errors import NonFiniteError, import_extra
from pytiml._base.shape import Array
from pytiml._runtime.engine import Engine


class Alone:
    rank, size = 0, 1

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wraps everything that the others could be left waiting for."""
        yield

    def start(self, engine: Engine, settings: object) -> None:
        """Makes every rank's network the same as the first one's."""

    def share(self, samples: int) -> slice:
        return slice(samples * self.rank // self.size, samples * (self.rank + 1) // self.size)

    def anyone(self, wish: bool) -> bool:
        return wish

    def train_step(self, engine: Engine, x: Array, y: Array, first_sample: int) -> float:
        return engine.train_step(x, y)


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
            print(
                f"rank {self.rank} failed: {''.join(traceback.format_exception_only(error))}",
                end="",
                file=sys.stderr,
                flush=True,
            )
            self.comm.Abort(1)
            raise

    def start(self, engine: Engine, settings: object) -> None:
        ours = {
            "instruction set or dtype (PYTIML_ISA picks the former)": engine.arena.build.name,
            "layers": (engine.graph.layers, engine.graph.input, engine.layout.levels),
            "optimizer or loss": (engine.options.optimizer, engine.options.loss),
            "number of samples, batch size or epochs": settings,
        }
        for trait, value in self.comm.bcast(ours).items():
            if value != ours[trait]:
                raise ValueError(f"this rank differs from rank 0 in its {trait}")
        with engine.arena.lock.writing(), engine.block.lock.writing():
            engine.block.count_change(engine.graph.params)
            for values in (engine.block.memory, *engine.momenta):
                self.comm.Bcast(values)
            engine.progress, engine.run, engine.resumes = self.comm.bcast((engine.progress, engine.run, engine.resumes))

    def anyone(self, wish: bool) -> bool:
        return self._sum(wish) > 0

    def train_step(self, engine: Engine, x: Array, y: Array, first_sample: int) -> float:
        return engine.train_step(x, y, first_sample, over_ranks=self._sum, before_update=self._join_gradients)

    def _join_gradients(self, engine: Engine) -> None:
        self.comm.Allreduce(self.in_place, engine.gradients[0])
        staged = engine.staged[0]
        if len(staged):
            everyone = np.empty((self.size, len(staged)), staged.dtype)
            self.comm.Allgather(staged.view("f8"), everyone.view("f8"))
            staged.fill(0)
            for theirs in everyone:
                engine.arena.build.run("MoveStatistics", target=staged, source=theirs, count=len(staged))

    def _sum(self, value: float) -> float:
        total = np.array([value], np.float64)
        self.comm.Allreduce(self.in_place, total)
        return float(total[0])
