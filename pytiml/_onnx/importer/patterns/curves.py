"""Recognises GELU, Mish, SiLU and HardSwish however they are spelled out.

Where a product is a function of one earlier tensor alone, its nodes are run on probe values to see which it is.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.activation import HardSwish, SiLU
from pytiml._layers.base import Layer
from pytiml._layers.extended.curves import GELU, Mish
from pytiml._onnx.importer.call import Call
from pytiml._onnx.importer.flows import Flow, Pending

MAX_STEPS = 16
_FAR = np.geomspace(13, 1e30, 32)
PROBES = np.concatenate([-_FAR, np.linspace(-12, 12, 193) + 1 / 64, _FAR])
RELATIVE, ABSOLUTE = 1e-5, 2e-6  # enough for constants of six digits; the two forms of GELU differ by 5e-4


def _erf(x: Array) -> Array:
    return np.array(list(map(math.erf, x)))


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _clip(x: Array, low: float | None = None, high: float | None = None) -> Any:
    return np.minimum(np.maximum(x, -math.inf if low is None else low), math.inf if high is None else high)


_STEPS: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power, "Neg": np.negative},
    **{"Exp": np.exp, "Log": np.log, "Tanh": np.tanh, "Erf": _erf, "Sigmoid": _sigmoid, "Abs": np.abs, "Clip": _clip},
    **{"Min": np.minimum, "Max": np.maximum, "Reciprocal": np.reciprocal, "Identity": np.positive, "Sum": np.add},
    "Erfc": lambda x: 1 - _erf(x),
    "Relu": lambda x: np.maximum(x, 0),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "HardSigmoid": lambda x, alpha, beta: _clip(x * alpha + beta, 0, 1),
}
_TAKING_TWO = frozenset({"Min", "Max", "Sum"})  # of any number


@cache
def _curves() -> dict[Layer, Array]:
    x = PROBES
    return {
        SiLU(): x * _sigmoid(x),
        HardSwish(): x * _clip(x / 6 + 0.5, 0, 1),
        GELU(): x * (1 + _erf(x / math.sqrt(2))) / 2,
        GELU("tanh"): x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        Mish(): x * np.tanh(np.logaddexp(x, 0)),
    }


def as_curve(call: Call) -> Pending | None:
    """The result of a Mul or a Div, if it ends a curve."""
    steps: list[Call] = []
    unknown: dict[str, Pending] = {}  # the tensors that the steps start from
    step: Call | None = call
    while step and len(steps) < MAX_STEPS and _is_step(step):
        steps.append(step)
        unknown.pop(step.node.output[0], None)
        unknown |= {name: x for name, x in zip(step.node.input, step.inputs, strict=True) if isinstance(x, Pending)}
        if len(unknown) == 1 and _has_product(steps):
            ((root, x),) = unknown.items()
            if layer := _curve_of(steps, root):
                return call.pointwise(layer, x)
        earlier = filter(None, map(call.context.calls.get, unknown))
        step = max(earlier, key=lambda each: each.index, default=None)
    return None


def _is_step(call: Call) -> bool:
    """Whether the node maps each value by itself, and leaves the shape as it is."""
    if call.op not in _STEPS or (call.op in _TAKING_TWO and len(call.inputs) != 2):
        return False
    rank = max((len(x.dims) for x in call.inputs if isinstance(x, Flow)), default=-1)
    return all(
        isinstance(x, Pending) or not name or (isinstance(x, np.ndarray) and x.size == 1 and x.ndim <= rank)
        for name, x in zip(call.node.input, call.inputs, strict=True)
    )


def _has_product(steps: list[Call]) -> bool:
    return any(step.op in ("Mul", "Div") and all(isinstance(x, Flow) for x in step.inputs) for step in steps)


def _curve_of(steps: list[Call], root: str) -> Layer | None:
    values: dict[str, Any] = {root: PROBES}
    for step in reversed(steps):
        inputs = enumerate(zip(step.node.input, step.inputs, strict=True))
        operands = [values[name] if isinstance(x, Flow) else step.number(position) for position, (name, x) in inputs]
        if step.op == "HardSigmoid":
            operands += [step.attribute("alpha", 0.2), step.attribute("beta", 0.5)]
        values[step.node.output[0]] = _STEPS[step.op](*operands)
    y = values[steps[0].node.output[0]]
    return next((layer for layer, curve in _curves().items() if np.allclose(y, curve, RELATIVE, ABSOLUTE)), None)
