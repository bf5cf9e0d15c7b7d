"""The training loop."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import tee
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._data.augment import Augment
from pytiml._model.picture_input import TO_FIRST, TO_LAST, gives_channels_last, takes_channels_last
from pytiml._runtime.bundle import Bundle, Images, arrays_of, bundled
from pytiml._runtime.progress import Run

from .batches import Batch, Stream
from .interruptions import SignalledError, UntilSignal
from .measuring import measure
from .ranks import Alone

CHECKPOINT_SECONDS = 60  # between checkpoints within an epoch
# A checkpoint holds the whole history, so writing one after each of many short epochs would take quadratic time.
SHORT_HISTORY = 100  # epochs
SECONDS_PER_RECORD = 1e-4  # between checkpoints, for each epoch beyond those; many times what it takes to write

Figures = dict[str, float]
Augmenter = Callable[[Any, Any, "np.random.Generator"], tuple[Any, Any]]


@dataclass
class Loop:
    net: CNN
    run: Run
    ranks: Alone
    batches: Stream
    held_out: Stream | None
    augment: Augmenter | None
    on_epoch: Callable[[Figures], object] | None
    checkpoint: str | os.PathLike[str] | None
    checkpoint_every: float
    signals: list[int]

    def finish(self) -> bool:
        """Returns False if a signal cut the run short."""
        self.trainer, self.saved_at, self.owes_save = self.net._trainer, time.monotonic(), False
        self.call, self.best_epoch = self.trainer.call, self.run.best_epoch()
        try:
            self.trainer.update_average(self.run)  # Ctrl-C may have come between a step and that
            self._report()
            while not self.run.is_over(self.best_epoch) and not self.call.is_stopped:
                if not (self._train_epoch() and self._close_epoch()):
                    self._save_and_wait()
                    return False
                self._save_epoch()
                self._report()
        except Exception:
            if self.owes_save:
                self._save()
            raise
        if self.owes_save:
            self._save()
        return True

    def _train_epoch(self) -> bool:
        """Trains on the rest of the current epoch. Returns False if a signal cut it short."""
        run, epoch = self.run, len(self.run.history)
        seed = (self.trainer.stream, run.first_step, epoch)
        order = np.random.default_rng(seed).permutation(run.samples) if run.shuffle else np.arange(run.samples)
        steps, ahead = tee(
            order[first : first + run.batch_size] for first in range(run.seen, run.samples, run.batch_size)
        )
        batches = self.batches.stream(indices[self.ranks.share(len(indices))] for indices in ahead)
        with closing(batches), _progress_bar(run, visible=self.ranks.rank == 0) as advance:
            for indices in steps:
                if self.ranks.anyone(bool(self.signals)):
                    return False
                started = time.monotonic()
                self._train_step(next(batches), indices, seed)
                run.seconds += time.monotonic() - started
                advance(len(indices))
                if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
                    self._save()
        return True

    def _train_step(self, batch: Batch, indices: Array, seed: tuple[int, ...]) -> None:
        """`batch` is this rank's share of the step's `indices`."""
        (x, y), share = batch, self.ranks.share(len(indices))
        if self.augment and len(x):
            x, y = self._augmented(x, y, np.random.default_rng((*seed, 1, self.run.seen + share.start)))
        try:
            with self.batches.blamed(indices[share]):
                self.trainer.train_step(x, y, self.run, len(indices), share.start, self.ranks.peers)
        finally:
            self.trainer.update_average(self.run)

    def _augmented(self, x: Images, y: Images, random: "np.random.Generator") -> Batch:
        assert self.augment
        if isinstance(x, Bundle) or type(self.augment) is not Augment:  # which keeps shapes and values
            given = (each.arrays if isinstance(each, Bundle) else each for each in (x, y))
            return self.net._labelled_batch(*self.augment(next(given), next(given), random))
        graph, threads, (first, *others) = self.net._graph, self.net.plan.threads, arrays_of(y)
        is_turned, has_boxes = takes_channels_last(graph), bool(self.net._options.loss._lead._task)
        has_channels = is_turned and first.ndim == 4 and gives_channels_last(graph, self.net._scores.name)
        x, first = x.transpose(TO_FIRST) if is_turned else x, first.transpose(TO_FIRST) if has_channels else first
        x, (first, *others) = self.augment._apply(x, [first, *others], random, threads, has_boxes)
        x, first = x.transpose(TO_LAST) if is_turned else x, first.transpose(TO_LAST) if has_channels else first
        return x, bundled([first, *others])

    def _close_epoch(self) -> bool:
        """Validates, and adds the epoch to the history. Returns False if a signal cut that short."""
        run = self.run
        figures = {
            "epoch": len(run.history) + 1,
            "loss": run.loss_sum / run.samples,
            "lr": self.trainer.rate(),
            "seconds": run.seconds,
        }
        try:
            with self.trainer.averaged(run):
                measured = self._validate()
                figures |= measured or {}
                is_best = not run.history or run.badness(figures) < run.badness(run.history[self.best_epoch - 1])
                is_cut_short = self.ranks.anyone(measured is None)
                if is_best and run.policy.keep_best and not is_cut_short:
                    self.trainer.keep_as_best(run)
        except Exception:
            self.ranks.anyone(True)  # the others ask above
            self._save_and_wait()  # a bad picture there must not cost the epoch
            raise
        if is_cut_short:
            return False
        self.best_epoch = len(run.history) + 1 if is_best else self.best_epoch
        run.seen, run.loss_sum, run.seconds, self.call.owes_report = 0, 0, 0, True
        run.history.append(figures)  # with no call before it, Ctrl-C cannot part it from the line above
        return True

    def _validate(self) -> Figures | None:
        if not self.held_out:
            return {}
        try:
            figures = measure(self.net, UntilSignal(self.held_out, self.signals), in_full=False)
        except SignalledError:
            return None
        if not (self.run.policy.balance or self.run.policy.monitor == "val_balanced_accuracy"):
            figures.pop("balanced_accuracy", None)
        return {f"val_{name}": value for name, value in figures.items()}

    def _report(self) -> None:
        """Calls `on_epoch` once for an epoch, even if that call is cut short."""
        call = self.call
        if not call.owes_report:
            return
        figures, before = dict(self.run.history[-1]), self.trainer.fingerprint()
        call.owes_report = False
        if self.on_epoch and self.on_epoch(figures):
            call.is_stopped = True
        if before != self.trainer.fingerprint():  # a resume does not call it again
            self._save_epoch()
        call.is_stopped = self.ranks.anyone(call.is_stopped)

    def _save_epoch(self) -> None:
        pause = min((len(self.run.history) - SHORT_HISTORY) * SECONDS_PER_RECORD, CHECKPOINT_SECONDS)
        self.owes_save = True
        if time.monotonic() - self.saved_at >= max(pause, self.checkpoint_every):
            self._save()

    def _save_and_wait(self) -> None:
        self._save()
        if self.ranks.anyone(bool(self.signals)):  # a rank that ended now would take the one that is saving with it
            self.signals[:] = self.signals or [signal.SIGTERM]  # it was another rank that got one

    def _save(self) -> None:
        self.owes_save = False
        if self.checkpoint is not None and self.ranks.rank == 0:
            self.net.save(self.checkpoint, state=True)
        self.saved_at = time.monotonic()


@contextmanager
def _progress_bar(run: Run, visible: bool) -> Iterator[Callable[[int], object]]:
    if not (visible and sys.stderr and sys.stderr.isatty()):
        yield lambda count: None
        return
    from tqdm import tqdm  # here, since importing it takes as long as all of pytiml

    def advance(count: int) -> None:
        bar.set_postfix_str(f"loss {run.loss_sum / run.seen:.4f}", refresh=False)
        bar.update(count)

    title = f"epoch {len(run.history) + 1}/{run.epochs}"
    with tqdm(desc=title, total=run.samples, initial=run.seen, unit=" samples", leave=False) as bar:
        yield advance
