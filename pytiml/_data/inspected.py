"""Pictures of good parts, and perhaps of defects with their masks, as in MVTec AD."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.errors import FormatError
from pytiml._base.shape import Array
from pytiml._model.tasks import Anomalies

from . import folders, masks
from .account import remarked, spell_some
from .dataset import SPLITS, Arrays, Dataset, Pictures
from .folders import split_named, subfolder, subfolders
from .layouts import Readers

GOOD_NAMES = ("good", "ok", "normal", "pass", "passed", "intact", "io")
MASK_FOLDERS = ("ground_truth", "groundtruth", "ground truth", *folders.MASK_FOLDERS)
GOOD = 0  # its class number


class Inspected(Pictures):
    """Class 0 is the good parts. For a model of anomalies, an item's target is its mask."""

    _task = "anomaly"
    _takes_masks = False

    def __init__(self, x: Array, y: Array, classes: Sequence[str], known: Mapping[Path, Path] | None = None) -> None:
        super().__init__(x, y, classes)
        self._masks = known or {}

    @classmethod
    def of(cls, data: Any) -> "Inspected":
        """Any pictures: by their class's name, by label 0, or as good if their masks are empty."""
        if isinstance(data, Inspected):
            return data
        if isinstance(data, tuple) and len(data) == 2:
            data = Arrays(*data)
        if isinstance(data, Pictures) and data._has_masks:
            shares = np.array([_marked(masks.read(each)).mean() for each in data._y])
            if shares.min() > 0.5:
                raise ValueError("every mask marks most of its picture as a defect; the background must be black")
            y = (shares > 0).astype(int)
            return cls(data._x, y, ["good", "defective"], dict(zip(data._x, data._y, strict=True)))
        if not (isinstance(data, Pictures | Arrays) and data._has_labels and (data.paths or data._x.ndim in (3, 4))):
            raise ValueError("anomalies are found in pictures, with a label for each or with none")
        x = data._x[:, None] if data._x.ndim == 3 else data._x
        if not data.classes:
            return cls(x, (data._y != GOOD).astype(int), ["good", "defective"])
        names = _good_first(data.classes)
        return cls(x, np.array([names.index(name) if name in names else GOOD for name in data.classes])[data._y], names)

    def mask(self, index: int) -> Array | None:
        """At the size of the network's heat map, or None for a defect that has no mask."""
        assert self._framing
        if not (path := self._masks.get(self._x[index]) if self._masks else None):
            return np.zeros(self._scores.extents, bool) if self._y[index] == GOOD else None
        mask = masks.of_picture(self._x[index], path)
        seen = self._framing.labels(_marked(mask).view(np.uint8), self._scores)
        return self._framing.whole_labels(seen, mask.values.shape[::-1], self._scores, 0) > 0

    def _target(self, index: Any) -> Any:
        if not self._takes_masks:
            return super()._target(index)
        if (mask := self.mask(index)) is None:
            raise ValueError(f"{self._name(index)} shows a defect, but a model of anomalies learns from good parts")
        return mask[None]

    def prepared_for(self, net: CNN) -> Dataset:
        if not isinstance(net.task, Anomalies):
            return super().prepared_for(net)
        prepared = copy(self)
        prepared._framing, prepared._scores, prepared._takes_masks = net._framing(), net._scores.shape, True
        return prepared


def _marked(mask: masks.Mask) -> Array:
    """Whatever is not black or index 0, but for the faint half of a soft edge."""
    highest = 0 if mask.is_coloured or mask.palette is not None else mask.values.max()
    return np.asarray(mask.values > (highest // 2 if highest >= 128 else 0))


def _is_good(name: str) -> bool:
    return name.lower() in GOOD_NAMES


def _good_first(classes: Sequence[str]) -> list[str]:
    if not any(map(_is_good, classes)):
        raise FormatError(
            f"none of {spell_some(classes)} is named for the good parts: call those good/, "
            'or if all of the pictures are good, give layout="groups" (--layout groups)'
        )
    return [next(filter(_is_good, classes)), *(name for name in classes if not _is_good(name))]


def is_mvtec(top: Path) -> bool:
    train = subfolder(top, SPLITS["train"])
    return bool(train and subfolder(top, MASK_FOLDERS[:3]) and list(map(_is_good, subfolders(train))) == [True])


def splits(top: Path, layout: str | None) -> Readers:
    known = subfolder(top, MASK_FOLDERS)
    named = {split_named(name): folder for name, folder in subfolders(top).items() if folder != known}
    parts = {split: named[split] for split in SPLITS if split in named and layout in (None, "splits")}
    return {
        split: partial(_read, folder, known, layout == "groups") for split, folder in (parts or {"train": top}).items()
    }


def _read(top: Path, known: Path | None, are_all_good: bool) -> Dataset:
    found = folders.search(top)
    paths = [path for path in found.pictures if known not in path.parents]
    if not paths:
        raise FormatError(f"{top}: it has no pictures")
    names = [folders.as_text(path.parts[len(top.parts)]) if path.parent != top else "" for path in paths]
    if are_all_good or set(map(str.lower, names)) <= {"", *folders.IMAGE_FOLDERS}:
        names = ["good"] * len(paths)
    loose = {str(path): "outside the labelled folders" for path, name in zip(paths, names, strict=True) if not name}
    paths, names = [path for path in paths if str(path) not in loose], list(filter(None, names))
    try:
        classes = _good_first(list(dict.fromkeys(names)))
    except FormatError as error:
        raise FormatError(f"{top}: {error}") from None
    numbers = {name: number for number, name in enumerate(classes)}
    y = np.array([numbers.get(name, GOOD) for name in names])
    by_stem = {folders.stem_within(path, known): path for path in folders.pictures_in(known)} if known else {}
    stems = {path: folders.stem_within(path, top) for path, label in zip(paths, y, strict=True) if label != GOOD}
    own = {path: mask for path, stem in stems.items() if (mask := by_stem.get(f"{stem}_mask") or by_stem.get(stem))}
    return remarked(Inspected(folders.checked(paths), y, classes, own), found.passed_over | loose)
