"""Carries an imported network to another input size.

A layer's arguments are numbers, where an ONNX file may have a rule: "as wide as that map". So whatever the importer
works out from a size, it also records as a *formula*. At another size, the formulas give the layers new arguments, and
tell whether the layers still stand for the file. docs/reference/file-format.md describes the record.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pytiml._base.arithmetic import elementwise
from pytiml._base.errors import about
from pytiml._base.records import replace
from pytiml._base.shape import Array, Shape
from pytiml._layers.base import Layer, Node

Formula = Any  # a number, (SIZE, layer, axis), (UNTRACED, number), or an operation or a dtype with its operands
SIZE = "size"
UNTRACED = "untraced"  # known only at the size of the import
_LISTS = ("shape", "sizes", "start", "stop")  # arguments for which one number means something else than a list


def refitted(layers: Iterable[Layer], inputs: Mapping[str, Shape], sizing: Mapping[str, Any]) -> list[Layer]:
    """The layers for those inputs, or a ValueError if they cannot compute there what the file does."""
    recorded = sizing["input_shape"]
    x: Any = {name: shape.public for name, shape in inputs.items()}
    if isinstance(recorded, Mapping):
        imported_at: Any = {name: tuple(shape) for name, shape in recorded.items()}
    else:
        x, imported_at = next(iter(x.values())), tuple(recorded)
    fitting = _Fitting(inputs, is_as_imported=x == imported_at)
    try:
        with np.errstate(all="ignore"):
            for layer in layers:
                with about(layer.name):
                    fitting.add(layer, sizing["layers"].get(layer.name))
            for condition in sizing["conditions"]:
                with about(condition["node"]):
                    if not fitting.value(condition["formula"]):
                        raise ValueError("at this size it does something else than the imported layers")
    except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"the imported layers cannot be fitted to the input {x}: {error!r}") from None
    except ValueError as error:
        if fitting.is_as_imported:
            raise
        raise ValueError(
            f"{error}. The network was imported for the input {imported_at}: keep that size, "
            f"or import an ONNX file that is made for {x}, with from_onnx(path, input_shape={x})"
        ) from None
    return [node.layer for node in fitting.nodes.values()]


def without(sizing: Mapping[str, Any], replaced: Collection[str]) -> dict[str, Any]:
    """A layer that replaces an imported one owes nothing to the file."""
    layers = {name: formulas for name, formulas in sizing["layers"].items() if name not in replaced}
    conditions = [each for each in sizing["conditions"] if each["layer"] not in replaced]
    return {**sizing, "layers": layers, "conditions": conditions}


class Formulas:
    """Their values, for maps of those shapes."""

    def __init__(self, shapes: Mapping[str, Shape], is_as_imported: bool = True) -> None:
        self.shapes, self.is_as_imported = dict(shapes), is_as_imported

    def value(self, formula: Formula) -> Any:
        return self.evaluated(formula).item() if isinstance(formula, list | tuple) else formula

    def steps(self, steps: Sequence[Any]) -> list[Any]:
        """Those of a `Computed` layer, whose shapes and arguments may be formulas."""
        return [
            (operation, list(map(self.value, shape)), inputs, list(map(self.value, arguments)))
            for operation, shape, inputs, arguments in steps
        ]

    def evaluated(self, formula: Formula) -> Array:
        if not isinstance(formula, list | tuple):
            return np.array(formula)
        operation, *operands = formula
        if operation == SIZE:
            return np.array(self.shapes[operands[0]].public[operands[1]])
        values = list(map(self.evaluated, operands))
        if operation != UNTRACED:
            return elementwise(operation, *values)
        if not self.is_as_imported:
            raise ValueError("it has numbers that were worked out for one size")
        return values[0]


class _Fitting(Formulas):
    def __init__(self, inputs: Mapping[str, Shape], is_as_imported: bool) -> None:
        super().__init__(inputs, is_as_imported)
        self.nodes: dict[str, Node] = {}

    def add(self, layer: Layer, formulas: Mapping[str, Any] | None) -> None:
        previous = next(reversed(self.nodes), None) or next(iter(self.shapes))
        if formulas and "steps" in formulas:
            layer = replace(layer, steps=self.steps(formulas["steps"]))  # type: ignore[call-arg]
        elif formulas:
            layer = self._following(layer, formulas, self.shapes[layer._sources(previous)[0]])
        node = Node(layer, previous, self.nodes, self.shapes)
        self.nodes[node.name], self.shapes[node.name] = node, node.shape

    def _following(self, layer: Layer, formulas: Mapping[str, Any], x: Shape) -> Layer:
        values = {name: list(map(self.value, each)) for name, each in formulas.items() if name != "resize"}
        if "resize" in formulas:
            from .sampling import plainest, recorded

            resized = plainest(recorded(formulas["resize"], **values), x)
            return replace(resized, name=layer.name, inputs=layer.inputs, int8=layer.int8)
        return replace(layer, **{name: _argument(name, each) for name, each in values.items()})


def _argument(name: str, values: list[Any]) -> Any:
    return padding(values) if name == "padding" else tuple(values) if name in _LISTS else compact(values)


def compact(values: Sequence[Any], most: int | None = None) -> Any:
    """An argument as people write it: one value where up to `most` are all the same."""
    return values[0] if len(set(values)) == 1 and len(values) <= (most or len(values)) else tuple(values)


def padding(pads: list[int]) -> Any:
    """ONNX's pads as a layer's argument."""
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return compact(before) if before == after else tuple(pads)
