"""Batches from a pair of arrays or from a data set."""

import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from pytiml._api import arrays
from pytiml._api.network import CNN
from pytiml._base.errors import about
from pytiml._base.shape import Array
from pytiml._data import scale
from pytiml._data.dataset import Arrays, Dataset, Pictures
from pytiml._data.labels import class_numbers, held_out
from pytiml._model.losses import ClassLoss
from pytiml._runtime.bundle import Bundle, Images, arrays_of, bundled

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Batch = tuple[Images, Images]
Decoded = tuple[Array | None, Array]  # a picture of more than 8 bits, and the target


class Stream(Protocol):
    """All that a pass over the data needs of its batches."""

    def __len__(self) -> int: ...

    def stream(self, selections: Iterable[Array], by_size: bool = False) -> Generator[Batch, None, None]: ...

    def blamed(self, indices: Array) -> AbstractContextManager[None]: ...


class Batches:
    """Arrays are checked whole, here. A data set's shapes are checked as they are fetched, and its labels in use."""

    def __init__(self, name: str, data: Any, net: CNN) -> None:
        self.name, self.net = name, net
        self.arrays: Batch | None = None
        self.rows: Array | None = None  # those of the data that it has, unless that is all
        if isinstance(data, np.ndarray | str | bytes) or not (
            hasattr(data, "__len__") and hasattr(data, "__getitem__")
        ):
            raise TypeError(
                f"{name} must be a pair of arrays (x, y), or a data set of such pairs; got {type(data).__name__}"
            )
        if isinstance(data, Mapping) and 0 not in data:
            raise TypeError(f"{name} must be a pair of arrays (x, y), not a dict of {', '.join(map(repr, data))}")
        with about(name):
            self.items = data = data.prepared_for(net) if isinstance(data, Dataset) else data
            if isinstance(data, Arrays):
                self.arrays = self._checked(data.x, data.y)
            elif isinstance(data, tuple | list) and len(data) == 2 and not self._are_items(*data):
                self.arrays = self._checked(*data)
        if not len(self):
            raise ValueError(f"{name} is empty")
        if note := self._note_on_scale():
            warnings.warn(f"{name}: {note}", stacklevel=3)

    def _are_items(self, first: object, second: object) -> bool:
        """Tells a data set of two pairs from a pair (x, y), whose x is a tuple if the network has several inputs."""
        if len(self.net._graph.inputs) == 1:
            return isinstance(first, tuple) and len(first) != 1
        return isinstance(second, tuple) and len(second) == 2 and isinstance(second[0], tuple | list | Mapping)

    def _note_on_scale(self) -> str | None:
        """A data set of the caller's own is not looked into, since fetching an item may have effects."""
        if self.arrays and not isinstance(images := self.arrays[0], Bundle):
            return scale.far_off((images[index] for index in scale.sample(len(self))), self.net.layers[0])
        return self.items._note_on_scale(self.net) if isinstance(self.items, Pictures) else None

    def __len__(self) -> int:
        return len(self.rows if self.rows is not None else self.arrays[0] if self.arrays else self.items)

    def _in_data(self, indices: Array) -> Array:
        return indices if self.rows is None else self.rows[indices]

    def part(self, indices: Array) -> Self:
        part = copy(self)
        part.rows = self._in_data(indices)
        return part

    def split(self, share: float, seed: int) -> tuple[Self, Self]:
        """As a data set's. One of the caller's own is not looked into, so its classes are not held out evenly."""
        groups = data._groups if (data := self.dataset) else None
        rest, held = held_out(len(self), self.labels, share, seed, groups)
        return self.part(rest), self.part(held)

    @property
    def labels(self) -> Array | None:
        """A class number for each image, if the targets are those and are at hand."""
        y = self._targets_at_hand()
        is_by_class = isinstance(self.net._options.loss._lead, ClassLoss)
        return class_numbers(y) if is_by_class and y is not None else None

    def _targets_at_hand(self) -> Array | None:
        """Those of the first output."""
        if self.arrays:
            y = arrays_of(self.arrays[1])[0]
        elif isinstance(self.items, Pictures) and self.items._has_labels:
            y = self.items._y
        else:
            return None
        return y if self.rows is None else y[self.rows]

    def all_targets(self, most: int) -> Iterator[Array]:
        """Those of the first output, in batches."""
        if (y := self._targets_at_hand()) is not None:
            return (y[first : first + most] for first in range(0, len(y), most))
        return (arrays_of(y)[0] for _, y in self.stream(in_order(len(self), most), by_size=True))

    @property
    def paths(self) -> list[Path] | None:
        return data.paths if (data := self.dataset) else None

    @property
    def dataset(self) -> Dataset | None:
        """Its own rows of one of pytiml's data sets, prepared for the network."""
        if not isinstance(self.items, Arrays | Pictures):
            return None
        return self.items if self.rows is None else self.items._subset(self.rows)

    def stream(self, selections: Iterable[Array], by_size: bool = False) -> Generator[Batch, None, None]:
        """A batch for each array of indices, in the data's own dtype. The caller may change its arrays.

        With `by_size`, a batch is cut wherever the size of its items changes.
        """
        selections = map(self._in_data, selections)
        if self.arrays:
            yield from ((self.arrays[0][indices], self.arrays[1][indices]) for indices in selections)
        elif isinstance(self.items, Pictures):
            yield from self._decode_ahead(selections)
        else:  # the caller's own data set may not be safe on other threads
            yield from (batch for indices in selections for batch in self._fetched(indices.tolist(), by_size))

    def _fetched(self, indices: list[int], by_size: bool) -> list[Batch]:
        runs = [list(run) for _, run in groupby(map(self._item, indices), _size_of)] or [[]]
        if len(runs) > 1 and not by_size:
            first, other = (f"{self.name}[{indices[row]}]" for row in (0, len(runs[0])))
            raise ValueError(
                f"{first} has the shape {_size_of(runs[0][0])} and {other} has {_size_of(runs[1][0])}, but the images "
                "of a batch must have one size: use batch_size=1, or sort them into whole batches and use shuffle=False"
            )
        return list(map(self._join, runs))

    @contextmanager
    def blamed(self, indices: Array) -> Iterator[None]:
        """If a pass refuses a label of this batch, names the item that it came from."""
        try:
            yield
        except ValueError:
            for index in () if self.arrays else self._in_data(indices).tolist():
                self._item(index, check_labels=True)
            raise

    def _decode_ahead(self, selections: Iterable[Array]) -> Generator[Batch, None, None]:
        """Decodes one batch, and no more, while the one before it is in use."""
        from concurrent.futures import ThreadPoolExecutor  # here, as it brings `logging` with it

        workers = ThreadPoolExecutor(self.net.plan.threads, "pytiml-decode")
        try:
            started = (self._start_decoding(workers, indices) for indices in selections)
            current = next(started, None)
            while current is not None:
                images, decoded = current
                rows = [each.result() for each in decoded]
                current = next(started, None)
                if deep := {row: image for row, (image, _) in enumerate(rows) if image is not None}:
                    images = images.astype(np.float32)
                    images[list(deep)] = np.concatenate(list(deep.values()))
                yield (images, np.concatenate([target for _, target in rows])) if rows else self._join([])
        finally:
            workers.shutdown(cancel_futures=True)

    def _start_decoding(self, workers: "Executor", indices: Array) -> tuple[Array, list["Future[Decoded]"]]:
        """Each picture of bytes goes straight to its row, so that a batch is never held twice."""
        images = np.empty((len(indices), *self.net._graph.input.public), np.uint8)

        def decode(row: int, index: int) -> Decoded:
            image, target = self._item(index)
            assert isinstance(image, np.ndarray) and isinstance(target, np.ndarray)
            if image.dtype != np.uint8:
                return image, target
            images[row : row + 1] = image
            return None, target

        try:
            return images, [workers.submit(decode, *each) for each in enumerate(indices.tolist())]
        except RuntimeError as error:
            raise MemoryError(f"no room for the threads that decode pictures ({error}); use fewer threads") from None

    def _join(self, items: list[Batch]) -> Batch:
        x, y = zip(*(items or [self._item(0)]), strict=True)  # a rank's share may be empty, but needs its shapes
        images, targets = (
            bundled([np.concatenate(each) for each in zip(*map(arrays_of, part), strict=True)]) for part in (x, y)
        )
        return images[: len(items)], targets[: len(items)]

    def _item(self, index: int, check_labels: bool = False) -> Batch:
        item = self.items[index]
        with about((isinstance(self.items, Pictures) and self.items._name(index)) or f"{self.name}[{index}]"):
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise TypeError(f"expected a pair (x, y), got {type(item).__name__}")
            x = _as_batch(item[0], len(self.net._graph.inputs) > 1)
            return self._checked(x, _as_batch(item[1], self._has_several_targets), check_labels)

    @property
    def _has_several_targets(self) -> bool:
        options = self.net._options
        outputs = {term.output for term in options.loss._terms}
        return len(self.net._output_shapes if options.loss._is_custom else outputs) > 1

    def _checked(self, x: Any, y: Any, check_labels: bool = True) -> Batch:
        net = self.net
        images = net._images(x)
        layout = net._layout_for(images)
        targets = arrays.targets_of(y, len(images), layout)
        if check_labels:
            net._trainer.check_targets(targets, layout)
        return images, targets


def in_order(count: int, most: int) -> Iterator[Array]:
    return (np.arange(first, min(first + most, count)) for first in range(0, count, most))


def _as_batch(part: Any, is_several: bool) -> Any:
    """One item's inputs or targets, as a batch of one."""
    if isinstance(part, Mapping):
        return {name: np.asarray(each)[None] for name, each in part.items()}
    if isinstance(part, tuple | list) and is_several:
        return tuple(np.asarray(each)[None] for each in part)
    return np.asarray(part)[None]


def _size_of(item: Batch) -> object:
    shapes = tuple(array.shape[1:] for array in arrays_of(item[0]))
    return shapes[0] if len(shapes) == 1 else shapes
