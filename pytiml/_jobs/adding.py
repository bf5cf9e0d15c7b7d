"""`add_classes`: new rows for a classifier's head, fitted while all else stays as it is."""

import os
import unicodedata

import numpy as np

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.shape import Array
from pytiml._data.account import spell_some
from pytiml._data.dataset import Dataset
from pytiml._data.sources import read_split
from pytiml._judging.reading import path_in, splits_for
from pytiml._layers.int8.weights import float_weights
from pytiml._training.remembering import with_pictures

from . import exemplars, heads
from .solving import SMOOTHING, calibrated

STEPS, FOLDS = 1500, 5
# A new class's score is raised by a part of what would cost this share of the known classes' images, at most.
MOST_LOST, CAUTION = 0.01, 0.7
DECAY = 1e-3  # of the new weights, in units of their inputs' spread


def add_classes(net: CNN, data: str | os.PathLike[str] | Dataset) -> CNN:
    """Returns a classifier that also knows the classes of `data` that `net` does not, numbered after the others.

    The known classes keep their numbers and their weights. A model from `train` remembers enough of them not to take
    them for the new ones. Any other needs a few pictures of each in `data` as well, and those always help.
    """
    checks.checked("net", net, checks.instance(CNN, "a CNN"))
    if path := path_in(data, None):
        data = read_split(path, splits_for(net, path), "train")
    if not isinstance(data, Dataset):
        raise TypeError(f"data must be a data set, such as datasets.load gives, or its path; got {type(data).__name__}")
    head, known = heads.of_linear_classifier(net), net.classes
    if not (head and known):
        raise ValueError(
            "classes can be added to a model that names its own, and ends in a Linear with a score for each"
        )
    names, labels = _renumbered(known, data)
    old_rows, old_labels = exemplars.recall(net, head)
    if missing := sorted({*range(len(names))} - {*old_labels.tolist(), *labels.tolist()}):
        cause = "the model remembers too little of its classes, and " * (missing[0] < len(known))
        raise ValueError(f"{cause}the data needs a few pictures of {spell_some([names[each] for each in missing])}")
    rows, labels = np.concatenate([old_rows, exemplars.features(net, head, data)]), np.concatenate([old_labels, labels])
    if not np.isfinite(rows).all():
        raise ValueError("the model's maps are not finite on this data")

    params = net[head.name].params
    weight = float_weights(head, params) if "weight_scale" in params else params["weight"]
    old = weight.reshape(len(known), -1), params.get("bias", np.zeros(len(known)))
    new_weight, new_bias = _new_rows(rows.astype(float), labels, *old, len(names) - len(known), "bias" in params)
    wider = heads.resized(head, len(names))
    larger = net.copy(share_params=False, replace={head.name: wider}, classes=names)
    values = {"weight": np.concatenate([weight, new_weight.reshape(-1, *weight.shape[1:])])}
    values |= {"bias": np.concatenate([old[1], new_bias])} if "bias" in params else {}
    larger.set_params({f"{head.name}.{name}": each for name, each in values.items()}, strict=False)
    larger._remember(provenance=with_pictures(net._options.provenance, data.paths or []))
    chosen = exemplars.choose(larger, head := larger._graph.nodes[head.name], labels)
    exemplars.keep(larger, head, rows[chosen], labels[chosen])
    return larger


def _renumbered(known: list[str], data: Dataset) -> tuple[list[str], Array]:
    """All names, and the data's labels among them."""
    if not (data.classes and data._has_labels):
        raise ValueError("the data must name a class for each image, as a folder for each class does")
    numbers = {unicodedata.normalize("NFC", name): number for number, name in enumerate(known)}
    names, own = list(known), []
    for name in data.classes:
        own.append(numbers.setdefault(unicodedata.normalize("NFC", name), len(names)))
        names += [name] * (own[-1] == len(names))
    spellings = {name.casefold().strip(): name for name in known}
    for name in names[len(known) :]:
        if other := spellings.get(name.casefold().strip()):
            raise ValueError(f"the class {name!r} is nearly the model's {other!r}: spell it alike, or name it apart")
    if len(names) == len(known):
        raise ValueError(f"the model knows all of these classes already: {spell_some(data.classes)}")
    if not ((data._y >= 0) & (data._y < len(own))).all():
        raise ValueError(f"the data has labels that are not among its {len(own)} classes")
    return names, np.array(own)[data._y]


def _new_rows(
    rows: Array, labels: Array, weight: Array, bias: Array, count: int, has_bias: bool
) -> tuple[Array, Array]:
    """A fit clings to a few images, and new ones would fall short. Those that are left out in turn tell by how much."""
    new_weight, new_bias = _fitted(rows, labels, weight, bias, count, has_bias)
    counts = np.bincount(labels)
    if not has_bias or counts[len(weight) :].min() < 2:
        return new_weight, new_bias
    folds, scores = np.empty(len(rows), int), np.column_stack([rows @ weight.T + bias, np.empty((len(rows), count))])
    folds[np.argsort(labels, kind="stable")] = np.arange(len(rows)) % FOLDS
    for is_out in (folds == fold for fold in np.unique(folds)):
        own_weight, own_bias = _fitted(rows[~is_out], labels[~is_out], weight, bias, count, has_bias)
        scores[is_out, len(weight) :] = rows[is_out] @ own_weight.T + own_bias
    for number, label in enumerate(range(len(weight), len(counts))):
        leads, is_it = scores[:, label] - np.delete(scores, label, axis=1).max(axis=1), labels == label
        targets = np.column_stack([~is_it, is_it]) * (1 - SMOOTHING) + SMOOTHING / 2
        _, sharpness, biases = calibrated(np.outer(leads, (0, 1)), targets, 1 / counts[labels] / len(counts))
        wanted = (biases[1] - biases[0]) / sharpness if sharpness > 0 else 0
        new_bias[number] += max(min(wanted, -CAUTION * np.quantile(leads[~is_it], 1 - MOST_LOST)), 0)
    return new_weight, new_bias


def _fitted(rows: Array, labels: Array, weight: Array, bias: Array, count: int, has_bias: bool) -> tuple[Array, Array]:
    """The weights and biases of so many more classes, by least balanced cross-entropy with the others fixed.

    That is convex and small, so Nesterov's method solves it, on inputs of equal spread.
    """
    shares = 1 / np.bincount(labels)[labels] / len(np.unique(labels))
    centre = shares @ rows * has_bias
    spread = np.sqrt(shares @ (rows - centre) ** 2)
    spread += spread.mean() or 1  # an input that hardly varies in so few images must not count for much
    inputs = np.column_stack([(rows - centre) / spread, np.full(len(rows), 3.0 * has_bias)])
    old = rows @ weight.T + bias
    rivals = np.logaddexp.reduce(old, axis=1) - old.mean(axis=1)  # the new scores start as the mean of the old
    targets = labels[:, None] == len(weight) + np.arange(count)
    rate = 1 / (np.linalg.norm(inputs * np.sqrt(shares)[:, None], 2) ** 2 / 2 + DECAY)
    found = ahead = np.zeros((inputs.shape[1], count))
    for step in range(STEPS):
        scores = inputs @ ahead
        chances = np.exp(scores - np.logaddexp(rivals, np.logaddexp.reduce(scores, axis=1))[:, None])
        before, found = found, ahead - rate * (inputs.T @ ((chances - targets) * shares[:, None]) + DECAY * ahead)
        ahead = found + step / (step + 3) * (found - before)
    own = found[:-1].T / spread
    return own + weight.mean(axis=0), bias.mean() + inputs[0, -1] * found[-1] - own @ centre
