"""Where a network has the channels of its pictures: first, or last, as models from Keras do."""

from pytiml._layers.base import Layer, Node

from .graph import Graph, named

PICTURE_CHANNELS = (1, 3, 4)
TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def require_one_input(graph: Graph, subject: str) -> None:
    if len(graph.inputs) > 1:
        raise ValueError(f"{subject} for a network with one input, but this one has {', '.join(graph.inputs)}")


def takes_signals(graph: Graph) -> bool:
    return len(graph.inputs) == 1 and graph.input.axes == 1


def takes_channels_last(graph: Graph) -> bool:
    """Whether the input is (H, W, C), and becomes (C, H, W) before any filter sees it. It may be scaled before that."""
    if len(graph.inputs) > 1 or graph.input.axes != 2 or graph.input.public[-1] not in PICTURE_CHANNELS:
        return False
    for node in graph.nodes.values():
        if _reorders(node, TO_FIRST) or _has_window(node):
            return not _has_window(node) and node.shape.channels == graph.input.public[-1]
    return False


def gives_channels_last(graph: Graph, output: str) -> bool:
    """Whether an output with pixels has become (H, W, C) since the last filter."""
    return _turn_to_last(graph, output) is not None


def _turn_to_last(graph: Graph, output: str) -> Node | None:
    node = graph.nodes.get(output)
    while node and node.sources and node.shape.axes == 2 and not _has_window(node):
        if _reorders(node, TO_LAST) or _reorders(node, TO_FIRST):
            return node if _reorders(node, TO_LAST) else None
        node = graph.nodes.get(node.sources[0])
    return None


def normalized(graph: Graph, normalize: Layer) -> Graph:
    """The graph with that layer in front, where it sees channels first."""
    require_one_input(graph, "normalize= is")
    if not takes_channels_last(graph):
        return graph.behind(normalize)
    from pytiml._layers.extended.rearranging import Transpose  # here, as few networks need that module

    (source,) = graph.inputs
    front = named((*graph.layers, Transpose(TO_FIRST), normalize, Transpose(TO_LAST)), graph.inputs)[-3:]
    layers = [layer._rewired(source, str(front[-1].name)) for layer in graph.layers]
    return Graph([*front, *layers], graph.input_shape, graph.sizing)


def with_channels_first(graph: Graph, output: str) -> Graph:
    """The graph with a last layer that puts the channels of that (H, W, C) output first."""
    from pytiml._layers.extended.rearranging import Transpose  # here, as few networks need that module

    if turn := _turn_to_last(graph, output):  # it may be a Reshape, which a head with more channels would not fit
        graph, _ = graph.varied(None, {turn.name: Transpose(TO_LAST)})
    return Graph([*graph.layers, Transpose(TO_FIRST, inputs=output)], graph.input_shape, graph.sizing)


def _has_window(node: Node) -> bool:
    return hasattr(node.layer, "kernel_size")


def _reorders(node: Node, order: tuple[int, ...]) -> bool:
    """One channel can move by a Reshape, and converters write it so."""
    if not node.sources or node.x.axes != 2:
        return False
    if type(node.layer).__name__ == "Reshape":
        channels = node.x.public[-1 if order == TO_FIRST else 0]
        return channels == 1 and node.shape.public == tuple(node.x.public[axis - 1] for axis in order[1:])
    return tuple(axis % 4 for axis in getattr(node.layer, "order", ())) == order
