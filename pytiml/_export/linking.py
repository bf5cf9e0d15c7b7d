"""Gives each buffer its place in an instance's block or in the weights, and binds the operations to those places."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pytiml._base.shape import Array, aligned
from pytiml._ir.buffers import Buffer, Kind
from pytiml._ir.program import Op, Program
from pytiml._planning.layout import ArenaLayout

IN_WEIGHTS, WIDE_MAP = 1, 2  # as in plan.h
APART = 16  # as in team.pxi
# Binding sees the block and the weights at these addresses, and then a second time at twice them.
BLOCK_BASE, WEIGHTS_BASE = 1 << 48, 1 << 52
MOVES = {BLOCK_BASE: 0, BLOCK_BASE // 2: WIDE_MAP, WEIGHTS_BASE: IN_WEIGHTS, WEIGHTS_BASE // 2: IN_WEIGHTS | WIDE_MAP}


@dataclass
class Weights:
    """The read-only data."""

    parts: list[tuple[int, Callable[[], Iterable[Array]]]] = field(default_factory=list)
    nbytes: int = 0

    def add(self, nbytes: int, pieces: Callable[[], Iterable[Array]]) -> int:
        """Returns their offset. They are made when they are written, so that only one is held at a time."""
        offset, self.nbytes = self.nbytes, self.nbytes + aligned(nbytes)
        self.parts.append((offset, pieces))
        return offset


@dataclass(frozen=True)
class Bound:
    """An operation's structs, with offsets for pointers."""

    op: Op
    words: Array
    pointers: list[tuple[int, int]]  # the word and the flags of each


class Linker:
    """The block is [struct model | parameters that learn | arena | further buffers]."""

    def __init__(self, layout: ArenaLayout, programs: dict[str, Program], value_of: Callable[[str], Array]) -> None:
        self.layout, self.programs, self.weights = layout, programs, Weights()
        self.catalogue, self.params = layout.storage.build.catalogue, layout.storage.params
        self.learned = learned_keys(layout) if "update" in programs else []
        self._keys = list(self.params.buffers)
        self._starts = [buffer.start for buffer in self.params.buffers.values()]

        self.head_bytes = end = self._head_bytes()
        self.offsets: dict[str, int] = {}  # of the parameters
        for key, buffer in self.params.buffers.items():
            if key in self.learned:
                self.offsets[key], end = end, end + aligned(buffer.nbytes)
            else:
                self.offsets[key] = self.weights.add(buffer.nbytes, partial(self._packed, key, value_of))
        self.arena = end
        self.memory_bytes = end + layout.plan.arena_bytes - layout.reserve
        self._further: dict[Buffer, int] = {}

    def _head_bytes(self) -> int:
        """Enough for `struct model` of instance.inc, which asserts that."""
        copies, threads = self.layout.options.copies, self.layout.threads
        ops = [(op, copies if each.per_copy else 1) for each in self.programs.values() for op in each.ops]
        structs = sum(self.catalogue.dtype(op.kernel).itemsize * count + 8 + 32 for op, count in ops)
        return aligned(512 + 80 * copies + 8 * threads + structs + 8 * (threads + 1) * (len(ops) + APART))

    def _packed(self, key: str, value_of: Callable[[str], Array]) -> list[Array]:
        buffer = self.params.buffers[key]
        self.params.params[key].pack(value_of(key), stored := np.zeros(buffer.count, buffer.dtype), self.params.build)
        return [stored]

    def reserve(self, buffer: Buffer) -> int:
        """Places a buffer that the layout does not have."""
        self._further[buffer], self.memory_bytes = self.memory_bytes, self.memory_bytes + aligned(buffer.nbytes)
        return self._further[buffer]

    def locate(self, buffer: Buffer, copy: int = 0) -> tuple[bool, int]:
        """Whether it is in the weights, and its offset there or in the block."""
        if buffer in self._further:
            return False, self._further[buffer]
        offset = self.layout.offset(buffer, copy)
        if buffer.root.kind is not Kind.PARAMS:
            return False, self.arena + offset
        number = bisect_right(self._starts, offset) - 1
        return self._keys[number] not in self.learned, self.offsets[self._keys[number]] + offset - self._starts[number]

    def place(self, buffer: Buffer) -> tuple[int, int]:
        """As the struct in plan.h."""
        (in_weights, first), (_, second) = self.locate(buffer, 0), self.locate(buffer, 1)
        assert not in_weights
        return first, second - first

    def tables(self) -> list[tuple[int, int, int]]:
        """Adds the first values of tables to the weights. Returns the structs of plan.h."""
        return [
            (self.weights.add(values.nbytes, partial(list, [values])), self.arena + offset, values.nbytes)
            for offset, values in self.layout.tables()
            if values.size
        ]

    def bind(self, op: Op, copies: int) -> Bound:
        """The words that follow a move of the memory are the pointers, and how far they move tells their kind."""
        op = op.for_workers(self.layout.threads)
        words, moved = (self._words(op, copies, times) for times in (1, 2))
        pointers = [(int(word), MOVES[int(moved[word] - words[word])]) for word in np.flatnonzero(words != moved)]
        for word, flags in pointers:
            address = (int(words[word]) << 1) % (1 << 64) if flags & WIDE_MAP else int(words[word])
            words[word] = address - (WEIGHTS_BASE if flags & IN_WEIGHTS else BLOCK_BASE)
        return Bound(op, words, pointers)

    def _words(self, op: Op, copies: int, times: int) -> Array:
        def address(copy: int, buffer: Buffer, is_written: bool) -> int:
            in_weights, offset = self.locate(buffer, copy)
            assert not (in_weights and is_written)
            return offset + times * (WEIGHTS_BASE if in_weights else BLOCK_BASE)

        arguments = op.arguments(self.catalogue.arguments(op.kernel))
        structs = b"".join(self.catalogue.bind(op.kernel, arguments, partial(address, copy)) for copy in range(copies))
        return np.frombuffer(structs + bytes(-len(structs) % 8), "<u8").copy()


def learned_keys(layout: ArenaLayout) -> list[str]:
    """The parameters that an update writes, in the order of their block."""
    written = [buffer for op in layout.programs["update"].ops for buffer in op.outputs()]
    spans = [(layout.offset(each, 0), each.nbytes) for each in written if each.root.kind is Kind.PARAMS]
    buffers = layout.storage.params.buffers
    return [key for key in buffers if any(0 <= buffers[key].start - start < nbytes for start, nbytes in spans)]
