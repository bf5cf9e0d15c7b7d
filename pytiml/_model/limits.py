"""What `max_input_shape` means for a graph: its largest form, and the sizes that it takes."""

from collections.abc import Mapping
from typing import Any

from pytiml._base.errors import about, unknown

from .graph import Graph

Shapes = dict[str, tuple[int, ...]]  # by the inputs' names


def limits_of(graph: Graph, given: Any) -> Shapes:
    """`given` has passed the option's check. An input that it does not name has its usual shape as its limit."""
    limits = {name: shape.public for name, shape in graph.inputs.items()}
    if isinstance(given, Mapping) and len(given) == len(limits) == 1:  # the only input may have any name
        given = tuple(given.values())
    if not isinstance(given, Mapping):
        shapes = given if isinstance(given[0], tuple) else (given,)
        if len(shapes) != len(limits):
            raise ValueError(f"max_input_shape must have a shape for each input ({', '.join(limits)}), got {given}")
        given = dict(zip(limits, shapes, strict=True))
    for name, shape in given.items():
        if name not in limits:
            raise ValueError(f"max_input_shape: {unknown('input', name, limits)}")
        if len(shape) != len(limits[name]):
            raise ValueError(f"max_input_shape is {shape}, but needs {len(limits[name])} axes, as in {limits[name]}")
    return limits | dict(given)


def is_within(graph: Graph, limits: Shapes) -> bool:
    return all(
        size <= most for name, x in graph.inputs.items() for size, most in zip(x.public, limits[name], strict=True)
    )


def largest_of(graph: Graph, given: Any) -> Graph:
    limits = limits_of(graph, given)
    if not is_within(graph, limits):
        raise ValueError(f"input_shape is {graph.input_shape}, which is beyond max_input_shape={given}")
    with about(f"max_input_shape={given}"):
        return resized(graph, limits)


def resized(graph: Graph, shapes: Shapes) -> Graph:
    """The same layers and parameters on those inputs."""
    if all(shapes[name] == x.public for name, x in graph.inputs.items()):
        return graph
    return graph.varied(shapes, None)[0]
