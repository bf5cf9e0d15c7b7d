"""Grad-CAM: which parts of an image speak for a class (Selvaraju et al., 2017)."""

from typing import Any

import numpy as np

from pytiml._api import pictures
from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.errors import unknown
from pytiml._base.records import replace
from pytiml._base.shape import Array
from pytiml._layers.int8.weights import float_weights
from pytiml._model.graph import Graph
from pytiml._model.losses import MSE
from pytiml._model.meaning import meaning_of
from pytiml._model.options import FOR_INFERENCE, Options
from pytiml._model.picture_input import TO_FIRST, gives_channels_last, require_one_input, takes_channels_last
from pytiml._runtime.param_block import ParamBlock


def explain(net: CNN, x: Any, classes: Any = None, *, layer: str | None = None) -> Array:
    """Returns a heat map from 0 to 1 for each image, as (N, H, W) at the input's size, or (N, L) for signals.

    `x` is whatever `predict` takes. `classes` is the name or number of the class to explain, or a list with one for
    each image, and defaults to the predicted ones. `layer` names the map that the heat is taken from, and defaults to
    the last one that has pixels. An earlier one is finer, and says less about the class.
    """
    explainer = Explainer(checks.checked("net", net, checks.instance(CNN, "a CNN")), layer)
    if pictures.are_pictures(x, net):
        count, batches = pictures.batches_of(net, x)
    else:
        images = net._images(x)
        count, batches = len(images), [images]  # type: ignore[list-item]
    wanted = iter(_class_numbers(net, classes, count))
    heat = [explainer.heat(image, next(wanted)) for batch in batches for image in batch]
    return np.stack(heat) if heat else np.empty((0, *explainer.size), np.float32)


def _class_numbers(net: CNN, classes: Any, count: int) -> list[int | None]:
    def number_of(given: Any) -> int:
        if not isinstance(given, str):
            return checks.checked("a class", given, checks.integer(0, net._scores.shape.channels - 1))
        if given not in (names := net.classes or []):
            raise ValueError(unknown("class", given, names))
        return names.index(given)

    if classes is None or not np.ndim(classes):
        return [None if classes is None else number_of(classes)] * count
    if len(classes) != count:
        raise ValueError(f"classes has {len(classes):,} entries for {count:,} images")
    return [number_of(each) for each in classes]


class Explainer:
    """Two networks for one image: up to the layer on the model's own parameters, and from there on in float."""

    def __init__(self, net: CNN, layer: str | None = None) -> None:
        require_one_input(net._graph, "a heat map is")
        if net._scores.shape.pixels > 1:
            raise ValueError(f"a heat map explains one class of an image, but the network gives {net._scores.shape}")
        self.net, self.layer = net, _last_with_pixels(net) if layer is None else layer
        if self.layer not in net:
            raise ValueError(f"layer: {unknown('layer', layer, net)}")
        if net._graph.shapes[self.layer].pixels == 1 or net._graph.shapes[self.layer].axes != net._graph.input.axes:
            raise ValueError(f"layer: {layer} gives {net._graph.shapes[self.layer]}, which is no map of the input")
        self._build(net._graph.input.public)

    def _build(self, shape: tuple[int, ...]) -> None:
        net, graph = self.net, self.net._graph.varied(shape, None)[0]
        meaning = meaning_of(graph, net._scores.name)
        behind = _behind(graph, self.layer, meaning.logits or meaning.values)
        sources = {self.layer: None} | {source: None for name in behind for source in graph.nodes[name].sources}
        self.crossing = [name for name in sources if name not in behind]
        common: dict[str, Any] = {"max_batch": 1, "loss": MSE(), "threads": net.plan.threads}
        outputs = [name for name in self.crossing if name in graph.nodes]
        options: dict[str, Any] = FOR_INFERENCE | common | {"outputs": outputs, "classes": None, "input_grad": False}
        self.front = net.copy(share_params=True, input_shape=shape, seed=0, **options)

        def fill(block: ParamBlock, key: str) -> None:
            name, _, param = key.rpartition(".")
            node, params = graph.nodes[name], net[name].params
            block.set(
                key, float_weights(node, params) if param == "weight" and "weight_scale" in params else params[param]
            )

        layers = [
            replace(graph.nodes[name].layer, inputs=graph.nodes[name].sources or None, shares=None, int8=None)
            for name in behind
        ]
        back = Graph(layers, {name: graph.shapes[name].public for name in self.crossing})
        self.back = CNN._filled(back, Options.parse(common | {"input_grad": True}), back.params, fill)
        self.shape, self.size = shape, shape[:-1] if takes_channels_last(graph) else shape[1:]

    def heat(self, image: Array, wanted: int | None) -> Array:
        if image.shape != self.shape:
            self._build(image.shape)
        results = iter(self.front.predict(image[None]))
        maps = tuple(next(results) if name in self.net else image[None] for name in self.crossing)
        scores = self.back.forward(maps)
        seed = np.zeros_like(scores)
        seed.flat[scores.argmax() if wanted is None else wanted] = 1
        gradients = self.back.backward(seed)
        values, gradient = maps[0], gradients[0] if len(maps) > 1 else gradients
        if gives_channels_last(self.front._graph, self.layer):
            values, gradient = values.transpose(TO_FIRST), gradient.transpose(TO_FIRST)
        heat = np.maximum(np.tensordot(gradient[0].reshape(len(gradient[0]), -1).mean(axis=1), values[0], 1), 0)
        for axis, size in enumerate(self.size):
            heat = _stretched(heat, axis, size)
        return np.asarray(heat / (heat.max() or 1), np.float32)


def _last_with_pixels(net: CNN) -> str:
    node = net._scores
    while node.shape.pixels == 1 or node.shape.axes != net._graph.input.axes:
        if not node.sources or node.sources[0] not in net:
            raise ValueError("a heat map needs a layer whose map has pixels, and this network has none")
        node = net._graph.nodes[node.sources[0]]
    return node.name


def _behind(graph: Graph, layer: str, scores: str) -> list[str]:
    """The layers on the way from that one to the scores, and the constants that they read."""
    reached, needed = {layer}, {scores}
    for name, node in graph.nodes.items():
        if not node.sources or not reached.isdisjoint(node.sources):
            reached.add(name)
    for name, node in reversed(graph.nodes.items()):
        if name in needed & reached and name != layer:
            needed.update(node.sources)
    if layer not in needed or layer == scores:
        raise ValueError(f"layer: the scores do not depend on {layer}")
    return [name for name in graph.nodes if name in needed & reached and name != layer]


def _stretched(values: Array, axis: int, size: int) -> Array:
    """Linearly, with the cells' centres in their places."""
    count = values.shape[axis]
    places = np.clip((np.arange(size) + 0.5) * count / size - 0.5, 0, count - 1)
    weights = np.maximum(1 - np.abs(places[:, None] - np.arange(count)), 0)
    return np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis)
