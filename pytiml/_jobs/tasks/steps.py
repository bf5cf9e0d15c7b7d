"""The places where a task has a say. What they do here is what suits a plain classifier."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._data.augment import Augment
from pytiml._data.dataset import Dataset, Model, image_shape
from pytiml._model.losses import MSE
from pytiml._model.picture_input import takes_channels_last
from pytiml._model.preprocess import Preprocess
from pytiml._zoo.decoders import Stages, stages_of

from .. import heads, settings
from ..parts import Parts
from ..sources import Source
from . import signals

if TYPE_CHECKING:
    from ..choices import Choices
    from ..predicting import Predictor, Seen

Result = dict[str, Any]
Say = Callable[..., None]


class Steps:
    task: str
    folders: tuple[str, ...] = ()  # the arguments of `predict` that name where it can write pictures

    # Training

    def parts(self, parts: Parts, choices: "Choices", seed: int) -> Parts:
        """Refuses data that is not for this task."""
        return parts

    def shaped(self, source: Source, parts: Parts, choices: "Choices") -> Source:
        """The model with the layers that the task needs, on the input that suits the data."""
        return signals.shaped(source, parts.training, choices) if source.takes_signals else source

    def options(self, source: Source, data: Dataset, preprocess: Preprocess | None, keeps_loss: bool) -> dict[str, Any]:
        """The build options that fit it to the data: its classes, its loss and its `preprocess`, and perhaps a head."""
        return heads.options_for(data, source, preprocess, keeps_loss)

    def pace(self, source: Source, data: Dataset, freeze: bool, unfreeze: Sequence[str]) -> settings.Pace:
        return signals.pace(source, data) or settings.pace_of(source, freeze, unfreeze)

    def augment(self, source: Source, is_frozen: bool) -> Augment | None:
        """Unless one is given."""
        return signals.augment(source)

    def for_fit(self, parts: Parts) -> Parts:
        """Those that have a loss."""
        return parts

    def descends(self, source: Source) -> bool:
        """Whether it learns by `fit`."""
        return True

    def without_descent(
        self, source: Source, parts: Parts, options: dict[str, Any], choices: "Choices", say: Say
    ) -> CNN:
        """The finished network, if it does not."""
        raise NotImplementedError

    def start(self, net: CNN, head: str, data: Dataset) -> None:
        """Gives a new head its first parameters."""

    def finish(self, net: CNN, parts: Parts, say: Say) -> None:
        """What the model must know besides the parameters that `fit` gave it."""

    # Predicting

    def check(self, predictor: "Predictor") -> None:
        """Refuses what the model cannot give, before any picture is read."""

    def read(self, predictor: "Predictor", outputs: Sequence[Array]) -> Result:
        """The outputs of one image or window."""
        raise NotImplementedError

    def of_windows(self, predictor: "Predictor", outputs: Array) -> Result:
        """For a whole recording, given the first output for each of its windows."""
        return self.read(predictor, [outputs.mean(axis=0)])

    def answer(self, predictor: "Predictor", outputs: Sequence[Array], seen: "Seen") -> Result:
        """For a picture. It also writes the pictures that were asked for."""
        return self.read(predictor, outputs)

    def spell(self, result: Result) -> list[str]:
        raise NotImplementedError


def with_settled(source: Source, data: Dataset, preprocess: Preprocess | None) -> dict[str, Any]:
    """The `preprocess` for data that has no masks to read as classes."""
    model = Model(image_shape(source.graph), MSE(), None, source.options.get("legacy_pixels", False))
    settled = data._settled(preprocess, model)
    return {"preprocess": replace(settled, masks=None)} if settled else {}


def backbone(source: Source, task: str, size: Sequence[int]) -> tuple[Stages, tuple[int, ...]]:
    """A classifier's stages, and its input's shape for pictures of that size."""
    shape = image_shape(source.graph)
    if len(shape) != 3 or source.scores.shape.pixels > 1 or len(stages := stages_of(source.graph)) < 2:
        raise ValueError(
            f"the task {task} starts from a classifier of pictures, such as resnet18, or from its own result"
        )
    return stages, (*size, shape[0]) if takes_channels_last(source.graph) else (shape[0], *size)
