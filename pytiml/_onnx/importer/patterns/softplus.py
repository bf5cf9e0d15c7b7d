"""Softplus with its threshold, which PyTorch writes as Where(x * beta > threshold, x, Softplus(x * beta) / beta)."""

from dataclasses import dataclass

import numpy as np

from pytiml._layers.extended.curves import Softplus
from pytiml._onnx.importer.call import Call
from pytiml._onnx.importer.flows import Flow, Pending, UnsupportedError


@dataclass(frozen=True, eq=False)
class Above(Flow):
    """Where the input of a Softplus is above a threshold."""

    of: str
    threshold: float

    def refusal(self) -> ValueError:
        return UnsupportedError("it is supported only as the threshold of a Softplus", self.origin)


def as_threshold(call: Call) -> Above | None:
    """The result of a Greater, if it compares what a Softplus has read with a number."""
    if not _has_number(call):
        return None
    name = call.node.input[0]
    if not any(each.op == "Softplus" and each.node.input[0] == name for each in call.context.calls.values()):
        return None
    return Above(call.dims(), name, call.number(1), origin=call.title)


def thresholded(call: Call, above: Above) -> Pending:
    """The result of the Where."""
    division = call.before(2, "Div")
    curve = division.before(0, "Softplus") if division else call.before(2, "Softplus")
    if not curve or curve.node.input[0] != above.of or (division and not _has_number(division)):
        raise above.refusal()
    source, beta = above.of, 1
    if source != call.node.input[1] and (scaling := curve.before(0, "Mul")) and _has_number(scaling):
        source, beta = scaling.node.input[0], scaling.number(1)
    if source != call.node.input[1] or beta != (division.number(1) if division else 1):
        raise above.refusal()
    return call.pointwise(Softplus(beta, above.threshold), call.flow(1))


def _has_number(call: Call) -> bool:
    """Whether the second of its two inputs is one number, the same at any size, that leaves the shape as it is."""
    match call.inputs:
        case [Flow() as x, np.ndarray() as number]:
            return number.size == 1 and number.ndim <= len(x.dims) and call.traces[1] is None
    return False
