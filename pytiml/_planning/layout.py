"""The memory plan: where every buffer goes, and how many bytes that takes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Self

import numpy as np

from pytiml._base.records import record
from pytiml._base.shape import Array, aligned
from pytiml._compiler.lowering import Lowering
from pytiml._ir.buffers import Buffer, Kind
from pytiml._ir.program import Program, Timeline

from .pool import Pool

GAP = 0  # unused bytes after each buffer of the arena and each worker's scratch, for a sanitizer to watch
RESERVE = "reserve for other sizes"  # among a plan's bytes
SHARED = (Kind.OPTIMIZER, Kind.TABLES)
Table = tuple[int, Array]  # its offset and its bytes


@record(frozen=True)
class Plan:
    """A plan tells the memory of a network, to the byte. Print it for a table.

    docs/reference/memory.md describes its fields.
    """

    __module__ = "pytiml"

    param_bytes: int  # 0 for a copy that shares its parameters
    arena_bytes: int
    bytes_by_kind: Mapping[str, int]
    pool_lower_bound: int  # the most pooled bytes that are in use at one time
    max_batch: int
    micro_batch: int
    threads: int
    copies: int
    recomputed: tuple[str, ...] = ()  # the layers that run again in backward, to fit a budget
    slices_large_maps: bool = False  # whether it makes those a part of the batch at a time, also to fit a budget

    @property
    def total_bytes(self) -> int:
        """This is all that the network allocates: its parameters and its arena."""
        return self.param_bytes + self.arena_bytes

    def __str__(self) -> str:
        from pytiml._base.tables import table  # here, to keep start-up short

        rows = [(kind, nbytes) for kind, nbytes in self.bytes_by_kind.items() if nbytes]
        return table(("memory", "bytes"), rows, total=("total", self.total_bytes))


def pool_of(timeline: Timeline) -> Pool:
    return Pool(timeline, GAP)


def at_least(lowering: Lowering, shares_params: bool) -> int:
    """A lower bound on a layout's total, for a third of the work of making one."""
    storage = lowering.storage
    once = sum(buffer.nbytes for buffer in storage.momenta.values()) + (not shares_params) * storage.params.block.nbytes
    return once + storage.copies * (storage.gradients.nbytes + pool_of(lowering.main_timeline).lower_bound)


class ArenaLayout:
    """The arena is [optimizer state | gradients per copy | tables | scratch per worker | copy | copy | ... | reserve].

    What comes before the tables is the same at every input size. A copy is [owned maps | pool]. Only one timeline
    is under way at a time, so all of them are placed in the same pool. A new layout has one worker.
    """

    def __init__(self, lowering: Lowering, shares_params: bool) -> None:
        self.graph, self.options, self.micro_batch = lowering.graph, lowering.options, lowering.micro_batch
        self.storage, self.levels, self.outputs = lowering.storage, lowering.levels, lowering.outputs
        self.terms = lowering.terms  # of the loss
        self.predicting = lowering.predicting  # the layers that a prediction needs
        self.pools = [pool_of(timeline) for timeline in lowering.timelines]
        self.output_shapes = [self.graph.shapes[name].public for name in self.outputs]
        self.threads, self.shares_params = 1, shares_params
        # With `max_input_shape`: the bytes that this size leaves unused, and the budget for choosing another's layout.
        self.reserve = self.allowance = 0
        self.param_bytes = 0 if shares_params else self.storage.params.block.nbytes

        state = (state.buffer.root for owned in self.storage.state.values() for state in owned.values())
        flat = (self.storage.gradients, self.storage.staged, *self.storage.momenta.values())
        used = dict.fromkeys((*flat, *state, *(buffer for pool in self.pools for buffer in pool.lasting)))
        self.owned = [buffer for buffer in used if buffer.kind not in (Kind.PARAMS, Kind.POOLED)]
        self._owned_offsets: dict[Buffer, int] = {self.storage.params.block: 0}
        sums_offset = self._stack(Kind.OPTIMIZER, 0)
        self._sums_bytes = self._stack(Kind.GRADIENTS, sums_offset) - sums_offset  # of one copy
        self.tables_offset = sums_offset + self.options.copies * self._sums_bytes
        self.scratch_offset = self._stack(Kind.TABLES, self.tables_offset)
        self.pool_offset = self._stack(Kind.OWNED, 0)
        self.scratch_bytes = aligned(
            GAP + max([1, *(op.scratch_bytes for each in self.programs.values() for op in each.ops)])
        )

    def _stack(self, kind: Kind, end: int) -> int:
        for buffer in self.owned:
            if buffer.kind is kind:
                self._owned_offsets[buffer] = end
                end += aligned(buffer.nbytes + GAP)
        return end

    # Choosing among layouts

    def with_pools(self, pools: list[Pool]) -> Self:
        """The same, with other forms of its timelines."""
        layout = self._variant()
        layout.pools = pools
        return layout

    def on_threads(self, threads: int, budget: int | None = None) -> Self:
        """The same with scratch for that many workers, or for as many as the budget has room for."""
        if budget is not None:
            threads = min(threads, (budget - self._total(self.pool_bytes, threads=0)) // self.scratch_bytes)
        layout = self._variant()
        layout.threads = threads
        return layout

    def with_reserve(self, total: int, allowance: int) -> Self:
        """The same in a larger arena, so that it takes that `total`."""
        layout = self._variant()
        layout.reserve, layout.allowance = total - self._total(self.pool_bytes, self.threads), allowance
        return layout

    def _variant(self) -> Self:
        derived = ("plan", "offsets", "copy_bytes")
        layout = object.__new__(type(self))  # importing `copy` would slow start-up
        vars(layout).update((name, value) for name, value in vars(self).items() if name not in derived)
        return layout

    def room_for_pool(self, budget: int, threads: int) -> int:
        return (budget - self._total(0, threads)) // self.options.copies

    def fits(self, budget: int) -> bool:
        room = self.room_for_pool(budget, self.threads)
        return self.least_bytes <= budget and all(pool.fits(room) for pool in self.pools)

    @property
    def least_bytes(self) -> int:
        """The total if the pool had no gaps."""
        return self._total(max(pool.lower_bound for pool in self.pools), self.threads)

    def _total(self, pool_bytes: int, threads: int) -> int:
        shared = self.param_bytes + self.scratch_offset + threads * self.scratch_bytes
        return shared + self.options.copies * (self.pool_offset + pool_bytes)

    # Where everything is

    @property
    def programs(self) -> dict[str, Program]:
        return {name: program for pool in self.pools for name, program in pool.timeline.items()}

    @property
    def main_pool(self) -> Pool:
        """That of a training step, or where nothing trains, of a prediction."""
        return self.pools[0]

    @property
    def pool_bytes(self) -> int:
        return max(pool.nbytes for pool in self.pools)

    @property
    def copies_offset(self) -> int:
        return self.scratch_offset + self.threads * self.scratch_bytes

    @cached_property
    def copy_bytes(self) -> int:
        return self.pool_offset + self.pool_bytes

    @cached_property
    def offsets(self) -> dict[Buffer, int]:
        pooled = {buffer: self.pool_offset + offset for pool in self.pools for buffer, offset in pool.offsets.items()}
        return self._owned_offsets | pooled

    def instances(self, buffer: Buffer) -> int:
        return 1 if buffer.kind is Kind.PARAMS or buffer.kind in SHARED else self.options.copies

    def offset(self, buffer: Buffer, copy: int) -> int:
        """Bytes from the start of the arena, or for a parameter, of the block."""
        if buffer.parent:
            return self.offset(buffer.parent, copy) + buffer.start
        if buffer.kind is Kind.PARAMS or buffer.kind in SHARED:
            return self.offsets[buffer]
        if buffer.kind is Kind.GRADIENTS:
            return self.offsets[buffer] + copy * self._sums_bytes
        return self.copies_offset + copy * self.copy_bytes + self.offsets[buffer]

    def tables(self) -> Iterator[Table]:
        """What a new arena holds besides zeros."""
        for buffer in self.owned:
            if buffer.fill:
                values = np.ascontiguousarray(buffer.fill(), buffer.dtype)
                assert len(values) <= buffer.count
                yield self.offset(buffer, 0), values.view(np.uint8)

    @cached_property
    def plan(self) -> Plan:
        copies = self.options.copies
        kinds = Counter(dict.fromkeys((kind.value for kind in Kind), 0))
        kinds[Kind.PARAMS.value] = self.param_bytes
        for buffer in self.owned:
            kinds[buffer.kind.value] += aligned(buffer.nbytes + GAP) * self.instances(buffer)
        kinds[Kind.POOLED.value] = self.pool_bytes * copies
        kinds["scratch"] = self.threads * self.scratch_bytes
        if self.reserve:
            kinds[RESERVE] = self.reserve
        return Plan(
            param_bytes=self.param_bytes,
            arena_bytes=self.copies_offset + copies * self.copy_bytes + self.reserve,
            bytes_by_kind=dict(kinds),
            pool_lower_bound=max(pool.lower_bound for pool in self.pools) * copies,
            max_batch=self.options.batch,
            micro_batch=self.micro_batch,
            threads=self.threads,
            copies=copies,
            recomputed=tuple(name for name in self.graph.nodes if any(name in pool.repeats for pool in self.pools)),
            slices_large_maps=any(op.images for program in self.main_pool.timeline.values() for op in program.ops),
        )
