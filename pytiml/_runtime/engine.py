"""Runs a network's passes and updates. Its callers have checked the arrays, and hold the arena's lock.

Ctrl-C leaves each call whole or undone. Holding signals back would slow a small network, so the `except` clauses here
finish or undo what was begun. Python runs a signal's handler only at a call or a loop, so statements that have neither
between them, and the compiled call that follows, take place together.
"""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from pytiml import _compiled
from pytiml._base.description import Description
from pytiml._base.errors import NonFiniteError
from pytiml._base.shape import Array
from pytiml._machine.builds import usable_threads
from pytiml._model.graph import Graph
from pytiml._model.losses import Loss
from pytiml._model.options import Options
from pytiml._planning.budget import lay_out
from pytiml._planning.layout import ArenaLayout

from .arena import Arena, Binding, BoundProgram, OpenForward
from .bundle import Bundle, Images, arrays_of
from .param_block import ParamBlock
from .progress import FitCall, Progress, Run
from .room import make_room

if TYPE_CHECKING:
    from .objective import Objective


class Engine:
    def __init__(self, arena: Arena, copies: range, options: Options, stream: int) -> None:
        self.arena, self.block, self.options = arena, arena.block, options
        self.usual, self.graph = arena.layout, arena.layout.graph  # at the network's `input_shape`
        self._use(Binding.of(arena, copies))
        self.progress = Progress(stream, options.optimizer.lr if options.optimizer else None)
        self.run: Run | None = None
        self.resumes = False  # whether that run came from a checkpoint, so that any `fit` continues it
        self.fit_call: FitCall | None = None  # until it has returned from the end of its run
        self.reweighed: Loss | None = None  # the loss with the class weights that `fit` gives it meanwhile
        self.loss = 0.0  # the mean of the latest batch
        self._update_limits = options.optimizer._limits(arena.build.dtype) if options.optimizer else ()
        storage = self.layout.storage
        self.micro_batch = min(self.layout.micro_batch, storage.batch * len(copies))  # the images of one pass
        self._trained_layers = {key.rpartition(".")[0] for key in storage.gradient_of}
        nodes = self.graph.nodes.values()
        self._owners = {(node.name, key.rpartition(".")[0]) for node in nodes for key in node.keys.values()}
        self.gradients = [arena.view(storage.gradients, copy) for copy in copies]
        self.staged = [arena.view(storage.staged, copy) for copy in copies]
        self._has_statistics = storage.staged.nbytes > 0
        self.momenta = [arena.view(buffer) for buffer in storage.momenta.values()] if options.optimizer else []

    def _use(self, binding: Binding) -> None:
        self.binding, self.group, self.programs = binding, binding.group, binding.programs
        self._objective = self._new_objective() if "accumulate" in self.programs else None

    def _new_objective(self) -> "Objective":
        from .objective import objective_of  # here, as a network that only predicts needs none

        return objective_of(self.group, self.layout)

    @property
    def objective(self) -> "Objective":
        self._objective = self._objective or self._new_objective()
        return self._objective

    # An engine for several sizes overrides these four (resizing.py).

    def for_copies(self, copies: range, options: Options, stream: int) -> "Engine":
        return Engine(self.arena, copies, options, stream)

    def layout_for(self, x: Images) -> ArenaLayout:
        return self.usual

    def enter(self, layout: ArenaLayout) -> None:
        """Gets ready to run with one of its own layouts."""

    def follow(self, other: "Engine") -> None:
        """Goes to the size that the other has now, if it can."""

    @property
    def layout(self) -> ArenaLayout:
        """That of the latest size."""
        return self.arena.layout

    def predict(self, x: Images, outputs: Sequence[Array]) -> None:
        program, most = self.programs["predict"], self.micro_batch
        with self.block.lock.reading():
            if 0 < len(x) <= most:
                self._run_forward(program, x)
                program.read(outputs)
                return
            if any(np.may_share_memory(array, output) for array in arrays_of(x) for output in outputs):
                x = x.copy()
            for first in range(0, len(x), most):
                self._run_forward(program, x[first : first + most])
                program.read([output[first:] for output in outputs])

    def measure(self, x: Images, y: Images, outputs: Sequence[Array]) -> tuple[Any, Any]:
        """Predicts one micro-batch. Returns its summed loss and its divisor, or for a sum of losses, each term's."""
        self.predict(x, outputs)
        if self.options.loss._is_custom:
            from .objective.custom import loss_of  # here, to keep start-up short

            return loss_of(self, outputs, y)[0] * len(x), len(x)
        program = self.programs["measure"]
        divisor = self.objective.stage(program, y, 0, self.reweighed)
        program.run()
        return self.objective.totals(program), divisor

    def train_step(
        self,
        x: Images,
        y: Images,
        first_sample: int = 0,
        over_ranks: Callable[[float], float] = float,
        before_update: Callable[["Engine"], None] | None = None,
    ) -> float:
        self.require_rate()
        step, passes = self.progress.step, self.progress.passes
        try:
            loss = self.accumulate(x, y, 1, first_sample, over_ranks)
            if before_update:
                before_update(self)
            self.update()
        except BaseException:
            if self.progress.step == step and self.progress.passes > passes:
                self._settle_step(step, passes, is_alone=before_update is None)
            raise
        return loss

    def _settle_step(self, step: int, passes: int, is_alone: bool) -> None:
        """Finishes a step that was cut after its pass, since undoing it would also drop what was accumulated before."""
        try:
            if is_alone:
                with suppress(NonFiniteError):
                    self.update()
        finally:
            if self.progress.step == step and self.progress.passes > passes:  # half a step must not join the next
                self.zero_grad()
                self.progress.passes = passes

    def accumulate(
        self, x: Images, y: Images, scale: float, first_sample: int = 0, over_ranks: Callable[[float], float] = float
    ) -> float:
        """`over_ranks` sums a number over all who share the batch, in which x starts at `first_sample`."""
        if self.options.loss._is_custom:
            return self._accumulate_custom(x, y, scale, over_ranks)
        program, objective, most = self.training_program("accumulate"), self.objective, self.micro_batch
        # All labels are checked before the first slice adds to the gradients.
        starts = range(0, max(len(x), 1), most)
        divisor = objective.divisor_of_pass(
            sum(objective.stage(program, y[start : start + most], start, self.reweighed) for start in starts),
            over_ranks,
        )
        self.group.cnn.scale_loss(scale, divisor)
        self._draw_masks()
        if len(starts) > 1:
            with uninterrupted():  # like a single pass
                try:
                    return self._close_pass(over_ranks(self._run_slices(program, x, y, first_sample)), divisor)
                except BaseException:
                    self.zero_grad()  # part of a batch must not join the next step
                    raise
        runs, passes = program.runs, self.progress.passes
        try:
            with self.block.lock.reading():
                self._run_forward(program, x, first_sample)
            return self._close_pass(over_ranks(program.total), divisor)
        except NonFiniteError:
            raise
        except BaseException:
            if program.runs > runs and self.progress.passes == passes:
                self.group.note_pass("forward")
                with suppress(NonFiniteError):
                    self._close_pass(program.total, divisor)
            raise

    def _accumulate_custom(self, x: Images, y: Images, scale: float, over_ranks: Callable[[float], float]) -> float:
        from .objective.custom import summed_loss  # here, to keep start-up short

        self.training_program("backward")
        images, passes = over_ranks(len(x)), self.progress.passes
        try:
            total = over_ranks(summed_loss(self, x, y, scale / images))
        except BaseException:
            self.zero_grad()  # part of a batch must not join the next step
            self.progress.passes = passes
            raise
        if not math.isfinite(total):
            self._refuse_step(f"the loss is {total}", passes)
        self.loss = total / images
        return self.loss

    def _close_pass(self, summed_loss: float, divisor: float) -> float:
        self.group.note_pass("backward")
        if not math.isfinite(summed_loss):
            self._refuse_step(f"the loss is {summed_loss}", self.progress.passes)
        self.loss = summed_loss / divisor if divisor else 0.0
        self.progress.passes += 1
        return self.loss

    def _run_slices(self, program: BoundProgram, x: Images, y: Images, first_sample: int) -> float:
        """Returns the summed loss."""
        loss = 0.0
        with self.block.lock.reading():
            for start in range(0, len(x), self.micro_batch):
                images = x[start : start + self.micro_batch]
                self.group.set_batch(len(images), first_sample + start)
                self.objective.write(program, y[start : start + self.micro_batch])
                self._run_forward(program, images, first_sample + start)
                loss += program.total
        return loss

    def forward(self, x: Images, outputs: Sequence[Array]) -> None:
        program = self.programs.get("forward") or self.programs["predict"]
        self._draw_masks()
        runs, staged = program.runs, [values.copy() for values in self.staged] if self._has_statistics else ()
        try:
            with self.block.lock.reading():
                self._run_forward(program, x)
                opened = OpenForward(self.progress, self.block.version, len(x))
                self.arena.open_forwards.update(dict.fromkeys(self.group.copies, opened))
            program.read(outputs)
        except BaseException:  # nobody gets the outputs, so the same batch will come again
            if program.runs > runs:
                self.close_forward()
                for values, before in zip(self.staged, staged, strict=False):
                    values[...] = before
            raise
        self.progress.passes += 1

    def close_forward(self) -> None:
        for copy in self.group.copies:
            self.arena.open_forwards.pop(copy, None)

    def open_batch(self) -> int:
        """The size of the batch that `backward` would go back through."""
        self.training_program("backward")
        forward, *others = map(self.arena.open_forwards.get, self.group.copies)
        if (
            not forward
            or any(other is not forward for other in others)
            or forward.owner is not self.progress
            or forward.version != self.block.version
        ):
            raise RuntimeError(
                "backward needs a forward of its own, with no other pass, state read or parameter change in between"
            )
        return forward.batch

    def backward(self, deltas: Sequence[Array], outputs: Sequence[Array]) -> None:
        program = self.programs["backward"]
        runs = program.runs
        try:
            with self.block.lock.reading():
                self.group.set_batch(self.open_batch())
                for port, delta in enumerate(deltas):
                    program.write(port, delta)
                program.run()
            self.close_forward()
            self.group.note_pass("backward")
        except BaseException:
            if program.runs > runs:
                self.close_forward()
                self.group.note_pass("backward")
            raise
        program.read(outputs)

    def update(self) -> None:
        self.require_rate()
        progress = self.progress
        self.close_forward()
        self.collect()
        self.programs["check"].run()
        if cause := self.group.cnn.judge_update(self._update_limits, self.rate(), progress.optimizer_steps + 1):
            self._refuse_step(cause)
        run, threads = self.programs["update"].executor.run, usable_threads(self.layout.threads)
        with self.block.lock.writing():
            changed = dict.fromkeys(self._trained_layers, self.block.version + 1)
            self.block.version += 1  # with no call from here to the run, Ctrl-C cannot part the counts from the update
            self.block.layer_versions |= changed
            progress.step += 1
            progress.optimizer_steps += 1
            progress.passes = 0
            run(threads)

    def _refuse_step(self, cause: str, passes: int = 0) -> NoReturn:
        with uninterrupted():
            self.zero_grad()
            self.progress.passes = passes
        raise NonFiniteError(f"{cause} at step {self.progress.step}; the model is unchanged")

    def require_rate(self) -> None:
        lr = self.progress.lr
        if isinstance(lr, Description) and lr._spans_fit and not self.progress.fit_span:
            raise ValueError(f"{lr!r} spans a call of fit; outside of fit, give it steps=")
        self.require_optimizer()

    def require_optimizer(self) -> None:
        if not self.options.optimizer:
            raise ValueError("the network has no optimizer; build it with optimizer= and max_batch=")
        if "update" not in self.programs:
            raise ValueError("no parameter trains: put a layer that has some at Level.TRAIN")

    def rate(self) -> float:
        lr = self.progress.lr
        if not isinstance(lr, Description):
            return lr or 0.0
        first, stages = self.progress.schedule()
        return _compiled.executor.rate_at(stages, max(self.progress.step - first, 0))

    def collect(self) -> None:
        """Moves what layer copies have accumulated on their own into the first one. A joint pass does so itself."""
        if self.arena.copies_lent:
            for gradients, staged in zip(self.gradients[1:], self.staged[1:], strict=True):
                self.take_sums(gradients, staged)

    def get_grads(self) -> dict[str, Array]:
        self.collect()
        return {
            key: self.graph.params[key].unpack(self.arena.view(buffer, self.group.copies[0]), self.arena.build)
            for key, buffer in self.layout.storage.gradient_of.items()
        }

    def take_sums(self, gradients: Array, staged: Array) -> None:
        """Adds another copy's gradients and staged statistics to those of the first, and clears them there."""
        self.arena.build.run("MoveGradients", target=self.gradients[0], source=gradients, count=len(gradients))
        self.arena.build.run("MoveStatistics", target=self.staged[0], source=staged, count=len(staged))

    def zero_grad(self) -> None:
        sums = (*self.gradients, *self.staged)
        try:
            for values in sums:
                values.fill(0)
        except BaseException:
            for values in sums:
                values.fill(0)
            raise

    def reset_optimizer(self) -> None:
        for values in self.momenta:
            values.fill(0)
        self.progress.optimizer_steps = 0

    def training_program(self, name: str) -> BoundProgram:
        if name not in self.programs:
            raise ValueError(
                "no layer trains; build the network with an optimizer, level=Level.TRAIN or input_grad=True"
            )
        return self.programs[name]

    def _draw_masks(self) -> None:
        self.group.cnn.draw_masks(self.progress.stream, self.progress.step, self.progress.passes)

    def _refresh(self) -> None:
        """Derives tables again for the layers whose parameters have changed, be those their own or shared."""
        program, versions, seen = self.programs["refresh"], self.block.layer_versions, self.arena.refreshed_version
        stale = {layer for layer, owner in self._owners if versions[owner] > seen}
        program.run_some([op.layer in stale for op in program.ops])
        self.arena.refreshed_version = self.block.version

    def ready_pool(self) -> None:
        """For a new pass."""
        self.close_forward()
        if self.arena.refreshed_version != self.block.version:
            self._refresh()

    def _run_forward(self, program: BoundProgram, x: Images, first_sample: int = 0) -> None:
        arena = self.arena
        if arena.open_forwards or arena.refreshed_version != self.block.version:
            self.ready_pool()
        self.group.set_batch(len(x), first_sample)
        if type(x) is not Bundle:
            program.write(0, x)
            program.run()
        elif x.resume:
            x.resume(x.arrays[0])
        else:
            for port, array in enumerate(x.arrays):
                program.write(port, array)
            program.run()
        self.group.note_pass("forward")


def uninterrupted() -> AbstractContextManager[object]:
    """For a change that takes several steps, which a signal must not find or leave half done."""
    from pytiml._machine.signals import DeferredSignals  # here, to keep start-up short

    return DeferredSignals()


def new_engine(graph: Graph, options: Options, shared: ParamBlock | None = None, unset: Collection[str] = ()) -> Engine:
    """Plans, allocates and binds. The caller fills in the parameters whose keys are in `unset`."""
    layout = lay_out(graph, options, shared.layout.build if shared else None, bool(shared))
    make_room(layout)
    block = shared or ParamBlock(layout.storage.params)
    for key in () if shared else graph.params:
        if key not in unset:
            block.initialize(key, options.seed)
    if not options.max_input_shape:
        return Engine(Arena(layout, block), range(options.copies), options, options.seed)
    from .resizing import resizing_engine  # here, to keep start-up short

    return resizing_engine(graph, layout, block)
