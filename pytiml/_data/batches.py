"""Batches from a pair of arrays or from a data set."""

from typing import Any

import numpy as np

from . import _arrays
from ._engine import Engine
from ._errors import about
from ._shape import Array
from .datasets import Arrays


class Batches:
    """Arrays are checked whole, here. A data set's items are checked as they are fetched."""

    def __init__(self, name: str, data: Any, engine: Engine) -> None:
        self.name, self.engine, self.items = name, engine, data
        self.arrays: tuple[Array, Array] | None = None
        if isinstance(data, Arrays):
            data = (data.x, data.y)
        if isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[0], tuple):
            with about(name):
                self.arrays = self.checked(*data)
                engine.check_targets(self.arrays[1])
        elif isinstance(data, np.ndarray | str | bytes) or not (
            hasattr(data, "__len__") and hasattr(data, "__getitem__")
        ):
            raise TypeError(
                f"{name} must be a pair of arrays (x, y), or a data set of such pairs; got {type(data).__name__}"
            )
        if not len(self):
            raise ValueError(f"{name} is empty")

    def __len__(self) -> int:
        return len(self.arrays[0] if self.arrays else self.items)

    def checked(self, x: Any, y: Any) -> tuple[Array, Array]:
        engine = self.engine
        images = _arrays.batch_of("x", x, engine.graph.input.public)
        return images, _arrays.targets_of(y, len(images), engine.options.loss, engine.output_shapes[0])

    def take(self, indices: Array) -> tuple[Array, Array]:
        """The samples at `indices`, in the data's own dtype, as arrays that the caller may change."""
        if self.arrays:
            return self.arrays[0][indices], self.arrays[1][indices]
        pairs = [self._item(index) for index in indices.tolist()]
        if not pairs:
            return np.empty((0, *self.engine.graph.input.public)), np.empty((0, *self._item(0)[1].shape[1:]))
        return np.concatenate([x for x, _ in pairs]), np.concatenate([y for _, y in pairs])

    def _item(self, index: int) -> tuple[Array, Array]:
        item = self.items[index]
        with about(f"{self.name}[{index}]"):
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise TypeError(f"expected a pair (x, y), got {type(item).__name__}")
            x, y = self.checked(*(np.asarray(part)[None] for part in item))
            self.engine.check_targets(y)
        return x, y
