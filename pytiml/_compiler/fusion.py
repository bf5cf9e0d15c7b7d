"""Joins operations so that maps go through memory fewer times. docs/architecture.md lists the fusions."""

from collections import Counter, defaultdict

from pytiml._ir.program import PER_CHANNEL, STAGES, Buffer, Op, Parts, Program, Timeline


def fuse(timeline: Timeline) -> None:
    readers = Counter(buffer for program in timeline.values() for buffer in _read_by(program))
    for program in timeline.values():
        _fuse_epilogues(program, readers)
        _absorb_producers(program, readers)
        _fuse_partial_sums(program)
    _derive_maps(timeline)


def _read_by(program: Program) -> list[Buffer]:
    read = [buffer for op in program.ops for buffer in op.reads.values() if buffer]
    return read + [port.buffer for port in program.outputs]


def _fuse_epilogues(program: Program, readers: Counter[Buffer]) -> None:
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
    if set(PER_CHANNEL) & set(later) and op.settings["width"] != producer.settings["width"]:
        return False
    return not earlier or not later or STAGES.index(earlier[-1]) < STAGES.index(later[0])


def _join(producer: Op, op: Op) -> Op:
    producer.reads.update((stage, op.reads[stage]) for stage in STAGES if stage in op.reads)
    producer.settings.update((key, op.settings[key]) for key in ("clamp", "clamp_mask_clamp") if key in op.settings)
    producer.writes["y"] = op.writes["y"]
    return producer


def _absorb_producers(program: Program, readers: Counter[Buffer]) -> None:
    producers = {op.writes["y"]: op for op in program.ops if op.has_epilogue}
    absorbed = set()
    for op in program.ops:
        x = op.reads.get("x")
        if op.absorb and x and x.pooled and readers[x] == 1 and x in producers and op.absorb(producers[x]):
            absorbed.add(producers[x])
    program.ops = [op for op in program.ops if op not in absorbed]


def _fuse_partial_sums(program: Program) -> None:
    """Has the operation that writes a map take its partial sums too, while each region is in the cache."""
    producers: dict[Buffer | None, Op] = {}
    written: dict[Buffer | None, int] = {}  # the position of each buffer's writer
    reducers = {op.reads["sums"]: op for op in program.ops if "chunk_parts" in op.settings}
    kept = []
    for position, op in enumerate(program.ops):
        producer = producers.get(op.reads["x"]) if op.kernel == "TakePartialSums" else None
        if (
            producer
            and all(producer.settings[key] == op.settings[key] for key in ("rows", "width"))
            and all(written.get(buffer, -1) <= written[op.reads["x"]] for buffer in op.reads.values())
        ):
            _take_partial_sums(producers.pop(op.reads["x"]), op, reducers)
            continue
        kept.append(op)
        written.update((buffer, position) for buffer in op.writes.values() if buffer)
        if op.has_epilogue:
            producers[op.writes["y"]] = op
    program.ops = kept


def _take_partial_sums(producer: Op, partial_sums: Op, reducers: dict[Buffer | None, Op]) -> None:
    ((name, sums),) = partial_sums.writes.items()
    y, chunks = producer.writes["y"], Parts(partial_sums.settings["rows"], partial_sums.settings["chunk"])
    assert sums and y
    parts, batch = producer.boxes or chunks, y.count // (chunks.rows * partial_sums.settings["width"])
    sums.count = sums.count // chunks.count(batch) * parts.count(batch)
    reducers[sums].settings.update(vars(parts))
    producer.reads.update((key, buffer) for key, buffer in partial_sums.reads.items() if key != "x")
    producer.writes[name], producer.settings["chunk"] = sums, chunks.chunk
    producer.optional += (name,)


def _derive_maps(timeline: Timeline) -> None:
    """Leaves a batch norm's output unstored where all who read it can derive it from that layer's input."""
    uses: dict[Buffer | None, list[tuple[Op, str]]] = defaultdict(list)
    for op in (op for program in timeline.values() for op in program.ops):
        for name, buffer in op.reads.items():
            uses[buffer].append((op, name))
    delivered = {port.buffer for program in timeline.values() for port in program.outputs}

    def derived(op: Op) -> bool:
        y = op.writes.get("y")
        if not (op.kernel == "Pointwise" and len(op.writes) == 1 and y and y.pooled and y not in delivered):
            return False
        if set(_stages(op)) - {"clamp"} != set(PER_CHANNEL) or not all(_can_derive(*use, op) for use in uses[y]):
            return False
        for reader, name in uses[y]:
            reader.reads.update({name: op.reads["x"]} | {f"{name}_{stage}": op.reads[stage] for stage in PER_CHANNEL})
            reader.settings.setdefault(f"{name}_clamp", op.settings.get("clamp"))
        return True

    for program in timeline.values():
        program.ops = [op for op in program.ops[::-1] if not derived(op)][::-1]


def _can_derive(reader: Op, name: str, producer: Op) -> bool:
    widths = {"x": reader.transform_width, "clamp_mask": reader.settings.get("width")}
    return bool(widths.get(name) == producer.settings["width"])
