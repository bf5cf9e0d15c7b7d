"""The memory plan: where every buffer goes, and how many bytes that takes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from . import _planner
from ._builds import Build, build_for, default_threads, usable_threads
from ._graph import Graph
from ._layers.base import Layer
from ._lowering import Lowering
from ._options import Options
from ._program import Buffer, Kind, Program, aligned, lifetimes
from ._records import record
from ._tables import table

SHARED = (Kind.OPTIMIZER, Kind.TABLES)


@record(frozen=True)
class Plan:
    """The memory of a network, to the byte. Print it for a table."""

    __module__ = "pytiml"

    param_bytes: int  # 0 for a copy that shares its parameters
    arena_bytes: int
    bytes_by_kind: Mapping[str, int]
    pool_lower_bound: int  # the most pooled bytes that are in use at one time
    max_batch: int
    micro_batch: int
    threads: int
    copies: int

    @property
    def total_bytes(self) -> int:
        return self.param_bytes + self.arena_bytes

    def __str__(self) -> str:
        rows = [(kind, nbytes) for kind, nbytes in self.bytes_by_kind.items() if nbytes]
        return table(("memory", "bytes"), rows, total=("total", self.total_bytes))


class Layout:
    """The arena is [optimizer state and tables | scratch per worker | copy | copy | ...].

    A copy is [gradients and owned maps | pool]. Only one timeline is under way at a time, so all
    of them are placed in the same pool.
    """

    def __init__(self, graph: Graph, options: Options, shared: Build | None = None) -> None:
        """`shared` is the build that packed the parameters, if they are another network's."""
        self.graph, self.options = graph, options
        lowering = Lowering(graph, options, shared or build_for(options.dtype))
        self.storage, self.levels, self.outputs = lowering.storage, lowering.levels, lowering.outputs
        self.programs: dict[str, Program] = {
            name: program for each in lowering.timelines for name, program in each.items()
        }
        spans = [lifetimes(timeline) for timeline in lowering.timelines]

        state = (state.buffer.root for owned in self.storage.state.values() for state in owned.values())
        flat = (self.storage.gradients, self.storage.staged, *self.storage.momenta.values())
        self.owned = list(dict.fromkeys((*flat, *state, *(buffer for each in spans for buffer in each))))
        self.owned = [buffer for buffer in self.owned if buffer.kind not in (Kind.PARAMS, Kind.POOLED)]
        self.offsets: dict[Buffer, int] = {self.storage.params.block: 0}
        self.scratch_offset = self._stack([buffer for buffer in self.owned if buffer.kind in SHARED])
        self.pool_offset = self._stack([buffer for buffer in self.owned if buffer.kind not in SHARED])
        pool_bytes, lower_bound = map(max, zip(*map(self._pool, spans), strict=True))

        threads = usable_threads(options.threads) if options.threads else default_threads()
        self.scratch_bytes = aligned(
            max([1, *(op.scratch_bytes for each in self.programs.values() for op in each.ops)])
        )
        self.copies_offset = self.scratch_offset + threads * self.scratch_bytes
        self.copy_bytes: int = self.pool_offset + pool_bytes

        kinds = Counter(dict.fromkeys((kind.value for kind in Kind), 0))
        kinds[Kind.PARAMS.value] = 0 if shared else self.storage.params.block.nbytes
        for buffer in self.owned:
            kinds[buffer.kind.value] += aligned(buffer.nbytes) * self.instances(buffer)
        kinds[Kind.POOLED.value] = pool_bytes * options.copies
        kinds["scratch"] = threads * self.scratch_bytes
        self.plan = Plan(
            param_bytes=kinds[Kind.PARAMS.value],
            arena_bytes=self.copies_offset + options.copies * self.copy_bytes,
            bytes_by_kind=dict(kinds),
            pool_lower_bound=lower_bound * options.copies,
            max_batch=options.batch,
            micro_batch=options.batch,
            threads=threads,
            copies=options.copies,
        )

    def _stack(self, buffers: list[Buffer]) -> int:
        end = 0
        for buffer in buffers:
            self.offsets[buffer] = end
            end += aligned(buffer.nbytes)
        return end

    def _pool(self, spans: dict[Buffer, tuple[int, int]]) -> tuple[int, int]:
        """Places a timeline's pooled buffers. Returns the bytes they take, and the fewest possible."""
        requests = {
            buffer: _planner.Request(aligned(buffer.nbytes), *span) for buffer, span in spans.items() if buffer.pooled
        }
        end = 0
        for (buffer, request), offset in zip(requests.items(), _planner.place(list(requests.values())), strict=True):
            self.offsets[buffer] = self.pool_offset + offset
            end = max(end, offset + request.size)
        return end, _planner.peak(list(requests.values()))

    def instances(self, buffer: Buffer) -> int:
        return 1 if buffer.kind is Kind.PARAMS or buffer.kind in SHARED else self.options.copies

    def offset(self, buffer: Buffer, copy: int) -> int:
        """Bytes from the start of the arena, or for a parameter, of the block."""
        if buffer.parent:
            return self.offset(buffer.parent, copy) + buffer.start
        if buffer.kind is Kind.PARAMS or buffer.kind in SHARED:
            return self.offsets[buffer]
        return self.copies_offset + copy * self.copy_bytes + self.offsets[buffer]


def plan(layers: Sequence[Layer], input_shape: Sequence[int], **options: Any) -> Plan:
    """The memory that `CNN` takes with the same arguments. None of it is allocated."""
    return Layout(Graph(layers, input_shape), Options.parse(options)).plan
