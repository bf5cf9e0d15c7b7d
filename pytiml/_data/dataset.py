"""The data sets that `datasets.load` gives."""

import unicodedata
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.checks import real_array
from pytiml._base.errors import unknown
from pytiml._base.shape import Array, Shape
from pytiml._files import framing, pictures
from pytiml._model.graph import Graph
from pytiml._model.losses import ClassLoss, CrossEntropy, Loss
from pytiml._model.picture_input import TO_LAST, gives_channels_last, require_one_input, takes_channels_last
from pytiml._model.preprocess import MaskMeaning, Preprocess
from pytiml._model.tasks import Values

from . import masks, scale
from .labels import class_numbers, has_rows, held_out
from .masks import survey

# The words that the names of files, folders and arrays use for each split.
SPLITS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "t10k", "testing"),
}


class Model(NamedTuple):
    """What a data set must know of a model that may not be built yet."""

    input_shape: tuple[int, ...]  # of a picture with channels first, however the model takes it
    loss: Loss
    classes: int | None  # None if it is yet to get a head for this data
    legacy_pixels: bool

    @classmethod
    def of(cls, net: CNN) -> "Model":
        classes = net._scores.shape.channels
        return cls(
            image_shape(net._graph), reading_loss(net._options.loss, classes), classes, net._options.legacy_pixels
        )


def reading_loss(loss: Loss, classes: int | None) -> Loss:
    """The one that says how labels and masks are read. A function gets class numbers, unless there is one channel."""
    return CrossEntropy() if loss._is_custom and classes != 1 else loss._lead


def image_shape(graph: Graph) -> tuple[int, ...]:
    require_one_input(graph, "this kind of data set is")
    *extents, channels = graph.input.public
    return (channels, *extents) if takes_channels_last(graph) else graph.input.public


def objects(items: Sequence[Any]) -> Array:
    """NumPy would look into those that are tuples."""
    return np.fromiter(items, object, len(items))


class Dataset(ABC):
    """A data set yields pairs of an image, as (C, H, W), and its label or mask. `classes` may name the labels."""

    __module__ = "pytiml.datasets"
    _noun = "image"
    _task: str | None = None  # if its kind settles that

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
        return f"<{len(self):,} {self._unit}s" + (f" of {len(self.classes)} classes>" if self.classes else ">")

    @abstractmethod
    def prepared_for(self, net: CNN) -> "Dataset":
        """Returns the data with the network's size, channels and class numbers. `fit` and `evaluate` call this."""

    def split(self, share: float, seed: int = 0) -> tuple[Self, Self]:
        """Holds out that share of each class at random, but never all. Returns the rest, and what was held out."""
        checks.checked("share", share, checks.share)
        labels = self._y if self._has_labels else None
        rest, held = held_out(len(self), labels, share, checks.checked("seed", seed, checks.seed), self._groups)
        return self._subset(rest), self._subset(held)

    @property
    def paths(self) -> list[Path] | None:
        """These are the files of the pictures, or None for data in memory."""
        return list(self._x) if self._x.dtype == object else None

    @property
    def labels(self) -> Array:
        """These are the images' targets: a number of one of the `classes`, other values, or the path of a mask."""
        return self._y.copy()

    def _inputs_for(self, net: CNN, most: int) -> Iterator[Array]:
        """Batches for `predict`, whatever the labels are."""
        unlabelled = Arrays(self._x, np.zeros(len(self), int))._fitted_to(net)
        if isinstance(unlabelled, Pictures):
            return unlabelled._inputs_for(net, most)
        return (unlabelled._x[first : first + most] for first in range(0, len(self), most))

    @property
    def _has_labels(self) -> bool:
        return self._y.ndim == 1 and self._y.dtype.kind in "iu"

    @property
    def _has_masks(self) -> bool:
        return self._y.dtype == object or (self._y.ndim >= 3 and self._y.shape[-2:] != (1, 1))

    @property
    def _class_numbers(self) -> Array | None:
        """What its classes are counted by."""
        return None if self._task == "regress" else class_numbers(self._y)

    @property
    def _groups(self) -> Array | None:
        """A number for each item, if those with the same one must stay on one side of a split."""
        return None

    @property
    def _unit(self) -> str:
        is_signal = self._noun == "image" and self._x.ndim == 3 and self._x.shape[1] == 1
        return "example" if is_signal else self._noun

    def _numbering(self, net: CNN) -> Array | None:
        """The network's number for each of the data's classes, if the targets are those and the two differ."""
        ours, theirs = self.classes, net.classes
        if not (ours and theirs and isinstance(loss := Model.of(net).loss, ClassLoss)) or ours == theirs:
            return None
        ours, theirs = ([unicodedata.normalize("NFC", name) for name in names] for names in (ours, theirs))
        numbers, places, uses = np.arange(len(ours)), {name: i for i, name in enumerate(theirs)}, Counter(theirs)
        for number, name in enumerate(ours):
            if number == loss.ignore_index and name not in places:
                continue
            if name not in places:
                raise ValueError(f"the model has no such class: {unknown('class', name, theirs)}")
            if uses[name] > 1:
                raise ValueError(f"the model has several classes named {name!r}, so labels cannot be matched by name")
            numbers[number] = places[name]
        return numbers

    def _in_order_of_values(self, net: CNN) -> Self:
        """A model of values finds its own by their titles."""
        if not (
            isinstance(net.task, Values) and self.classes and net.classes and self._y.shape[1:] == (len(self.classes),)
        ):
            return self
        if missing := [
            name for name in net.classes if name not in self.classes and len(self.classes) + len(net.classes) > 2
        ]:
            raise ValueError(f"it lacks a value that the model gives: {unknown('value', missing[0], self.classes)}")
        ordered, places = copy(self), {name: place for place, name in enumerate(self.classes)}
        ordered._y, ordered.classes = self._y[:, [places.get(name, 0) for name in net.classes]], net.classes
        return ordered

    def _settled(self, preprocess: Preprocess | None, model: Model) -> Preprocess | None:
        """A model's `preprocess`, with what training on this data decides: the camera's bits, and what masks mean."""
        return preprocess

    def _label_values(self, preprocess: Preprocess | None) -> set[float]:
        """Empty unless the targets are class numbers."""
        values = set(np.unique(self._y, return_counts=True)[0].tolist())  # without them, NumPy imports numpy.ma
        return values if all(value % 1 == 0 for value in values) else set()

    def _meaning_of(self, findings: survey.Findings, preprocess: Preprocess | None, model: Model) -> MaskMeaning | None:
        declared = preprocess.masks if preprocess else None
        return findings.meaning(declared, model.loss, len(self.classes or ()) or model.classes)

    def _subset(self, indices: Array) -> Self:
        part = copy(self)
        part._x, part._y = self._x[indices], self._y[indices]
        return part


class Arrays(Dataset):
    """This is a data set in memory, made of the images `x` and the labels `y`."""

    __module__ = "pytiml.datasets"

    def __init__(self, x: ArrayLike, y: ArrayLike, classes: Sequence[str] | None = None) -> None:
        names = checks.checked("classes", classes, checks.optional(checks.several(checks.text)))
        super().__init__(np.atleast_1d(real_array("x", x)), np.atleast_1d(real_array("y", y)), names)

    @property
    def x(self) -> Array:
        """These are the inputs, with one along the first axis for each example."""
        return self._x

    @property
    def y(self) -> Array:
        """These are the targets, in the order of the inputs."""
        return self._y

    def __getitem__(self, index: Any) -> tuple[Array, Any]:
        return self._x[index], self._y[index]

    def prepared_for(self, net: CNN) -> Dataset:
        """Returns the data in the network's form. Its loss tells whether a target [0, 1] is class 1 or two values."""
        meant, scores = copy(self), net._scores.shape
        if not isinstance(loss := net._options.loss._lead, ClassLoss):
            if self._y.ndim == 1 and scores.public == (1,) and not loss._is_custom:
                meant._y = self._y[:, None]
            meant = meant._in_order_of_values(net)
        elif scores.pixels == 1:
            meant = self._with_class_numbers()
            if has_rows(meant._y):
                raise ValueError(
                    "its rows of labels are not all one-hot, but CrossEntropy takes one class for each image; "
                    "for several, use BinaryCrossEntropy, and for probabilities, SoftCrossEntropy"
                )
        elif mask := self._as_mask(net.preprocess, model := Model.of(net)):
            findings = survey.findings_in(mask)
            meaning = self._meaning_of(findings, net.preprocess, model)
            if note := findings.note(meaning, model.loss, scores.channels):
                warnings.warn(note, stacklevel=2)
            labels = masks.labels(survey.IN_MEMORY, mask, meaning)
            meant._y = masks.voided(labels, meaning, loss, scores.channels)
            meant.classes = (net.classes or self.classes) if isinstance(meaning, tuple) else self.classes
        return meant._fitted_to(net)

    def _as_mask(self, preprocess: Preprocess | None, model: Model) -> masks.Mask | None:
        """The targets, if they are a class per pixel and may be something else than the model's own numbers."""
        y = self._y
        if y.ndim != 3 or not y.size or not isinstance(model.loss, ClassLoss):
            return None
        highest, is_declared = y.max(), bool(preprocess and preprocess.masks)
        if highest < (model.classes or 0) or (masks.VOID < highest != pictures.FULL_WHITE and not is_declared):
            return None
        with np.errstate(invalid="ignore"):  # what does not fit compares unequal, and is left to the loss
            mask = masks.of_greys(y)
        return mask if (mask.values == y).all() else None

    def _with_class_numbers(self) -> Self:
        meant, numbers = copy(self), class_numbers(self._y)
        meant._y = self._y if numbers is None else numbers
        return meant

    def _label_values(self, preprocess: Preprocess | None) -> set[float]:
        if has_rows(self._y) and class_numbers(self._y) is not None:
            return set(range(self._y.shape[1]))
        if self._y.ndim == 3 and preprocess and (values := masks.class_values(preprocess.masks)):
            return values
        return super()._label_values(preprocess)

    def _fitted_to(self, net: CNN) -> Dataset:
        x, shape, taken = self._x, image_shape(net._graph), net._graph.input.public
        is_channels_last = x.shape[1:] == taken != shape
        if not is_channels_last and self._needs_framing(net.preprocess, shape):
            return Pictures(x, self._y, self.classes).prepared_for(net)
        if self._has_shape(taken):
            x = x.reshape(len(self), *taken)
        elif self._has_shape(shape):
            x = x.reshape(len(self), *shape).transpose(TO_LAST)
        elif len(taken) == 3 and x.shape[1:] == (1, *taken[1:]) and net.preprocess:  # greys, as for pictures
            x = np.broadcast_to(x, (len(self), *taken))
        elif len(taken) == 2 and self._has_shape(taken[::-1]):  # signals with their channels last
            x = x.reshape(len(self), *taken[::-1]).transpose(0, 2, 1)
        elif not net.max_input_shape:  # or else `fit` and `evaluate` check their size
            noun = "images" if len(taken) > 2 else "examples"
            raise ValueError(f"its {noun} have the shape {x.shape[1:]}, but the model takes {taken}")
        numbering = self._numbering(net)
        return Arrays(x, _renumbered(self._y, numbering), self.classes if numbering is None else net.classes)

    def _has_shape(self, shape: tuple[int, ...]) -> bool:
        return [size for size in self._x.shape[1:] if size > 1] == [size for size in shape if size > 1]

    def _needs_framing(self, preprocess: Preprocess | None, shape: tuple[int, ...]) -> bool:
        """Images of the right shape are taken as they are, unless the model has a camera's bits to scale them by."""
        if not (preprocess and self._x.ndim == 4 and len(shape) == 3) or self._has_masks:
            return False
        return not self._has_shape(shape) or bool(preprocess.bits and self._x.dtype.str[1:] == "u2")

    def _settled(self, preprocess: Preprocess | None, model: Model) -> Preprocess | None:
        meant = self._with_class_numbers() if isinstance(model.loss, ClassLoss) else self
        if meant._needs_framing(preprocess, model.input_shape):
            return Pictures(meant._x, meant._y, self.classes)._settled(preprocess, model)
        if not (preprocess and preprocess.masks) and (mask := self._as_mask(preprocess, model)):
            meaning = self._meaning_of(survey.findings_in(mask), preprocess, model)
            return replace(preprocess or Preprocess(), masks=meaning or "numbers")
        return preprocess


class Pictures(Dataset):
    """Pictures that are decoded as they are asked for. Until `prepared_for`, they are RGB bytes, at their own sizes."""

    _framing: framing.Framing | None = None
    _meaning: MaskMeaning | None = None  # of the masks
    _numbers: Array | None = None  # the network's, for the classes in masks
    _colours: tuple[str, ...] | None = None  # of its classes, if a file lists them
    _scores: Shape
    _loss: Loss

    def __init__(self, x: Array, y: Array, classes: Sequence[str] | None = None) -> None:
        super().__init__(x, y, classes)
        self._survey = survey.Survey()

    def __getitem__(self, index: Any) -> tuple[Array, Any]:
        """A slice or a list of indices gives arrays with a row for each, as it does for `Arrays`."""
        if not isinstance(index, int | np.integer):
            return self._stacked(np.arange(len(self))[index])
        return self._image(index), self._target(index)

    def _target(self, index: Any) -> Any:
        return self._mask(self._x[index], self._y[index]) if self._has_masks else self._y[index]

    def _image(self, index: Any) -> Array:
        if self._framing:
            return self._framing.pixels(self._source(index))
        return framing.planes(framing.as_shown(pictures.read(self._source(index)), "RGB"))

    def _source(self, index: Any) -> Any:
        source = self._x[index]
        return source if isinstance(source, Path) else source.transpose(1, 2, 0)

    def _stacked(self, indices: Array) -> tuple[Array, Array]:
        if not indices.ndim:
            return self[int(indices)]
        x, y = zip(*(self[index] for index in indices.tolist() or [0]), strict=True)
        if len({image.shape for image in x}) > 1:
            raise ValueError("these pictures differ in size, so they make no array; use data.prepared_for(net) first")
        return np.stack(x)[: len(indices)], np.stack(y)[: len(indices)]

    def _mask(self, picture: Path, path: Path) -> Array:
        mask = masks.of_picture(picture, path)
        height, width = mask.values.shape
        if not self._framing:
            if mask.is_coloured and self._colours:
                return masks.labels(path, mask, self._colours)
            self._survey.add(path, mask)
            survey.refuse_clash(self._survey.clash)
            return masks.labels(path, mask, None)
        labels = self._framing.labels(masks.labels(path, mask, self._meaning), self._scores)
        if not isinstance(self._loss, ClassLoss):
            return self._framing.whole_labels(labels > 0, (width, height), self._scores, 0)[None]
        labels = masks.voided(labels, self._meaning, self._loss, self._scores.channels)
        if not isinstance(self._meaning, tuple):  # a list of colours is the model's, and so in its order already
            labels = _renumbered(labels, self._numbers)
        return self._framing.whole_labels(labels, (width, height), self._scores, self._loss.ignore_index)

    def _inputs_for(self, net: CNN, most: int) -> Iterator[Array]:
        for first in range(0, len(self), most):
            sources = list(map(self._source, range(first, min(first + most, len(self)))))
            yield net._framing().batch(sources, False, net.plan.threads)

    def prepared_for(self, net: CNN) -> Dataset:
        prepared = copy(self)._in_order_of_values(net)
        if (numbering := self._numbering(net)) is not None:
            prepared.classes = net.classes
            if self._has_labels:
                prepared._y = _renumbered(self._y, numbering)
            else:
                prepared._numbers = numbering if self._numbers is None else numbering[self._numbers]
        prepared._framing, prepared._scores, prepared._loss = net._framing(), net._scores.shape, Model.of(net).loss
        if self._has_masks and prepared._scores.axes != 2:
            raise ValueError(f"it has masks, but the model gives {prepared._scores}, which has no pixels")
        if not self._has_masks and prepared._scores.pixels > 1:
            raise ValueError(f"it has a label per picture, but the model gives {prepared._scores}, and so needs masks")
        if self._has_masks and gives_channels_last(net._graph, net._scores.name):
            raise ValueError("it has masks, but the model gives its classes last; end it with Transpose((0, 3, 1, 2))")
        if self._has_masks:
            prepared._meaning = self._mask_meaning(net.preprocess, Model.of(net))
        return prepared

    def _mask_meaning(self, preprocess: Preprocess | None, model: Model) -> MaskMeaning | None:
        if self._colours and not (preprocess and isinstance(preprocess.masks, tuple)):
            return self._colours
        return self._meaning_of(self._survey.of(self._y), preprocess, model)

    def _settled(self, preprocess: Preprocess | None, model: Model) -> Preprocess | None:
        given, found = preprocess or Preprocess(), dict[str, Any]()
        if not given.bits and not model.legacy_pixels:
            found["bits"] = scale.camera_bits(self._deep_sample())
        if not given.masks and self._has_masks:
            unless_binary = "numbers" if isinstance(model.loss, ClassLoss) else None
            found["masks"] = self._mask_meaning(preprocess, model) or unless_binary
        return replace(given, **found) if any(found.values()) else preprocess

    def _deep_sample(self) -> Iterator[pictures.Picture]:
        for source in map(self._source, scale.sample(len(self))):
            with suppress(ValueError):  # a bad picture is reported in its turn
                if not isinstance(source, Path):
                    yield pictures.picture_of(source)
                elif pictures.may_be_deep(source):
                    yield pictures.read(source)

    def _note_on_scale(self, net: CNN) -> str | None:
        note = scale.other_depth(self._deep_sample(), net.preprocess.bits if net.preprocess else None)
        if self._has_masks:
            note = self._survey.of(self._y).note(self._meaning, self._loss, self._scores.channels) or note
        return note or scale.far_off(self._levels_sample(), net.layers[0])

    def _levels_sample(self) -> Iterator[Array]:
        """Prepared images that show the scale. For files of bytes it is known, so they need no decoding."""
        assert self._framing
        for index in scale.sample(len(self)):
            with suppress(ValueError):
                is_bytes = isinstance(source := self._x[index], Path) and not pictures.may_be_deep(source)
                white = self._framing.preprocess.white
                yield np.tile([0, white], (self._framing.input.channels, 1)) if is_bytes else self._image(index)

    def _label_values(self, preprocess: Preprocess | None) -> set[float]:
        if not self._has_masks:
            return super()._label_values(preprocess)
        return masks.class_values(preprocess.masks if preprocess else None) or set(self._survey.of(self._y).numbers)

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
