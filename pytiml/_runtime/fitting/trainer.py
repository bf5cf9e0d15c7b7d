"""The calls that `fit` and `evaluate` make."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

from pytiml._base.records import replace
from pytiml._base.shape import Array
from pytiml._model.losses import Loss
from pytiml._planning.layout import ArenaLayout

from ..bundle import Images
from ..engine import Engine, uninterrupted
from ..objective import targets_by_term
from ..progress import AVERAGE, BEST, FitCall, Policy, Run
from .cut import Cut, cut_of
from .kept_params import KeptParams, spare_bytes


class Peers(Protocol):
    """The processes that share a run. All of them make each call together."""

    def sum(self, value: float) -> float: ...

    def sum_in_place(self, values: Array) -> None: ...

    def gather(self, values: Array) -> Array:
        """A row from each."""

    def first_ones(self, value: Any) -> Any:
        """What the first process passed."""

    def fill_from_first(self, values: Array) -> None: ...


class Trainer:
    """Its callers have checked the arrays. It takes the locks itself."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def micro_batch(self) -> int:
        return self._engine.micro_batch

    def check_targets(self, y: Images, layout: ArenaLayout) -> None:
        """Raises if a label is wrong. Unlike a pass, it takes any number of them and touches no buffer."""
        for term, targets in zip(layout.terms, targets_by_term(layout, y) if layout.terms else (), strict=True):
            weigh = term.loss._weigher(layout.graph.shapes[str(term.output)], self._engine.arena.build)
            for first in range(0, len(y), self.micro_batch):
                weigh(targets[first : first + self.micro_batch].astype("f8", order="C"), first)

    @contextmanager
    def reweighed(self, loss: Loss | None) -> Iterator[None]:
        """Meanwhile, the network's loss has the class weights of that one."""
        engine = self._engine
        try:
            engine.reweighed = loss
            yield
        finally:
            if engine.reweighed:
                engine.reweighed = None
                with engine.arena.lock.writing():
                    engine.enter(engine.layout)
                    engine.objective.reweigh(None)

    def cut(self, for_training: bool) -> Cut | None:
        """Behind the frozen layers, in the pass of `train_step` or else of `measure`."""
        training = "forward" if self._engine.options.loss._is_custom else "accumulate"
        return cut_of(self._engine, training if for_training else "predict")

    @property
    def spare_bytes(self) -> int | None:
        return spare_bytes(self._engine)

    def measure(self, x: Images, y: Images, outputs: Sequence[Array]) -> tuple[Any, Any]:
        """Predicts one micro-batch. Returns its summed loss and its divisor, or for a sum of losses, each term's."""
        with self._engine.arena.lock.writing():
            return self._engine.measure(x, y, outputs)

    def train_step(self, x: Images, y: Images, run: Run, samples: int, first_sample: int, peers: Peers | None) -> None:
        """Takes the run `samples` further, exactly if the update takes place.

        With `peers`, x is the share of a batch that starts at `first_sample`, and all make the same update.
        """
        engine = self._engine
        with engine.arena.lock.changing():
            step = engine.progress.step
            try:
                if peers is None:
                    engine.train_step(x, y)
                else:
                    engine.train_step(x, y, first_sample, peers.sum, partial(_join_gradients, peers))
            finally:
                if engine.progress.step != step:
                    run.loss_sum += engine.loss * samples
                    run.seen += samples

    # The run

    def require_optimizer(self) -> None:
        self._engine.require_optimizer()

    def rate(self) -> float:
        return self._engine.rate()

    @property
    def stream(self) -> int:
        """Of random numbers."""
        return self._engine.progress.stream

    @property
    def resumes(self) -> bool:
        """Whether `begin` continues the run that a checkpoint brought."""
        return self._engine.resumes

    @property
    def call(self) -> FitCall:
        assert self._engine.fit_call
        return self._engine.fit_call

    def enter_call(self, arguments: object) -> None:
        """Takes up an interrupted call if it had these arguments, and the network is as it left it."""
        engine, call = self._engine, self._engine.fit_call
        if call and call.arguments == arguments and call.left_at == self._position():
            call.left_at = None
        else:
            engine.fit_call = FitCall(arguments)

    def leave_call(self) -> None:
        """Lets the same call go on later."""
        if (call := self._engine.fit_call) and not call.left_at:
            call.left_at = self._position()

    def _position(self) -> tuple[int, int]:
        return self._engine.progress.step, self._engine.block.version

    def close_run(self) -> None:
        """Makes the next run a new one."""
        if self._engine.run:
            self._engine.run.kept.clear()
        self._engine.resumes, self._engine.fit_call = False, None

    def shorten_run(self) -> None:
        """To the epochs that it has had."""
        if run := self._engine.run:
            run.epochs = len(run.history)

    @property
    def best_epoch(self) -> int:
        """Of the latest run."""
        return self._engine.run.best_epoch() if self._engine.run else 0

    @property
    def resumed_policy(self) -> Policy | None:
        return self._engine.run.policy if self._engine.resumes and self._engine.run else None

    def begin(self, epochs: int, samples: int, batch_size: int | None, shuffle: bool, ranks: int) -> Run:
        """A new run, or that of a checkpoint or an interrupted call. Tells the schedule how long it is."""
        engine = self._engine
        step, run = engine.progress.step, engine.run if engine.resumes else self.call.run
        most = engine.options.batch * ranks
        joined = batch_size * ranks if batch_size else min(run.batch_size, most) if run else most
        if run is None:
            run = Run(epochs, step, samples, joined, shuffle)
        elif run.seen and (run.samples, run.batch_size, run.shuffle) != (samples, joined, shuffle):
            raise ValueError(
                f"the checkpoint stopped within an epoch of {run.samples} samples in batches of {run.batch_size} with "
                f"shuffle={run.shuffle}, so it cannot go on with {samples} in batches of {joined} with "
                f"shuffle={shuffle}"
            )
        run.epochs, run.samples, run.batch_size, run.shuffle = epochs, samples, joined, shuffle
        steps_left = (epochs - len(run.history)) * math.ceil(samples / joined) - math.ceil(run.seen / joined)
        if steps_left > 0:
            first = min(run.first_step, step)  # a read of state may have set the count back
            engine.progress.fit_span = (first, step - first + steps_left)
        engine.run = self.call.run = run
        return run

    # The parameters that a run keeps

    def keep(self, run: Run, policy: Policy) -> None:
        """Gives the run that policy, and the parameters that it asks for. Those that are new start as a copy."""
        with uninterrupted(), self._engine.block.lock.reading():
            run.policy = policy
            for name, is_wanted in ((AVERAGE, policy.average), (BEST, policy.keep_best)):
                if not is_wanted:
                    run.kept.pop(name, None)
                elif name not in run.kept:
                    run.kept[name] = KeptParams(self._engine)
                    run.averaged_at = self._engine.progress.step if name == AVERAGE else run.averaged_at

    def update_average(self, run: Run) -> None:
        """Once for each step. The decay starts low, so that the first parameters are soon forgotten."""
        engine, step = self._engine, self._engine.progress.step
        if run.policy.average and run.averaged_at != step:
            updates = max(step - run.first_step, 0)
            with uninterrupted(), engine.block.lock.reading():
                run.kept[AVERAGE].move_towards(engine.block, 1 - min(run.policy.average, updates / (updates + 9)))
                run.averaged_at = step

    def keep_as_best(self, run: Run) -> None:
        with uninterrupted(), self._engine.block.lock.reading():
            run.kept[BEST].take(self._engine.block)

    @contextmanager
    def averaged(self, run: Run) -> Iterator[None]:
        """Meanwhile, the network has the run's averaged parameters, if there are any."""
        is_exchanged = False
        try:
            if AVERAGE in run.kept:
                with uninterrupted():
                    self._exchange(run.kept[AVERAGE])
                    is_exchanged = True
            yield
        finally:
            if is_exchanged:
                with uninterrupted():
                    self._exchange(run.kept[AVERAGE])

    def end_run(self, run: Run) -> None:
        """Leaves the network with the best parameters, or else the averaged ones, if the run kept them."""
        if kept := run.kept.get(BEST) or run.kept.get(AVERAGE):
            with uninterrupted():
                self._exchange(kept)
                run.kept.clear()  # so that a call which Ctrl-C makes go on from here does not take them back
        self.close_run()

    def _exchange(self, kept: KeptParams) -> None:
        with self._engine.block.lock.changing():
            kept.exchange(self._engine.block)

    def fingerprint(self) -> object:
        """Equal to an earlier one if neither the parameters nor the progress have changed since."""
        return self._engine.block.version, replace(self._engine.progress)

    def least_checkpoint_bytes(self) -> int:
        engine = self._engine
        stored, trained = engine.block.layout.buffers, engine.layout.storage.gradient_of
        return sum(
            param.size * stored[key].dtype.itemsize * (2 + len(engine.momenta) if key in trained else 1)
            for key, param in engine.graph.params.items()
        )

    def agree_with(self, peers: Peers, settings: object) -> None:
        """Makes this network the same as the first process's, or says why it cannot be."""
        engine = self._engine
        ours = {
            "instruction set or dtype (PYTIML_ISA picks the former)": engine.arena.build.name,
            "layers": (engine.graph.layers, engine.graph.inputs, engine.layout.levels),
            "optimizer or loss": (engine.options.optimizer, repr(engine.options.loss)),
            "number of samples, batch size, epochs or other arguments of fit": settings,
        }
        for trait, value in peers.first_ones(ours).items():
            if value != ours[trait]:
                raise ValueError(f"this rank differs from rank 0 in its {trait}")
        with engine.arena.lock.changing(), engine.block.lock.writing():
            engine.block.count_change(engine.graph.params)
            for values in (engine.block.memory, *engine.momenta):
                peers.fill_from_first(values)
            engine.progress, engine.run, engine.resumes, engine.fit_call = peers.first_ones(
                (engine.progress, engine.run, engine.resumes, engine.fit_call)
            )


def _join_gradients(peers: Peers, engine: Engine) -> None:
    peers.sum_in_place(engine.gradients[0])
    if len(staged := engine.staged[0]):
        everyones = peers.gather(staged.view("f8")).view(staged.dtype)
        staged.fill(0)
        for theirs in everyones:
            engine.arena.build.run("MoveStatistics", target=staged, source=theirs, count=len(staged))
