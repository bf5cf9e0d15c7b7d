"""Labelled recordings, and their windows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.errors import about
from pytiml._base.shape import Array
from pytiml._machine.memory import require
from pytiml._model.preprocess import Preprocess

from ..dataset import Arrays, Dataset, Model, objects
from .recording import Recording


def signal_shape(net: CNN) -> tuple[int, int]:
    if len(net._graph.inputs) > 1 or net._graph.input.axes != 1:
        raise ValueError(
            f"recordings need a model that takes (channels, samples), such as fcn; this takes {net.input_shape}"
        )
    return net._graph.input.channels, net._graph.input.cols


class Recordings(Dataset):
    """Each item is a whole recording. `prepared_for` cuts them into windows, which overlap by half."""

    _noun = "recording"

    def __init__(self, recordings: Sequence[Recording], y: Array, classes: Sequence[str] | None) -> None:
        super().__init__(objects(recordings), y, classes)

    def __getitem__(self, index: int) -> tuple[Array, Any]:
        return self._x[index].samples, self._y[index]

    @property
    def paths(self) -> list[Path]:
        return [each.path for each in self._x]

    @property
    def _rate(self) -> int | None:
        """The commonest."""
        rate: int | None = Counter(each.rate for each in self._x).most_common(1)[0][0]
        return rate

    def _settled(self, preprocess: Preprocess | None, model: Model) -> Preprocess | None:
        given, titles = preprocess or Preprocess(), self._x[0].columns
        fitting = titles if titles and len(titles) == model.input_shape[0] else None
        settled = replace(given, rate=given.rate or self._rate, columns=given.columns or fitting)
        return settled if settled != given else preprocess

    def prepared_for(self, net: CNN) -> Dataset:
        return self._windows_for(net).prepared_for(net)

    def _windows_for(self, net: CNN) -> "Windows":
        (channels, length), preprocess = signal_shape(net), self._settled(net.preprocess, Model.of(net))
        converted = []
        for each in self._x:
            with about(each.path):
                converted.append(each.converted(channels, preprocess))
        starts = [each.starts(length, max(length // 2, 1)) for each in converted]
        owners = np.repeat(np.arange(len(self)), list(map(len, starts)))
        require(8 * len(owners) * channels * length, f"{len(owners):,} windows")
        x = np.concatenate([each.windows(own, length) for each, own in zip(converted, starts, strict=True)])
        places = objects(self.paths)[owners], np.concatenate(starts)
        return Windows(x, self._y[owners], self.classes, *places)

    def _inputs_for(self, net: CNN, most: int) -> Iterator[Array]:
        raise ValueError("recordings have any number of windows: use tm.predict, or data.prepared_for(net)")


class Windows(Arrays):
    """They know their recordings, so that no split parts one."""

    _noun = "window"

    def __init__(self, x: Array, y: Array, classes: Sequence[str] | None, files: Array, starts: Array) -> None:
        super().__init__(x, y, classes)
        self._files, self._starts = files, starts

    @property
    def paths(self) -> list[Path]:
        return list(self._files)

    @property
    def _groups(self) -> Array:
        numbers: dict[Path, int] = {}
        return np.array([numbers.setdefault(path, len(numbers)) for path in self._files])

    def prepared_for(self, net: CNN) -> Dataset:
        plain = super().prepared_for(net)
        return Windows(plain._x, plain._y, plain.classes, self._files, self._starts)

    def _subset(self, indices: Array) -> Self:
        part = super()._subset(indices)
        part._files, part._starts = self._files[indices], self._starts[indices]
        return part
