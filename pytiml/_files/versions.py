"""The oldest format that can hold a network. Files get that one, so that older versions open all that they can."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pytiml._layers.base import INPUT, Node
from pytiml._model.graph import Graph

from .schema import FORMAT_1, to_table

# These tables say what format 1 knows, and so are closed.
MODES = {"Upsample": ("nearest", "bilinear"), "Pad": ("constant", "reflect", "replicate", "circular")}
SIZING_KEYS = {"input_shape", "layers", "conditions"}
OPERATIONS = {
    *("size", "untraced", "Add", "Sub", "Mul", "Div", "Neg", "Abs", "Floor", "Ceil", "Sqrt", "Reciprocal", "Exp"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Not", "And", "Or", "Where", "Pow", "Min", "Max"),
    *("Mod", "FMod", *np.sctypeDict),
}
LAYERS_OF_3 = ("Identity", "Spectrogram", "LogMel", "NearestDistance")


def version_for(graph: Graph, options: Mapping[str, Any], run: Mapping[str, Any] | None = None) -> int:
    """`options` and `run` are the tables that the file holds."""
    optimizer, preprocess = options.get("optimizer") or {}, options.get("preprocess") or {}
    if (
        "precision" in options
        or "task" in options
        or any(layer.int8 or type(layer).__name__ in LAYERS_OF_3 for layer in graph.layers)
        or not all(map(_is_old_description, (options.get("loss"), optimizer, optimizer.get("lr"))))
        or not preprocess.keys() <= {"type", "bits", "masks", *FORMAT_1["Preprocess"].split()}
        or preprocess.get("interpolation") == "opencv"
        or "policy" in (run or {})
    ):
        return 3
    is_old = (
        list(graph.inputs) == [INPUT]
        and all(shape.axes <= 2 for shape in graph.shapes.values())
        and all(map(_is_old_node, graph.nodes.values()))
        and _is_old_sizing(graph.sizing or {})
        and "max_input_shape" not in options
        and preprocess.keys() <= {"type", *FORMAT_1["Preprocess"].split()}
    )
    return 1 if is_old else 2


def _is_old_description(table: Any) -> bool:
    if not (table and isinstance(table, Mapping)):
        return True
    return table["type"] in FORMAT_1 and table.keys() <= {"type", *FORMAT_1[table["type"]].split()}


def _is_old_node(node: Node) -> bool:
    table = to_table(node.layer)
    if table["type"] in ("Add", "Mul"):
        one_pixel = node.shape._replace(rows=1, cols=1)
        if node.shape not in node.inputs or not {*node.inputs} <= {node.shape, one_pixel}:
            return False
    return all(map(_is_old_layer, (table, *table.get("terms", ()))))


def _is_old_layer(table: Mapping[str, Any]) -> bool:
    kind, padding = table["type"], table.get("padding", 0)
    return (
        kind in FORMAT_1
        and table.keys() <= {"type", *FORMAT_1[kind].split()}
        and (kind not in MODES or table["mode"] in MODES[kind])
        and not isinstance(padding, str)
        and np.min(padding) >= 0
    )


def _is_old_sizing(sizing: Mapping[str, Any]) -> bool:
    formulas = [each["formula"] for each in sizing.get("conditions", ())]
    for arguments in sizing.get("layers", {}).values():
        formulas += [formula for each in arguments.values() if isinstance(each, list | tuple) for formula in each]
    return sizing.keys() <= SIZING_KEYS and OPERATIONS.issuperset(_operations(formulas))


def _operations(formulas: list[Any]) -> Iterator[str]:
    """Takes the formulas apart as it goes."""
    while formulas:
        if isinstance(formula := formulas.pop(), list | tuple) and formula:
            yield str(formula[0])
            formulas += formula[1:]
