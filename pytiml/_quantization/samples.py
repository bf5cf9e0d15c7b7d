"""The samples that a network is calibrated on and judged by, in whichever form they are given."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.errors import about
from pytiml._base.shape import Array
from pytiml._data import scale
from pytiml._data.dataset import Arrays, Dataset, Pictures
from pytiml._data.signals.dataset import Recordings
from pytiml._model.limits import Shapes
from pytiml._runtime.bundle import arrays_of

LEAST_SAMPLES, MOST_SAMPLES = 32, 512
MOST_FLOPS = 5e11  # of one pass over the samples, unless that leaves too few
MOST_INPUT_VALUES = 1 << 25  # likewise
BATCH_VALUES = 1 << 22  # in all maps of a batch
MOST_BATCH = 64
CHECKED_AT_ONCE = 1 << 22
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Batch(NamedTuple):
    """An array for each input."""

    maps: dict[str, Array]

    @property
    def images(self) -> int:
        return len(next(iter(self.maps.values())))

    @property
    def shapes(self) -> Shapes:
        return {name: array.shape[1:] for name, array in self.maps.items()}

    @property
    def size(self) -> tuple[tuple[int, ...], ...]:
        return tuple(self.shapes.values())


def spread(count: int, most: int) -> Array:
    """Indices in such an order that any first few are evenly spread, and yet in step with no period of the data."""
    return np.argsort(np.arange(count) * (math.sqrt(5) - 1) / 2 % 1, kind="stable")[:most]


class Samples:
    """Arrays are checked whole, here, and the items of a data set as they are fetched.

    `labelled` is the data in a form that `evaluate` takes, if it has labels. Calibrating never looks at them.
    """

    def __init__(self, given: Any, net: CNN) -> None:
        self._net, self._names = net, list(net._graph.inputs)
        self._arrays: dict[str, Array] | None = None
        self._items: Any = None
        self.labelled: Any = None
        with about("samples"):
            self._take(given)
        if not len(self):
            raise ValueError("samples is empty: give some inputs like those that the network will get")
        if self._arrays:
            _require_finite(self._arrays, 0)
        shapes = net._graph.shapes.values()
        self.batch_size = min(max(BATCH_VALUES // sum(shape.size for shape in shapes), 1), MOST_BATCH)

    def _take(self, given: Any) -> None:
        given = self._unbatched(given)
        if isinstance(given, Dataset):
            self.labelled, self._items = given, _framed(given, self._net)
            if isinstance(self._items, Arrays):
                self._arrays = self._checked(self._items.x)
        elif isinstance(given, tuple | list) and not given:
            self._items = given
        elif isinstance(given, tuple | list) and self._is_item(given[0]) and self._is_item(given[-1]):
            self.labelled = self._items = given
        elif isinstance(given, tuple | list) and len(given) == 2 and self._is_batch(given[0]):
            self.labelled, self._arrays = given, self._checked(given[0])
        elif self._is_data_set(given):
            self._items = given
            self.labelled = given if len(given) and self._is_item(given[0]) else None
        else:
            self._arrays = self._checked(given)

    def _unbatched(self, given: Any) -> Any:
        """Batches, with or without labels, as a list of samples. Anything else stays as it is."""
        if isinstance(given, Iterable) and not hasattr(given, "__getitem__"):  # such as a generator or a DataLoader
            given = list(islice(given, MOST_SAMPLES))
        if not (isinstance(given, list) and given and len(self._names) == 1):
            return given
        rank = self._net._graph.input.axes + 2
        if all(isinstance(each, tuple | list) and len(each) == 2 and self._rank(each[0]) == rank for each in given):
            return [item for x, y in given for item in zip(np.asarray(x), np.asarray(y), strict=True)]
        if all(self._rank(each) == rank and not self._is_item(each) for each in given):
            return [x for batch in given for x in np.asarray(batch)]
        return given

    def _is_item(self, value: Any) -> bool:
        """Whether it is one sample with its label."""
        if not isinstance(value, tuple | list) or len(value) != 2:
            return False
        if len(self._names) > 1:
            return isinstance(value[0], tuple | list | Mapping)
        return isinstance(value, tuple) and self._rank(value[0]) == self._net._graph.input.axes + 1

    def _is_batch(self, value: Any) -> bool:
        """Whether it has all inputs of several samples, as the first of a pair (x, y)."""
        if len(self._names) > 1:
            return isinstance(value, tuple | Mapping) or (isinstance(value, list) and len(value) == len(self._names))
        return self._rank(value) >= self._net._graph.input.axes + 2 or isinstance(value, Mapping)

    def _is_data_set(self, value: Any) -> bool:
        if isinstance(value, list) and len(self._names) == 1:  # its images may differ in size
            return all(self._rank(each) == self._net._graph.input.axes + 1 for each in value)
        is_plain = isinstance(value, tuple | list | Mapping | str | bytes) or hasattr(value, "__array__")
        return not is_plain and hasattr(value, "__len__") and hasattr(value, "__getitem__")

    @staticmethod
    def _rank(value: Any) -> int:
        if isinstance(value, tuple | list):
            return 1 + (Samples._rank(value[0]) if value else 0)
        return np.ndim(value)

    def _checked(self, x: Any) -> dict[str, Array]:
        return dict(zip(self._names, arrays_of(self._net._images(x)), strict=True))

    def __len__(self) -> int:
        return len(self._arrays[self._names[0]] if self._arrays else self._items)

    def _sample(self, index: int) -> Batch:
        if self._arrays:
            return Batch({name: array[index : index + 1] for name, array in self._arrays.items()})
        x = self._items._image(index) if isinstance(self._items, Pictures) else self._items[index]
        x = x[0] if self._is_item(x) else x
        with about(f"samples[{index}]"):
            if isinstance(x, Mapping):
                maps = self._checked({name: np.asarray(each)[None] for name, each in x.items()})
            elif len(self._names) > 1 and isinstance(x, tuple | list):
                maps = self._checked([np.asarray(each)[None] for each in x])
            else:
                maps = self._checked(np.asarray(x)[None])
        _require_finite(maps, index)
        return Batch(maps)

    def batches(self, most: int) -> Iterator[Batch]:
        """So many samples from all over the data. Only samples of one size share a batch."""
        waiting: list[Batch] = []
        for sample in map(self._sample, spread(len(self), most).tolist()):
            if waiting and (len(waiting) == self.batch_size or sample.size != waiting[0].size):
                yield _joined(waiting)
                waiting = []
            waiting.append(sample)
        yield _joined(waiting)

    def calibration(self) -> list[Batch]:
        """As many as take a few seconds to predict."""
        graph = self._net._graph
        flops = sum(node.flops for node in graph.nodes.values()) or 1
        affordable = min(MOST_FLOPS / flops, MOST_INPUT_VALUES / sum(shape.size for shape in graph.inputs.values()))
        return list(self.batches(min(max(int(affordable), LEAST_SAMPLES), MOST_SAMPLES)))

    def warn_of_scale(self, batches: list[Batch]) -> None:
        net, note = self._net, None
        if isinstance(self._items, Pictures):
            note = scale.other_depth(self._items._deep_sample(), net.preprocess.bits if net.preprocess else None)
        if source := next((each for each in net._graph.nodes[next(iter(net))].sources), None):
            note = note or scale.far_off((image for batch in batches for image in batch.maps[source]), net.layers[0])
        if not any(np.ptp(array.astype(np.float32)) for batch in batches for array in batch.maps.values()):
            note = "all their values are equal, so they say nothing of how large real inputs make the maps"
        if note:
            warnings.warn(f"samples: {note}", stacklevel=3)


def windows_of(data: Recordings, net: CNN) -> Array:
    return data._windows_for(net).x


def _framed(data: Dataset, net: CNN) -> Dataset:
    """Its images as the network takes them, also if its labels are not the network's."""
    if isinstance(data, Recordings):
        return Arrays(windows := windows_of(data, net), np.zeros(len(windows), np.uint8))
    if isinstance(data, Arrays):
        unlabelled = Arrays(data.x, np.zeros(len(data), np.uint8))
        shape = net._graph.input.public
        if data.x.shape[1:] == shape and not unlabelled._needs_framing(net.preprocess, shape):
            return unlabelled
        try:
            return unlabelled._fitted_to(net)
        except ValueError:
            if not unlabelled._needs_framing(net.preprocess, shape):
                raise
            data = Pictures(unlabelled.x, unlabelled.y)
    if not isinstance(data, Pictures):
        return data.prepared_for(net)
    framed = copy(data)
    framed._framing = net._framing()
    return framed


def _joined(samples: list[Batch]) -> Batch:
    return Batch({name: np.concatenate([each.maps[name] for each in samples]) for name in samples[0].maps})


def _require_finite(maps: Mapping[str, Array], first_index: int) -> None:
    for name, array in maps.items():
        rows = max(CHECKED_AT_ONCE // math.prod(array.shape[1:]), 1)
        for first in range(0, len(array) if array.dtype.kind == "f" else 0, rows):
            part = array[first : first + rows]
            largest = np.abs(part).reshape(len(part), -1).max(1).astype(np.float64)
            if (bad := np.flatnonzero(~(largest <= FLOAT32_MAX))).size:
                what = "a NaN" if np.isnan(largest[bad[0]]) else "a value that is infinite in float32"
                where = f" in {name!r}" if len(maps) > 1 else ""
                raise ValueError(f"samples[{first_index + first + bad[0]}] has {what}{where}")
