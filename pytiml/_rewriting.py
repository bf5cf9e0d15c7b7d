"""Rewrites a timeline so that it does less and holds less. Only pooled buffers can disappear."""

from collections import Counter

from ._program import Buffer, Op, Program, Timeline

STAGES = ("bias", "scale", "shift", "residual", "clamp", "gate")  # as `finish` in epilogue.pxi applies them
PER_CHANNEL = {"bias", "scale", "shift"}


def simplify(timeline: Timeline) -> Timeline:
    _drop_unused(timeline)
    readers = Counter(buffer for program in timeline.values() for buffer in _read_by(program))
    for program in timeline.values():
        _fuse(program, readers)
    return timeline


def _read_by(program: Program) -> list[Buffer]:
    read = [buffer for op in program.ops for buffer in op.reads.values() if buffer]
    return read + [port.buffer for port in program.outputs]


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


def _fuse(program: Program, readers: Counter[Buffer]) -> None:
    """Moves each `Pointwise` into the epilogue of the operation that produces its input."""
    order: dict[Op, int] = {}
    producers: dict[Buffer | None, Op] = {}
    also_written: dict[Buffer | None, Buffer | None] = {}  # a producer's other outputs, to its y
    for position, op in enumerate(program.ops):
        for buffer in op.reads.values():  # a producer moves down to what it absorbs, and must not pass a reader
            producers.pop(also_written.get(buffer), None)
        if op.kernel == "Pointwise":
            reads = op.reads
            if _stages(op) == ["residual"]:  # a sum can join either operand; the later one frees memory sooner
                reads["x"], reads["residual"] = sorted(
                    (reads["x"], reads["residual"]),
                    key=lambda buffer: order[producers[buffer]] if buffer in producers else -1,
                    reverse=True,
                )
            x = reads["x"]
            if x and x.pooled and readers[x] == 1 and x in producers and _can_follow(op, producers[x]):
                op = _join(producers.pop(x), op)
        order[op] = position
        if op.has_epilogue:
            producers[op.writes["y"]] = op
            also_written.update((op.writes[name], op.writes["y"]) for name in op.optional if op.writes[name])
    program.ops = sorted(order, key=order.__getitem__)


def _stages(op: Op) -> list[str]:
    return [stage for stage in STAGES if op.reads.get(stage) or op.settings.get(stage)]


def _can_follow(op: Op, producer: Op) -> bool:
    earlier, later = _stages(producer), _stages(op)
    if PER_CHANNEL.intersection(later) and op.settings["width"] != producer.settings["width"]:
        return False
    return not earlier or not later or STAGES.index(earlier[-1]) < STAGES.index(later[0])


def _join(producer: Op, op: Op) -> Op:
    producer.reads.update((stage, op.reads[stage]) for stage in STAGES if stage in op.reads)
    producer.settings.update((key, op.settings[key]) for key in ("clamp", "gate_range") if key in op.settings)
    producer.writes["y"] = op.writes["y"]
    return producer


def work_in_place(timeline: Timeline) -> None:
    last_reader: dict[Buffer, object] = {}
    for program in timeline.values():
        last_reader.update((buffer, op) for op in program.ops for buffer in op.reads.values() if buffer)
        last_reader.update((port.buffer, port) for port in program.outputs)
    for op in (op for program in timeline.values() for op in program.ops):
        y = op.writes.get("y")
        for x in (op.reads.get(name) for name in op.overwrites):
            if x and y and x.pooled and y.pooled and last_reader[x] is op:
                y.parent = x.root
                break
