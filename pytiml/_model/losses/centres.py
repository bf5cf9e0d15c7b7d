"""The loss of a detector that marks the centres of boxes (Zhou et al., 2019)."""

from pytiml._base import checks
from pytiml._base.shape import Array, Shape
from pytiml._ir.buffers import Buffer
from pytiml._ir.builder import OpBuilder
from pytiml._ir.program import Op, Rows
from pytiml._machine.builds import Build

from ..meaning import Meaning
from ..tasks.boxes import BOX_CHANNELS, Boxes
from .basic import Loss, Weighing, receive_labels

SPREAD = 0.09  # of the bell around a centre, in shares of its box
LABEL_SIZE = 5


class CentreLoss(Loss):
    """Teaches a map of (4 + classes, H, W) to mark the centres of boxes, and to give their places and sizes.

    An image's targets are `max_boxes` rows of class, x, y, width and height, with the centre and the size as shares of
    the image's sides. The class of a row that is not in use is -1. docs/reference/jobs.md has the formula.
    """

    max_boxes: int = 100

    _task = Boxes(threshold=0.4, overlap=0.5)
    _checks = {"max_boxes": checks.integer(1, 1 << 16)}

    def _target_shapes(self, scores: Shape) -> list[tuple[int, ...]]:
        return [(self.max_boxes, LABEL_SIZE)]

    def _check_scores(self, scores: Shape) -> None:
        if scores.axes != 2 or scores.channels <= BOX_CHANNELS:
            raise ValueError(f"CentreLoss needs an output of the shape (4 + classes, H, W), but gets {scores}")

    def _weighing(self, scores: Shape, build: Build) -> Weighing:
        return Weighing("BOXES", self.max_boxes * LABEL_SIZE, scores.channels - BOX_CHANNELS)

    def _refusal(self, labels: Array, scores: Shape) -> str:
        return (
            f"has the box {labels[:LABEL_SIZE].tolist()}, but a box is a class from 0 to "
            f"{scores.channels - BOX_CHANNELS - 1}, and a centre and a size as shares from 0 to 1"
        )

    def _receive_targets(self, builder: OpBuilder, scores: Shape) -> Buffer:
        return receive_labels(builder, (self.max_boxes, LABEL_SIZE))

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
        return Op(
            "CentreLoss",
            rows=Rows(scores.pixels, scores.channels, chunk=scores.pixels),
            reads={"labels": targets},
            settings={"cols": scores.cols, "most": self.max_boxes, "spread": SPREAD},
            scratch_bytes=16 * scores.pixels + 8 * self.max_boxes + scores.size * builder.build.dtype.itemsize,
        )
