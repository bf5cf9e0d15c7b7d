"""The forms that labels come in: names, whole numbers of any type, and one-hot rows."""

from collections.abc import Iterable
from copy import copy

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._model.losses import CrossEntropy
from pytiml._model.preprocess import Preprocess

from .dataset import Arrays, Dataset


def in_order(names: Iterable[str]) -> list[str]:
    """That of the alphabet, unless all are numbers: then "10" is class 10, and not class 2."""
    distinct = set(names)
    numbered = all(name.isdecimal() for name in distinct)
    return sorted(distinct, key=lambda name: (numbered and int(name), name))


def class_numbers(y: Array) -> Array | None:
    """One for each image, if the targets can be read as those."""
    if y.dtype.kind not in "biuf" or y.ndim > 2:
        return None
    if _has_rows(y):
        is_one_hot = ((y == 0) | (y == 1)).all() and (np.count_nonzero(y, axis=1) == 1).all()
        return y.argmax(axis=1) if is_one_hot else None
    if y.dtype.kind in "iu":
        return y.ravel()
    with np.errstate(invalid="ignore"):  # what does not fit compares unequal
        numbers = y.astype(np.int64)
    return numbers.ravel() if (numbers == y).all() else None


def _has_rows(y: Array) -> bool:
    return y.ndim == 2 and y.shape[1] != 1


class StoredArrays(Arrays):
    """Targets as a file stores them. Only a network's loss tells whether [0, 1] is class 1 or two values to learn."""

    def prepared_for(self, net: CNN) -> Dataset:
        meant, scores = copy(self), net._scores.shape
        if not isinstance(net._options.loss, CrossEntropy):
            if self._y.ndim == 1 and scores.public == (1,):
                meant._y = self._y[:, None]
        elif scores.pixels == 1 and (numbers := class_numbers(self._y)) is not None:
            meant._y = numbers
        elif scores.pixels == 1 and _has_rows(self._y):
            raise ValueError(
                "its rows of labels are not all one-hot, but CrossEntropy takes one class for each image; "
                "for several, use BinaryCrossEntropy"
            )
        return Arrays.prepared_for(meant, net)

    def _label_values(self, preprocess: Preprocess | None) -> set[float]:
        if _has_rows(self._y) and class_numbers(self._y) is not None:
            return set(range(self._y.shape[1]))
        return super()._label_values(preprocess)
