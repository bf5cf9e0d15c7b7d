"""Layers in int8, in the QDQ form: their float nodes, between nodes that quantise and dequantise.

A runtime picks an integer kernel where a node reads straight from DequantizeLinear, and feeds a QuantizeLinear. So
these pairs also stand wherever they change no value.
"""

import numpy as np

from pytiml._ir.grids import Grid
from pytiml._layers.base import Node
from pytiml._layers.conv import ConvTranspose
from pytiml._layers.dropout import Dropout
from pytiml._layers.extended.rearranging import Identity
from pytiml._layers.extended.resampling import Resize
from pytiml._layers.int8.roles import Role, role_of
from pytiml._layers.linear import Linear
from pytiml._layers.padding import Pad

from .writer import Writer

MOST_BIAS = 1 << 30  # in steps of the sum, which leaves the other half of an int32 to the products
MOST_BIAS_ERROR = 0.25  # in steps of the output


def operand(out: Writer, x: str) -> str:
    """What a product multiplies by its weights."""
    grid, x_shape = _input_grid(out.node), out.node.x.public
    if "input_gain" in out.node.uses:
        x = out.step("Mul", x, out.param("input_gain", (x_shape[0], *[1] * (len(x_shape) - 1))))
    return _rounded(out, x, grid) if grid else x


def weight(out: Writer, transposed: bool = False) -> str:
    """The values of the layer's weight. It is `transposed` while it is still int8."""
    layer, stored = out.node.layer, out.param("weight")
    stored = out.transposed(stored, (1, 0)) if transposed else stored
    if not _input_grid(out.node):
        return stored
    axis = int(isinstance(layer, Linear) and layer.transposed != transposed)
    if isinstance(layer, ConvTranspose):
        if not layer.groups == layer.channels == out.node.x.channels and layer.groups > 1:
            return _scaled_by_group(out, stored, layer.groups)
        axis = int(layer.groups == 1)
    zeros = out.constant("weight_zero_point", np.zeros(out.node.uses["weight_scale"].shape), np.int8)
    values = out.step("DequantizeLinear", stored, out.param("weight_scale"), zeros, axis=axis)
    return out.cast(values, np.dtype(np.float32), out.dtype)


def _scaled_by_group(out: Writer, stored: str, groups: int) -> str:
    """The output channels of a grouped ConvTranspose lie along two axes of its weight, and the operator takes one."""
    shape = out.node.uses["weight"].shape
    split = out.integers("groups", [groups, shape[0] // groups, shape[1], -1])
    whole = out.step("Reshape", out.cast(stored, np.dtype(np.int8), out.dtype), split)
    scales = out.cast(out.param("weight_scale", (groups, 1, shape[1], 1)), np.dtype(np.float32), out.dtype)
    return out.step("Reshape", out.step("Mul", whole, scales), out.integers("weight_shape", shape))


def has_bias_apart(out: Writer) -> bool:
    """Whether a product's bias is to be a node of its own.

    ONNX Runtime rounds one inside the node to an int32 if the result is quantised, which has to be harmless. If not,
    it has an integer kernel only for a Gemm without one.
    """
    if not (grid := _input_grid(out.node)):
        return False
    if not (output := _next_grid(out, out.node)):
        return isinstance(out.node.layer, Linear)
    steps = grid.scale * out.values("weight_scale").astype(np.float64)
    counts = out.values("bias") / steps
    errors = abs(counts - np.rint(counts)) * steps
    return bool(abs(counts).max() > MOST_BIAS or errors.max() > MOST_BIAS_ERROR * output.scale)


def round_result(out: Writer) -> None:
    """Ends the layer, whose float nodes are written."""
    node = out.node
    if not node.layer.int8 or not (grid := node.layer.int8.output or _kept_grid(out)):
        return
    if isinstance(node.layer, Identity | Dropout) and out.grids.get(node.sources[0]) == grid:
        out.grids[out.nodes[-1].output[0]] = grid  # runtimes drop these nodes
    else:
        _rounded(out, out.nodes[-1].output[0], grid)


def _input_grid(node: Node) -> Grid | None:
    return node.layer.int8.input if node.layer.int8 else None


def _rounded(out: Writer, x: str, grid: Grid) -> str:
    if out.grids.get(x) == grid:
        return x
    if grid not in out.grid_tensors:
        scale = out.constant("scale", grid.scale, np.float32)
        out.grid_tensors[grid] = scale, out.constant("zero_point", grid.zero_point, np.uint8)
    single, tensors = np.dtype(np.float32), out.grid_tensors[grid]
    codes = out.step("QuantizeLinear", out.cast(x, out.dtype, single), *tensors)
    y = out.cast(out.step("DequantizeLinear", codes, *tensors), single, out.dtype)
    out.grids[y] = grid
    return y


def _kept_grid(out: Writer) -> Grid | None:
    """That of a layer's inputs, if it only moves their values, and fills in none that is off the grid."""
    layer, (grid, *others) = out.node.layer, [out.grids.get(source) for source in out.node.sources] or [None]
    if not grid or role_of(out.node) is not Role.MOVE or any(other != grid for other in others):
        return None
    fill = np.float32(layer.value if isinstance(layer, Pad) else isinstance(layer, Resize) and (layer._fill() or 0))
    return grid if grid.values(grid.codes(np.array(fill))) == fill else None


def _next_grid(out: Writer, node: Node) -> Grid | None:
    """The finest that the layer's result is rounded to, perhaps behind layers that a runtime drops or merges."""
    if node.layer.int8 and node.layer.int8.output:
        return node.layer.int8.output
    grids = [
        _next_grid(out, reader) if role_of(reader) in (Role.MOVE, Role.CLAMP) else _input_grid(reader)
        for reader in out.readers[node.name]
    ]
    return min(filter(None, grids), default=None)
