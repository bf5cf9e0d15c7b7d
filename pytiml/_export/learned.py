"""The buffer of `model_save`: a safetensors file of what training changes. See docs/reference/file-format.md."""

import hashlib
import json
import os
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.assembly import load
from pytiml._api.network import CNN
from pytiml._base.bfloat16 import narrowed
from pytiml._base.errors import FormatError, about
from pytiml._base.shape import Array
from pytiml._files.safetensors import Reader, header, laid_out
from pytiml._ir.params import Param
from pytiml._machine.builds import BFLOAT16
from pytiml._runtime.handover import Handover

from .linking import Linker

FORMAT = {"format": "pytiml-learned", "version": "1"}
CHECKPOINT = "checkpoint.safetensors"
COUNTS, CHECKSUM, STATE = "(counts)", "(checksum)", "state/"
OTHERS = {"layers": "other layers", "frozen": "other frozen weights", "classes": "other classes"}
Piece = tuple[int, int, tuple[int, ...], tuple[int, ...]]  # as in plan.h


@dataclass(frozen=True)
class Entry:
    """A parameter, or one of the optimizer's averages for it."""

    name: str
    param: Param
    dtype: np.dtype[Any]
    offset: int  # in the block


class SavedBuffer:
    """Its order goes by name, so that it is the same for every target."""

    def __init__(self, given: Handover, linker: Linker) -> None:
        self._given, self._build, storage = given, linker.params.build, linker.layout.storage
        params, keys = storage.params.params, sorted(linker.learned)
        self._params = [Entry(key, params[key], np.dtype("f4"), linker.offsets[key]) for key in keys]
        self._averages = []
        for average in storage.momenta:
            for key in sorted(storage.gradient_of):
                layer, _, name = key.rpartition(".")
                buffer = storage.state[layer][f"{name}_{average}"].buffer
                self._averages.append(
                    Entry(f"{STATE}{key}_{average}", params[key], buffer.dtype, linker.place(buffer)[0])
                )
        self.header, self.nbytes = self._header()
        # At its start, a network's averages are often zeros, which need no room in the weights.
        has_averages = any(self._values(entry).any() for entry in self._averages)
        self._first = self._params + self._averages * has_averages
        self.first_bytes = len(self.header) + 16 + sum(each.param.size * each.dtype.itemsize for each in self._first)

    def _header(self) -> tuple[bytes, int]:
        values = [
            (each.name, "BF16" if each.dtype == BFLOAT16 else "F32", each.param.shape)
            for each in self._params + self._averages
        ]
        entries, nbytes = laid_out([(COUNTS, "I64", (2,)), *values, (CHECKSUM, "U8", (4,))])
        identity = _identity(self._given, [each.name for each in self._params])
        start = header(FORMAT | identity, entries, is_compact=True)
        return start, len(start) + nbytes

    def _values(self, entry: Entry) -> Array:
        values = self._given.values(
            entry.name if entry.name in self._given.graph.params else entry.name.removeprefix(STATE)
        )
        return narrowed(values) if entry.dtype == BFLOAT16 else values

    def first_values(self) -> Iterator[Array]:
        """What `model_init` starts from."""
        progress = self._given.progress
        yield np.frombuffer(self.header, np.uint8)
        yield np.array([progress.step, progress.optimizer_steps], np.int64)
        yield from map(self._values, self._first)

    def pieces(self, only_first: bool = False) -> Iterator[Piece]:
        for entry in self._first if only_first else self._params + self._averages:
            stored = np.empty(entry.param.stored_size(self._build), entry.dtype)
            for view in entry.param.views(stored, self._build):
                assert np.may_share_memory(view, stored)
                yield entry.offset + view.ctypes.data - stored.ctypes.data, view.itemsize, view.shape, view.strides


def _identity(given: Handover, learned: Collection[str]) -> dict[str, str]:
    """All without which the learned values would mean something else."""
    frozen = hashlib.sha256()
    for key in sorted(given.graph.params.keys() - learned):
        frozen.update(key.encode() + b"\0" + given.values(key).tobytes())
    texts = {"layers": list(map(repr, given.graph.layers)), "classes": given.options.classes}
    digests = {name: hashlib.sha256(json.dumps(text).encode()).hexdigest() for name, text in texts.items()}
    return digests | {"frozen": frozen.hexdigest(), "optimizer": type(given.options.optimizer).__name__}


def from_c(folder: str | os.PathLike[str], learned: str | os.PathLike[str], **options: Any) -> CNN:
    """Returns the network that `to_c` wrote to that folder, with what a C program has learned since.

    `learned` is a file of the bytes from `model_save`, perhaps with padding behind them. Unless `options` say
    otherwise, training goes on as it would have in C. A model or checkpoint of the exported network can stand in for
    the folder.
    """
    if Path(folder).is_dir() and not Path(folder, CHECKPOINT).exists():
        raise ValueError(f"{folder} has no {CHECKPOINT}, so it is not an export that trains")
    net = load(Path(folder, CHECKPOINT) if Path(folder).is_dir() else folder, **options)
    with Path(learned).open("rb") as file, about(os.fspath(learned)):
        reader = Reader(file)
        with net._handing_over() as given:
            _verify(reader)
            same = _compare(reader, given, ("layers", "frozen") if "classes" in options else tuple(OTHERS))
            _check_shapes(reader, given)
            step, optimizer_steps = map(int, reader.read(COUNTS))
            given.resume(step, optimizer_steps, reader if "optimizer" in same else None, STATE)
        net.set_params({key: reader.read(key) for key in given.graph.params if key in reader}, strict=False)
    return net


def _verify(reader: Reader) -> None:
    if reader.metadata.get("format") != FORMAT["format"]:
        raise FormatError("this is not what model_save writes")
    if reader.metadata.get("version") != FORMAT["version"]:
        raise FormatError("it is damaged, or needs a later pytiml")
    end = reader.check_layout(may_be_padded=True)  # as when it is read back from flash
    reader.file.seek(0)
    data = memoryview(reader.file.read(end))
    if zlib.crc32(data[:-4]) != int.from_bytes(data[-4:], "little"):
        raise FormatError("the checksum does not match: the file was damaged or altered")
    has_counts = COUNTS in reader and reader.shape(COUNTS) == (2,) and reader.holds_whole_numbers(COUNTS)
    if not has_counts or not all(0 <= count < 1 << 53 for count in reader.read(COUNTS)):
        raise FormatError("its counts of steps are damaged")
    for name in reader.entries:
        if not np.isfinite(reader.read(name)).all():
            raise FormatError(f"{name} has values that are not finite")


def _check_shapes(reader: Reader, given: Handover) -> None:
    for name in sorted(reader.entries.keys() - {COUNTS, CHECKSUM}):
        owners = (param for key, param in given.graph.params.items() if name.removeprefix(STATE).startswith(key))
        if reader.holds_whole_numbers(name) or all(reader.shape(name) != param.shape for param in owners):
            raise FormatError(f"the tensor {name!r} fits no parameter of the network")


def _compare(reader: Reader, given: Handover, required: Collection[str]) -> set[str]:
    """The parts of the identity that are the same."""
    own = _identity(given, [key for key in given.graph.params if key in reader])
    same = {name for name, digest in own.items() if reader.metadata.get(name) == digest}
    for name in required:
        if name not in same:
            raise FormatError(f"it was learned by a network with {OTHERS[name]}")
    return same
