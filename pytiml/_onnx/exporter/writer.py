"""Collects the nodes and tensors of a graph that is being exported."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from pytiml._base.arithmetic import ELEMENTWISE
from pytiml._base.shape import Array
from pytiml._ir.grids import Grid
from pytiml._layers.base import Node
from pytiml._layers.pool import AvgPool, MaxPool, MaxUnpool
from pytiml._model.graph import Graph
from pytiml._model.sizing import SIZE, UNTRACED, Formula, Formulas
from pytiml._onnx.importer.formulas import formula_of, is_traced, traced

from .varying import Axes, varying_axes

_STOP_TRANSPOSES = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Reshape", "Shape")
Typed = tuple[str, np.dtype[Any]]  # a tensor's name and type


class OneSizeError(Exception):
    """The nodes of the layer that is being written would hold at one input size only."""


class Writer:
    """A layer's output has the layer's name, and so has the node that computes it, before any rounding to a grid.

    `symbolic` has the axes of the inputs that the file leaves open. Sizes that depend on them are traced numbers, as
    in the importer, and `integers` writes their formulas as nodes.
    """

    node: Node  # the layer that is being written

    def __init__(
        self,
        graph: Graph,
        params: Mapping[str, Array],
        dtype: str,
        outputs: Collection[str],
        symbolic: Mapping[str, Axes],
    ) -> None:
        self.graph, self.dtype, self._params, self.outputs = graph, np.dtype(dtype), params, outputs
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[onnx.TensorProto] = []
        self.stored: dict[
            str, tuple[str, tuple[int, ...]]
        ] = {}  # by a parameter's key, its tensor and that one's shape
        self.grids: dict[str, Grid] = {}  # by tensor, the grid that it was rounded to
        self.grid_tensors: dict[Grid, tuple[str, str]] = {}  # its scale and its zero point
        self.readers: dict[str, list[Node]] = {name: [] for name in graph.shapes}
        self.varying = varying_axes(graph, symbolic)
        followers = graph.sizing["layers"] if graph.sizing and symbolic else {}
        self._unfollowed = {name: dict(formulas) for name, formulas in followers.items()}
        self._formulas, self._computed = Formulas(graph.shapes), dict[str, str]()
        self._behind_transposes: set[str] = set()
        self._taken, self._repeats = set(graph.shapes), Counter[str]()
        pools = (layer.pool for layer in graph.layers if isinstance(layer, MaxUnpool))
        self.indices = {pool: self.fresh(f"{pool}.indices") for pool in dict.fromkeys(pools)}
        self.pool_inputs: dict[str, str] = {}  # what each MaxPool's indices point into
        self.pooled: set[str] = set()  # what a pool reads, perhaps through layers that a runtime drops
        for node in reversed(graph.nodes.values()):
            for source in node.sources:
                self.readers[source].append(node)
            if isinstance(node.layer, MaxPool | AvgPool) or (node.name in self.pooled and node.shape == node.x):
                self.pooled.update(node.sources)

    # Tensors and nodes

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted] + 1}"
        self._taken.add(name)
        return name

    def constant(self, name: str, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        with np.errstate(over="ignore"):  # a bound beyond float32 is infinite, in the layer too
            array = np.asarray(values).astype(dtype or self.dtype, copy=False)
        self.tensors.append(onnx.numpy_helper.from_array(array, self.fresh(f"{self.node.name}.{name}")))
        return self.tensors[-1].name

    def values(self, name: str) -> Array:
        return self._params[self.node.keys[name]]

    def param(self, name: str, shape: tuple[int, ...] | None = None) -> str:
        """One that several layers use is stored once."""
        key, values = self.node.keys[name], self.values(name)
        values = values.reshape(shape or values.shape)
        if key not in self.stored:
            self.stored[key] = self.constant(name, values, values.dtype), values.shape
        tensor, stored_shape = self.stored[key]
        if stored_shape == values.shape:
            return tensor
        return self.step("Reshape", tensor, self.integers(f"{name}_shape", values.shape))

    def step(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = self.fresh(f"{self.node.name}.{op.lower()}")
        self.nodes.append(onnx.helper.make_node(op, inputs, [output], output, **attributes))
        if op == "Transpose" or (op not in _STOP_TRANSPOSES and not self._behind_transposes.isdisjoint(inputs)):
            self._behind_transposes.add(output)
        return output

    def transposed(self, x: str, order: Sequence[int]) -> str:
        return x if list(order) == sorted(order) else self.step("Transpose", x, perm=list(map(int, order)))

    def shielded(self, x: str, rank: int) -> str:
        """ONNX Runtime moves a Transpose on past later nodes, also past some that then fail. A Reshape stops it."""
        return self.step("Reshape", x, self.integers("same", [0] * rank)) if x in self._behind_transposes else x

    def name_node(self) -> None:
        """Says that the last node computes the layer."""
        self.nodes[-1].name = self.node.name
        if self.node.name in self.indices:
            self.nodes[-1].output.append(self.indices[self.node.name])

    def close_layer(self) -> None:
        if self._unfollowed.get(self.node.name):
            raise OneSizeError
        last = self.nodes[-1]
        if last.output[0] in self._behind_transposes:
            self._behind_transposes.add(self.node.name)
        if last.output[0] in self.grids:
            self.grids[self.node.name] = self.grids[last.output[0]]
        last.output[0] = self.node.name

    # Sizes

    @property
    def varies(self) -> bool:
        """Whether the size of one of the layer's inputs does, or that of its output."""
        return any(self.varying[name] for name in (*self.node.sources, self.node.name))

    def hold_at_one_size(self) -> None:
        """Says that the nodes which follow are right only at the present size."""
        if self.varies:
            raise OneSizeError

    def dims(self, layer: str) -> tuple[int, ...]:
        """Its public shape, traced where it varies."""
        return tuple(
            traced(size, (SIZE, layer, axis)) if axis in self.varying[layer] else size
            for axis, size in enumerate(self.graph.shapes[layer].public)
        )

    def followed(self, argument: str) -> Any:
        """What the sizing record has for an argument of the layer, or None. The caller has to write just that."""
        return self._unfollowed.get(self.node.name, {}).pop(argument, None)

    def followed_integers(self, argument: str) -> list[Any]:
        formulas = map(_hashable, self.followed(argument) or ())
        return [None if each is None else traced(int(self._value(each)), each) for each in formulas]

    def integers(self, name: str, values: Sequence[int]) -> str:
        return self.vector(name, list(map(formula_of, values)), np.int64)

    def vector(self, name: str, formulas: Sequence[Formula], dtype: DTypeLike) -> str:
        formulas = list(map(_hashable, formulas))
        if not any(map(is_traced, formulas)):
            return self.constant(name, list(map(self._value, formulas)), dtype)
        parts = [self.cast(*self._tensor(each), np.dtype(dtype)) for each in formulas]
        return self.step("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def cast(self, x: str, given: np.dtype[Any], wanted: np.dtype[Any]) -> str:
        return x if given == wanted else self.step("Cast", x, to=element_type(wanted))

    def elementwise(self, operation: str, operands: Sequence[Typed], dtype: np.dtype[Any]) -> str:
        """An operation of a formula, whose result has that dtype. NumPy mixes types where ONNX does not."""
        if operation not in ELEMENTWISE:
            return self.cast(*operands[0], dtype)
        is_comparison = dtype.kind == "b" and operation not in ("Not", "And", "Or")
        common = np.result_type(*(given for _, given in operands)) if is_comparison else dtype
        wanted = [np.dtype(bool) if operation == "Where" else common] + [common] * (len(operands) - 1)
        tensors = [self.cast(*operand, each) for operand, each in zip(operands, wanted, strict=True)]
        return self.step("Mod", *tensors, fmod=1) if operation == "FMod" else self.step(operation, *tensors)

    def _value(self, formula: Formula) -> Array:
        with np.errstate(all="ignore"):
            return self._formulas.evaluated(formula)

    def _tensor(self, formula: Formula) -> Typed:
        """With the formula's value as its one element."""
        value = self._value(formula)
        if not is_traced(formula):
            return self.constant("number", [value], value.dtype), value.dtype
        if (key := repr(formula)) not in self._computed:  # as text, since 2 and 2.0 are equal
            operation, *operands = formula
            if operation == UNTRACED:
                raise OneSizeError
            if operation == SIZE:
                self._computed[key] = self.step("Shape", operands[0], start=operands[1] + 1, end=operands[1] + 2)
            else:
                self._computed[key] = self.elementwise(operation, list(map(self._tensor, operands)), value.dtype)
        return self._computed[key], value.dtype


def element_type(dtype: np.dtype[Any]) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def _hashable(formula: Formula) -> Formula:
    """A record has lists where the importer has tuples."""
    return tuple(map(_hashable, formula)) if isinstance(formula, list | tuple) else formula
