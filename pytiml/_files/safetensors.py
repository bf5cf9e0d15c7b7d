"""The safetensors format, streamed a piece at a time and sealed with a checksum.

The library would hold or map a second copy of the parameters, which a memory plan has no room for.
"""

import json
import math
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from pytiml._base.errors import FormatError
from pytiml._base.shape import Array

if TYPE_CHECKING:
    from pytiml._base.tensors import Tensor

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": np.dtype(f"<{kind.lower()}{size}") for kind in "IU" for size in (1, 2, 4, 8)},
}
# Floats that NumPy lacks, with their bits. They are read as float32, which holds each exactly.
SHORT_FLOATS = {"BF16": 16} | dict.fromkeys(("F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ", "F8_E8M0"), 8)
# These may lie in a file, but are no weights as they stand: complex numbers, and floats that need a scale per block.
UNREAD = {"C64": 64, "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
BITS = {code: 8 * dtype.itemsize for code, dtype in DTYPES.items()} | SHORT_FLOATS | UNREAD
MAX_HEADER_BYTES = 100_000_000  # the format's own limit
READ_BYTES = 1 << 16


def laid_out(tensors: Iterable[tuple[str, str, Sequence[int]]]) -> tuple[dict[str, Any], int]:
    """The header's entries for tensors with those names, types and shapes, and the bytes that they take."""
    entries, end = dict[str, Any](), 0
    for name, code, shape in tensors:
        start, end = end, end + math.prod(shape) * BITS[code] // 8
        entries[name] = {"dtype": code, "shape": list(shape), "data_offsets": [start, end]}
    return entries, end


def header(metadata: Mapping[str, str], entries: Mapping[str, Any], is_compact: bool = False) -> bytes:
    text = json.dumps({"__metadata__": metadata, **entries}, separators=(",", ":") if is_compact else None).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def write(file: BinaryIO, metadata: Mapping[str, str], tensors: Mapping[str, "Tensor"]) -> None:
    codes = {
        name: next(code for code, dtype in DTYPES.items() if dtype == tensor.dtype) for name, tensor in tensors.items()
    }
    entries, _ = laid_out((name, codes[name], tensors[name].shape) for name in _in_order(codes))
    checksum = _header_checksum(metadata, entries)

    def write_header() -> None:
        file.write(header({**metadata, "checksum": f"{checksum:08x}"}, entries))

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
        metadata = self.entries.pop("__metadata__", None)
        self.metadata = {} if metadata is None else metadata
        if not isinstance(self.metadata, dict) or not all(isinstance(value, str) for value in self.metadata.values()):
            raise FormatError("the header is damaged: its metadata is not text")

    def check_layout(self, may_be_padded: bool = False) -> int:
        """Returns where the last tensor ends in the file."""
        spans = sorted(self._span(name) for name in self.entries)
        ends = [0, *(end for _, end in spans)]
        if [start for start, _ in spans] != ends[:-1]:
            raise FormatError("the header is damaged: its tensors overlap or leave gaps")
        if ends[-1] > self.data_bytes or (ends[-1] < self.data_bytes and not may_be_padded):
            problem = "cut short" if ends[-1] > self.data_bytes else "too long"
            raise FormatError(
                f"{problem}: the tensors take {ends[-1]:,} bytes, but the file has {self.data_bytes:,} for them"
            )
        return self.data_start + ends[-1]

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
            case {"dtype": str(code)} if code not in BITS:
                raise FormatError(f"the tensor {name!r} has the type {code[:20]!r}, which pytiml does not know")
            case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(start), int(end)]} if (
                len(shape) <= 8
                and all(isinstance(size, int) and size >= 0 for size in shape)
                and 8 * (end - start) == math.prod(shape) * BITS[code]
            ):
                return start, end
        raise FormatError(f"the tensor {name!r} has a damaged header")

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.entries[name]["shape"])

    def dtype(self, name: str) -> np.dtype[Any]:
        """Of the values as they are read."""
        code = self.entries[name]["dtype"]
        if code in UNREAD:
            raise FormatError(f"the tensor {name!r} has the type {code}; save it as F32, F16 or BF16")
        return DTYPES.get(code, DTYPES["F32"])

    def holds_whole_numbers(self, name: str) -> bool:
        code = self.entries[name]["dtype"]
        return code in DTYPES and DTYPES[code].kind != "f"

    def read_into(self, name: str, pieces: Iterable[Array]) -> None:
        self.file.seek(self.data_start + self.entries[name]["data_offsets"][0])
        code, dtype = self.entries[name]["dtype"], self.dtype(name)
        for piece in pieces:
            data = self.file.read(piece.size * BITS[code] // 8)
            values = _widened(data, code) if code in SHORT_FLOATS else np.frombuffer(data, dtype)
            piece[...] = values.reshape(piece.shape)

    def read(self, name: str) -> Array:
        values = np.empty(self.shape(name), self.dtype(name))
        self.read_into(name, [values])
        return values


def _widened(data: bytes, code: str) -> Array:
    from .short_floats import widened  # here, to keep start-up short

    return widened(data, code)


def _in_order(codes: Mapping[str, str]) -> list[str]:
    """Wide types first, which keeps every tensor aligned, and then by name."""
    return sorted(codes, key=lambda name: (-BITS[codes[name]], name))


def _header_checksum(metadata: Mapping[str, str], entries: Mapping[str, Any]) -> int:
    """The checksum covers what the file means, not where its bytes are, so another writer may rearrange them."""
    shapes = {name: [entry["dtype"], entry["shape"]] for name, entry in entries.items()}
    covered = {key: value for key, value in metadata.items() if key != "checksum"}
    return zlib.crc32(json.dumps([covered, shapes], sort_keys=True, separators=(",", ":")).encode())
