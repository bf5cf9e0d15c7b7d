"""What a C library takes over from an engine, and what comes back from it. The caller holds the locks."""

from collections.abc import Iterator

from pytiml._base.records import replace
from pytiml._base.shape import Array
from pytiml._base.tensors import Tensor, TensorSource
from pytiml._machine.builds import Build
from pytiml._planning.budget import lay_out
from pytiml._planning.layout import ArenaLayout

from . import snapshots
from .engine import Engine
from .progress import Progress
from .state import LayerState


class Handover:
    def __init__(self, engine: Engine) -> None:
        self._engine, self.isa = engine, engine.arena.build.isa
        self.graph, self.options = engine.graph, engine.options
        self.trains = bool(self.options.optimizer) and "update" in engine.usual.programs

    @property
    def progress(self) -> Progress:
        return self._engine.progress

    def require_whole_step(self) -> None:
        self._engine.require_rate()
        if any(sums.view("u1").any() for sums in (*self._engine.gradients, *self._engine.staged)):
            raise ValueError("the network has gradients that wait for an update; call update or zero_grad first")

    def layout(self, build: Build | None) -> ArenaLayout:
        """At the usual size. For its own build it is the one in use, as under a budget another may round otherwise."""
        own = self._engine.usual
        if not build and len(self._engine.group.copies) == own.options.copies:
            return own
        return self.layout_within(self.options.memory_budget, build)

    def layout_within(self, budget: int | None, build: Build | None) -> ArenaLayout:
        own = self._engine.usual
        options = replace(self.options, max_input_shape=None, threads=own.threads, memory_budget=budget)
        return lay_out(self.graph, options, build or own.storage.params.build, own.shares_params)

    def values(self, name: str) -> Array:
        """A parameter, or one of the optimizer's averages, such as "conv1.weight_inc", in its public layout."""
        if name in self.graph.params:
            return self._engine.block.get(name)
        layer, _, buffer = name.rpartition(".")
        return LayerState(self._engine, layer).get(buffer)

    def checkpoint(self) -> tuple[snapshots.Snapshot, dict[str, Tensor]]:
        """A run of `fit` does not outlast steps in C."""
        snapshot, tensors = snapshots.take(self._engine, with_state=True)
        kept = {name: each for name, each in tensors.items() if name in self.graph.params or name.startswith("state/")}
        return replace(snapshot, run=None), kept

    def resume(self, step: int, optimizer_steps: int, tensors: TensorSource | None, prefix: str) -> None:
        """Takes the optimizer's averages if all are there."""
        engine = self._engine
        if step != engine.progress.step:
            engine.progress.passes = 0
        engine.progress.step, engine.progress.optimizer_steps = step, optimizer_steps
        if tensors is None or not all(prefix + name in tensors for name in self._averages()):
            engine.reset_optimizer()
            return
        for name in self._averages():
            layer, _, buffer = name.rpartition(".")
            LayerState(engine, layer).set(buffer, tensors.read(prefix + name).astype(self.options.dtype))

    def _averages(self) -> Iterator[str]:
        storage = self._engine.usual.storage
        return (f"{key}_{average}" for key in storage.gradient_of for average in storage.momenta)
