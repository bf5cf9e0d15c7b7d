"""Runs the operations on a timeline's largest maps in slices of the batch, between statistics of the whole batch.

Each slice of such a map is a buffer of its own, so that recomputation can drop it and make it again alone. Sums over
the batch are then added in another order.
"""

from collections import defaultdict

from pytiml._base.records import replace
from pytiml._base.shape import ceil_div
from pytiml._ir.buffers import Buffer
from pytiml._ir.program import Op, Timeline

SLICES = 4


def in_slices(timeline: Timeline, batch: int) -> Timeline:
    """The given timeline stays as it is."""
    slicer = _Slicer(timeline, batch)
    return {
        name: replace(program, ops=[each for op in program.ops for each in slicer.forms_of(op)])
        for name, program in timeline.items()
    }


class _Slicer:
    def __init__(self, timeline: Timeline, batch: int) -> None:
        self.batch, self.size = batch, ceil_div(batch, SLICES)
        self.slices = [range(first, min(first + self.size, batch)) for first in range(0, batch, self.size)]
        self.users: dict[Buffer, list[Op]] = defaultdict(list)
        for op in (op for program in timeline.values() for op in program.ops):
            for buffer in filter(_is_pooled, op.buffers()):
                self.users[buffer].append(op)
        largest = max((buffer.nbytes for buffer in self.users if buffer.per_image), default=0)
        large = [buffer for buffer in self.users if buffer.per_image and buffer.nbytes * SLICES > largest]
        self.sliced = {op for buffer in large for op in self.users[buffer] if _can_slice(op)}
        ports = {port.buffer for program in timeline.values() for port in (*program.inputs, *program.outputs)}
        self.pieces = {
            buffer: [replace(buffer, count=buffer.count // batch * len(images)) for images in self.slices]
            for buffer, users in self.users.items()
            if buffer.per_image and buffer not in ports and self.sliced.issuperset(users)
        }
        self.regrown: dict[Buffer, Buffer] = {}  # partial sums, which now have more parts
        self.unsummed: set[Buffer | None] = set()  # each slice's share of a gradient

    def forms_of(self, op: Op) -> list[Op]:
        if op in self.sliced:
            self._prepare_results(op)
        elif op.parts and op.x in self.regrown:
            return [replace(op, x=self.regrown[op.x], parts=replace(op.parts, slice=self.size))]
        elif self.unsummed.isdisjoint(op.inputs()):
            return [op]
        return [self._for_slice(op, number) for number in range(len(self.slices))]

    def _prepare_results(self, op: Op) -> None:
        for buffer in filter(_is_pooled, op.outputs()):
            if op.partial_sums and buffer is op.partial_sums.buffer:
                parts = next(user.parts for user in self.users[buffer] if user.parts)
                per_part = buffer.count // parts.count(self.batch)
                whole = replace(buffer, count=per_part * replace(parts, slice=self.size).count(self.batch))
                self.regrown[buffer] = whole
                self.pieces[buffer] = [
                    whole.part(number * per_part * parts.count(self.size), per_part * parts.count(len(images)))
                    for number, images in enumerate(self.slices)
                ]
            elif not buffer.per_image:
                self.unsummed.add(buffer)
                self.pieces[buffer] = [replace(buffer) for _ in self.slices]

    def _for_slice(self, op: Op, number: int) -> Op:
        images, parts = self.slices[number], {}

        def piece(buffer: Buffer) -> Buffer:
            if buffer in self.pieces:
                return self.pieces[buffer][number]
            if buffer.per_image and buffer not in parts:
                parts[buffer] = buffer.part(*(buffer.count // self.batch * n for n in (images.start, len(images))))
            return parts.get(buffer, buffer)

        copy = op.renamed(piece)
        copy.images = images
        copy.flops, copy.copied_bytes = (cost * len(images) // self.batch for cost in (op.flops, op.copied_bytes))
        if any(buffer and buffer.parent for buffer in (copy.y, *copy.overwritable())):
            copy.overwrites = ()
        return copy


def _is_pooled(buffer: Buffer) -> bool:
    return buffer.pooled


def _can_slice(op: Op) -> bool:
    maps = [op.x, op.dy, op.y, op.partial_sums.partner if op.partial_sums else None]
    if epilogue := op.epilogue:
        maps += [epilogue.residual, epilogue.slope_at, epilogue.clamp_mask.map if epilogue.clamp_mask else None]
    return op.by_image and all(buffer.per_image for buffer in maps if buffer)
