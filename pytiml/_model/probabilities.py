"""Follows probabilities from the layers that make them to an output."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pytiml._layers.activation import Clip, HardSigmoid, LeakyReLU, LogSoftmax, ReLU, ReLU6, Sigmoid, Softmax
from pytiml._layers.base import Node, Picking
from pytiml._layers.dropout import Dropout
from pytiml._layers.linear import Flatten
from pytiml._layers.merge import Add, Concat, Mul
from pytiml._layers.norm import Normalize
from pytiml._layers.padding import Pad
from pytiml._layers.pool import AvgPool, GlobalAvgPool, MaxPool
from pytiml._layers.resize import Upsample

from .graph import Graph
from .meaning import Meaning

SLACK = 1e-6  # by which the weights of a mean may miss 1, having been rounded to float32


def traced(graph: Graph, output: str) -> Meaning:
    last, *_ = _ends(graph, output, _changes_nothing)
    if all(_is_over_channels(graph, name, LogSoftmax) for name in _ends(graph, last, _repeats_pixels)):
        return Meaning("log-probabilities", last, True, last if _same_classes(graph, last, output) else None)

    last, *_ = _ends(graph, output, _changes_no_probability)
    span = _spans(graph).get(last)
    if not (span and span.is_of_probabilities):
        return Meaning("logits", output)
    node, exclusive = graph.nodes[last], abs(span.whole - 1) <= SLACK and not span.axis
    has_logits = isinstance(node.layer, Sigmoid) or (
        _is_over_channels(graph, last, Softmax) and _same_classes(graph, last, output)
    )
    return Meaning("probabilities", last, exclusive, node.sources[0] if has_logits else None)


class _Span(NamedTuple):
    """The limits of a map that is made of probabilities, and what it adds up to along `axis`, if that is known."""

    low: float = 0
    high: float = 1
    whole: float = math.nan
    axis: int = 0  # in the public shape, so the channels

    @property
    def is_of_probabilities(self) -> bool:
        return self.low >= -SLACK and self.high <= 1 + SLACK


def _spans(graph: Graph) -> dict[str, _Span]:
    spans: dict[str, _Span] = {}
    for name, node in graph.nodes.items():
        if isinstance(node.layer, Softmax):
            spans[name] = _Span(whole=1, axis=node.x.axis(node.layer.axis))
        elif isinstance(node.layer, Sigmoid | HardSigmoid):
            spans[name] = _Span()
        elif node.sources and spans.keys() >= set(node.sources):
            span = _span_after(node, [spans[key] for key in node.sources])
            spans |= {name: span} if span else {}
    return spans


def _span_after(node: Node, inputs: list[_Span]) -> _Span | None:
    """Sums and factors may leave 0 to 1 and come back, as in the mean of an ensemble."""
    layer, x = node.layer, inputs[0]
    if isinstance(layer, Picking):
        axis = layer._axis_after(node, x.axis)
        return _Span(x.low, x.high) if axis is None and not _changes_nothing(node) else x._replace(axis=axis or 0)
    if _changes_nothing(node):
        return x if node.shape == node.x else x._replace(axis=0)
    inputs = [each._replace(whole=math.nan, axis=0) if each.axis else each for each in inputs]
    x = inputs[0]
    if isinstance(layer, Add):
        low, high, whole, _ = map(sum, zip(*inputs, strict=True))
        return _Span(low, high, whole if len({shape.public[0] for shape in node.inputs}) == 1 else math.nan)
    if isinstance(layer, Normalize):
        factors, shifts = np.divide(layer.scale, layer.std), -np.divide(layer.mean, layer.std)
        ends = np.outer((x.low, x.high), factors) + shifts
        whole = x.whole * factors.max() + np.resize(shifts, node.x.channels).sum()
        return _Span(ends.min(), ends.max(), math.nan if np.ptp(factors) else float(whole))
    if not all(each.is_of_probabilities for each in inputs):
        return None
    if isinstance(layer, Concat | Mul):
        return _Span(high=(max if isinstance(layer, Concat) else min)(each.high for each in inputs))
    if isinstance(layer, Clip | Pad):
        return _Span(whole=x.whole) if _keeps_channels(node) else None
    return x._replace(low=0) if _keeps_channels(node) else None


def _ends(graph: Graph, start: str, passes: Callable[[Node], bool]) -> set[str]:
    """Where the ways back from a layer end, if they go through all layers that pass."""
    ends, seen, waiting = set(), {start}, [start]
    while waiting:
        name = waiting.pop()
        if name in graph.nodes and passes(node := graph.nodes[name]):
            waiting += set(node.sources) - seen
            seen.update(node.sources)
        else:
            ends.add(name)
    return ends


def _is_over_channels(graph: Graph, name: str, kind: type[Softmax | LogSoftmax]) -> bool:
    node = graph.nodes.get(name)
    return bool(node and isinstance(node.layer, kind) and node.x.axis(node.layer.axis) == 0)


def _same_classes(graph: Graph, one: str, other: str) -> bool:
    """Flattening several pixels makes one row of what were several wholes."""
    return graph.shapes[one].channels == graph.shapes[other].channels


def _changes_nothing(node: Node) -> bool:
    """At inference, and but for the shape."""
    match layer := node.layer:
        case Flatten() | Dropout():
            return True
        case Picking():
            return layer._keeps_order and (node.shape.pixels == 1 or node.shape == node.x)
        case Normalize():
            return not np.any(layer.mean) and bool(np.all(np.equal(layer.scale, layer.std)))
        case GlobalAvgPool():
            return node.shape == node.x
        case Pad():
            return not np.any(layer.padding)
        case Upsample():
            return node.shape == node.x and bool(np.all(np.equal(layer.scale or 1, 1)))
        case MaxPool() | AvgPool():
            return node.shape == node.x and bool(np.all(np.equal(layer.kernel_size, 1)))
    return False


def _repeats_pixels(node: Node) -> bool:
    return _changes_nothing(node) or (isinstance(node.layer, Upsample) and node.layer.mode == "nearest")


def _changes_no_probability(node: Node) -> bool:
    if isinstance(node.layer, Clip):
        return _clipped(node.layer) == (0, 1)
    return isinstance(node.layer, ReLU | ReLU6 | LeakyReLU) or _changes_nothing(node)


def _keeps_channels(node: Node) -> bool:
    """Whether each channel's probabilities are still that channel's, though picked, averaged or limited."""
    if isinstance(node.layer, Clip):
        return all(0 <= end <= 1 for end in _clipped(node.layer))
    return node.layer._keeps_channels(node) or _changes_no_probability(node)


def _clipped(layer: Clip) -> tuple[float, ...]:
    """What it makes of 0 and 1."""
    return tuple(np.clip((0.0, 1.0), layer.low, layer.high).tolist())
