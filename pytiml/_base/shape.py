"""The shape of one image's feature map, and sizes along its axes."""

from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Sizes = int | tuple[int, ...]

ALIGNMENT = 64  # bytes: a cache line, and the widest vector


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


class Shape(NamedTuple):
    """Inside, every map has rows and columns. `axes` says how many of them users see: 2, 1 or 0."""

    channels: int
    rows: int = 1
    cols: int = 1
    axes: int = 0

    @classmethod
    def of(cls, public: tuple[int, ...]) -> "Shape":
        channels, *extents = public
        rows, cols = (1, 1, *extents)[-2:]
        return cls(channels, rows, cols, len(extents))

    @property
    def extents(self) -> tuple[int, ...]:
        return self.visible(self.rows, self.cols)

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
