"""Fits a model's last layer to the classes of the data that it is about to be trained on."""

from dataclasses import replace
from typing import Any

from pytiml._api.assembly import assemble
from pytiml._api.network import CNN
from pytiml._base.checks import given
from pytiml._data.dataset import Dataset, Model, Pictures, image_shape, reading_loss
from pytiml._data.masks import VOID
from pytiml._layers.base import Layer, Node
from pytiml._layers.conv import Conv, ConvTranspose
from pytiml._layers.int8.weights import float_weights
from pytiml._layers.linear import Flatten, Linear
from pytiml._layers.pool import GlobalAvgPool
from pytiml._model.freezing import Freezing
from pytiml._model.graph import Graph
from pytiml._model.losses import IGNORED, ClassLoss, CrossEntropy, Loss
from pytiml._model.options import FOR_INFERENCE, Options, loss_for
from pytiml._model.preprocess import Preprocess
from pytiml._runtime.param_block import ParamBlock

from .sources import Source


def _way_to_head(graph: Graph, scores: Node) -> list[Node]:
    """From the first output back to the last layer with weights on the way to it. Empty if there is none."""
    needed, way = {scores.name}, []
    for name, node in reversed(graph.nodes.items()):
        if name in needed:
            way.append(node)
            needed.update(node.sources)
            if isinstance(node.layer, Linear | Conv | ConvTranspose):
                return way
    return []


def find(source: Source) -> Node:
    if not (way := _way_to_head(source.graph, source.scores)):
        raise ValueError("the model has no Linear or convolution to be its head")
    return way[-1]


def of_linear_classifier(net: CNN) -> Node | None:
    """The head, if it gives each class a weighted sum of all its input, and nothing behind it has a say."""
    if not (isinstance(net._options.loss._lead, ClassLoss) and (way := _way_to_head(net._graph, net._scores))):
        return None
    (*behind, head), scores = way, net._scores.shape
    if any(node.uses or len(node.sources) != 1 for node in behind) or isinstance(head.layer, ConvTranspose):
        return None
    is_plain = head.sources[0] in net and not head.owners and not getattr(head.layer, "transposed", False)
    is_whole = head.uses["weight"].size == scores.channels * head.x.size and head.shape.size == scores.channels
    return head if is_plain and is_whole and scores.pixels == 1 else None


def classes_of(head: Node) -> int:
    """A Linear may work along another axis than the channels, such as the last one of tokens."""
    return head.layer.features if isinstance(head.layer, Linear) else head.shape.channels


def is_in_int8(source: Source) -> bool:
    """Whether int8 keeps the head from training."""
    return source.graph.has_int8 and find(source).name not in learners(source)


def learners(source: Source) -> list[str]:
    """The layers of a model in int8 that can train."""
    outputs = Options(outputs=source.options.get("outputs")).outputs_of(source.graph)
    return Freezing(source.graph, outputs).learners


def in_float(source: Source) -> Source:
    """The model with a head that can train. It has the weights that those in int8 stand for."""
    if not is_in_int8(source):
        return source
    head = find(source)
    graph, _ = source.graph.varied(None, {head.name: replace(head.layer, int8=None)})

    def build(**options: Any) -> CNN:
        original = source.build(**FOR_INFERENCE, max_batch=1)

        def fill(block: ParamBlock, key: str) -> None:
            if key == f"{head.name}.weight" and "weight_scale" in head.uses:
                params = original[head.name].params
                block.set(key, float_weights(head, params))
            else:
                original._fill(block, key)

        return assemble(graph, source.options, options, fill)

    return replace(source, graph=graph, build=build)


def without_old_task(source: Source, data: Dataset) -> Source:
    """What a trained model says of masks holds for its own classes, and says nothing of data with others."""
    options = dict(source.options)
    loss, names, own_names = options.get("loss", CrossEntropy()), data.classes, options.get("classes")
    is_other_task = names and own_names and sorted(names) != sorted(own_names)
    if not (source.trained and is_other_task and isinstance(loss._lead, ClassLoss)):
        return source
    if preprocess := options.get("preprocess"):
        options["preprocess"] = replace(preprocess, masks=None)
    if loss._lead.ignore_index == VOID:
        options["loss"] = _ignoring(loss, IGNORED)
    return replace(source, options=options)


def _ignoring(loss: Loss, label: int) -> Loss:
    return loss._changed(lambda each: replace(each, ignore_index=label) if isinstance(each, ClassLoss) else each)


def options_for(
    data: Dataset, source: Source, preprocess: Preprocess | None, keeps_loss: bool = False
) -> dict[str, Any]:
    """The build options that give the model the data's classes, and the meaning of its pixels and masks."""
    loss, names, own_names = source.options.get("loss", CrossEntropy()), data.classes, source.options.get("classes")
    options, may_change_loss = dict[str, Any](), source.trained and not keeps_loss
    fixed = None if source.general else source.scores.shape.channels
    if may_change_loss and names and data._has_labels and not isinstance(reading_loss(loss, None), ClassLoss):
        options["loss"] = loss = CrossEntropy()  # for class numbers
    lead = reading_loss(loss, fixed)
    model = Model(image_shape(source.graph), lead, fixed, source.options.get("legacy_pixels", False))
    options |= given(preprocess=(preprocess := data._settled(preprocess, model)))
    if keeps_loss and not isinstance(lead, ClassLoss):
        return options | _for_values(data, source, lead)
    if not isinstance(lead, ClassLoss):
        return options
    values, ignored = data._label_values(preprocess), lead.ignore_index
    if preprocess and preprocess.masks and not data._has_labels and VOID in values and ignored < 0:
        options["loss"] = loss = _ignoring(loss, ignored := VOID)
    if names and not (own_names and sorted(own_names) == sorted(names)):
        wanted, other_task = len(names), bool(own_names)
    elif not names and source.general and values:
        wanted, other_task = int(max(values - {ignored}, default=0)) + 1, False
    else:
        return options
    if wanted < 2:
        hint = "; `pytiml add-classes` adds one to a model" * bool(own_names and not source.general)
        raise ValueError(f"the data has only one class, and training needs two or more{hint}")
    head = find(source)
    if classes_of(head) == wanted and not other_task:
        return options | given(classes=names)
    if may_change_loss:
        options["loss"] = loss_for(loss, classes_of(head), wanted)
    return options | {"classes": names, "replace": {head.name: resized(head, wanted)}}


def resized(head: Node, outputs: int) -> Layer:
    """A new head is in float, so that it can train."""
    size: dict[str, Any] = {"features" if isinstance(head.layer, Linear) else "channels": outputs}
    return replace(head.layer, **size, int8=None)


def _for_values(data: Dataset, source: Source, loss: Loss) -> dict[str, Any]:
    """For a loss that was asked for, and takes targets shaped like the output. A picture's mask is one channel."""
    if isinstance(data, Pictures) and data._has_labels:
        raise ValueError(f"it has a class for each picture, which {loss!r} does not take; CrossEntropy and Focal do")
    head = find(source)
    if isinstance(data, Pictures) and source.general and classes_of(head) != 1:
        return {"classes": None, "replace": {head.name: resized(head, 1)}}
    return {}


def note_on_adding(source: Source, data: Dataset) -> str | None:
    """For a model of the user's own that is about to lose its head, where it might only have gained a class."""
    own, names = set(source.options.get("classes") or ()), set(data.classes or ())
    if source.trained and not source.general and own and own < names:
        return "to keep the known classes' numbers and weights, use `pytiml add-classes` instead"
    return None


def to_row(head: Node) -> list[Layer]:
    """What makes one row of the head's map, as a classifier that ends in a convolution needs."""
    pooling = [GlobalAvgPool(name=f"{head.name}_mean")] * (head.shape.pixels > 1)
    return [*pooling, Flatten(name=f"{head.name}_row")] if head.shape.axes else []
