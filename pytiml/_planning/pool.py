"""The pool: the memory that a timeline's short-lived buffers take turns in."""

from collections import Counter
from functools import cached_property

from pytiml._base.records import replace
from pytiml._base.shape import aligned
from pytiml._compiler.rewriting import work_in_place
from pytiml._ir.buffers import Buffer
from pytiml._ir.program import Op, Port, Timeline, lifetimes

from . import planner


class Pool:
    """A timeline in its final form, and the places of its pooled buffers, each followed by `gap` unused bytes.

    An operation may be in the given timeline several times. That timeline stays as it is.
    """

    def __init__(self, timeline: Timeline, gap: int = 0) -> None:
        runs = Counter(op for program in timeline.values() for op in program.ops)
        self.repeats: Counter[str] = Counter()  # of each layer's most repeated operation
        for op, count in runs.items():
            if count > 1:
                self.repeats[op.layer] = max(self.repeats[op.layer], count - 1)
        unrolling = _Unrolling()
        self.timeline, self.recomputed = unrolling.of(timeline), unrolling.recomputed
        work_in_place(self.timeline)
        spans = lifetimes(self.timeline)
        self.lasting = [buffer for buffer in spans if not buffer.pooled]
        self.requests = {
            buffer: planner.Request(aligned(buffer.nbytes + gap), *span)
            for buffer, span in spans.items()
            if buffer.pooled
        }
        self.lower_bound = planner.peak(self.requests.values())

    @cached_property
    def offsets(self) -> dict[Buffer, int]:
        return dict(zip(self.requests, planner.place(list(self.requests.values())), strict=True))

    @cached_property
    def nbytes(self) -> int:
        return max((offset + self.requests[buffer].size for buffer, offset in self.offsets.items()), default=0)

    def in_use(self) -> list[int]:
        """The bytes at each step."""
        return planner.in_use(self.requests.values())

    def fullest(self) -> list[Buffer]:
        """The buffers that are in use at the peak."""
        peak = self.in_use().index(self.lower_bound)
        return [buffer for buffer, request in self.requests.items() if request.first <= peak <= request.last]

    def fits(self, room: int) -> bool:
        """Placing takes time, which the bound often saves."""
        return self.lower_bound <= room and self.nbytes <= room


class _Unrolling:
    """Copies a timeline onto new pooled buffers. A repeat writes a buffer of its own, which later readers get."""

    def __init__(self) -> None:
        self.latest: dict[Buffer, Buffer] = {}
        self.seen: set[Op] = set()
        self.recomputed: set[Buffer] = set()
        self.first_writers: dict[Buffer, Op] = {}

    def of(self, timeline: Timeline) -> Timeline:
        return {
            name: replace(
                program,
                inputs=list(map(self._port, program.inputs)),
                ops=list(map(self._op, program.ops)),
                outputs=list(map(self._port, program.outputs)),
            )
            for name, program in timeline.items()
        }

    def _op(self, op: Op) -> Op:
        if op not in self.seen:
            self.seen.add(op)
            for buffer in op.outputs():
                self.first_writers.setdefault(buffer.root, op)
            return op.renamed(self._current)
        repeat = op.renamed(lambda buffer: buffer)
        repeat.skip(op.optional_outputs())
        for buffer in repeat.outputs():
            if self.first_writers[buffer.root] is op:
                del self.latest[buffer.root]
        repeat = repeat.renamed(self._current)
        self.recomputed.update(repeat.outputs())
        return repeat

    def _current(self, buffer: Buffer) -> Buffer:
        return self.latest.get(buffer) or self._buffer(buffer)

    def _port(self, port: Port) -> Port:
        return replace(port, buffer=self._current(port.buffer))

    def _buffer(self, buffer: Buffer) -> Buffer:
        if not buffer.pooled:
            self.latest[buffer] = buffer
        elif buffer.parent:
            return replace(buffer, parent=self._current(buffer.parent))
        else:
            self.latest[buffer] = new = Buffer(buffer.kind, buffer.dtype, buffer.count, buffer.layer)
            new.grid, new.per_image = buffer.grid, buffer.per_image
        return self.latest[buffer]
