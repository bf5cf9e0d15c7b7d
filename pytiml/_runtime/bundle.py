"""A batch of several arrays: for several inputs, or the targets of several outputs."""

from collections.abc import Callable, Iterable
from typing import final

from pytiml._base.shape import Array


@final
class Bundle:
    """Arrays of one length. It is counted and cut by images, as a single array is.

    With `resume`, it holds what the frozen layers made of the images, and that function runs the rest of a pass.
    """

    def __init__(self, arrays: Iterable[Array], resume: Callable[[Array], None] | None = None) -> None:
        self.arrays, self.resume = tuple(arrays), resume

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, rows: slice | Array) -> "Bundle":
        return Bundle((array[rows] for array in self.arrays), self.resume)

    def copy(self) -> "Bundle":
        return Bundle((array.copy() for array in self.arrays), self.resume)


Images = Array | Bundle


def arrays_of(images: Images) -> tuple[Array, ...]:
    return images.arrays if isinstance(images, Bundle) else (images,)


def bundled(arrays: list[Array]) -> Images:
    return arrays[0] if len(arrays) == 1 else Bundle(arrays)
