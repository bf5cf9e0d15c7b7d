"""Opens an ONNX file, checks its structure, and reads its tensors."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from pytiml._base.errors import FormatError
from pytiml._base.shape import Array
from pytiml._files.atomic import real_path
from pytiml._machine.memory import require
from pytiml._onnx.metadata import PRODUCER, options_in

FIRST_OPSET = 11
MAX_FILE_BYTES = 1 << 31  # protobuf's own limit; larger weights go in external files
MAX_NODES = 1 << 16
DEFAULT_DOMAINS = ("", "ai.onnx")
DTYPES: dict[int, str] = {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.DOUBLE: "float64"}


class Model:
    """A graph with one float input. `batch`, and any size in `input_shape`, is None where it is symbolic."""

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
            if len(proto.graph.node) > MAX_NODES:
                raise FormatError(f"it has {len(proto.graph.node):,} nodes, and the limit is {MAX_NODES:,}")
            self.graph, self.opset = proto.graph, max(versions)
            self.is_ours = proto.producer_name == PRODUCER
            self.options = options_in({each.key: each.value for each in proto.metadata_props}, self.is_ours)
            self.constants = self.initializers(self.graph)
            self.readers = Counter(_reads(self.graph))
        if self.opset < FIRST_OPSET:
            raise ValueError(f"it uses opset {self.opset}; export it with opset {FIRST_OPSET} or later")
        self._read_input()

    def _read_input(self) -> None:
        if self.graph.sparse_initializer:
            raise ValueError("it has sparse weights, and pytiml takes dense ones")
        inputs = [each for each in self.graph.input if each.name not in self.constants]
        if len(inputs) != 1:
            raise ValueError(f"a network has one input, but this model has {[each.name for each in inputs]}")
        self.input, declared = inputs[0].name, inputs[0].type.tensor_type
        if declared.elem_type not in DTYPES:
            names = {code: name.lower() for name, code in onnx.TensorProto.DataType.items()}
            raise ValueError(f"its input must be float or double, but it is {names.get(declared.elem_type)}")
        self.dtype = DTYPES[declared.elem_type]
        dims = [each.dim_value if each.dim_value > 0 else None for each in declared.shape.dim]
        if declared.HasField("shape") and not 2 <= len(dims) <= 4:
            raise ValueError(f"its input must have a batch axis and 1 to 3 more, but its shape is {tuple(dims)}")
        self.batch = dims[0] if dims else None
        self.input_shape = tuple(dims[1:])
        self.is_fixed = bool(dims) and all(self.input_shape)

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
        end, size = offset + count * dtype.itemsize, file.stat().st_size
        if not 0 <= offset <= end <= size:
            raise FormatError(f"its external data {file} has {size:,} bytes, but {tensor.name!r} ends at {end:,}")
        require(end - offset, f"{self.path}: {tensor.name!r}")
        return np.fromfile(file, dtype, count, offset=offset).reshape(tuple(tensor.dims))


@contextmanager
def _parsing(what: str = "the model") -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except (DecodeError, ValueError, TypeError, LookupError, ArithmeticError, RuntimeError) as error:
        raise FormatError(f"{what} is not valid ONNX: {error}") from None


def _reads(graph: onnx.GraphProto) -> Iterator[str]:
    """The name of a value, for each use of its contents."""
    yield from (each.name for each in graph.output)
    for node in graph.node:
        if node.op_type != "Shape":
            yield from node.input
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _reads(attribute.g)
