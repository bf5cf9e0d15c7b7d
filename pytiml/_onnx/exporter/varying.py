"""Which axes of which maps may change with the size of the input. In doubt, an axis counts as one that does."""

from collections.abc import Mapping

from pytiml._layers.base import Node
from pytiml._layers.conv import Conv, ConvSum, ConvTranspose
from pytiml._layers.extended.rearranging import Reshape, Transpose
from pytiml._layers.extended.resampling import AdaptiveAvgPool, AdaptiveMaxPool, GlobalMaxPool, Resize
from pytiml._layers.extended.slicing import Crop
from pytiml._layers.extended.spectra import LogMel, Spectrogram
from pytiml._layers.linear import Linear
from pytiml._layers.pool import GlobalAvgPool, MaxUnpool
from pytiml._layers.resize import Upsample
from pytiml._model.graph import Graph

Axes = set[int]  # places in the public shape


def open_axes(graph: Graph, limits: Mapping[str, tuple[int, ...]]) -> dict[str, Axes]:
    """Of each input, all but its channels. Those are last if the first filter that it reaches has them from there."""
    axes = {}
    for name, x in graph.inputs.items():
        larger = {axis for axis, most in enumerate(limits[name]) if most > x.public[axis]}
        axes[name] = larger | set(range(x.axes + 1)) - {_channel_axis(graph, name)}
    return axes


def _channel_axis(graph: Graph, start: str) -> int:
    x = graph.inputs[start]
    places = {start: tuple(range(x.axes + 1))}  # for maps of the input's own axes, which of these each axis is
    for name, node in graph.nodes.items():
        if not (found := next((places[source] for source in node.sources if source in places), None)):
            continue
        layer = node.layer
        if isinstance(layer, Linear):
            return found[node.x.axis(layer.axis or 1)]
        if isinstance(layer, Conv | ConvTranspose | ConvSum) or hasattr(layer, "kernel_size"):
            return found[0]
        if isinstance(layer, Transpose):
            places[name] = tuple(found[axis] for axis in layer._axes(node.x))
        elif isinstance(layer, Reshape) and x.public[-1] == 1 and node.shape.public == (1, *x.public[:-1]):
            places[name] = (found[-1], *found[:-1])  # as converters move a single channel
        elif isinstance(layer, Reshape) and tuple(size for size in node.shape.public if size > 1) == node.x.public:
            kept = iter(found)  # among new axes of 1, as where Keras sees a signal as an image
            places[name] = tuple(next(kept) if size > 1 else -1 for size in node.shape.public)
        elif node.shape.axes == node.x.axes == len(found) - 1:
            places[name] = found
    return 0


def varying_axes(graph: Graph, of_inputs: Mapping[str, Axes]) -> dict[str, Axes]:
    varying = {name: of_inputs.get(name, set()) for name in graph.shapes}
    if of_inputs:
        followers = graph.sizing["layers"] if graph.sizing else {}
        for name, node in graph.nodes.items():
            varying[name] = _of_node(node, varying, name in followers)
    return varying


def _of_node(node: Node, varying: Mapping[str, Axes], follows: bool) -> Axes:
    every = set(range(node.shape.axes + 1))
    inputs = list(zip(node.sources, node.inputs, strict=True))
    inherited = {axis + node.shape.axes - x.axes for source, x in inputs for axis in varying[source]}
    match layer := node.layer:
        case Conv() | ConvTranspose() | ConvSum():
            return (every if follows else inherited) - {0}
        case Upsample() | Resize() if follows:
            return inherited | every - {0}
        case _ if follows:
            return every
        case Linear():
            return set() if layer.axis is None else inherited - {node.x.axis(layer.axis)}
        case Transpose():
            return {axis for axis, old in enumerate(layer._axes(node.x)) if old in inherited}
        case Reshape():
            return {axis for axis, size in enumerate(layer.shape) if size < 1 and inherited}
        case Spectrogram() | LogMel():
            return {2} if inherited else set()
        case MaxUnpool():
            return varying[node.earlier[layer.pool].sources[0]]
        case Upsample() | Crop() if layer.like:
            return inherited | every - {0}
        case GlobalAvgPool() | GlobalMaxPool():
            return inherited & {0}
        case AdaptiveAvgPool() | AdaptiveMaxPool() | Upsample() if all(node.x.per_axis("size", layer.size)):
            return inherited & {0}
    return every if inherited and any(x.axes > node.shape.axes for x in node.inputs) else inherited
