"""Joins the steps of layers in int8, so that only codes go through memory. It changes no bit."""

from collections import Counter

from pytiml._base.records import replace
from pytiml._ir.buffers import Buffer
from pytiml._ir.int8.operations import Int8Op, Stages, StagesOp
from pytiml._ir.program import Op, Program


def fuse_stages(program: Program, readers: Counter[Buffer]) -> None:
    """Moves stages into the operation that produces their input, which moves down to where they were."""
    positions: dict[Op, int] = {}
    producers: dict[Buffer | None, Int8Op] = {}  # of the maps that have one reader, and so need not be stored
    for position, op in enumerate(program.ops):
        if isinstance(op, StagesOp):
            _put_unrounded_summand_first(op, producers)
            if op.x in producers and (stages := _joined(producers[op.x], op)):
                producer = producers.pop(op.x)
                producer.stages, producer.y = stages, op.y
                producer.takes_over(op)
                op = producer
        positions[op] = position
        if isinstance(op, Int8Op) and op.y and op.y.pooled and readers[op.y] == 1:
            producers[op.y] = op
    program.ops = sorted(positions, key=positions.__getitem__)


def _put_unrounded_summand_first(op: StagesOp, producers: dict[Buffer | None, Int8Op]) -> None:
    """A sum can join the producer of either operand."""
    if (residual := op.stages.residual) in producers and _joined(producers[residual], op):
        op.x, op.stages = residual, replace(op.stages, residual=op.x)


def _joined(producer: Int8Op, op: StagesOp) -> Stages | None:
    """The producer's stages and then the operation's, if their fixed order allows it."""
    first, second = producer.stages, op.stages
    assert producer.shape and op.shape
    if first.table and second.table:
        return replace(first, table=first.table.translate(second.table))
    if (second.scale or second.shift) and not _goes_by_channels(producer, op.shape.channels):
        return None
    if not second.in_use() or max(first.in_use(), default=-1) >= second.in_use()[0]:
        return None
    return Stages(*(ours or theirs for ours, theirs in zip(first.in_order(), second.in_order(), strict=True)))


def _goes_by_channels(op: Int8Op, channels: int) -> bool:
    assert op.shape
    return channels == (op.rows.width if op.rows else op.shape.channels)
