"""Brings the nodes of an old file to the first opset that the operators know, through onnx's own converter.

It goes node by node. So no weight is copied, and a node that fails is refused like any other.
"""

from collections.abc import Mapping
from functools import cache, lru_cache

import numpy as np
import onnx

from .call import Value
from .constants.evaluating import first_line
from .reading import DEFAULT_DOMAINS, OPSET


def upgraded(node: onnx.NodeProto, opset: int, values: Mapping[str, Value]) -> list[onnx.NodeProto]:
    """The nodes that stand for one of an older opset."""
    if opset >= OPSET or node.domain not in DEFAULT_DOMAINS or not _has_changed(node.op_type, opset):
        return [node]
    # Under numbers for names, most of a file's nodes are alike.
    inputs = [name and f"input{position}" for position, name in enumerate(node.input)]
    outputs = [name and f"output{position}" for position, name in enumerate(node.output)]
    nameless = onnx.NodeProto(op_type=node.op_type, input=inputs, output=outputs, attribute=node.attribute)
    names = dict(zip((*inputs, *outputs), (*node.input, *node.output), strict=True))
    nodes = list(map(onnx.NodeProto.FromString, _converted(nameless.SerializeToString(), opset)))
    for each in nodes:
        for listed in (each.input, each.output):
            listed[:] = [names.get(name, name and f"{node.output[0]}/opset{OPSET}/{name}") for name in listed]
    nodes[-1].name = node.name
    if node.op_type == "Resize":
        _round_as_opset_10(nodes[-1], values.get(node.input[1]))
    return nodes


@cache
def _has_changed(op: str, opset: int) -> bool:
    """Whether an operator was dropped, or has lost attributes or taken more inputs, as for those attributes."""
    if not onnx.defs.has(op, opset):
        return False
    old, new = onnx.defs.get_schema(op, opset), onnx.defs.get_schema(op, OPSET)
    has_graphs = any(each.type == each.type.GRAPH for each in old.attributes.values())
    has_lost = not old.attributes.keys() <= new.attributes.keys()
    return not has_graphs and (new.deprecated or has_lost or len(new.inputs) != len(old.inputs))


@lru_cache(64)
def _converted(serialized: bytes, opset: int) -> tuple[bytes, ...]:
    from onnx.version_converter import convert_version

    node = onnx.NodeProto.FromString(serialized)
    inputs, outputs = (
        [onnx.ValueInfoProto(name=name) for name in names if name] for names in (node.input, node.output)
    )
    graph = onnx.helper.make_graph([node], "node", inputs, outputs)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(node, context)  # the converter trusts what it gets
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
        graph = convert_version(model, OPSET).graph
    except Exception as error:  # onnx's errors share no base class
        cause = first_line(error).rpartition("failed: ")[2]
        raise ValueError(f"onnx cannot convert it from opset {opset} ({cause}), so export for a later one") from None
    constants = [onnx.helper.make_node("Constant", [], [each.name], value=each) for each in graph.initializer]
    return tuple(each.SerializeToString() for each in (*constants, *graph.node))


def _round_as_opset_10(node: onnx.NodeProto, scales: Value) -> None:
    """It rounds up where it shrinks a map, which the converter overlooks."""
    rounding = next((each for each in node.attribute if each.name == "nearest_mode"), None)
    if rounding and isinstance(scales, np.ndarray) and (scales < 1).any():
        if (scales > 1).any():
            raise ValueError("it shrinks one axis and enlarges another, so export for a later opset than 10")
        rounding.s = b"ceil"
