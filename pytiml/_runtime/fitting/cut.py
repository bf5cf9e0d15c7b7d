"""Cuts a program behind its frozen layers, so that their results can be kept and put back.

The two parts are the program's own operations on its own buffers, and so give the bits that it gives whole.
"""

import numpy as np

from pytiml._base.shape import Array
from pytiml._ir.buffers import Buffer, Kind
from pytiml._ir.program import Op, Timeline, lifetimes
from pytiml._layers.dropout import Dropout
from pytiml._planning.layout import ArenaLayout

from ..bundle import Bundle, Images, arrays_of
from ..engine import Engine

LEAST_FLOPS = 50  # that are saved for each byte that is kept, or else to read it costs as much


class Cut:
    """An image's row holds the bytes of all maps that cross the cut."""

    def __init__(self, engine: Engine, name: str, place: int, crossing: list[Buffer]) -> None:
        self._engine, self._program, self._place = engine, engine.programs[name], place
        arena, batch = engine.arena, engine.layout.storage.batch
        self._maps = [[arena.bytes(each, copy).reshape(batch, -1) for each in crossing] for copy in engine.group.copies]
        self._ends = np.cumsum([0, *(rows.shape[1] for rows in self._maps[0])]).tolist()
        self.row_bytes: int = self._ends[-1]
        self._frozen = [layer for layer in engine.block.layer_versions if not engine.layout.levels[layer].trains]

    @property
    def version(self) -> int:
        """It changes when a frozen parameter does."""
        return max((self._engine.block.layer_versions[layer] for layer in self._frozen), default=0)

    def rows_for(self, x: Images) -> Array:
        """Runs the frozen layers."""
        engine, rows = self._engine, np.empty((len(x), self.row_bytes), np.uint8)
        with engine.arena.lock.writing(), engine.block.lock.reading():
            engine.ready_pool()
            for first in range(0, len(x), engine.micro_batch):
                part = slice(first, first + engine.micro_batch)
                engine.group.set_batch(len(rows[part]))
                for port, images in enumerate(arrays_of(x[part])):
                    self._program.write(port, images)
                self._program.run_some([True] * self._place)
                for in_pool, kept in self._pairs(rows[part]):
                    kept[...] = in_pool
        return rows

    def images_of(self, rows: Array) -> Images:
        """What stands for those images in the pass that was cut."""
        return Bundle([rows], self._resume)

    def _resume(self, rows: Array) -> None:
        for in_pool, kept in self._pairs(rows):
            in_pool[...] = kept
        self._program.run_from(self._place)

    def _pairs(self, rows: Array) -> list[tuple[Array, Array]]:
        return [
            (in_pool[: share.stop - share.start], rows[share, first:end])
            for maps, share in zip(self._maps, self._engine.group.shares, strict=True)
            for in_pool, first, end in zip(maps, self._ends, self._ends[1:], strict=False)
        ]


def cut_of(engine: Engine, name: str) -> Cut | None:
    """As late in that program as can be. None if it would save too little."""
    layout = engine.layout
    if engine.options.max_input_shape or layout.plan.slices_large_maps:
        return None
    timeline = next(pool.timeline for pool in layout.pools if name in pool.timeline)
    program, spans, whole = timeline[name], lifetimes(timeline), _whole_maps(timeline)
    made = {port.buffer.root for port in program.inputs[: len(layout.graph.inputs)]}
    found, flops = None, 0
    for place, op in enumerate(program.ops, 1):  # which is also its step among the `spans`
        if not _is_frozen(op, layout):
            break
        made = {each for each in (*made, *(buffer.root for buffer in op.outputs())) if spans[each][1] > place}
        flops += op.flops
        if made and made <= whole and flops >= LEAST_FLOPS * sum(each.nbytes for each in made):
            found = place, sorted(made, key=lambda each: layout.offset(each, 0))
    return Cut(engine, name, *found) if found else None


def _whole_maps(timeline: Timeline) -> set[Buffer]:
    """The memory that holds one image after the other, in the same way for all who use it."""
    used = [buffer for program in timeline.values() for op in program.ops for buffer in op.buffers() if buffer.pooled]
    mixed = {each.root for each in used if not each.per_image or each.nbytes != each.root.nbytes}
    return {each.root for each in used if each.root.per_image} - mixed


def _is_frozen(op: Op, layout: ArenaLayout) -> bool:
    """Whether it gives the same for an image in every epoch, and has no other effect."""

    def is_fixed(name: str) -> bool:
        if name in layout.graph.inputs:
            return True
        node, level = layout.graph.nodes.get(name), layout.levels.get(name)
        if not (node and level) or level.inspects:
            return False
        return not level.trains or not (node.uses or isinstance(node.layer, Dropout))

    tables = [buffer.layer for buffer in op.inputs() if buffer.kind is Kind.TABLES and not buffer.root.fill]
    return all(map(is_fixed, (op.layer, *op.joined, *tables))) and all(buffer.pooled for buffer in op.outputs())
