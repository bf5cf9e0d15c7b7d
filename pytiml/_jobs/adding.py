"""`add_classes`: new rows for a classifier's head, fitted while all else stays as it is."""

import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.shape import Array
from pytiml._data import scale
from pytiml._data.account import spell_some
from pytiml._data.dataset import Dataset
from pytiml._layers.base import Node
from pytiml._layers.int8.weights import float_weights
from pytiml._layers.linear import Linear
from pytiml._model.provenance import Provenance, digests_in
from pytiml._training.remembering import digest

from . import exemplars

STEPS = 3000
DECAY = 1e-3  # of the new weights, in units of their inputs' spread


def add_classes(net: CNN, data: Dataset) -> CNN:
    """A classifier that also knows the classes of `data` that `net` does not. They are numbered after the others.

    The known classes keep their numbers and their weights. A model from `train` remembers enough of them not to take
    them for the new ones. Any other needs a few pictures of each in `data` as well, and those always help.
    """
    checks.checked("net", net, checks.instance(CNN, "a CNN"))
    if not isinstance(data, Dataset):
        raise TypeError(f"data must be a data set, such as datasets.load(folder) gives; got {type(data).__name__}")
    head, known = exemplars.head_of(net), net.classes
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
    new_weight, new_bias = _fitted(rows.astype(float), labels, *old, len(names) - len(known), "bias" in params)
    larger = net.copy(share_params=False, replace={head.name: _widened(head, len(names))}, classes=names)
    values = {"weight": np.concatenate([weight, new_weight.reshape(-1, *weight.shape[1:])])}
    values |= {"bias": np.concatenate([old[1], new_bias])} if "bias" in params else {}
    larger.set_params({f"{head.name}.{name}": each for name, each in values.items()}, strict=False)
    larger._remember(provenance=_with_data(net, data))
    chosen = exemplars.choose(larger, head := larger._graph.nodes[head.name], labels)
    exemplars.keep(larger, head, rows[chosen], labels[chosen])
    return larger


def _with_data(net: CNN, data: Dataset) -> Provenance:
    """None of the pictures is unseen any more."""
    before, digests = net._options.provenance or Provenance(), list(map(digest, data.paths or ()))
    held_out = digests_in(before.held_out).difference(digests)
    trained_on = digests_in(before.trained_on).union(digests[each] for each in scale.sample(len(digests)))
    return Provenance("".join(sorted(held_out)), "".join(sorted(trained_on)), before.history)


def _renumbered(known: list[str], data: Dataset) -> tuple[list[str], Array]:
    """All names, and the data's labels among them."""
    if not (data.classes and data._has_labels):
        raise ValueError("the data must name a class for each image, as a folder for each class does")
    numbers = {unicodedata.normalize("NFC", name): number for number, name in enumerate(known)}
    names, own = list(known), []
    for name in data.classes:
        own.append(numbers.setdefault(unicodedata.normalize("NFC", name), len(names)))
        names += [name] * (own[-1] == len(names))
    if len(names) == len(known):
        raise ValueError(f"the model knows all of these classes already: {spell_some(data.classes)}")
    if not ((data._y >= 0) & (data._y < len(own))).all():
        raise ValueError(f"the data has labels that are not among its {len(own)} classes")
    return names, np.array(own)[data._y]


def _widened(head: Node, classes: int) -> Any:
    size: dict[str, Any] = {"features" if isinstance(head.layer, Linear) else "channels": classes}
    return replace(head.layer, int8=None, **size)


def _fitted(rows: Array, labels: Array, weight: Array, bias: Array, count: int, has_bias: bool) -> tuple[Array, Array]:
    """The weights and biases of so many more classes, by least balanced cross-entropy with the others fixed.

    That is convex and small, so Nesterov's method solves it, on inputs of equal spread.
    """
    shares = 1 / np.bincount(labels)[labels] / (len(weight) + count)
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
