"""Opens an ONNX file, checks its structure, and reads what the wanted outputs need of it."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from pytiml._base.errors import FormatError
from pytiml._base.shape import MAX_AXES, Array, ceil_div
from pytiml._files.atomic import real_path
from pytiml._machine.memory import require
from pytiml._onnx.metadata import PRODUCER, options_in
from pytiml._onnx.recorded import recorded_in

FIRST_OPSET = 7
OPSET = 11  # nodes of an older one are converted to it
MAX_FILE_BYTES = 1 << 31  # protobuf's own limit; larger weights go in external files
MAX_NODES = 1 << 16
DEFAULT_DOMAINS = ("", "ai.onnx")

_Type = onnx.TensorProto
DTYPES: dict[int, str] = {_Type.FLOAT: "float32", _Type.DOUBLE: "float64"}
_PIXEL_TYPES = (_Type.UINT8, _Type.INT8, _Type.UINT16, _Type.INT16, _Type.BOOL)  # which float32 holds exactly
_PACKED_BITS = {  # of the types that take less than a byte, such as INT4 and FLOAT4E2M1
    code: int(match[1]) for name, code in _Type.DataType.items() if (match := re.fullmatch(r"\D+([246])(E\w+)?", name))
}
MOVING = frozenset(  # they treat whole numbers as they treat floats
    {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose"}
    | {"DepthToSpace", "SpaceToDepth", "Tile", "Unsqueeze"}
)
CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_MOVING_AXES = frozenset({"Reshape", "Squeeze", "Transpose", "Unsqueeze"})
_FILTERING = frozenset({"AveragePool", "Conv", "ConvTranspose", "MaxPool"})


class Model:
    """A file. `select` narrows it to some outputs, and sets the attributes that are declared here."""

    outputs: Sequence[str]
    nodes: list[onnx.NodeProto]
    constants: dict[str, Array]  # the initializers
    readers: Counter[str]  # for each tensor, the uses of its values
    inputs: dict[str, tuple[int | None, ...]]  # their shapes without the batch; a symbolic size is None
    batch: int | None
    dtype: str
    pixel_type: np.dtype[Any] | None  # of its inputs of whole numbers, if they have one in common
    is_fixed: bool  # no size is symbolic, but perhaps the batch

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if self.path.exists() and not self.path.is_file() and not self.path.is_dir():  # a pipe would block
            raise FormatError("not a regular file")
        if (size := self.path.stat().st_size) > MAX_FILE_BYTES:
            raise FormatError(f"not an ONNX model: it has {size:,} bytes, and one has {MAX_FILE_BYTES:,} at most")
        require(2 * size, str(path))  # the message, and then its tensors
        with _parsing():
            proto = onnx.ModelProto.FromString(self.path.read_bytes())
            versions = [each.version for each in proto.opset_import if each.domain in DEFAULT_DOMAINS]
            if not versions or not proto.graph.output:
                raise FormatError("not an ONNX model, or cut short: it has no graph or no operator set")
            _require_few(len(proto.graph.node))
            self.graph = (_inlined(proto, size) if proto.functions else proto).graph
            self.declared_opset, self.opset = max(versions), max(*versions, OPSET)
            self.is_ours = proto.producer_name == PRODUCER
            self.metadata = {each.key: each.value for each in proto.metadata_props}
            self.options = options_in(self.metadata, self.is_ours)
            self.recorded = recorded_in(proto)
            if any(node.op_type.startswith(("Q", "Dequantize")) for node in self.graph.node):
                from .quantized.operator_form import spell_out

                spell_out(self.graph, self.opset)
        if self.declared_opset < FIRST_OPSET:
            raise ValueError(f"it uses opset {self.declared_opset}; export it with opset {FIRST_OPSET} or later")
        stored = {each.name for each in self.graph.initializer}  # old files list them among the inputs
        self.all_inputs = {each.name: each.type.tensor_type for each in self.graph.input if each.name not in stored}
        self.all_outputs = [each.name for each in self.graph.output]
        self._converted: dict[str, str] = {
            name: source
            for node in self.graph.node
            if node.op_type in CONVERSIONS
            for name, source in zip(node.output[:1], node.input, strict=False)
        }
        self.tensors = {*self.all_inputs, *(name for node in self.graph.node for name in node.output if name)}

    def select(self, outputs: Sequence[str]) -> None:
        self.outputs, self.nodes, needed = outputs, [], set(outputs)
        with _parsing():
            for node in reversed(self.graph.node):
                if not needed.isdisjoint(node.output):
                    self.nodes.append(node)
                    needed.update(filter(None, reads(node)))
            self.nodes.reverse()
            # Of the whole file, so that a part of it gets the same layers.
            self.readers = Counter(_uses(self.graph)) + Counter(set(outputs) - set(self.all_outputs))
        if any(each.values.name in needed for each in self.graph.sparse_initializer):
            raise ValueError("it has sparse weights, and pytiml takes dense ones")
        self.constants = {each.name: self.array(each) for each in self.graph.initializer if each.name in needed}
        self._read_inputs([name for name in self.all_inputs if name in needed] or list(self.all_inputs)[:1])

    def _read_inputs(self, names: Sequence[str]) -> None:
        if not names:
            raise ValueError("it has no input")
        self.inputs, batches, dtypes = {}, set[int](), set[str]()
        for name in names:
            declared, subject = self.all_inputs[name], f"its input {name!r}"
            dtypes |= self._float_types(name, subject)
            dims = [each.dim_value if each.dim_value > 0 else None for each in declared.shape.dim]
            if declared.HasField("shape") and not 2 <= len(dims) <= 1 + MAX_AXES:
                raise ValueError(f"{subject} must have a batch axis and 1 to {MAX_AXES} more, but is {tuple(dims)}")
            self.inputs[name] = tuple(dims[1:])
            batches.update(filter(None, dims[:1]))
        if len(batches) > 1:
            raise ValueError(
                f"its inputs must have the batch as their first axis, but those are {sorted(batches)} long"
            )
        if len(dtypes) > 1:
            raise ValueError("its inputs mix float and double")
        self.batch, self.dtype = next(iter(batches), None), next(iter(dtypes), "float32")
        whole = {self.all_inputs[name].elem_type for name in names} - DTYPES.keys()
        self.pixel_type = onnx.helper.tensor_dtype_to_np_dtype(*whole) if len(whole) == 1 else None
        self.is_fixed = all(shape and all(shape) for shape in self.inputs.values())

    def _float_types(self, name: str, subject: str) -> set[str]:
        """What an input is, or is cast to. A network takes whole numbers as floats from the start."""
        code = self.all_inputs[name].elem_type
        if code in DTYPES:
            return {DTYPES[code]}
        kind = {code: text.lower() for text, code in _Type.DataType.items()}.get(code)
        if code not in _PIXEL_TYPES:
            raise ValueError(f"{subject} must be float or double, or pixels that it casts to those, but it is {kind}")
        whole, dtypes = {name}, set[str]()
        for node in self.nodes:
            if node.op_type in ("Shape", "Size") or whole.isdisjoint(reads(node)):
                continue
            if node.op_type in MOVING and (node.op_type == "Concat" or whole.isdisjoint(node.input[1:])):
                whole.update(node.output)
            elif node.op_type == "Cast":
                dtypes.update(DTYPES[each.i] for each in node.attribute if each.name == "to" and each.i in DTYPES)
            elif node.op_type == "DequantizeLinear":
                dtypes.add("float32")
            else:
                raise ValueError(f"{subject} is {kind}, and must be cast to float before {node.op_type} reads it")
        return dtypes

    def starts_with_extent(self, name: str) -> bool:
        """Whether an input's first axis behind the batch is a size, as in a channels-last one, and not its channels."""
        unmoved, moved, is_filtered = {name}, set[str](), False
        for node in self.nodes:
            if node.op_type in _FILTERING and not unmoved.isdisjoint(node.input[:1]):
                return False
            if node.op_type in _FILTERING:
                is_filtered |= not moved.isdisjoint(node.input[:1])
            elif not unmoved.isdisjoint(node.input) and node.op_type not in ("Shape", "Size"):
                (moved if node.op_type in _MOVING_AXES or moved.intersection(node.input) else unmoved).update(
                    node.output
                )
            elif not moved.isdisjoint(node.input):
                moved.update(node.output)
        declared = self.inputs[name]
        return is_filtered if self.is_fixed else not (declared and declared[0])

    def unconverted(self, name: str) -> str:
        """The tensor before its DequantizeLinear, and before its QuantizeLinear if it has one."""
        codes = self._converted.get(name, name)
        return self._converted.get(codes, codes)

    def initializers(self, graph: onnx.GraphProto) -> dict[str, Array]:
        return {each.name: self.array(each) for each in graph.initializer}

    def array(self, tensor: onnx.TensorProto) -> Array:
        with _parsing(f"the tensor {tensor.name!r}"):
            if any(size < 0 for size in tensor.dims):
                raise ValueError(f"its shape is {tuple(tensor.dims)}")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor)
            return onnx.numpy_helper.to_array(tensor)

    def _external(self, tensor: onnx.TensorProto) -> Array:
        entry = {each.key: each.value for each in tensor.external_data}
        file = self.path.parent / entry["location"]
        # A download cache links both files into another folder, so the model's real folder counts too.
        if not any(map(real_path(file).is_relative_to, (real_path(self.path.parent), real_path(self.path).parent))):
            raise FormatError(f"its external data {entry['location']!r} lies outside the model's folder")
        if not file.is_file():
            raise FormatError(f"its external data is missing: there is no file {file}")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).newbyteorder("<")
        count, offset = math.prod(tensor.dims), int(entry.get("offset", 0))
        bits = _PACKED_BITS.get(tensor.data_type)
        end, size = offset + (ceil_div(count * bits, 8) if bits else count * dtype.itemsize), file.stat().st_size
        if not 0 <= offset <= end <= size:
            raise FormatError(f"its external data {file} has {size:,} bytes, but {tensor.name!r} ends at {end:,}")
        require(count * dtype.itemsize, f"{self.path}: {tensor.name!r}")
        if bits:
            packed = np.fromfile(file, np.uint8, end - offset, offset=offset).tobytes()
            return onnx.numpy_helper.to_array(_Type(dims=tensor.dims, data_type=tensor.data_type, raw_data=packed))
        return np.fromfile(file, dtype, count, offset=offset).reshape(tuple(tensor.dims))


@contextmanager
def _parsing(what: str = "the model") -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except (DecodeError, ValueError, TypeError, LookupError, ArithmeticError, RuntimeError) as error:
        raise FormatError(f"{what} is not valid ONNX: {error}") from None


def _require_few(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise FormatError(f"it has {nodes:,} nodes, and the limit is {MAX_NODES:,}")


def _inlined(proto: onnx.ModelProto, size: int) -> onnx.ModelProto:
    """With the body of each local function in place of its calls. A few nested calls can make very many nodes."""
    from onnx.inliner import inline_local_functions

    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}

    @cache
    def of_call(key: tuple[str, str, str]) -> tuple[int, int]:
        return extent(functions[key].node) if key in functions else (0, 0)

    def extent(nodes: Iterable[onnx.NodeProto]) -> tuple[int, int]:
        """Bounds on their count and bytes. Each node of a function may take the attributes of its call."""
        count = length = 0
        for node in nodes:
            calls, called = of_call((node.domain, node.op_type, node.overload))
            inner, within = extent(each for graph in _subgraphs(node) for each in graph.node)
            count += (1 + inner) * (1 + calls)
            length += (node.ByteSize() + within) * (1 + calls) + called
        return count, length

    try:
        count, length = extent(proto.graph.node)
    except RecursionError:
        raise FormatError("its functions call themselves") from None
    _require_few(count)
    require(4 * (size + length), "inlining its functions")
    with suppress(Exception):  # onnx's errors share no base class
        return inline_local_functions(proto, convert_version=True)
    with suppress(Exception):  # without those of another opset, whose calls are refused if they are needed
        return inline_local_functions(proto)
    return proto


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and the names that its subgraphs use."""
    yield from node.input
    for graph in _subgraphs(node):
        yield from (each.name for each in graph.output)
        yield from (name for inner in graph.node for name in reads(inner))


def _uses(graph: onnx.GraphProto) -> Iterator[str]:
    """The name of a value, for each use of its contents."""
    yield from (each.name for each in graph.output)
    for node in graph.node:
        if node.op_type != "Shape":
            yield from node.input
        for inner in _subgraphs(node):
            yield from _uses(inner)
