"""Rewrites the operator form of a quantised model into the QDQ form."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnx

CONTRIB = "com.microsoft"
Names = Sequence[str]  # of a tensor of bytes, its scale and its zero point; or of the last two alone
Operands = tuple[list[str], Names]  # a float operator's inputs, and the scale and zero point of its result


def spell_out(graph: onnx.GraphProto, opset: int) -> None:
    """In place. A node that has no such form stays, and is refused if it is needed."""
    writer = _Writer(graph, opset)
    for node in graph.node:
        writer.add(node)
    graph.ClearField("node")
    graph.node.extend(writer.nodes)


class _Writer:
    def __init__(self, graph: onnx.GraphProto, opset: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._opset = opset
        self._taken = {each.name for each in (*graph.input, *graph.initializer)}
        self._taken.update(name for node in graph.node for name in node.output)
        self._dequantized: dict[tuple[tuple[str, ...], int], str] = {}

    def add(self, node: onnx.NodeProto) -> None:
        domain = "" if node.domain == "ai.onnx" else node.domain
        if domain == CONTRIB and node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            node.domain = ""
        form = _FORMS.get((domain, node.op_type))
        if not form or len(node.output) != 1 or not self._spelled(node, *form):
            self.nodes.append(node)

    def _spelled(self, node: onnx.NodeProto, op: str, operands: Callable[..., Operands]) -> bool:
        attributes = {each.name: each for each in node.attribute}
        inputs, grid = operands(self, [*node.input, *[""] * (9 - len(node.input))], attributes)
        # Without its zero point, the result's type is not named.
        if any(grid) != all(grid) or not (any(grid) or op == "Gemm"):
            return False
        if "opset" in attributes and (attributes.pop("opset").i < 13) != (self._opset < 13):  # Softmax changed there
            return False
        if "channels_last" in attributes and not attributes["channels_last"].i:
            del attributes["channels_last"]
        result = self._new_name(f"{node.output[0]}/unrounded") if any(grid) else node.output[0]
        self.nodes.append(
            onnx.NodeProto(op_type=op, name=node.name, input=inputs, output=[result], attribute=attributes.values())
        )
        if any(grid):
            self.nodes.append(onnx.helper.make_node("QuantizeLinear", [result, *grid], node.output))
        return True

    def _new_name(self, name: str) -> str:
        while name in self._taken:
            name += "'"
        self._taken.add(name)
        return name

    def step(self, op: str, inputs: Names, **attributes: Any) -> str:
        name = self._new_name(f"{inputs[0]}/{op}")
        self.nodes.append(onnx.helper.make_node(op, inputs, [name], **attributes))
        return name

    def values(self, names: Names, axis: int = 1) -> str:
        """Once for all readers, so that a shared weight stays shared."""
        if (key := (tuple(names), axis)) not in self._dequantized:
            self._dequantized[key] = self.step("DequantizeLinear", names, axis=axis)
        return self._dequantized[key]

    def bias(self, name: str, input_scale: str, weight_scale: str) -> list[str]:
        """It counts in steps of the products."""
        if not name:
            return []
        counts = self.step("Cast", [name], to=onnx.TensorProto.FLOAT)
        return [self.step("Mul", [counts, self.step("Mul", [input_scale, weight_scale])])]


Attributes = dict[str, onnx.AttributeProto]


def _in_turn(count: int, out: _Writer, names: Names, attributes: Attributes) -> Operands:
    """So many operands, and then the result's grid."""
    return [out.values(names[3 * i : 3 * i + 3]) for i in range(count)], names[3 * count :][:2]


def _conv(out: _Writer, names: Names, attributes: Attributes) -> Operands:
    return [out.values(names[:3]), out.values(names[3:6], 0), *out.bias(names[8], names[1], names[4])], names[6:8]


def _mat_mul(out: _Writer, names: Names, attributes: Attributes) -> Operands:
    return [out.values(names[:3], -2), out.values(names[3:6], -1)], names[6:8]


def _gemm(out: _Writer, names: Names, attributes: Attributes) -> Operands:
    if "alpha" in attributes:  # it scales the bias too
        attributes["beta"] = onnx.helper.make_attribute("beta", attributes["alpha"].f)
    columns = 0 if "transB" in attributes and attributes["transB"].i else 1
    return [out.values(names[:3]), out.values(names[3:6], columns), *out.bias(names[6], names[1], names[4])], names[7:9]


def _concat(out: _Writer, names: Names, attributes: Attributes) -> Operands:
    return [out.values(names[i : i + 3]) for i in range(2, len(names), 3) if names[i]], names[:2]


def _where(out: _Writer, names: Names, attributes: Attributes) -> Operands:
    sides, grid = _in_turn(2, out, names[1:], attributes)
    return [names[0], *sides], grid


_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
_FORMS: dict[tuple[str, str], tuple[str, Callable[..., Operands]]] = {
    **{(domain, "QLinearConv"): ("Conv", _conv) for domain in ("", CONTRIB)},
    **{(CONTRIB, f"QLinear{op}"): (op, partial(_in_turn, 1)) for op in _UNARY},
    **{(CONTRIB, f"QLinear{op}"): (op, partial(_in_turn, 2)) for op in ("Add", "Mul")},
    ("", "QLinearMatMul"): ("MatMul", _mat_mul),
    (CONTRIB, "QGemm"): ("Gemm", _gemm),
    (CONTRIB, "QLinearConcat"): ("Concat", _concat),
    (CONTRIB, "QLinearWhere"): ("Where", _where),
}
