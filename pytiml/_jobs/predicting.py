"""`predict`: from files to answers that people and programs can read."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.checks import given
from pytiml._base.shape import Array
from pytiml._data import folders
from pytiml._data.account import spell_passed_over
from pytiml._data.signals.layouts import recordings_in
from pytiml._files import pictures
from pytiml._files.atomic import real_path, replacing
from pytiml._judging import painting
from pytiml._judging.explaining import Explainer
from pytiml._judging.reading import task_name
from pytiml._model.picture_input import takes_signals

from .tasks import signals
from .tasks.choosing import STEPS
from .tasks.finished import with_limits
from .tasks.steps import Result

File = str | os.PathLike[str]
MARK = ("Software", "pytiml")  # in a PNG's text, to tell it from one that was drawn for training
KINDS = {"masks": "mask", "heatmaps": "heat map", "draw": "drawing"}  # of what is written to each folder
NEEDS = {"masks": "a class per pixel", "heatmaps": "one class for a picture, or for anomalies", "draw": "boxes"}


def predict(
    net: CNN,
    sources: Any,
    *,
    top: int = 3,
    threshold: float | None = None,
    overlap: float | None = None,
    masks: File | None = None,
    heatmaps: File | None = None,
    draw: File | None = None,
    maps: bool = False,
    rate: int | None = None,
    hop: int | None = None,
) -> list[Result]:
    """Returns a dict for each picture or recording, with the answer of the model's task, as `pytiml predict` does.

    `sources` is a file, a folder, a frame or a signal, or a list of those. A dict has the `top` classes, the `values`,
    the `boxes`, or an anomaly's `score` and `verdict`. `threshold` and `overlap` take the place of the task's own.

    `masks`, `heatmaps` and `draw` are folders for a PNG of each picture. With `maps`, the dicts also hold an array of
    the picture's size: the `labels` of its pixels, or their `heat`. A window moves along a recording by `hop`
    samples, and `rate` is the samples per second of sound that comes as an array.
    """
    predictor = Predictor(
        net, top, threshold, overlap, given(masks=masks, heatmaps=heatmaps, draw=draw), maps, rate, hop
    )
    return [result for each in predictor.find(sources) for result in predictor.answers(*each)]


class Predictor:
    explainer: Explainer

    def __init__(
        self,
        net: CNN,
        top: int,
        threshold: float | None,
        overlap: float | None,
        folders: dict[str, File],
        maps: bool = False,
        rate: int | None = None,
        hop: int | None = None,
    ) -> None:
        self.net = checks.checked("net", net, checks.instance(CNN, "a CNN"))
        self.top, self.maps = checks.checked("top", top, checks.size), checks.checked("maps", maps, checks.flag)
        self.rate, self.hop = (
            checks.checked(*each, checks.optional(checks.size)) for each in (("rate", rate), ("hop", hop))
        )
        self.folders = {name: Path(checks.checked(name, path, checks.path)) for name, path in folders.items()}
        self.task, loss = with_limits(net, threshold, overlap), net._options.loss
        if not (task := task_name(net.task, loss, net._scores.shape)) or (loss._is_custom and not net.classes):
            raise ValueError(f"the model was trained with {loss!r}, so its outputs are not classes")
        self.steps, self.takes_signals = STEPS[task], takes_signals(net._graph)
        if not self.takes_signals:
            net._framing()  # refuses a model that takes no pictures
        for name in given(rate=rate, hop=hop) if not self.takes_signals else self.folders:
            raise ValueError(f"--{name} is for {'pictures' if self.takes_signals else 'signals'}")
        for name in self.folders.keys() - self.steps.folders:
            raise ValueError(f"--{name} needs a model with {NEEDS[name]}; this gives {net._scores.shape}")
        self.steps.check(self)

    def find(self, sources: Any, note: Callable[..., object] = lambda *_: None) -> list[tuple[Any, Path]]:
        """Each picture or recording, and the name of what is written for it."""
        is_one = not isinstance(sources, list | tuple) or (
            self.takes_signals and sources and np.isscalar(sources[0]) and not isinstance(sources[0], str)
        )
        are_frames = isinstance(sources, np.ndarray) and sources.ndim == 4
        found: dict[object, tuple[Any, Path]] = {}
        for number, source in enumerate([sources] if is_one and not are_frames else sources):
            if not isinstance(source, str | os.PathLike):
                found[number] = source, Path(f"{number}.png")
            elif (path := Path(source)).suffix.lower() == ".npz":
                raise ValueError(f"{path}: that is a data set, which `eval` judges; in Python, give net.predict its x")
            elif not path.is_dir():
                found[path] = path, Path(path.stem + ".png")
            else:
                found |= {each: (each, each.relative_to(path).with_suffix(".png")) for each in self._within(path, note)}
        for name, folder in self.folders.items():
            _check_targets(list(found.values()), folder, KINDS[name])
        return list(found.values())

    def _within(self, folder: Path, note: Callable[..., object]) -> list[Path]:
        inside = folders.Found(*recordings_in(folder)) if self.takes_signals else folders.search(folder)
        passed_over = list(spell_passed_over(inside.passed_over))
        if not inside.pictures:
            kind = "recordings" if self.takes_signals else "pictures"
            raise ValueError("; ".join([f"{folder}: it has no {kind}", *passed_over]))
        note(*passed_over)
        return inside.pictures

    def answers(self, source: Any, name: Path) -> Iterator[Result]:
        title = {"file": str(source)} if isinstance(source, Path) else {}
        if self.takes_signals:
            yield from (title | each for each in signals.answers(self, source))
            return
        x = self.net.prepare(source)
        outputs = self.net.predict(x)
        firsts = [each[0] for each in (outputs if isinstance(outputs, tuple) else [outputs])]
        yield title | self.steps.answer(self, firsts, Seen(self, source, name, x[0]))

    def first_outputs(self, x: Array) -> Array:
        outputs = self.net.predict(x)
        first: Array = outputs[0] if isinstance(outputs, tuple) else outputs
        return first

    def spell(self, result: Result) -> str:
        title = result["file"] + (f", row {result['row']}" if "row" in result else "")
        title += "".join(f" -> {result[key]}" for key in ("mask", "heatmap", "drawn") if key in result)
        lines = self.steps.spell(result)
        if "windows" in result:
            lines = ["on average:", *lines, "window by window:", *signals.spell_windows(result)]
        return "\n  ".join([title, *lines])


@dataclass
class Seen:
    """A picture that the network has been given."""

    predictor: Predictor
    source: Any
    name: Path
    x: Array

    @cached_property
    def size(self) -> tuple[int, int]:
        file = pictures.file_of(self.source)
        return pictures.upright_size(file) if file else pictures.picture_of(self.source).size

    def shown(self) -> Any:
        return painting.shown(self.predictor.net, self.source)

    def write(self, image: Any, folder: str) -> str:
        target = self.predictor.folders[folder] / self.name
        target.parent.mkdir(parents=True, exist_ok=True)
        text = pictures.pillow("PngImagePlugin").PngInfo()
        text.add_text(*MARK)
        with replacing(target) as file:
            image.save(file, "PNG", pnginfo=text)
        return str(target)


def _check_targets(found: list[tuple[Any, Path]], folder: Path, kind: str) -> None:
    taken = {real_path(path): f"the picture {path}" for path, _ in found if isinstance(path, Path)}
    for source, name in found:
        target, path = real_path(folder / name), source if isinstance(source, Path) else f"picture {name.stem}"
        if target in taken:
            raise ValueError(f"the {kind} of {path} would overwrite {taken[target]}")
        if target.exists():
            with pictures.opened(target) as existing:
                is_ours = existing.info.get(MARK[0]) == MARK[1]
            if not is_ours:
                raise ValueError(f"the {kind} of {path} would overwrite {folder / name}, which pytiml did not write")
        taken[target] = f"the {kind} of {path}"
