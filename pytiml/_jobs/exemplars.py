"""What a classifier's head saw of a few pictures of each class. With those, a class can be added without the rest.

A model holds them as a table: the `values` as float16 in Base64, their `labels`, and a `checksum` of the head's
weights, by which they are known to be out of date once the model has trained further.
"""

import base64
import zlib
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.errors import BudgetError, FormatError
from pytiml._base.records import replace
from pytiml._base.shape import Array
from pytiml._data.dataset import Dataset, Pictures
from pytiml._layers.base import Node
from pytiml._model.losses import MSE
from pytiml._model.options import FOR_INFERENCE
from pytiml._model.provenance import Provenance

from . import heads

MOST, FEWEST = 20, 3  # of each class
LEAST_ROOM, PART_OF_MODEL = 1 << 16, 100  # they may take those bytes, or one for so many of the parameters'
HALF = np.dtype("<f2")


def features(net: CNN, head: Node, data: Dataset) -> Array:
    """The head's input for each image, as a row. Beside a network with a budget, it takes as little as can be."""
    options: dict[str, Any] = FOR_INFERENCE | {"outputs": head.sources[0], "classes": None, "loss": MSE(), "seed": 0}
    options |= {"max_batch": 1, "input_grad": False, "memory_budget": net._options.memory_budget and 1}
    try:
        front = net.copy(share_params=True, **options)
    except BudgetError as refusal:
        options["memory_budget"] = refusal.needed_bytes
        front = net.copy(share_params=True, **options)
    rows: Array = front.predict(data).reshape(len(data), -1)
    return rows


def remember(net: CNN, data: Dataset, rows: Array | None) -> None:
    """`data` has the network's class numbers. `rows` are its `features`, if those are known already."""
    head = heads.of_linear_classifier(net)
    if head and isinstance(data, Pictures) and data._has_labels and len(chosen := choose(net, head, data._y)):
        keep(net, head, features(net, head, data._subset(chosen)) if rows is None else rows[chosen], data._y[chosen])


def choose(net: CNN, head: Node, labels: Array) -> Array:
    """Indices that are spread over each class. There are none if too few would fit."""
    room = max(LEAST_ROOM, sum(param.size for param in net._graph.params.values()) * 4 // PART_OF_MODEL)
    count = min(MOST, room // (head.shape.size * head.x.size * HALF.itemsize))
    by_class = (np.flatnonzero(labels == label) for label in range(head.shape.size if count >= FEWEST else 0))
    spread = [each[np.linspace(0, len(each) - 1, min(count, len(each))).astype(int)] for each in by_class]
    return np.concatenate([np.zeros(0, int), *spread])


def keep(net: CNN, head: Node, rows: Array, labels: Array) -> None:
    if len(rows) and np.abs(rows).max() <= np.finfo(HALF).max:
        values = base64.b64encode(rows.astype(HALF).tobytes()).decode()
        table = {"values": values, "labels": labels.tolist(), "checksum": _checksum(net, head)}
        net._remember(provenance=replace(net._options.provenance or Provenance(), exemplars=table))


def recall(net: CNN, head: Node) -> tuple[Array, Array]:
    """The rows and their labels, as far as the model has any that still hold."""
    table: Any = net._options.provenance and net._options.provenance.exemplars
    if not table or table.get("checksum") != _checksum(net, head):
        return np.zeros((0, head.x.size)), np.zeros(0, int)
    try:
        labels = np.arange(head.shape.size)[np.array(table["labels"], int).ravel()]
        return np.frombuffer(base64.b64decode(table["values"]), HALF).reshape(len(labels), head.x.size), labels
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise FormatError(f"the model's record of its classes is damaged: {error}") from None


def _checksum(net: CNN, head: Node) -> int:
    return zlib.crc32(net[head.name].params["weight"].astype("<f4").tobytes())
