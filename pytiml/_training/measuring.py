"""One pass over labelled data, as at inference."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._model.losses import BinaryLoss, ClassLoss, SoftmaxLoss
from pytiml._model.meaning import meaning_of
from pytiml._model.tasks import Values
from pytiml._model.tasks.boxes import Boxes
from pytiml._runtime.bundle import arrays_of

from .average_precision import Matches
from .batches import Stream, in_order
from .metrics import Figures, Metrics, OneOfSeveral, Regression, YesOrNo

Observer = Callable[[Metrics, Array, Array], object]  # gets the first output of each batch, and its targets
COUNTS = ("confusion", "support", "predicted")  # the figures that stand when a score is NaN


def measure(net: CNN, batches: Stream, in_full: bool, observe: Observer | None = None) -> Figures:
    """Unless `in_full`, only the loss and the few figures that cost little."""
    trainer, outputs, done = net._trainer, list[Array](), 0
    most, sums = trainer.micro_batch, np.zeros((2, len(net._options.loss._terms)))
    metrics: Metrics | None = None
    for x, y in batches.stream(in_order(len(batches), most), by_size=True):
        if (shapes := net._layout_for(x).output_shapes) != [each.shape[1:] for each in outputs]:
            outputs = net._new_outputs(most, shapes)
        with batches.blamed(np.arange(done, done + len(x))):
            sums += np.reshape(trainer.measure(x, y, outputs), sums.shape)
        scores, targets = outputs[0][: len(x)], arrays_of(y)[0]
        metrics = metrics if done else _metrics_for(net, targets, in_full)
        if metrics:
            metrics.add(scores, targets)
        if metrics and observe:
            observe(metrics, scores, targets)
        done += len(x)

    terms = zip(net._options.loss._terms, *sums.tolist(), strict=True)
    loss = sum(term.weight * total / divisor if divisor else 0.0 for term, total, divisor in terms)
    figures = metrics.figures() if metrics else {}
    if np.isnan(loss):  # a NaN is no guess
        figures = {name: value if name in COUNTS else _as_nan(value) for name, value in figures.items()}
    return {"loss": loss} | figures


def _metrics_for(net: CNN, targets: Array, in_full: bool) -> Metrics | None:
    """A function does not say what its targets are, but whole numbers in the place of labels do."""
    loss, scores = net._options.loss._lead, net._scores.shape
    meaning, per_pixel = meaning_of(net._graph, net._scores.name), scores.pixels > 1
    if loss._task and isinstance(net.task, Boxes):
        return Matches(net.task, net.task._classes(scores), in_full)
    if isinstance(net.task, Values):
        return Regression(scores.channels, by_value=in_full and scores.channels > 1)
    if isinstance(loss, SoftmaxLoss):
        ignored = loss.ignore_index if isinstance(loss, ClassLoss) else None
        return OneOfSeveral(scores.channels, per_pixel, meaning, ignored, in_full)
    if isinstance(loss, BinaryLoss):
        return YesOrNo(scores.channels, per_pixel, meaning, in_full)
    if not loss._is_custom:
        return Regression(scores.channels) if in_full else None
    are_labels = targets.dtype.kind in "iu" and targets.shape[1:] == scores.extents and scores.channels > 1
    return OneOfSeveral(scores.channels, per_pixel, meaning, -1, in_full) if are_labels else None


def _as_nan(figure: Any) -> Any:
    return [np.nan] * len(figure) if isinstance(figure, list) else np.nan
