"""Cuts a convolution's tasks finer for many workers, in the ways that change no bit and need no more scratch."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from pytiml._base.records import replace
from pytiml._base.shape import ceil_div

from .schedule import FETCH_USES, ConvSchedule

MOST_PIECES = 16  # that a box is cut into
STAGING_USES = 16  # a value takes as long to stage or transform as to multiply with so many targets
SCRATCH_LAYOUT = ("staged", "col_pitch", "row_pitch", "image_pitch", "stage_size")


@lru_cache(256)
def shared_among(schedule: ConvSchedule, workers: int, keeps_boxes: bool, cuts_blocks: bool) -> ConvSchedule:
    """Sums over the batch are taken by boxes, so those must then stay. A weight gradient has a task for each block."""

    def duration(cut: ConvSchedule) -> float:
        """Until the last worker has ended, in a unit of its own."""
        targets = min(cut.span, cut.targets)
        if cuts_blocks:
            tasks = cut.spans * cut.blocks * schedule.gradient_parts
            work = (cut.block * cut.taps + STAGING_USES) * (targets + STAGING_USES)
        else:
            tasks = cut.tasks
            work = (cut.capacity + FETCH_USES) * (targets + STAGING_USES * cut.staged)
        return ceil_div(tasks * cut.copies, workers) * work

    # The places of bands in the stage follow from the box, and a smaller box may be the first to have them.
    if schedule.rows.bands or schedule.cols.bands:
        return schedule
    finest = min((cut for cut in _finer(schedule, keeps_boxes, cuts_blocks) if not cut.rows.bands), key=duration)
    vars(finest).update({name: getattr(schedule, name) for name in SCRATCH_LAYOUT})
    return finest


def _finer(schedule: ConvSchedule, keeps_boxes: bool, cuts_blocks: bool) -> Iterator[ConvSchedule]:
    boxes = [(schedule.box_images, schedule.rows.box)]
    if not keeps_boxes:
        boxes = [(images, schedule.rows.box) for images in _shares(schedule.box_images)]
        boxes += [(1, rows) for rows in _shares(schedule.rows.box)]
    spans = [panels * schedule.panel for panels in _shares(schedule.span // schedule.panel)]
    blocks = [min(schedule.build.whole_vectors(each), schedule.block) for each in _shares(schedule.block)]
    for (images, rows), span, block in product(boxes, spans, dict.fromkeys(blocks) if cuts_blocks else blocks[:1]):
        yield replace(schedule, box_images=images, rows=replace(schedule.rows, box=rows), span=span, block=block)


def _shares(size: int) -> list[int]:
    return list(dict.fromkeys(ceil_div(size, pieces) for pieces in range(1, MOST_PIECES + 1)))
