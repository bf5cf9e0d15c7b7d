"""What layers hold besides their parameters, and how it moves between copies and in and out of memory."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from pytiml import _compiled
from pytiml._base.errors import FormatError
from pytiml._base.shape import Array
from pytiml._ir.buffers import Kind
from pytiml._ir.params import in_pieces
from pytiml._ir.storage import ParamState, StateBuffer
from pytiml._model.options import Level
from pytiml._planning.layout import ArenaLayout

from .arena import PASSES
from .engine import Engine
from .vetting import check_counters, check_like

MAGIC = b"pytimlS1"
PREFIX = struct.Struct("<8sII")  # the magic, the layout's fingerprint, and the checksum of all that follows
COUNTERS = ("step", "optimizer_steps", "passes")
Holds = tuple[AbstractContextManager[None], AbstractContextManager[None]]


def holds(one: Engine, other: Engine) -> Holds:
    """The arenas' locks in one order, so that two threads that need the same two cannot deadlock.

    Enter them in a plain `with`: through a helper in Python, a KeyboardInterrupt could leave one held.
    """
    first, second = sorted((one.arena, other.arena), key=id)
    return first.lock.changing(), nullcontext() if first is second else second.lock.changing()


class LayerState:
    """One layer's own buffers. With several layer copies, a map's rows are spread over them."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine, self.node = engine, engine.graph.nodes[name]
        self._filled = engine.group.filled[:, :, engine.arena.layer_numbers[name]]

    @property
    def buffers(self) -> dict[str, StateBuffer]:
        """At the latest size."""
        return self.buffers_in(self.engine.layout)

    def buffers_in(self, layout: ArenaLayout) -> dict[str, StateBuffer]:
        return {
            key: state
            for key, state in layout.storage.state.get(self.node.name, {}).items()
            if self.engine.options.optimizer or state.buffer.kind is not Kind.OPTIMIZER
        }

    @property
    def level(self) -> Level:
        return self.engine.layout.levels[self.node.name]

    def params(self) -> dict[str, Array]:
        with self.engine.block.lock.reading():
            return {name: self.engine.block.get(key) for name, key in self.node.keys.items()}

    def holds(self, other: "LayerState") -> Holds:
        return holds(self.engine, other.engine)

    def rows(self, which: str) -> int:
        return int(self._filled[PASSES.index(which)].sum())

    def set_rows(self, which: str, rows: int) -> None:
        self._filled[PASSES.index(which)] = [share.stop - share.start for share in self.engine.group.split(rows)]

    def pieces(self, key: str) -> list[Array]:
        """The bytes that hold something, in order."""
        arena, copies, state = self.engine.arena, self.engine.group.copies, self.buffers[key]
        if not state.follows:  # a single image's buffer is in the copy that had the last one
            has_last = max(np.flatnonzero(self._filled[0]), default=0) if state.buffer.kind is Kind.OWNED else 0
            return [arena.bytes(state.buffer, copies[has_last])]
        row_bytes = state.buffer.nbytes // arena.layout.storage.batch
        filled = self._filled[PASSES.index(state.follows)]
        return [arena.bytes(state.buffer, copy)[: rows * row_bytes] for copy, rows in zip(copies, filled, strict=True)]

    def get(self, key: str) -> Array:
        """A buffer in its public layout, with the rows of the last batch only."""
        state, pieces = self.buffers[key], self.pieces(key)
        stored = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return state.to_public(stored.view(state.buffer.dtype), self.engine.arena.build)

    def form(self, key: str) -> tuple[np.dtype[Any], tuple[int, ...]]:
        """The dtype and shape of what `get` gives."""
        state = self.buffers[key]
        if isinstance(state, ParamState):
            return self.engine.arena.build.dtype, state.param.shape
        if not state.follows:
            values = self.get(key)
            return values.dtype, values.shape
        image = self._public_row(state, self.engine.arena.bytes(state.buffer), 0)
        return image.dtype, (self.rows(state.follows), *image.shape[1:])

    def stream(self, key: str) -> Iterator[Array]:
        """What `get` gives, a little at a time."""
        state, pieces = self.buffers[key], self.pieces(key)
        if isinstance(state, ParamState):
            yield from state.stream(pieces[0].view(state.buffer.dtype), self.engine.arena.build)
        elif not state.follows:
            yield from in_pieces(self.get(key))
        else:
            for piece, rows in zip(pieces, self._filled[PASSES.index(state.follows)], strict=True):
                yield from (self._public_row(state, piece, row) for row in range(rows))

    def _public_row(self, state: StateBuffer, stored: Array, row: int) -> Array:
        size = state.buffer.nbytes // self.engine.layout.storage.batch
        return state.to_public(stored[row * size : (row + 1) * size].view(state.buffer.dtype), self.engine.arena.build)

    def set(self, key: str, values: Array) -> None:
        state, build = self.buffers[key], self.engine.arena.build
        check_like(f"{self.node.name}.{key}", values, self.get(key), has_rows=bool(state.follows))
        if state.follows:
            self.set_rows(state.follows, len(values))
        shares = self.engine.group.split(len(values)) if state.follows else [slice(None)]
        for piece, share in zip(self.pieces(key), shares, strict=True):
            state.from_public(values[share], piece.view(state.buffer.dtype), build)

    def snapshot(self) -> dict[str, Array]:
        with self.engine.arena.lock.changing():
            self.engine.collect()
            buffers = self.buffers
            arrays = {key: self.get(key) for key in buffers}
        for key, state in buffers.items():
            if state.follows:
                arrays[key] = arrays[key][: self.engine.options.batch]  # copies that ran alone may hold more
                rest = np.zeros(
                    (self.engine.options.batch - len(arrays[key]), *arrays[key].shape[1:]), arrays[key].dtype
                )
                arrays[key] = np.concatenate([arrays[key], rest])
        return arrays

    def check_source(self, source: "LayerState") -> None:
        def traits(layer: LayerState) -> dict[str, object]:
            return {
                "kind": type(layer.node.layer).__name__,
                "shape": layer.node.shape.public,
                "input shape": [shape.public for shape in layer.node.inputs],
                "parameter shapes": {name: param.shape for name, param in layer.node.uses.items()},
                "dtype": layer.engine.options.dtype,
                "precision": layer.engine.options.precision or "float32",
                "instruction set": layer.engine.arena.build.name,
                "max_batch": layer.engine.options.batch,
            }

        ours, theirs = traits(self), traits(source)
        common = self.buffers.keys() & source.buffers.keys()
        if ours == theirs and any(self.buffers[key].buffer.kind is Kind.OWNED for key in common):
            self.engine.follow(source.engine)  # maps come at the size that they have
        for key in common:
            if self.buffers[key].buffer.kind is Kind.OPTIMIZER:
                for found, layer in ((ours, self), (theirs, source)):
                    found["optimizer's precision"] = getattr(layer.engine.options.optimizer, "precision", None)
            ours[f"layout of {key}"], theirs[f"layout of {key}"] = self.buffers[key].form, source.buffers[key].form
            if self.buffers[key].follows:
                ours["micro_batch"], theirs["micro_batch"] = self.engine.micro_batch, source.engine.micro_batch
        for trait, value in ours.items():
            if value != theirs[trait]:
                raise ValueError(
                    f"{self.node.name} cannot read the state of {source.node.name}, which differs in its {trait}: "
                    f"{theirs[trait]}, expected {value}"
                )

    def read_from(self, source: "LayerState") -> list[str]:
        self.engine.collect()
        source.engine.collect()
        return self.copy_buffers(source)

    def copy_buffers(self, source: "LayerState") -> list[str]:
        """Both engines have collected their sums."""
        keys = [key for key in self.buffers if key in source.buffers]
        if not _momenta_suffice(self.engine, source.engine):
            keys = [key for key in keys if self.buffers[key].buffer.kind is not Kind.OPTIMIZER]
        sources = {key: source.pieces(key) for key in keys}
        if self.engine.arena is source.engine.arena:  # a network and one of its own copies may overlap
            sources = {key: [piece.copy() for piece in pieces] for key, pieces in sources.items()}
        for which in {self.buffers[key].follows for key in keys} - {None}:
            self.set_rows(str(which), source.rows(str(which)))
        for key in keys:
            _copy_pieces(self.pieces(key), sources[key])
        self.engine.close_forward()
        return keys


def _momenta_suffice(engine: Engine, source: Engine) -> bool:
    """Given SGD's momentum alone, Adam would divide it by an average that is still zero."""
    return len(source.momenta) >= len(engine.momenta)


def _copy_pieces(targets: list[Array], sources: list[Array]) -> None:
    """One memcpy if both are in one piece, and one for each overlap otherwise."""
    targets, sources = targets[::-1], sources[::-1]  # stacks
    while targets and sources:
        target, source = targets.pop(), sources.pop()
        count = min(len(target), len(source))
        _compiled.executor.copy_bytes(target[:count], source[:count])
        if count < len(target):
            targets.append(target[count:])
        if count < len(source):
            sources.append(source[count:])


def _require_same_layers(engine: Engine, other: Engine) -> None:
    if list(engine.graph.nodes) != list(other.graph.nodes):
        differing = [
            name
            for name in {**engine.graph.nodes, **other.graph.nodes}
            if (name in engine.graph.nodes) != (name in other.graph.nodes)
        ]
        raise ValueError(f"the networks have different layers: {', '.join(differing) or 'the same in another order'}")


def read_state_from(engine: Engine, source: Engine) -> list[str]:
    _require_same_layers(engine, source)
    pairs = {name: (LayerState(engine, name), LayerState(source, name)) for name in engine.graph.nodes}
    for ours, theirs in pairs.values():
        ours.check_source(theirs)
    engine.collect()
    source.collect()
    copied = [f"{name}.{key}" for name, (ours, theirs) in pairs.items() for key in ours.copy_buffers(theirs)]
    engine.progress.step, engine.progress.passes = source.progress.step, source.progress.passes
    if engine.momenta and _momenta_suffice(engine, source):
        engine.progress.optimizer_steps = source.progress.optimizer_steps
    return copied


def take_grads_from(engine: Engine, source: Engine) -> None:
    if engine.arena is source.arena and engine.group.copies[0] == source.group.copies[0]:
        if engine is source:
            raise ValueError("a network cannot take its own gradients")
        return  # a network's gradients are those of its first layer copy
    _require_same_layers(engine, source)
    ours, theirs = (
        {"dtype and instruction set": each.arena.build.name}
        | {key: each.graph.params[key] for key in each.layout.storage.gradient_of}
        for each in (engine, source)
    )
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            cause = "does not train in both" if (key in ours) != (key in theirs) else "differs between them"
            raise ValueError(f"the networks' gradients cannot be added: {key} {cause}")
    source.collect()
    engine.take_sums(source.gradients[0], source.staged[0])


def _fingerprint(engine: Engine, layers: list[LayerState], sizes: list[int]) -> int:
    """Of all that decides what a state's bytes mean. The text is a format: released buffers hold its checksum."""

    def spelled(layer: LayerState) -> str:
        shapes = [
            f"Shape(channels={x.channels}, rows={x.rows}, cols={x.cols}, axes={x.axes})" if x.axes <= 2 else str(x)
            for x in layer.node.inputs
        ]
        buffers = list(layer.buffers_in(engine.usual))
        return f"({layer.node.layer!r}, ({', '.join(shapes)}{',' * (len(shapes) == 1)}), {buffers})"

    options = f"'{engine.arena.build.name}', {engine.options.batch}, {len(engine.group.copies)}"
    return zlib.crc32(f"([{', '.join(map(spelled, layers))}], {options}, {sizes})".encode())


class StateImage:
    """All state as bytes: the prefix, the counters, the rows filled, and every buffer as it is stored.

    Maps have the network's usual size. After a pass at another, they are left empty.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        layers = [LayerState(engine, name) for name in engine.graph.nodes]
        parts = [
            (state.buffer, copy)
            for layer in layers
            for state in layer.buffers_in(engine.usual).values()
            for copy in engine.group.copies[: None if state.buffer.kind is Kind.OWNED else 1]
        ]
        self.pieces = [engine.arena.bytes(buffer, copy, engine.usual) for buffer, copy in parts]
        self._are_maps = [buffer.kind is Kind.OWNED for buffer, _ in parts]
        sizes = [len(piece) for piece in self.pieces]  # a map has the rows of a micro-batch
        self.fingerprint = _fingerprint(engine, layers, sizes)
        self.counters = np.zeros(len(COUNTERS) + engine.group.filled.size, "<i8")
        self.nbytes = PREFIX.size + self.counters.nbytes + sum(sizes)

    def write(self, buffer: Any) -> None:
        memory = self._bytes(buffer)
        if not memory.flags.writeable:
            raise ValueError("the state buffer is read-only")
        if len(memory) < self.nbytes:
            raise ValueError(f"the state buffer has {len(memory):,} bytes, but the state takes {self.nbytes:,}")
        self.engine.collect()
        self.counters[:] = [*(getattr(self.engine.progress, name) for name in COUNTERS), *self.engine.group.filled.flat]
        body = memory[PREFIX.size : self.nbytes]
        _copy_pieces([body], [self.counters.view("u1"), *self.pieces])
        if self.engine.layout is not self.engine.usual:
            self._empty_maps(body)
        PREFIX.pack_into(memory.data, 0, MAGIC, self.fingerprint, zlib.crc32(body.data))

    def _empty_maps(self, body: Array) -> None:
        end = self.counters.nbytes
        body[len(COUNTERS) * self.counters.itemsize : end] = 0
        for piece, is_map in zip(self.pieces, self._are_maps, strict=True):
            if is_map:
                body[end : end + len(piece)] = 0
            end += len(piece)

    def read(self, buffer: Any) -> None:
        memory = self._bytes(buffer)
        if len(memory) < PREFIX.size or bytes(memory[: len(MAGIC)]) != MAGIC:
            raise FormatError("the buffer does not hold a network's state")
        _, fingerprint, checksum = PREFIX.unpack_from(memory.data)
        if fingerprint != self.fingerprint:
            raise FormatError("the state is that of another network, or of other options or another instruction set")
        if len(memory) < self.nbytes:
            raise FormatError(f"the state is cut short: it has {len(memory):,} of {self.nbytes:,} bytes")
        body = memory[PREFIX.size : self.nbytes]
        if zlib.crc32(body.data) != checksum:
            raise FormatError("the state is damaged: its checksum does not match")
        counters = np.frombuffer(body, self.counters.dtype, len(self.counters))
        check_counters(counters[: len(COUNTERS)], counters[len(COUNTERS) :], self.engine.layout.storage.batch)
        self.engine.enter(self.engine.usual)
        self.engine.close_forward()
        self.engine.zero_grad()  # in every layer copy
        _copy_pieces([self.counters.view("u1"), *self.pieces], [body])
        for name, value in zip(COUNTERS, self.counters.tolist(), strict=False):
            setattr(self.engine.progress, name, value)
        self.engine.group.filled.flat[:] = self.counters[len(COUNTERS) :]

    @staticmethod
    def _bytes(buffer: Any) -> Array:
        try:
            if "O" in memoryview(buffer).format:
                raise TypeError("this one holds Python objects")
            return np.frombuffer(memoryview(buffer).cast("B"), np.uint8)
        except TypeError as error:
            raise TypeError(f"a state buffer must be contiguous memory, such as a bytearray: {error}") from None
