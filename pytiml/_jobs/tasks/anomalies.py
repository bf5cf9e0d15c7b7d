"""Defects, learned from good parts alone: by PatchCore's search on a backbone, or by an autoencoder's errors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.errors import BudgetError
from pytiml._base.shape import Array
from pytiml._data.dataset import Dataset
from pytiml._data.inspected import GOOD, Inspected
from pytiml._judging import painting
from pytiml._judging.examinations import require_finite
from pytiml._judging.examinations.anomalies import VERDICTS
from pytiml._layers.base import Layer
from pytiml._layers.extended.arithmetic import Sub
from pytiml._layers.extended.curves import Pow
from pytiml._layers.extended.nearest import NearestDistance
from pytiml._layers.extended.reduction import ReduceMax, ReduceMean
from pytiml._layers.norm import Normalize
from pytiml._layers.pool import AvgPool
from pytiml._model.losses import BinaryLoss, SoftmaxLoss
from pytiml._model.losses.extended import L1
from pytiml._model.meaning import meaning_of
from pytiml._model.options import FOR_INFERENCE, Options
from pytiml._model.preprocess import Preprocess
from pytiml._model.tasks import Anomalies
from pytiml._planning.budget import lay_out
from pytiml._training.remembering import remember_data
from pytiml._zoo import decoders
from pytiml._zoo.decoders import DISTANCES, PATCHES

from .. import settings
from ..parts import HELD_OUT_SHARE, Parts
from ..sources import Source
from ..telling import resources
from .coreset import Coreset
from .steps import Result, Say, Steps, backbone, with_settled

if TYPE_CHECKING:
    from ..choices import Choices
    from ..predicting import Predictor, Seen

HEAT, SCORE = "heat", "score"
SIDE, MOST_ZOOM = 256, 2  # the input has the area of such a square, unless a size is given or the pictures are tiny
CORESET_SHARE, FEWEST_POINTS, MOST_POINTS = 0.06, 1024, 8192
LEAST_POINTS = 64  # however small the budget
MOST_HELD_OUT = 50
DEVIATIONS = 3  # of the good parts' scores, by which the threshold lies above their mean
AUTOENCODER = settings.SetPace.of(3e-3, updates=600, batch=8, monitor="val_loss")
OPTIONS = {"outputs": (HEAT, SCORE), "task": Anomalies(0), "loss": L1()}  # so the loss is the good parts' mean heat


def is_autoencoder(source: Source) -> bool:
    is_alike = (
        len(source.graph.inputs) == 1 and source.scores.shape == source.graph.input and source.scores.shape.axes == 2
    )
    return (
        is_alike and "loss" in source.options and not isinstance(source.options["loss"]._lead, SoftmaxLoss | BinaryLoss)
    )


class Inspecting(Steps):
    task, folders = "anomaly", ("heatmaps",)

    def parts(self, parts: Parts, choices: "Choices", seed: int) -> Parts:
        """Only good parts are learned from. The defects that are there show how well that went."""
        data = Inspected.of(parts.training)
        good = np.flatnonzero(data._y == GOOD)
        if parts.validation and (validation := Inspected.of(parts.validation))._y.min() == GOOD and len(good):
            return parts._replace(training=data._subset(good), validation=validation)
        if len(good) < 2:
            raise ValueError("it takes two good parts at least: one to learn from, and one for the threshold")
        share = (
            choices.validation
            if isinstance(choices.validation, float)
            else min(HELD_OUT_SHARE, MOST_HELD_OUT / len(good))
        )
        if not 0 < share < 1:
            raise ValueError("--validation must be between 0 and 1, since the threshold comes from held-out parts")
        learned = np.sort(
            np.random.default_rng(seed).permutation(good)[min(max(round(share * len(good)), 1), len(good) - 1) :]
        )
        others = data._subset(np.setdiff1d(np.arange(len(data)), learned))
        return Parts(data._subset(learned), others, parts.account, None)

    def shaped(self, source: Source, parts: Parts, choices: "Choices") -> Source:
        if "loss" in choices.options:
            raise ValueError("a model of anomalies takes no loss")
        if source.options.get("task"):
            return source
        if len(source.graph.inputs) == 1 and source.scores.shape == source.graph.input:
            shape = source.graph.input.public
            if source.architecture and not choices.spec.size:
                shape = (shape[0], *settings.size_for(parts.training, shape[1]))
            return source.grafted(source.scores.name, _errors(source), shape, "a map of its errors", **OPTIONS)
        if not source.trained:
            raise ValueError("it takes a pretrained backbone such as resnet18, or an autoencoder, to find anomalies")
        size = choices.spec.size or settings.size_for(parts.training, SIDE, MOST_ZOOM)
        stages, shape = backbone(source, self.task, size)
        fine, coarse = (stages[stride] for stride in sorted(stages, key=lambda stride: (stride > 16, -stride))[1::-1])
        layers = decoders.patch_search(fine, coarse, 1)
        # A lone patch is far from the coreset more often by chance than by a defect.
        blocks = AvgPool(2, 1, ceil_mode=True, count_include_pad=False, inputs=DISTANCES, name=f"{SCORE}_blocks")
        layers += [decoders.to_input_size(source.graph, size, HEAT, "bilinear"), blocks, _highest(str(blocks.name))]
        new_part = f"a search among the patches of {fine} and {coarse}, for {size[0]}×{size[1]} pixels"
        return source.grafted(coarse, layers, shape, new_part, **OPTIONS)

    def options(self, source: Source, data: Dataset, preprocess: Preprocess | None, keeps_loss: bool) -> dict[str, Any]:
        return with_settled(source, data, preprocess)

    def pace(self, source: Source, data: Dataset, freeze: bool, unfreeze: Sequence[str]) -> settings.Pace:
        return AUTOENCODER

    def for_fit(self, parts: Parts) -> Parts:
        assert parts.validation
        return parts._replace(validation=parts.validation._subset(np.flatnonzero(parts.validation._y == GOOD)))

    def descends(self, source: Source) -> bool:
        return DISTANCES not in source.graph.nodes

    def without_descent(
        self, source: Source, parts: Parts, options: dict[str, Any], choices: "Choices", say: Say
    ) -> CNN:
        """Good parts that were only held out for the threshold join the others afterwards."""
        later = None if parts.own_split else self.for_fit(parts).validation
        images, patches = len(parts.training) + len(later or ()), source.graph.shapes[PATCHES]
        options = FOR_INFERENCE | options | {"max_batch": 1, "optimizer": None, "copies": 1, "micro_batch": None}
        count = _within_budget(source, options, _wanted(images * patches.pixels, choices.coreset))
        net = source.build(**options, replace={DISTANCES: NearestDistance(count)})
        say(f"keeping {count:,} of the {images * patches.pixels:,} patches of {images:,} good parts, {resources(net)}")
        if unused := choices.of_descent():
            say(f"note: nothing is trained here, so {', '.join(unused)} {'have' if unused[1:] else 'has'} no effect")
        _collect(net, parts.training, coreset := Coreset(count, patches.channels, patches.pixels))
        self.finish(net, parts, say)
        if later:
            _collect(net, later, coreset)
            remember_data(net, parts.training, None)  # which forgets that any was held out
        return net

    def finish(self, net: CNN, parts: Parts, say: Say) -> None:
        assert parts.validation
        remember_data(net, parts.training, parts.validation)
        scores = np.concatenate([net.predict(x)[1].ravel() for x in parts.validation._inputs_for(net, 8)]).astype(float)
        require_finite(scores)
        good, defects = (scores[(parts.validation._y == GOOD) == is_good] for is_good in (True, False))
        net._remember(task=Anomalies(threshold := threshold_for(good)))
        span = f"{good.min():.4g} to {good.max():.4g}"
        say(f"the threshold is {threshold:.4g}; the {len(good):,} good parts that were held out score {span}")
        if len(defects):
            say(f"it flags {np.count_nonzero(defects > threshold):,} of the {len(defects):,} defective parts")
        if len(good) < 5:
            say("note: so few say little of how good parts vary; give it more pictures, and check it with eval")

    def answer(self, predictor: "Predictor", outputs: Sequence[Array], seen: "Seen") -> Result:
        (heat,), score = outputs[0], outputs[1].item()
        require_finite(*outputs)
        net, task = predictor.net, predictor.task
        assert isinstance(task, Anomalies)
        is_anomalous = score > task.threshold
        result = {
            "score": score,
            "threshold": task.threshold,
            "anomalous": is_anomalous,
            "verdict": VERDICTS[is_anomalous],
        }
        if predictor.maps:
            result["heat"] = np.array(net._framing().on_picture(heat.astype(np.float32), seen.size, 0, smooth=True))
        if predictor.folders:
            image = painting.heat_on_picture(net, seen.shown(), painting.against(heat, task.threshold))
            result["heatmap"] = seen.write(image, "heatmaps")
        return result

    def spell(self, result: Result) -> list[str]:
        return [f"{result['verdict']}  score {result['score']:.4g}, threshold {result['threshold']:.4g}"]


def _highest(source: str) -> Layer:
    return ReduceMax((2, 3), keepdims=False, inputs=source, name=SCORE)


def _errors(source: Source) -> list[Layer]:
    """An autoencoder gives its input as its first layer scales it, or behind a sigmoid, from 0 to 1."""
    first, output, given = source.graph.layers[0], source.scores.name, next(iter(source.graph.inputs))
    if meaning_of(source.graph, output).form == "probabilities" or not isinstance(first, Normalize):
        first = Normalize(scale=1 / 255 if meaning_of(source.graph, output).form == "probabilities" else 1)
    return [
        replace(first, inputs=given, name=f"{HEAT}_wanted", int8=None),  # a grid would cut off the defects
        Sub(inputs=[output, f"{HEAT}_wanted"], name=f"{HEAT}_errors"),
        Pow(2, name=f"{HEAT}_squares"),
        ReduceMean(1, name=f"{HEAT}_mean"),
        AvgPool(5, 1, 2, count_include_pad=False, name=HEAT),
        _highest(HEAT),
    ]


def _collect(net: CNN, data: Dataset, coreset: Coreset) -> None:
    """The network's own search tells which patches are new."""
    probe = net.copy(share_params=True, outputs=(PATCHES, DISTANCES), memory_budget=None)
    order = np.random.default_rng(net._options.seed).permutation(len(data))
    for x in data._subset(order)._inputs_for(net, 2 * net.plan.threads):
        for image in x:
            patches, distances = probe.predict(image[None])
            require_finite(patches)
            if coreset.add(patches.reshape(patches.shape[1], -1).T, distances.ravel()):
                net.set_params({f"{DISTANCES}.points": coreset.thinned()}, strict=False)
    net.set_params({f"{DISTANCES}.points": coreset.thinned()}, strict=False)


def _wanted(patches: int, asked: float | None) -> int:
    if asked:
        return min(max(round(asked * patches) if asked <= 1 else int(asked), 1), patches)
    return min(max(round(CORESET_SHARE * patches), FEWEST_POINTS), MOST_POINTS, patches)


def _within_budget(source: Source, options: dict[str, Any], count: int) -> int:
    parsed, point_bytes = Options.parse(source.options | options), 4 * source.graph.shapes[PATCHES].channels
    while parsed.memory_budget:
        try:
            lay_out(source.graph.varied(None, {DISTANCES: NearestDistance(count)})[0], parsed)
            break
        except BudgetError as refusal:
            if count <= LEAST_POINTS:
                raise
            count = max(count - math.ceil((refusal.needed_bytes - parsed.memory_budget) / point_bytes), LEAST_POINTS)
    return count


def threshold_for(scores: Array) -> float:
    """Above all of those good parts, and further if they are few, since their spread is then less sure."""
    spread = scores.std(ddof=1) * math.sqrt(1 + 1 / len(scores)) if len(scores) > 1 else 0
    return float(max(scores.mean() + DEVIATIONS * spread, scores.max() * (1 + 0.1 / len(scores))))
