"""Joins operations so that maps go through memory fewer times. docs/inside/architecture.md lists the fusions."""

from collections import Counter, defaultdict

from pytiml._base.records import replace
from pytiml._ir.buffers import Buffer
from pytiml._ir.program import ActivationOp, Epilogue, InputTransform, Op, PartialSumsOp, PointwiseOp, Program, Timeline


def fuse(timeline: Timeline) -> None:
    readers = Counter(buffer for program in timeline.values() for buffer in _read_by(program))
    for program in timeline.values():
        if any(hasattr(op, "stages") for op in program.ops):
            from .int8_fusion import fuse_stages  # here, to keep start-up short

            fuse_stages(program, readers)
        _fuse_epilogues(program, readers)
        _absorb_producers(program, readers)
        _fuse_partial_sums(program)
    _fuse_input_transforms(timeline)


def _read_by(program: Program) -> list[Buffer]:
    return [buffer for op in program.ops for buffer in op.inputs()] + [port.buffer for port in program.outputs]


def _is_only_reader(op: Op, readers: Counter[Buffer]) -> bool:
    """Of its x, which therefore need not be stored."""
    return bool(op.x and op.x.pooled and readers[op.x] == 1)


def _fuse_epilogues(program: Program, readers: Counter[Buffer]) -> None:
    """Moves each pointwise operation and activation into the epilogue of the one that produces its input."""
    positions: dict[Op, int] = {}
    producers: dict[Buffer | None, Op] = {}  # those that can still take more work, by their y
    main_output: dict[Buffer, Buffer | None] = {}  # the y of each optional output's producer
    for position, op in enumerate(program.ops):
        for buffer in op.inputs():  # a producer moves down to what it takes over, and must not pass a reader
            producers.pop(main_output.get(buffer), None)
        if isinstance(op, PointwiseOp):
            _put_later_summand_first(op, producers, positions)
        can_move = isinstance(op, (PointwiseOp, ActivationOp)) and op.x in producers and _is_only_reader(op, readers)
        if can_move and (epilogue := _joined(producers[op.x], op)):
            producer = producers.pop(op.x)
            producer.epilogue, producer.y = epilogue, op.y
            producer.takes_over(op)
            op = producer
        positions[op] = position
        if op.epilogue:
            producers[op.y] = op
            main_output.update(dict.fromkeys(op.optional_outputs(), op.y))
    program.ops = sorted(positions, key=positions.__getitem__)


def _put_later_summand_first(op: Op, producers: dict[Buffer | None, Op], positions: dict[Op, int]) -> None:
    """A plain sum can join the producer of either operand. The later one frees memory sooner."""
    assert op.epilogue
    if (residual := op.epilogue.residual) and len(_stages_in_use(op.epilogue)) == 1:
        of_x, of_residual = (positions[producers[each]] if each in producers else -1 for each in (op.x, residual))
        if of_residual > of_x:
            op.x, op.epilogue = residual, Epilogue(residual=op.x)


def _joined(producer: Op, op: Op) -> Epilogue | None:
    """One epilogue that does the producer's and then the operation's, if the fixed order of the stages allows it."""
    first, second = producer.epilogue, op.as_epilogue if isinstance(op, ActivationOp) else op.epilogue
    assert first and second and producer.shape and op.shape
    if second.works_per_channel and op.shape.channels != producer.shape.channels:
        return None
    earlier, later = _stages_in_use(first), _stages_in_use(second)
    if earlier and later and earlier[-1] >= later[0]:
        return None
    return Epilogue(*(ours or theirs for ours, theirs in zip(first.stages(), second.stages(), strict=True)))


def _stages_in_use(epilogue: Epilogue) -> list[int]:
    return [number for number, stage in enumerate(epilogue.stages()) if stage]


def _absorb_producers(program: Program, readers: Counter[Buffer]) -> None:
    """Lets an operation compute its own input, where it knows how."""
    producers = {op.y: op for op in program.ops if op.epilogue}
    absorbed = set()
    for op in program.ops:
        producer = producers.get(op.x)
        if op.absorb and producer and _is_only_reader(op, readers) and op.absorb(op, producer):
            op.takes_over(producer)
            absorbed.add(producer)
    program.ops = [op for op in program.ops if op not in absorbed]


def _fuse_partial_sums(program: Program) -> None:
    """Has the operation that writes a map take its partial sums too, while each region is in the cache."""
    producers: dict[Buffer | None, Op] = {}
    written_at: dict[Buffer | None, int] = {}
    reductions = {op.x: op for op in program.ops if op.parts}
    kept = []
    for position, op in enumerate(program.ops):
        if (
            isinstance(op, PartialSumsOp)
            and op.x in producers
            and _same_matrix(producers[op.x], op)
            and all(written_at.get(buffer, -1) <= written_at[op.x] for buffer in op.inputs())
        ):
            _take_partial_sums(producers.pop(op.x), op, reductions)
            continue
        kept.append(op)
        written_at.update(dict.fromkeys(op.outputs(), position))
        if op.epilogue:
            producers[op.y] = op
    program.ops = kept


def _same_matrix(one: Op, other: Op) -> bool:
    assert one.shape and other.shape
    return (one.shape.pixels, one.shape.channels) == (other.shape.pixels, other.shape.channels)


def _take_partial_sums(producer: Op, op: Op, reductions: dict[Buffer | None, Op]) -> None:
    """A producer that works by boxes leaves a part for each of those, so the buffer and its reader change too."""
    assert op.partial_sums and op.rows and op.shape and op.x
    sums, parts, batch = op.partial_sums.buffer, producer.boxes or op.rows.parts, op.x.count // op.shape.size
    sums.count = sums.count // op.rows.parts.count(batch) * parts.count(batch)
    producer.partial_sums, reductions[sums].parts = op.partial_sums, parts
    if producer.rows:
        producer.rows = op.rows


def _fuse_input_transforms(timeline: Timeline) -> None:
    """Leaves a batch norm's output unstored where all who read it can derive it from that layer's input."""
    readers: dict[Buffer | None, list[Op]] = defaultdict(list)
    for op in (op for program in timeline.values() for op in program.ops):
        for buffer in set(op.inputs()):
            readers[buffer].append(op)
    delivered = {port.buffer for program in timeline.values() for port in program.outputs}

    def handed_to_readers(op: Op) -> bool:
        transform = _as_batch_norm(op)
        if not transform or op.y in delivered or not all(_can_derive(reader, op) for reader in readers[op.y]):
            return False
        for reader in readers[op.y]:
            _derive(reader, op, transform)
        return True

    for program in timeline.values():
        program.ops = [op for op in program.ops[::-1] if not handed_to_readers(op)][::-1]


def _as_batch_norm(op: Op) -> InputTransform | None:
    """All that the operation does, if that is to apply a batch's statistics to a pooled map and perhaps to clamp."""
    if not (isinstance(op, PointwiseOp) and op.epilogue and op.y and op.y.pooled) or op.partial_sums:
        return None
    return op.epilogue.as_input_transform() if op.epilogue.bias and op.epilogue.scale and op.epilogue.shift else None


def _can_derive(reader: Op, op: Op) -> bool:
    """Whether it reads the operation's y only as its x or its clamp mask, and with the same channels."""
    assert op.y and op.shape
    mask, channels = reader.epilogue and reader.epilogue.clamp_mask, op.shape.channels
    as_x = reader.x is op.y and reader.transform_width == channels
    as_mask = bool(mask and mask.map is op.y and reader.shape and reader.shape.channels == channels)
    other_uses = reader.inputs().count(op.y) - [as_x, as_mask].count(True)
    return not other_uses


def _derive(reader: Op, op: Op, transform: InputTransform) -> None:
    assert op.x
    reader.takes_over(op)
    if reader.x is op.y:
        reader.x, reader.input_transform = op.x, transform
    if reader.epilogue and (mask := reader.epilogue.clamp_mask) and mask.map is op.y:
        reader.epilogue = replace(reader.epilogue, clamp_mask=replace(mask, map=op.x, input_transform=transform))
