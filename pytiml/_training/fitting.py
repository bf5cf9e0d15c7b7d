"""`fit`: it checks its arguments, and sets up the loop."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.errors import NonFiniteError, about
from pytiml._data.augment import Augment
from pytiml._data.dataset import Dataset, Model, Pictures
from pytiml._files.atomic import check_writable
from pytiml._files.models import check_name
from pytiml._machine.signals import StopRequests
from pytiml._model.losses import ClassLoss
from pytiml._model.picture_input import require_one_input
from pytiml._model.tasks.boxes import Boxes

from .batches import Batches, Stream
from .frozen import BehindFrozenLayers, Room
from .interruptions import identity
from .loop import Augmenter, Figures, Loop
from .policy import balanced_loss, hold_out, policy_of
from .ranks import Alone, Ranks
from .remembering import remember_data, remember_history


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
    patience: int | None = None,
    keep_best: bool | None = None,
    monitor: str | None = None,
    average: float | None = None,
    balance: bool | None = None,
    cache: bool | None = None,
    checkpoint_every: float = 0,
) -> list[Figures]:
    """Trains on a pair of arrays or a data set, and returns each epoch's figures.

    Those are `epoch`, `loss`, `lr` and `seconds`, and with `validation` also `val_loss`,
    `val_accuracy` and `val_mean_iou`, as they apply. `validation` is other data, or the share of `data` to hold out.
    `batch_size` defaults to `max_batch`. `augment` is an `Augment`, or any `function(x, y, rng)` that returns a
    changed batch. A true result of `on_epoch(figures)` ends the run.

    With `patience`, the run ends after that many epochs without a better one, and with `keep_best`, the network ends
    with the parameters of the best. Both go by the figure `monitor`: `val_loss`, or without validation, `loss`.
    `average` is the decay of a running average of the parameters, such as 0.99, which is then what is validated and
    kept. `balance` weighs the classes so that each counts alike. These and the share are off unless a checkpoint's
    run had them.

    Without `augment`, frozen layers run only once for each image. `cache=False` runs them in every epoch, and
    `cache=True` promises that a data set of your own gives the same items each time.

    The file `checkpoint` is written after every epoch, but `checkpoint_every` seconds apart at least, and also every
    minute and on Ctrl-C or SIGTERM. A network loaded from it continues its run, up to `epochs` in all. After an
    interruption, the same call goes on where it was, with or without that file. With an mpi4py communicator as
    `comm`, each rank takes `batch_size` samples of every step.
    """
    ranks = Alone() if comm is None else Ranks(comm)
    with ranks.together():
        trainer, most = checks.checked("net", net, checks.instance(CNN, "a CNN"))._trainer, net._options.batch
        if isinstance(net.task, Boxes) and net.task.form != "centres" and isinstance(net._options.loss, ClassLoss):
            raise ValueError("pytiml has no loss for a YOLO: give it your own, or let `train` make a detector")
        trainer.require_optimizer()
        checks.checked("epochs", epochs, checks.integer(0))
        checks.checked("shuffle", shuffle, checks.flag)
        checks.checked("cache", cache, checks.optional(checks.flag))
        checks.checked("checkpoint_every", checkpoint_every, checks.non_negative)
        policy = policy_of(
            net, validation, patience=patience, keep_best=keep_best, monitor=monitor, average=average, balance=balance
        )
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
        held_out = None if validation is None or policy.validation else Batches("validation", validation, net)
        if policy.validation:
            batches, held_out = hold_out(batches, policy.validation)
        reweighed = balanced_loss(net, batches) if policy.balance else None

    requests = StopRequests()
    try:
        with nullcontext() if checkpoint is None else requests, ranks.together(), trainer.reweighed(reweighed):
            settings = (len(batches), batch_size or most, epochs, policy)
            trainer.enter_call((settings, shuffle, ranks.size, identity(batches)))
            if ranks.peers:
                trainer.agree_with(ranks.peers, settings)
            run = trainer.begin(int(epochs), len(batches), batch_size and int(batch_size), bool(shuffle), ranks.size)
            trainer.keep(run, policy)
            if epochs > len(run.history):
                remember_data(net, batches, held_out)
            streams = _streams(batches, held_out, cache if epochs > len(run.history) + 1 else False, augment, on_epoch)
            loop = Loop(net, run, ranks, *streams, augment, on_epoch, checkpoint, checkpoint_every, requests.caught)
            has_ended = loop.finish()
        history = [dict(figures) for figures in run.history]
        if has_ended:
            if history and net._options.provenance:
                remember_history(net, history)
            trainer.end_run(run)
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


def _streams(
    batches: Batches, held_out: Batches | None, cache: bool | None, augment: object, on_epoch: object
) -> tuple[Stream, Stream | None]:
    """Each behind the frozen layers, if those see the same images in every epoch."""
    trainer = batches.net._trainer
    room = Room(trainer.spare_bytes)

    def behind(data: Batches, for_training: bool) -> Stream:
        is_steady = bool(data.arrays) or isinstance(data.items, Pictures) if cache is None else cache
        cut = trainer.cut(for_training) if is_steady else None
        return BehindFrozenLayers(data, cut, room, may_change=bool(on_epoch)) if cut else data

    return batches if augment else behind(batches, True), held_out and behind(held_out, False)
