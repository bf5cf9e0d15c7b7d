"""Finds the fewest layers that must stay in float for `max_drop`."""

import math
import warnings
from collections.abc import Callable, Collection
from typing import Any

from pytiml._api.network import CNN
from pytiml._data.dataset import Dataset
from pytiml._judging.evaluation import examination_of
from pytiml._layers.int8.roles import Role
from pytiml._model.options import FOR_INFERENCE, Options
from pytiml._model.tasks import Anomalies
from pytiml._model.tasks.boxes import Boxes
from pytiml._quantization.draft import Draft
from pytiml._quantization.samples import Batch, Samples, spread
from pytiml._quantization.statistics import with_outputs
from pytiml._training.batches import Batches
from pytiml._training.measuring import measure

from .report import closeness, ranked
from .twin import twin_of

MOST_JUDGED = 10_000  # samples
HEADLINES = ("auroc", "map50", "mean_iou", "accuracy")  # the first of these that there is may drop by so much


def within(
    max_drop: float,
    net: CNN,
    data: Samples,
    batches: list[Batch],
    drafted: Callable[[Collection[str]], Draft],
    kept: set[str],
    options: Options,
) -> Draft:
    """It doubles the number of worst layers that are kept until that is enough, and then bisects."""
    sizes = {"max_input_shape": net.max_input_shape, "max_batch": data.batch_size, "input_grad": False}
    judged_with = Options.parse(options.as_dict() | FOR_INFERENCE | sizes)
    drop_of = _judge(CNN._filled(net._graph, judged_with, net._graph.params, net._fill), data)

    def passes(draft: Draft) -> bool:
        return drop_of(draft.built(judged_with)) <= max_drop + 1e-12  # accuracies are rounded quotients

    if passes(best := drafted(kept)):
        return best
    worst = [row.name for row in ranked(twin_of(net, best), best, best.built(judged_with), batches)]
    worst = [name for name in worst if not net._graph.nodes[name].layer.int8]
    products = [name for name in worst if best.role(name) is Role.PRODUCT]
    worst = worst[: worst.index(products[-1])] if products else []  # with that one, nothing would be left in int8

    too_few, enough, count = 0, len(worst) + 1, 1
    while too_few + 1 < enough:
        if passes(draft := drafted({*kept, *worst[:count]})):
            best, enough = draft, count
        else:
            too_few = count
        count = min(2 * too_few, len(worst)) if enough > len(worst) else (too_few + enough) // 2
    if enough <= len(worst):
        return best
    warnings.warn(f"max_drop={max_drop:g} could only be met by leaving every layer in float", stacklevel=3)
    return drafted(list(net))


def _judge(net: CNN, data: Samples) -> Callable[[CNN], float]:
    """How much worse than `net` a network is."""
    if data.labelled is not None:
        labelled = _bounded(data.labelled, len(data))

        def figures_of(net: CNN) -> dict[str, Any]:
            with warnings.catch_warnings(action="ignore"):  # the samples have had their note
                if isinstance(net.task, Anomalies | Boxes):
                    return examination_of(net, labelled, with_verdicts=False).figures
                return measure(net, Batches("samples", labelled, net), in_full=False)

        figures = figures_of(net)
        if name := next(
            (each for each in HEADLINES if each in figures and not (net.task and each == "accuracy")), None
        ):
            if math.isnan(before := figures[name]):
                raise ValueError("max_drop: the float network has no accuracy on these samples, since no label counts")
            return lambda small: float(before - figures_of(small)[name])
    reference = with_outputs(net, net._options.outputs_of(net._graph), data.batch_size, net._options.threads)

    def drop(small: CNN) -> float:
        error, agreement = closeness(reference, small, data.batches(MOST_JUDGED))
        return error if agreement is None else 1 - agreement

    return drop


def _bounded(labelled: Any, count: int) -> Any:
    if count <= MOST_JUDGED:
        return labelled
    indices = sorted(spread(count, MOST_JUDGED).tolist())
    if isinstance(labelled, Dataset):
        return labelled._subset(indices)  # type: ignore[arg-type]
    return _Subset(labelled, indices, is_pair=len(labelled) != count)


class _Subset:
    """A data set of some of another's items, or of some rows of a pair (x, y)."""

    def __init__(self, whole: Any, indices: list[int], is_pair: bool) -> None:
        self._whole, self._indices, self._is_pair = whole, indices, is_pair

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, place: int) -> Any:
        index = self._indices[place]
        if not self._is_pair:
            return self._whole[index]
        x, y = self._whole
        if isinstance(x, dict):
            return {name: each[index] for name, each in x.items()}, y[index]
        return tuple(each[index] for each in x) if isinstance(x, tuple) else x[index], y[index]
