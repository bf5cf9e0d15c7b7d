"""Lowers a layer that has `int8`, by its role."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from pytiml._convolution.int8.emitting import convolve
from pytiml._ir.axis_taps import resample
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.grids import CODES
from pytiml._ir.int8.builder import Int8Builder
from pytiml._ir.views import View, as_map
from pytiml._layers.base import Node
from pytiml._layers.bias import add_bias
from pytiml._layers.linear import Linear
from pytiml._layers.norm import Normalize
from pytiml._layers.pool import GlobalAvgPool

from .roles import Role, role_of
from .weights import MOST_WEIGHT_SUM, product_of

# The layer's own lowering, with that builder and those inputs.
Lower = Callable[[OpBuilder, list[Map | View]], Map | View]


def lowered(plain: OpBuilder, node: Node, inputs: list[View], lower: Lower) -> View:
    """The inputs and the result are codes or floats."""
    layer: Any = node.layer
    role, output = role_of(node), layer.int8.output
    builder = Int8Builder.of(plain, output, picks=role is Role.MOVE)
    if role is Role.PRODUCT and layer.int8.input:
        x = inputs[0]
        if layer.int8.equalized:
            x = View.of(builder.pointwise(as_map(builder, x), scale=builder.param("input_gain")))
        y = _product(builder, node, builder.converted(x, layer.int8.input))
    elif role is Role.MOVE:
        y = _moved(builder, plain, node, inputs, lower)
    elif role is Role.ARITHMETIC:
        y = reduce(lambda a, b: builder.combined(layer._operation, a, b), inputs)
    elif role in (None, Role.PRODUCT):
        y = View.of(lower(plain, [builder.converted(x, None) for x in inputs]))
    elif isinstance(layer, Normalize) and role is Role.CURVE and inputs[0].map.grid:
        y = inputs[0].over(builder.looked_up(inputs[0].map, _line_of(layer)))
    elif isinstance(layer, GlobalAvgPool):
        y = View.of(_averaged(builder, node, as_map(builder, inputs[0])))
    else:
        y = View.of(lower(builder, [*inputs]))
    return builder.converted(y, output) if output else y


def as_floats(builder: OpBuilder, y: View) -> View:
    return Int8Builder.of(builder).converted(y, None)


def _line_of(normalize: Any) -> tuple[float, float]:
    return normalize.scale / normalize.std, -normalize.mean / normalize.std


def _product(builder: Int8Builder, node: Node, x: View) -> View:
    def project(x: Map) -> Map:
        bias = builder.param("bias") if layer.bias is True else None
        y = convolve(builder, x, *product_of(node), bias)
        return add_bias(builder, y, unshared=True) if layer.bias == "unshared" else y

    layer: Any = node.layer
    if isinstance(layer, Linear):
        return layer._on_rows(builder, node, x, project)
    return View.of(project(as_map(builder, x)))


def _moved(builder: Int8Builder, plain: OpBuilder, node: Node, inputs: list[View], lower: Lower) -> View:
    """Rounding keeps the order of values, so it comes first, where it can join the operation before."""
    grids = {x.map.grid for x in inputs}
    shared = grids.pop() if len(grids) == 1 else None
    grid = builder.output or shared
    if _needs_winners(builder, node):  # but it makes ties, which would change the winners
        grid = shared
    if _has_wide_winners(builder, node):
        grid = None
    return View.of(lower(builder if grid else plain, [builder.converted(x, grid) for x in inputs]))


def _needs_winners(builder: OpBuilder, node: Node) -> bool:
    return type(node.layer).__name__.endswith("MaxPool") and (builder.inspects or builder.keeps_ties)


def _has_wide_winners(builder: OpBuilder, node: Node) -> bool:
    """Winners of a window with more cells than a byte can number are the float kernels' to keep and to follow."""
    pools = [node] if _needs_winners(builder, node) else [node.earlier[name] for name in node.layer._pools_followed()]
    return any(pool.flops > CODES * pool.shape.size or _is_adaptive(pool) for pool in pools)


def _is_adaptive(pool: Node) -> bool:
    return type(pool.layer).__name__ != "MaxPool"


def _averaged(builder: Int8Builder, node: Node, x: Map) -> Map:
    if x.grid and x.shape.pixels <= MOST_WEIGHT_SUM:
        return builder.averaged(x)
    return resample(builder, x, GlobalAvgPool._windows(node.x))
