"""A batch for a network with several inputs."""

from collections.abc import Iterable
from typing import final

from pytiml._base.shape import Array


@final
class Bundle:
    """An array for each input, all of one length. It is counted and cut by images, as a single array is."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        self.arrays = tuple(arrays)

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, rows: slice | Array) -> "Bundle":
        return Bundle(array[rows] for array in self.arrays)

    def copy(self) -> "Bundle":
        return Bundle(array.copy() for array in self.arrays)


Images = Array | Bundle


def arrays_of(images: Images) -> tuple[Array, ...]:
    return images.arrays if isinstance(images, Bundle) else (images,)


def bundled(arrays: list[Array]) -> Images:
    return arrays[0] if len(arrays) == 1 else Bundle(arrays)
