"""The arguments of `fit` that say how a run is validated, weighed and ended."""

import warnings
from numbers import Real
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.errors import about
from pytiml._base.records import replace
from pytiml._data.account import spell_some
from pytiml._model.losses import BinaryLoss, Loss, SoftmaxLoss
from pytiml._runtime.progress import Policy

from .batches import Batches

MONITORS = ("loss", "val_loss", "val_accuracy", "val_balanced_accuracy", "val_mean_iou", "val_map50", "val_map")
CHECKS = {
    "patience": checks.count,
    "keep_best": checks.flag,
    "monitor": checks.one_of(*MONITORS),
    "average": checks.below_one,
    "balance": checks.flag,
    "validation": checks.share,
}


def policy_of(net: CNN, validation: Any, **given: Any) -> Policy:
    """What is not given is as in the run of a checkpoint, if the network goes on with one."""
    is_share = isinstance(validation, Real)
    given |= {"validation": validation if is_share else None}
    checked = {name: checks.checked(name, value, CHECKS[name]) for name, value in given.items() if value is not None}
    policy = replace(net._trainer.resumed_policy or Policy(), **checked)
    if validation is not None and not is_share:
        policy = replace(policy, validation=None)
    is_validated = validation is not None or policy.validation
    if not policy.monitor and (policy.patience or policy.keep_best):
        policy = replace(policy, monitor="val_loss" if is_validated else "loss")
    if (monitor := policy.monitor) and monitor.startswith("val_") and not is_validated:
        raise ValueError(f"the run goes by {monitor}, so it needs validation=")
    loss, figures = net._options.loss._lead, list(MONITORS[:2])
    figures += MONITORS[2 : 4 + (net._scores.shape.pixels > 1)] if isinstance(loss, SoftmaxLoss | BinaryLoss) else ()
    if monitor and monitor not in (*figures, *(MONITORS[5:] if loss._task else ())):
        raise ValueError(f"monitor: this network and its loss, {net._options.loss!r}, give no {monitor}")
    return policy


def hold_out(batches: Batches, share: float) -> tuple[Batches, Batches]:
    with about("validation"):
        rest, held = batches.split(share, batches.net._options.seed)
    if note := note_on_unvalidated(rest.labels, held.labels, batches.net.classes):
        warnings.warn(note, stacklevel=3)
    return rest, held


def note_on_unvalidated(trained: Any, held: Any, classes: list[str] | None) -> str | None:
    """Given the labels of both parts, if they have any."""
    if trained is None or held is None or not len(missing := np.setdiff1d(trained[trained >= 0], held)):
        return None
    names = [classes[label] if label < len(classes or ()) and classes else f"class {label}" for label in missing]
    return f"{spell_some(names)} cannot be validated, as none of {'their' if names[1:] else 'its'} images is held out"


def balanced_loss(net: CNN, batches: Batches) -> Loss:
    """The network's, with weights by which each class of that data counts alike."""
    loss, scores = net._options.loss, net._scores.shape
    if not can_balance(loss):
        raise ValueError(f"balance gives the loss weights for its classes, but {loss!r} takes none or has its own")
    if not batches.arrays:
        batches._item(0)  # which refuses targets of another shape
    kinds = (term.loss for term in loss._terms if {"class_weights", "pos_weight"} & vars(term.loss).keys())
    count = next(kinds)._count_classes
    counts = np.asarray(sum(count(each, scores.channels) for each in batches.all_targets(net._options.batch)))
    return loss._changed(lambda each: each._balanced(counts))


def can_balance(loss: Loss) -> bool:
    first = loss._terms[0].output
    settings = [vars(term.loss) for term in loss._terms if term.output == first]
    weights = [each[name] for each in settings for name in ("class_weights", "pos_weight") if name in each]
    return bool(weights) and all(each is None for each in weights)
