"""Rewrites a timeline so that it does less and holds less. Only pooled buffers can disappear."""

from pytiml._ir.buffers import Buffer
from pytiml._ir.program import Op, Timeline

from .fusion import fuse


def simplify(timeline: Timeline) -> Timeline:
    _drop_unused(timeline)
    fuse(timeline)
    return timeline


def _drop_unused(timeline: Timeline) -> None:
    """Layers emit every gradient they can. This removes those that lead to no parameter."""
    needed: set[Buffer] = set()
    for program in reversed(timeline.values()):
        needed.update(port.buffer for port in program.outputs)
        kept = []
        for op in reversed(program.ops):
            outputs = op.outputs()
            unused = {buffer for buffer in outputs if buffer.pooled and buffer not in needed}
            if outputs and unused.issuperset(outputs):
                continue
            if unused:
                op.skip(unused.intersection(op.optional_outputs()))
            needed.update(op.inputs())
            kept.append(op)
        program.ops = kept[::-1]


def work_in_place(timeline: Timeline) -> None:
    last_reader: dict[Buffer, object] = {}
    for program in timeline.values():
        last_reader.update((buffer.root, op) for op in program.ops for buffer in op.inputs())
        last_reader.update((port.buffer, port) for port in program.outputs)
    for op in (op for program in timeline.values() for op in program.ops):
        for x in op.overwritable():
            if op.y and op.y.pooled and x.pooled and last_reader.get(x) is op and not _also_read(op, x):
                op.y.parent = x.root
                break


def _also_read(op: Op, buffer: Buffer) -> bool:
    """At other places than the one being written, or after that."""
    mask = op.epilogue and op.epilogue.clamp_mask
    read_just_in_time = [*op.overwritable(), mask and mask.map]
    return op.inputs().count(buffer) > read_just_in_time.count(buffer)
