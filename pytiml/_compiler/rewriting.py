"""Rewrites a timeline so that it does less and holds less. Only pooled buffers can disappear."""

from pytiml._ir.program import Buffer, Op, Timeline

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
            unused = {
                name for name, buffer in op.writes.items() if not buffer or (buffer.pooled and buffer not in needed)
            }
            if op.writes and len(unused) == len(op.writes):
                continue
            op.writes.update(dict.fromkeys(unused.intersection(op.optional)))
            needed.update(buffer for buffer in op.reads.values() if buffer)
            kept.append(op)
        program.ops = kept[::-1]


def work_in_place(timeline: Timeline) -> None:
    last_reader: dict[Buffer, object] = {}
    for program in timeline.values():
        last_reader.update((buffer, op) for op in program.ops for buffer in op.reads.values() if buffer)
        last_reader.update((port.buffer, port) for port in program.outputs)
    for op in (op for program in timeline.values() for op in program.ops):
        y = op.writes.get("y")
        for x in (op.reads.get(name) for name in op.overwrites):
            if x and y and x.pooled and y.pooled and last_reader[x] is op and not _also_read(op, x):
                y.parent = x.root
                break


def _also_read(op: Op, buffer: Buffer) -> bool:
    """At other places than the one being written, or after that."""
    return any(other is buffer and name not in (*op.overwrites, "clamp_mask") for name, other in op.reads.items())
