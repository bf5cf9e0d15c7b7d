"""The data sets that `datasets.load` gives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.checks import real_array
from pytiml._base.errors import FormatError, unknown
from pytiml._base.shape import Array, Shape
from pytiml._files import pictures
from pytiml._model.losses import CrossEntropy

# The words that the names of files, folders and arrays use for each split.
SPLITS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "t10k", "testing"),
}


class Dataset(ABC):
    """Pairs of an image, as (C, H, W), and its label or mask. `classes` names the labels, if the data does."""

    __module__ = "pytiml.datasets"

    def __init__(self, x: Array, y: Array, classes: Sequence[str] | None = None) -> None:
        """`x` holds images or their paths, and `y` labels, masks or the paths of masks."""
        if len(x) != len(y):
            raise ValueError(f"there are {len(x):,} images but {len(y):,} labels")
        self._x, self._y, self.classes = x, y, list(classes) if classes else None

    def __len__(self) -> int:
        return len(self._x)

    @abstractmethod
    def __getitem__(self, index: int) -> tuple[Array, Any]: ...

    def __repr__(self) -> str:
        return f"<{len(self):,} images" + (f" of {len(self.classes)} classes>" if self.classes else ">")

    @abstractmethod
    def prepared_for(self, net: CNN) -> "Dataset":
        """The same data with the network's size, channels and class numbers. `fit` and `evaluate` call this."""

    def split(self, share: float, seed: int = 0) -> tuple[Self, Self]:
        """Holds out that share of each class at random, but never all. Returns the rest, and what was held out."""
        checks.checked("share", share, checks.number("between 0 and 1", lambda share: 0 < share < 1))
        order = np.random.default_rng(checks.checked("seed", seed, checks.seed)).permutation(len(self))
        if self._has_labels:
            order = order[np.argsort(self._y[order], kind="stable")]
        held = np.diff(np.floor(np.arange(len(self) + 1) * share + 0.5)) > 0  # evenly along the sorted classes
        if self._has_labels:
            _, firsts, counts = np.unique(self._y[order], return_index=True, return_counts=True)
            held[firsts[np.add.reduceat(held, firsts) == counts]] = False  # a class must keep one to learn from
        if held.all() or not held.any():
            raise ValueError(f"a share of {share} of {len(self):,} images leaves one part empty")
        return self._subset(np.sort(order[~held])), self._subset(np.sort(order[held]))

    @property
    def _has_labels(self) -> bool:
        return self._y.ndim == 1 and self._y.dtype.kind in "iu"

    def _numbering(self, net: CNN) -> Array | None:
        """The network's number for each of the data's classes, if the targets are those and the two differ."""
        ours, theirs = self.classes, net.classes
        if not (ours and theirs and isinstance(loss := net._options.loss, CrossEntropy)) or ours == theirs:
            return None
        numbers = np.arange(len(ours))
        for number, name in enumerate(ours):
            if number == loss.ignore_index and name not in theirs:
                continue
            if name not in theirs:
                raise ValueError(f"the model has no such class: {unknown('class', name, theirs)}")
            if theirs.count(name) > 1:
                raise ValueError(f"the model has several classes named {name!r}, so labels cannot be matched by name")
            numbers[number] = theirs.index(name)
        return numbers

    def _label_values(self) -> set[float]:
        """Empty unless the targets are class numbers."""
        values = set(np.unique(self._y).tolist())
        return values if all(value % 1 == 0 for value in values) else set()

    def _subset(self, indices: Array) -> Self:
        part = copy(self)
        part._x, part._y = self._x[indices], self._y[indices]
        return part


class Arrays(Dataset):
    """A data set in memory: the images `x` and the labels `y`."""

    __module__ = "pytiml.datasets"

    def __init__(self, x: ArrayLike, y: ArrayLike, classes: Sequence[str] | None = None) -> None:
        names = checks.checked("classes", classes, checks.optional(checks.several(checks.text)))
        super().__init__(np.atleast_1d(real_array("x", x)), np.atleast_1d(real_array("y", y)), names)

    @property
    def x(self) -> Array:
        return self._x

    @property
    def y(self) -> Array:
        return self._y

    def __getitem__(self, index: Any) -> tuple[Array, Any]:
        return self._x[index], self._y[index]

    def prepared_for(self, net: CNN) -> Dataset:
        shape = self._x.shape[1:]
        if [size for size in shape if size > 1] == [size for size in net.input_shape if size > 1]:
            numbering, x = self._numbering(net), self._x.reshape(len(self), *net.input_shape)
            return Arrays(x, _renumbered(self._y, numbering), self.classes if numbering is None else net.classes)
        if net.preprocess and len(shape) == 3 and self._has_labels:
            return Pictures(self._x, self._y, self.classes).prepared_for(net)
        raise ValueError(f"its images have the shape {shape}, but the model takes {net.input_shape}")


class Pictures(Dataset):
    """Pictures that are decoded as they are asked for. Until `prepared_for`, they are RGB, at their own sizes."""

    _framing: pictures.Framing | None = None
    _black_and_white = False  # whether 255 in a mask stands for class 1
    _numbers: Array | None = None  # the network's, for the classes in masks
    _scores: Shape
    _per_class: bool  # whether masks are labels, not a yes or no

    def __getitem__(self, index: int) -> tuple[Array, Any]:
        source, target = self._x[index], self._y[index]
        if self._framing:
            image = self._framing.pixels(source if isinstance(source, Path) else source.transpose(1, 2, 0))
        else:
            image = pictures.planes(pictures.read(source, mode="RGB"))
        return image, self._mask(source, target) if isinstance(target, Path) else target

    def _mask(self, picture: Path, path: Path) -> Array:
        mask, size = pictures.read_mask(path), pictures.upright_size(picture)
        if mask.size != size:
            raise FormatError(f"{path} has {mask.width}×{mask.height} pixels, but its picture has {size[0]}×{size[1]}")
        if not self._framing:
            return np.array(mask)
        labels = self._framing.labels(mask, self._scores)
        if not self._per_class:
            return (labels > 0)[None]
        return _renumbered(labels > 0 if self._black_and_white else labels, self._numbers)

    def prepared_for(self, net: CNN) -> Dataset:
        prepared = copy(self)
        if (numbering := self._numbering(net)) is not None:
            prepared.classes = net.classes
            if self._has_labels:
                prepared._y = _renumbered(self._y, numbering)
            else:
                prepared._numbers = numbering if self._numbers is None else numbering[self._numbers]
        prepared._framing, prepared._scores = net._framing(), net._scores.shape
        prepared._per_class = isinstance(net._options.loss, CrossEntropy)
        if not self._has_labels and prepared._scores.axes != 2:
            raise ValueError(f"it has masks, but the model gives {prepared._scores}, which has no pixels")
        if self._has_labels and prepared._scores.pixels > 1:
            raise ValueError(f"it has a label per picture, but the model gives {prepared._scores}, and so needs masks")
        return prepared

    def _label_values(self) -> set[float]:
        return super()._label_values() if self._has_labels else self._mask_values

    @cached_property
    def _mask_values(self) -> set[float]:
        return {value for path in self._y for value in np.unique(pictures.read_mask(path)).tolist()}

    def _subset(self, indices: Array) -> Self:
        part = super()._subset(indices)
        vars(part).pop("_mask_values", None)
        return part

    def _name(self, index: int) -> str | None:
        """The file that a bad target came from."""
        return next((str(each[index]) for each in (self._y, self._x) if each.dtype == object), None)


def _renumbered(labels: Array, numbering: Array | None) -> Array:
    if numbering is None:
        return labels
    named = np.isin(labels, np.arange(len(numbering)))  # the loss judges the others
    result = labels.astype(np.promote_types(labels.dtype, np.min_scalar_type(numbering.max())))
    result[named] = numbering[labels[named].astype(np.intp)]
    return result
