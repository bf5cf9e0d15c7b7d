"""Binding: a layout gets its memory, and each operation becomes its kernel's struct, with pointers into that."""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

import numpy as np

from pytiml import _compiled
from pytiml._base.records import record
from pytiml._base.shape import Array, ceil_div
from pytiml._compiled.locks import ReadWriteLock
from pytiml._ir.buffers import Buffer, Kind
from pytiml._ir.program import Op, Port, Program
from pytiml._machine import builds, memory
from pytiml._planning.layout import ArenaLayout, Table

from .param_block import ParamBlock

PASSES = ("forward", "backward")


@record(frozen=True, eq=False)
class OpenForward:
    """A forward whose maps are still in the pool."""

    owner: object  # who may run its backward
    version: int  # of the parameters
    batch: int


class Arena:
    """All of a network's memory but its parameters, and a record of what that memory holds now."""

    def __init__(self, layout: ArenaLayout, block: ParamBlock) -> None:
        self.layout, self.block, self.build = layout, block, layout.storage.build
        self.largest = layout  # which the memory is taken for; with `max_input_shape`, `layout` changes
        self.memory = memory.allocate(layout.plan.arena_bytes)
        self.layer_numbers = {name: number for number, name in enumerate(layout.graph.nodes)}
        self.lock = ReadWriteLock()
        # How many rows of each layer's owned maps are from the last pass: [pass][copy][layer].
        self.filled = np.zeros((len(PASSES), layout.plan.copies, len(layout.graph.nodes)), np.int64)
        self.refreshed_version = -1  # of the parameters that the tables were derived from
        self.open_forwards: dict[int, OpenForward] = {}  # by layer copy
        self.copies_lent = False  # whether the user can run the layer copies one by one
        self._arrange(layout.tables())

    def _arrange(self, tables: Iterable[Table]) -> None:
        layout = self.layout
        self.scratch = self.memory[layout.scratch_offset : layout.copies_offset].reshape(layout.threads, -1)
        for offset, values in tables:
            self.memory[offset : offset + len(values)] = values
        self.is_arranged = True

    def rearrange(self, layout: ArenaLayout, tables: Iterable[Table]) -> None:
        """Makes way for another size. All maps and derived tables are lost."""
        self.open_forwards.clear()
        self.filled.fill(0)
        self.is_arranged, self.refreshed_version, self.layout = False, -1, layout
        self.memory[layout.tables_offset : layout.scratch_offset] = 0
        for copy in range(layout.options.copies if layout.pool_offset else 0):
            self.memory[layout.copies_offset + copy * layout.copy_bytes :][: layout.pool_offset] = 0
        self._arrange(tables)

    def bytes(self, buffer: Buffer, copy: int = 0, layout: ArenaLayout | None = None) -> Array:
        memory = self.block.memory if buffer.kind is Kind.PARAMS else self.memory
        offset = (layout or self.layout).offset(buffer, copy)
        return memory[offset : offset + buffer.nbytes]

    def view(self, buffer: Buffer, copy: int = 0) -> Array:
        return self.bytes(buffer, copy).view(buffer.dtype)


class CopyGroup:
    """Some of an arena's layer copies, which share each batch."""

    def __init__(self, arena: Arena, copies: range) -> None:
        self.arena, self.copies = arena, copies
        self.cnn = _compiled.executor.CNNStruct(arena.memory, arena.block.memory, arena.scratch, len(copies))
        self.filled = arena.filled[:, copies.start : copies.stop]
        self.shares: list[slice] = []
        self._batch = (-1, 0)
        self._inspects = any(level.inspects for level in arena.layout.levels.values())

    def split(self, batch: int) -> list[slice]:
        """Each copy's share of a batch, as `share_batch` in step.pxi gives it to the kernels."""
        bounds = [ceil_div(batch * i, len(self.copies)) for i in range(len(self.copies) + 1)]
        return [slice(first, end) for first, end in pairwise(bounds)]

    def set_batch(self, batch: int, first_sample: int = 0) -> None:
        if self._batch != (batch, first_sample):
            self._batch, self.shares = (-1, 0), self.split(batch)
            self.cnn.share_batch(batch, first_sample)
            self._sizes = np.array([share.stop - share.start for share in self.shares])[:, None]
            self._batch = (batch, first_sample)

    def note_pass(self, which: str) -> None:
        if self._inspects:
            self.filled[PASSES.index(which)] = self._sizes


class BoundProgram:
    """A program as structs, for every copy of a group."""

    def __init__(self, group: CopyGroup, program: Program) -> None:
        self.group, self.ops, arena = group, program.ops, group.arena
        copies = group.copies[: None if program.per_copy else 1]
        ops = [op.for_workers(arena.layout.threads) for op in program.ops]
        structs = [(op.kernel, b"".join([self._bind(op, copy) for copy in copies]), op.images) for op in ops]
        self.executor = _compiled.executor.Executor(group.cnn, arena.build.catalogue, structs, len(copies))
        self.inputs = [self._views(port) for port in program.inputs]
        self.outputs = [self._views(port) for port in program.outputs]
        self._shares: list[slice] | None = None  # that the ports were cut for
        self._threads = arena.layout.threads
        self.runs = 0  # tells a caller that was interrupted whether its run took place

    def _bind(self, op: Op, copy: int) -> bytes:
        def address(buffer: Buffer, is_written: bool) -> int:
            if is_written and buffer not in outputs:
                raise TypeError("the kernel writes it, but the operation lists it as an input")
            return cnn.address(buffer.kind is Kind.PARAMS, layout.offset(buffer, copy), buffer.nbytes)

        cnn, layout, catalogue = self.group.cnn, self.group.arena.layout, self.group.arena.build.catalogue
        outputs = op.outputs()
        return catalogue.bind(op.kernel, op.arguments(catalogue.arguments(op.kernel)), address)

    def _views(self, port: Port) -> list[Array]:
        return [self.group.arena.view(port.buffer, copy).reshape(-1, *port.shape) for copy in self.group.copies]

    def write(self, port: int, batch: Array) -> None:
        """Converts a batch into an input."""
        if self._shares is not self.group.shares:
            self._cut_ports()
        for rows, share in self.input_rows[port]:
            rows[...] = batch if share is None else batch[share]

    def read(self, batches: Sequence[Array]) -> None:
        """Copies the outputs to the first rows of the `batches`."""
        if self._shares is not self.group.shares:
            self._cut_ports()
        for port, rows, share in self._output_rows:
            batches[port][share] = rows

    def _cut_ports(self) -> None:
        """Once per batch size, since slicing at every call would take longer than a small network does."""
        shares, sizes = self.group.shares, [share.stop - share.start for share in self.group.shares]
        self.input_rows = [
            [(view[: sizes[copy]], shares[copy] if len(views) > 1 else None) for copy, view in enumerate(views)]
            for views in self.inputs
        ]
        self._output_rows = [
            (port, view[: sizes[copy]], shares[copy])
            for port, views in enumerate(self.outputs)
            for copy, view in enumerate(views)
        ]
        self._shares = shares

    def run(self) -> None:
        threads = builds.usable_threads(self._threads)
        self.runs += 1
        self.executor.run(threads)

    def run_from(self, first: int) -> None:
        """The rest of a run, whose earlier operations have left their results in the pool."""
        threads, end = builds.usable_threads(self._threads), len(self.ops)
        self.runs += 1
        self.executor.run_range(first, end, threads)

    def run_some(self, wanted: Sequence[bool]) -> None:
        """Runs the operations that are marked, with one call for each stretch of them."""
        first = 0
        for is_wanted, stretch in groupby(wanted):
            end = first + len(list(stretch))
            if is_wanted:
                self.executor.run_range(first, end, builds.usable_threads(self._threads))
            first = end

    @property
    def total(self) -> float:
        """The loss or norm that the last run left, added up in copy order."""
        return self.executor.total


@record(frozen=True, eq=False)
class Binding:
    """All that some layer copies need to run at one size."""

    group: CopyGroup
    programs: dict[str, BoundProgram]

    @classmethod
    def of(cls, arena: Arena, copies: range) -> "Binding":
        """For the layout that the arena has now."""
        group, layout = CopyGroup(arena, copies), arena.layout
        programs = {name: BoundProgram(group, program) for name, program in layout.programs.items()}
        return cls(group, programs)
