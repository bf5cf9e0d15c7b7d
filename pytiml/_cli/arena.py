"""A picture of the arena: which bytes are in use at each operation of a pass."""

from pathlib import Path

from pytiml._files.figures import drawing
from pytiml._ir.buffers import Kind
from pytiml._planning.layout import RESERVE, ArenaLayout

LASTING_COLOURS = ("0.45", "0.55", "0.65", "0.75", "0.85")


def plot(layout: ArenaLayout, path: Path) -> None:
    """What lasts is stacked by kind, with each layer copy's pool above it."""
    pool, plan, in_use = layout.main_pool, layout.plan, layout.main_pool.in_use()
    elsewhere = (Kind.PARAMS.value, Kind.POOLED.value, RESERVE)
    lasting = {kind: size for kind, size in plan.bytes_by_kind.items() if kind not in elsewhere}
    recomputed = {buffer.root for buffer in pool.recomputed}
    with drawing(path, (10, 5)) as figure:
        axes, floor = figure.subplots(), 0
        for (kind, size), colour in zip(lasting.items(), LASTING_COLOURS, strict=True):
            if size:
                axes.axhspan(floor / 1e6, (floor + size) / 1e6, color=colour, linewidth=0, label=kind)
            floor += size
        bottoms = [floor + copy * layout.pool_bytes for copy in range(plan.copies)]
        for label, colour, again in (("pooled maps", "tab:blue", False), ("recomputed", "tab:orange", True)):
            boxes = [
                ((bottom + pool.offsets[buffer] + size / 2) / 1e6, last + 1 - first, size / 1e6, first)
                for bottom in bottoms
                for buffer, (size, first, last) in pool.requests.items()
                if (buffer in recomputed) == again and size * 2000 > plan.arena_bytes  # the rest are below a pixel
            ]
            if boxes:
                axes.barh(*zip(*boxes, strict=True), color=colour, edgecolor="white", linewidth=0.3, label=label)
        used = [(floor + plan.copies * size) / 1e6 for size in in_use]
        axes.stairs(used, baseline=None, color="black", linewidth=1, label="in use, without gaps")
        axes.set(xlim=(0, len(in_use)), ylim=(0, 1.02 * plan.arena_bytes / 1e6), xlabel="operation", ylabel="arena, MB")
        figure.legend(loc="outside right upper", reverse=True)
