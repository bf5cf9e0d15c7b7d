"""The shape of one image's feature map, and sizes along its axes."""

import math
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Sizes = int | tuple[int, ...]

ALIGNMENT = 64  # bytes: a cache line, and the widest vector
MAX_AXES = 7  # of a map, behind the batch


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal pieces of at most `most` that cover `total`."""
    return ceil_div(total, ceil_div(total, most))


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


class Shape(NamedTuple):
    """Inside, every map has rows and columns. `axes` says how many axes users see behind the channels.

    With more than two, all but the last are `stacked` into the rows.
    """

    channels: int
    rows: int = 1
    cols: int = 1
    axes: int = 0
    stacked: tuple[int, ...] = ()

    @classmethod
    def of(cls, public: tuple[int, ...]) -> "Shape":
        channels, *extents = public
        if len(extents) > 2:
            return cls(channels, math.prod(extents[:-1]), extents[-1], len(extents), tuple(extents[:-1]))
        rows, cols = (1, 1, *extents)[-2:]
        return cls(channels, rows, cols, len(extents))

    @property
    def extents(self) -> tuple[int, ...]:
        return (*self.stacked, self.cols) if self.stacked else self.visible(self.rows, self.cols)

    @property
    def public(self) -> tuple[int, ...]:
        return (self.channels, *self.extents)

    @property
    def pixels(self) -> int:
        return self.rows * self.cols

    @property
    def size(self) -> int:
        return self.channels * self.pixels

    def __str__(self) -> str:
        return str(self.public)

    def visible(self, rows: int, cols: int) -> tuple[int, ...]:
        return (rows, cols)[2 - self.axes :]

    def channels_first(self, stored: Array) -> Array:
        """A view of channels-last images in the public layout."""
        images = stored.reshape(-1, *self.extents, self.channels)
        return images.transpose(0, -1, *range(1, self.axes + 1))

    def require_axes(self) -> None:
        if not self.axes:
            raise ValueError(f"needs an image or a signal, but its input is flat, with the shape {self}")
        if self.stacked:
            raise ValueError(f"needs an image or a signal, but its input {self} has {self.axes} spatial axes")

    def axis(self, number: int) -> int:
        """The place in `public` of an axis as users count it: the batch is 0, and the last one is -1."""
        rank = self.axes + 2
        if not -rank <= number < rank:
            raise ValueError(f"there is no axis {number} in a batch of the shape {self}, whose last is {rank - 1}")
        if number % rank == 0:
            raise ValueError(f"axis {number} is the batch, and a layer works on each image alone")
        return number % rank - 1

    def distinct_axes(self, numbers: Sizes) -> tuple[int, ...]:
        places = tuple(map(self.axis, numbers if isinstance(numbers, tuple) else (numbers,)))
        if len(set(places)) < len(places):
            raise ValueError(f"{numbers} names an axis of the input {self} twice")
        return places

    def resized(self, sizes: dict[int, int]) -> "Shape":
        """With other sizes at some places of `public`."""
        return Shape.of(tuple(sizes.get(place, size) for place, size in enumerate(self.public)))

    def per_axis(self, name: str, value: Any, unused: Any = 1) -> tuple[Any, Any]:
        """An argument as (rows, cols). A signal's row axis gets `unused`."""
        self.require_axes()
        values = value if isinstance(value, tuple) else (value,) * self.axes
        if len(values) != self.axes:
            raise ValueError(f"{name} is {value}, but the input {self} takes a number or {self.axes} of them")
        return (unused, *values)[-2:]

    def margins(self, padding: Sizes) -> tuple[tuple[int, int], tuple[int, int]]:
        """Padding as ((top, bottom), (left, right))."""
        if isinstance(padding, tuple) and len(padding) == 2 * self.axes:
            top, left = self.per_axis("padding", padding[: self.axes], 0)
            bottom, right = self.per_axis("padding", padding[self.axes :], 0)
        else:
            top, left = bottom, right = self.per_axis("padding", padding, 0)
        return (top, bottom), (left, right)
