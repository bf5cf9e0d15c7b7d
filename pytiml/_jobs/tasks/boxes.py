"""Boxes around objects. A classifier becomes the backbone of a detector that marks their centres."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.checks import given
from pytiml._base.shape import Array
from pytiml._data import scale
from pytiml._data.augment import Augment
from pytiml._data.boxes.dataset import Scenes, numbered
from pytiml._data.dataset import Dataset, image_shape
from pytiml._judging import painting
from pytiml._judging.examinations.boxes import boxes_in
from pytiml._model.losses.centres import CentreLoss
from pytiml._model.preprocess import Preprocess
from pytiml._model.tasks.boxes import BOX_CHANNELS, Boxes
from pytiml._zoo import decoders

from .. import heads, settings
from ..parts import Parts
from ..sources import Source
from .steps import Result, Steps, backbone, with_settled

if TYPE_CHECKING:
    from ..choices import Choices
    from ..predicting import Predictor, Seen

MOST_SIDE = 320  # of the square whose area the input has at most, unless a size is given
SMALL_SIDE, LARGE_SIDE = 224, 384  # below the first, stride 32 is left out, and above the second, stride 4
FIRST_CHANCE = 0.01  # of a centre in each cell
PACE = settings.SetPace.of(2e-3, updates=600, batch=16, monitor="val_map", most_epochs=150)


class Detecting(Steps):
    task, folders = "detect", ("draw",)

    def parts(self, parts: Parts, choices: "Choices", seed: int) -> Parts:
        for data in filter(None, parts[:2]):
            if not isinstance(data, Scenes):
                raise ValueError("the task detect needs pictures with YOLO's text labels, or with COCO's JSON")
        if not len(parts.training._class_numbers):  # type: ignore[arg-type]
            raise ValueError("none of the training pictures has a box")
        if parts.validation and not len(parts.validation._class_numbers):  # type: ignore[arg-type]
            return parts._replace(validation=None)
        return parts

    def shaped(self, source: Source, parts: Parts, choices: "Choices") -> Source:
        loss = CentreLoss(max(data._most_boxes for data in parts[:2] if isinstance(data, Scenes)))
        if "loss" in choices.options:
            raise ValueError("a detector learns by CentreLoss, so it takes no other loss")
        if source.options.get("task"):
            return replace(source, options=source.options | {"loss": loss})
        size = choices.spec.size or settings.size_for(parts.training, MOST_SIDE)
        (stages, shape), side = backbone(source, self.task, size), math.sqrt(size[0] * size[1])
        wanted = range(4 if side <= LARGE_SIDE else 8, 17 if side < SMALL_SIDE else 65)
        stages = {stride: name for stride, name in stages.items() if stride in wanted} or {
            max(stages): stages[max(stages)]
        }
        layers = decoders.centre_detector(stages, len(parts.training.classes or ()))
        new_part = f"a detector's head, for {size[0]}×{size[1]} pixels"
        return source.grafted(stages[max(stages)], layers, shape, new_part, loss=loss, task=loss._task)

    def options(self, source: Source, data: Dataset, preprocess: Preprocess | None, keeps_loss: bool) -> dict[str, Any]:
        assert isinstance(data, Scenes) and data.classes
        options = with_settled(source, data, preprocess) | {"loss": source.options["loss"]}
        own = source.options.get("classes") or ()
        if set(data.classes) <= set(own) or (not data._are_named and len(data.classes) <= len(own)):
            return options
        head = heads.find(source)
        new_head = None if source.new_part else {head.name: heads.resized(head, BOX_CHANNELS + len(data.classes))}
        return options | given(classes=data.classes, replace=new_head)

    def pace(self, source: Source, data: Dataset, freeze: bool, unfreeze: Sequence[str]) -> settings.Pace:
        return PACE

    def augment(self, source: Source, is_frozen: bool) -> Augment | None:
        """Nothing that could change a class, as a flip or a colour may. Frozen layers would run anew for it."""
        shift = min(image_shape(source.graph)[1:]) // 16
        return None if is_frozen else Augment(flip=False, shift=shift, scale=0.1, brightness=0.1)

    def start(self, net: CNN, head: str, data: Dataset) -> None:
        """No centre anywhere, and boxes of the usual size."""
        assert isinstance(data, Scenes)
        scores, filled = net._scores.shape, np.flatnonzero([bool(scene.boxes) for scene in data._y])
        targets = np.concatenate([data._target(filled[index]) for index in scale.sample(len(filled))])
        sides = targets[targets[:, 0] >= 0, 3:] * (scores.cols, scores.rows)
        bias = np.full(scores.channels, math.log(FIRST_CHANCE))
        bias[:BOX_CHANNELS] = 0, 0, *(np.log(sides).mean(axis=0) if len(sides) else (0, 0))
        net.set_params({f"{head}.bias": bias, f"{head}.weight": net[head].params["weight"] / 4}, strict=False)

    def answer(self, predictor: "Predictor", outputs: Sequence[Array], seen: "Seen") -> Result:
        net, task = predictor.net, predictor.task
        assert isinstance(task, Boxes)
        found, names = (
            boxes_in(net, task, outputs[0], seen.size),
            net.classes or numbered(task._classes(net._scores.shape)),
        )
        boxes = [
            {"index": int(label), "class": names[int(label)], "score": score, "box": corners}
            for *corners, score, label in found.tolist()
        ]
        if not predictor.folders:
            return {"boxes": boxes}
        return {"boxes": boxes, "drawn": seen.write(painting.with_boxes(seen.shown(), found, seen.size, names), "draw")}

    def spell(self, result: Result) -> list[str]:
        place = "from ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format
        return [f"{each['score']:6.1%}  {each['class']}  {place(*each['box'])}" for each in result["boxes"]] or [
            "no box"
        ]
