"""The training loop."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import tee
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.errors import NonFiniteError, about
from pytiml._base.shape import Array
from pytiml._data.augment import Augment
from pytiml._data.dataset import Dataset, Model
from pytiml._files.atomic import check_writable
from pytiml._files.models import check_name
from pytiml._machine.signals import StopRequests
from pytiml._model.picture_input import TO_FIRST, TO_LAST, gives_channels_last, require_one_input, takes_channels_last
from pytiml._runtime.bundle import Bundle, Images
from pytiml._runtime.progress import Run

from .batches import Batch, Batches
from .evaluation import measure
from .interruptions import SignalledError, UntilSignal, identity
from .ranks import Alone, Ranks

CHECKPOINT_SECONDS = 60  # between checkpoints within an epoch
# A checkpoint holds the whole history, so writing one after each of many short epochs would take quadratic time.
SHORT_HISTORY = 100  # epochs
SECONDS_PER_RECORD = 1e-4  # between checkpoints, for each epoch beyond those; many times what it takes to write

Figures = dict[str, float]
Augmenter = Callable[[Any, Array, "np.random.Generator"], tuple[Any, Array]]


def fit(
    net: CNN,
    data: Any,
    epochs: int,
    *,
    batch_size: int | None = None,
    validation: Any = None,
    shuffle: bool = True,
    augment: Augmenter | None = None,
    on_epoch: Callable[[Figures], object] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    comm: Any = None,
) -> list[Figures]:
    """Trains on a pair of arrays or a data set, and returns each epoch's figures.

    Those are `epoch`, `loss`, `lr` and `seconds`, and with `validation` also `val_loss`,
    `val_accuracy` and `val_mean_iou`, as they apply. `batch_size` defaults to `max_batch`.
    `augment` is an `Augment`, or any `function(x, y, rng)` that returns a changed batch.
    A true result of `on_epoch(figures)` ends the run.

    The file `checkpoint` is written after every epoch, every minute, and on Ctrl-C or SIGTERM. A
    network loaded from it continues its run, up to `epochs` in all. After an interruption, the same call
    goes on where it was, with or without that file. With an mpi4py communicator as `comm`, each rank takes
    `batch_size` samples of every step.
    """
    ranks = Alone() if comm is None else Ranks(comm)
    with ranks.together():
        trainer, most = checks.checked("net", net, checks.instance(CNN, "a CNN"))._trainer, net._options.batch
        trainer.require_optimizer()
        checks.checked("epochs", epochs, checks.integer(0))
        checks.checked("shuffle", shuffle, checks.flag)
        for name, function in (("augment", augment), ("on_epoch", on_epoch)):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function, got {type(function).__name__}")
        if isinstance(augment, Augment):
            require_one_input(net._graph, "Augment is")
        if batch_size is not None and checks.checked("batch_size", batch_size, checks.size) > most:
            raise ValueError(f"batch_size is {batch_size}, but the network was built for max_batch={most}")
        if checkpoint is not None and ranks.rank == 0:
            check_name(checkpoint)
            check_writable(checkpoint, trainer.least_checkpoint_bytes())
        batches = _take_up(data, net)
        held_out = None if validation is None else Batches("validation", validation, net)

    requests = StopRequests()
    try:
        with nullcontext() if checkpoint is None else requests, ranks.together():
            settings = (len(batches), batch_size or most, epochs)
            trainer.enter_call((settings, shuffle, ranks.size, identity(batches)))
            if ranks.peers:
                trainer.agree_with(ranks.peers, settings)
            run = trainer.begin(int(epochs), len(batches), batch_size and int(batch_size), bool(shuffle), ranks.size)
            loop = _Loop(net, run, ranks, batches, held_out, augment, on_epoch, checkpoint, requests.caught)
            has_ended = loop.finish()
        history = [dict(figures) for figures in run.history]
        if has_ended:
            trainer.close_run()
        else:
            trainer.leave_call()
    except NonFiniteError:
        raise  # going on would only meet it again
    except BaseException:
        trainer.leave_call()
        raise
    return history


def _take_up(data: Any, net: CNN) -> Batches:
    """The network keeps what a data set tells of classes, pixels and masks, so that all later data is read alike."""
    if not isinstance(data, Dataset):
        return Batches("data", data, net)
    before = net.preprocess
    with about("data"):
        net._learn_from_data(None, data._settled(before, Model.of(net)))
    try:
        batches = Batches("data", data, net)
    except BaseException:
        net._learn_from_data(None, before)  # refused data teaches nothing
        raise
    net._learn_from_data(data.classes, net.preprocess)
    return batches


@dataclass
class _Loop:
    net: CNN
    run: Run
    ranks: Alone
    batches: Batches
    held_out: Batches | None
    augment: Augmenter | None
    on_epoch: Callable[[Figures], object] | None
    checkpoint: str | os.PathLike[str] | None
    signals: list[int]

    def finish(self) -> bool:
        """Returns False if a signal cut the run short."""
        self.trainer, self.saved_at, self.owes_save = self.net._trainer, time.monotonic(), False
        self.call = self.trainer.call
        try:
            self._report()
            while len(self.run.history) < self.run.epochs and not self.call.is_stopped:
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
        with self.batches.blamed(indices[share]):
            self.trainer.train_step(x, y, self.run, len(indices), share.start, self.ranks.peers)

    def _augmented(self, x: Images, y: Array, random: "np.random.Generator") -> Batch:
        assert self.augment
        if isinstance(x, Bundle) or type(self.augment) is not Augment:  # which keeps shapes and values
            return self.net._labelled_batch(*self.augment(x.arrays if isinstance(x, Bundle) else x, y, random))
        if not takes_channels_last(self.net._graph):
            return self.augment(x, y, random)
        has_channels = y.ndim == 4 and gives_channels_last(self.net._graph, self.net._scores.name)
        x, y = self.augment(x.transpose(TO_FIRST), y.transpose(TO_FIRST) if has_channels else y, random)
        return x.transpose(TO_LAST), y.transpose(TO_LAST) if has_channels else y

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
            measured = self._validate()
        except Exception:
            self.ranks.anyone(True)  # the others ask below
            self._save_and_wait()  # a bad picture there must not cost the epoch
            raise
        if self.ranks.anyone(measured is None) or measured is None:
            return False
        figures |= {f"val_{name}": value for name, value in measured.items()}
        run.seen, run.loss_sum, run.seconds, self.call.owes_report = 0, 0, 0, True
        run.history.append(figures)  # with no call before it, Ctrl-C cannot part it from the line above
        return True

    def _validate(self) -> Figures | None:
        if not self.held_out:
            return {}
        try:
            return measure(self.net, UntilSignal(self.held_out, self.signals), with_confusion=False)
        except SignalledError:
            return None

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
        if time.monotonic() - self.saved_at >= pause:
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
