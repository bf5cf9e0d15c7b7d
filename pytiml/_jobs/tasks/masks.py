"""A class for each pixel. A classifier becomes the encoder of a U-Net."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._data import scale
from pytiml._data.dataset import Dataset
from pytiml._model.losses import ClassLoss, CrossEntropy
from pytiml._model.losses.extended import Dice
from pytiml._model.preprocess import Preprocess
from pytiml._zoo import decoders

from .. import settings
from ..parts import Parts
from ..sources import Source
from .classes import Classifying, probabilities, ranked
from .steps import Result, Steps, backbone

if TYPE_CHECKING:
    from ..choices import Choices
    from ..predicting import Predictor, Seen

MOST_SIDE = 320  # of the square whose area the input has at most, unless a size is given
UNSEEN = 255  # in a mask, where the crop left the picture out
U_NET = settings.SetPace.of(2e-3, updates=300, batch=8, monitor="val_mean_iou", most_epochs=100)


class Segmenting(Steps):
    task, folders, spell = "segment", ("masks",), Classifying.spell

    def shaped(self, source: Source, parts: Parts, choices: "Choices") -> Source:
        if source.scores.shape.pixels > 1:
            return source
        if not parts.training._has_masks:
            raise ValueError("the task segment needs masks: images/ beside masks/, or COCO's outlines")
        size = choices.spec.size or settings.size_for(parts.training, MOST_SIDE)
        stages, shape = backbone(source, self.task, size)
        layers = decoders.unet(source.graph, stages, size, classes=2)
        return source.grafted(stages[max(stages)], layers, shape, f"a U-Net's decoder, for {size[0]}×{size[1]} pixels")

    def options(self, source: Source, data: Dataset, preprocess: Preprocess | None, keeps_loss: bool) -> dict[str, Any]:
        options = super().options(source, data, preprocess, keeps_loss)
        settled, own = options.get("preprocess"), source.options.get("loss")
        if not (data.classes or source.options.get("classes")) and settled and isinstance(settled.masks, tuple):
            options["classes"] = settled.masks
        if data._has_masks and not keeps_loss and (own is None or (source.general and own == CrossEntropy())):
            lead: ClassLoss = options.get("loss", CrossEntropy())
            options["loss"] = lead + Dice(ignore_index=lead.ignore_index, present_only=True)
        return options

    def pace(self, source: Source, data: Dataset, freeze: bool, unfreeze: Sequence[str]) -> settings.Pace:
        if settings.has_decoder(source):
            return U_NET
        return super().pace(source, data, freeze, unfreeze)

    def start(self, net: CNN, head: str, data: Dataset) -> None:
        """With each class as likely as it is common, the first updates need not learn that most is background."""
        if isinstance(loss := net._options.loss._lead, ClassLoss) and f"{head}.bias" in net._graph.params:
            classes = net._scores.shape.channels
            counts = 1 + sum(loss._count_classes(data[index][1], classes) for index in scale.sample(len(data)))
            if net._graph.params[f"{head}.bias"].shape == (classes,):
                net.set_params({f"{head}.bias": np.log(counts / np.max(counts))}, strict=False)

    def check(self, predictor: "Predictor") -> None:
        if predictor.folders and (scores := predictor.net._scores.shape).channels > UNSEEN:
            raise ValueError(
                f"--masks needs a model with a class per pixel, and {UNSEEN} classes at most; this gives {scores}"
            )

    def read(self, predictor: "Predictor", outputs: Sequence[Array]) -> Result:
        """The classes that cover the most."""
        labels, names = _labels(predictor.net, outputs[0]).ravel(), predictor.net.classes
        names = ["background", *(names or ["foreground"])] if len(outputs[0]) == 1 else names
        return ranked(np.bincount(labels) / labels.size, names, "share", predictor.top)

    def answer(self, predictor: "Predictor", outputs: Sequence[Array], seen: "Seen") -> Result:
        net, result = predictor.net, self.read(predictor, outputs)
        if predictor.folders or predictor.maps:
            labels = _labels(net, outputs[0]).astype(np.uint8 if len(outputs[0]) <= UNSEEN else np.int32)
            mask = net._framing().on_picture(labels, seen.size, UNSEEN if labels.itemsize == 1 else -1)
            result |= {"labels": np.array(mask)} if predictor.maps else {}
            if predictor.folders:
                mask.putpalette(_palette(net))
                result["mask"] = seen.write(mask, "masks")
        return result


def _labels(net: CNN, scores: Array) -> Array:
    chances = probabilities(net, scores)
    labels: Array = chances[0] > 0.5 if len(chances) == 1 else chances.argmax(axis=0)
    return labels.astype(np.int64)


def _palette(net: CNN) -> bytes:
    """So that a mask shows in a viewer, and can be trained on."""
    colours = np.arange(256)[:, None] * (151, 83, 211) % 256  # odd factors, so that no two are alike
    if net.preprocess and isinstance(own := net.preprocess.masks, tuple):
        colours[: len(own)] = [list(bytes.fromhex(colour[1:])) for colour in own[: len(colours)]]
    colours[UNSEEN] = 255
    return colours.astype(np.uint8).tobytes()
