"""The safetensors format, streamed a piece at a time and sealed with a checksum.

The library would hold or map a second copy of the parameters, which a memory plan has no room for.
"""

import json
import math
import os
import zlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from pytiml._base.errors import FormatError
from pytiml._base.shape import Array

if TYPE_CHECKING:
    from pytiml._base.tensors import Tensor

DTYPES: dict[str, np.dtype[Any]] = {
    "F16": np.dtype("<f2"),
    "F32": np.dtype("<f4"),
    "F64": np.dtype("<f8"),
    "I64": np.dtype("<i8"),
    "U8": np.dtype("u1"),
}
MAX_HEADER_BYTES = 100_000_000  # the format's own limit
READ_BYTES = 1 << 16


def write(file: BinaryIO, metadata: Mapping[str, str], tensors: Mapping[str, "Tensor"]) -> None:
    entries: dict[str, Any] = {}
    end = 0
    codes = {
        name: next(code for code, dtype in DTYPES.items() if dtype == tensor.dtype) for name, tensor in tensors.items()
    }
    for name in _in_order(codes):
        start, end = end, end + math.prod(tensors[name].shape) * tensors[name].dtype.itemsize
        entries[name] = {"dtype": codes[name], "shape": list(tensors[name].shape), "data_offsets": [start, end]}
    checksum = _header_checksum(metadata, entries)

    def write_header() -> None:
        header = json.dumps({"__metadata__": {**metadata, "checksum": f"{checksum:08x}"}, **entries}).encode()
        header += b" " * (-len(header) % 8)
        file.write(len(header).to_bytes(8, "little") + header)

    write_header()
    for name in entries:
        for piece in tensors[name].pieces():
            data = piece.astype(DTYPES[codes[name]], copy=False).tobytes()
            checksum = zlib.crc32(data, checksum)
            file.write(data)
    file.seek(0)
    write_header()  # now with the final checksum, which is as long as the first


class Reader:
    """Checks the header at once. `verify` checks everything else."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, size = file, os.fstat(file.fileno()).st_size
        prefix = file.read(9)
        length = int.from_bytes(prefix[:8], "little")
        if prefix[8:] != b"{" or length > MAX_HEADER_BYTES:
            raise FormatError("not a safetensors file" if size else "the file is empty")
        if 8 + length > size:
            raise FormatError(f"cut short: the header takes {8 + length:,} bytes, but the file has {size:,}")
        self.data_start, self.data_bytes = 8 + length, size - 8 - length
        try:
            self.entries: dict[str, Any] = json.loads((b"{" + file.read(max(length - 1, 0))).decode())
        except (ValueError, RecursionError) as error:
            raise FormatError(f"the header is damaged: {error}") from None
        self.metadata = self.entries.pop("__metadata__", {})
        if not isinstance(self.metadata, dict) or not all(isinstance(value, str) for value in self.metadata.values()):
            raise FormatError("the header is damaged: its metadata is not text")

    def check_layout(self) -> None:
        spans = sorted(self._span(name) for name in self.entries)
        ends = [0, *(end for _, end in spans)]
        if [start for start, _ in spans] != ends[:-1]:
            raise FormatError("the header is damaged: its tensors overlap or leave gaps")
        if ends[-1] != self.data_bytes:
            problem = "cut short" if ends[-1] > self.data_bytes else "too long"
            raise FormatError(
                f"{problem}: the tensors take {ends[-1]:,} bytes, but the file has {self.data_bytes:,} for them"
            )

    def verify(self) -> None:
        self.check_layout()
        checksum = _header_checksum(self.metadata, self.entries)
        for name in _in_order({name: entry["dtype"] for name, entry in self.entries.items()}):
            start, end = self.entries[name]["data_offsets"]
            self.file.seek(self.data_start + start)
            for first in range(start, end, READ_BYTES):
                checksum = zlib.crc32(self.file.read(min(READ_BYTES, end - first)), checksum)
        if f"{checksum:08x}" != self.metadata.get("checksum"):
            raise FormatError("the checksum does not match: the file was damaged or altered")

    def _span(self, name: str) -> tuple[int, int]:
        match self.entries[name]:
            case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(start), int(end)]} if (
                code in DTYPES
                and len(shape) <= 8
                and all(isinstance(size, int) and size >= 0 for size in shape)
                and end - start == math.prod(shape) * DTYPES[code].itemsize
            ):
                return start, end
        raise FormatError(f"the tensor {name!r} has a damaged header, or a type other than {', '.join(DTYPES)}")

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.entries[name]["shape"])

    def dtype(self, name: str) -> np.dtype[Any]:
        return DTYPES[self.entries[name]["dtype"]]

    def read_into(self, name: str, pieces: Iterable[Array]) -> None:
        self.file.seek(self.data_start + self.entries[name]["data_offsets"][0])
        dtype = self.dtype(name)
        for piece in pieces:
            piece[...] = np.frombuffer(self.file.read(piece.size * dtype.itemsize), dtype).reshape(piece.shape)

    def read(self, name: str) -> Array:
        values = np.empty(self.shape(name), self.dtype(name))
        self.read_into(name, [values])
        return values


def _in_order(codes: Mapping[str, str]) -> list[str]:
    """Wide types first, which keeps every tensor aligned, and then by name."""
    return sorted(codes, key=lambda name: (-DTYPES[codes[name]].itemsize, name))


def _header_checksum(metadata: Mapping[str, str], entries: Mapping[str, Any]) -> int:
    """The checksum covers what the file means, not where its bytes are, so another writer may rearrange them."""
    shapes = {name: [entry["dtype"], entry["shape"]] for name, entry in entries.items()}
    covered = {key: value for key, value in metadata.items() if key != "checksum"}
    return zlib.crc32(json.dumps([covered, shapes], sort_keys=True, separators=(",", ":")).encode())
