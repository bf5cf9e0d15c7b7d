"""The losses for outliers, rare classes, overlap and soft labels."""

from collections.abc import Sequence

from pytiml._base import checks
from pytiml._base.records import field
from pytiml._base.shape import Array, Shape
from pytiml._ir.buffers import Buffer
from pytiml._ir.builder import OpBuilder
from pytiml._ir.program import Op, Rows
from pytiml._machine.builds import Build

from ..meaning import Meaning
from .basic import (
    CLASS_WEIGHTS,
    IGNORED,
    BinaryCrossEntropy,
    BinaryLoss,
    ClassLoss,
    Loss,
    SoftmaxLoss,
    Weighing,
)

_gamma = checks.number("from 0 to 100", lambda gamma: 0 <= gamma <= 100)
_small_or_large = checks.number("from 1e-20 to 1e20", lambda value: 1e-20 <= value <= 1e20)


class L1(Loss):
    """Takes the mean absolute difference from targets of the output's shape."""

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
        return Op("AbsoluteError", reads={"targets": targets}, settings={"delta": 0})


class Huber(Loss):
    """Takes half the squared difference up to `delta`, and a straight line beyond it, so that outliers weigh less."""

    delta: float = 1.0

    _checks = {"delta": _small_or_large}

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
        return Op("AbsoluteError", reads={"targets": targets}, settings={"delta": self.delta})


class Focal(ClassLoss):
    """Multiplies `CrossEntropy` by (1 − p)^gamma, where p is the label's probability, so that easy cases count less."""

    ignore_index: int = field(default=IGNORED, kw_only=True)
    gamma: float = 2.0
    class_weights: Sequence[float] | None = None

    _checks = CLASS_WEIGHTS | {"gamma": _gamma}

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
        return Op(
            "Focal",
            reads={"labels": targets, "class_weights": weights},
            settings={"ignored": self.ignore_index, "gamma": self.gamma},
            scratch_bytes=builder.column_bytes(scores),
        )


class BinaryFocal(BinaryCrossEntropy):
    """Multiplies `BinaryCrossEntropy` by (1 − p)^gamma, where p is the probability of the right answer."""

    pos_weight: float | Sequence[float] | None = field(default=None, kw_only=True)
    gamma: float = 2.0

    _checks = {"gamma": _gamma}

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
        return Op("BinaryFocal", reads={"targets": targets, "pos_weights": weights}, settings={"gamma": self.gamma})


class SoftCrossEntropy(SoftmaxLoss):
    """Takes the cross-entropy against a probability for each class, such as a teacher's or those of mixed images."""

    class_weights: Sequence[float] | None = None

    _checks = CLASS_WEIGHTS

    _takes_chances = True

    def _count_classes(self, targets: Array, classes: int) -> Array:
        counts: Array = targets.reshape(len(targets), classes, -1).sum(axis=(0, 2), dtype=float)
        return counts

    def _weighing(self, scores: Shape, build: Build) -> Weighing:
        return super()._weighing(scores, build)._replace(per_image=scores.pixels)

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
        reads = {"targets": targets, "class_weights": weights}
        return Op("SoftCrossEntropy", reads=reads, scratch_bytes=2 * builder.column_bytes(scores))


class Dice(ClassLoss):
    """Measures how little the probabilities overlap a mask of class numbers. A small class counts as much as any.

    It is 1 − (2 × overlap + smooth) / (both areas + smooth), averaged over the classes and the images. With
    `present_only`, a class adds nothing for an image that lacks it, so that a rare one does not learn to hide.
    """

    ignore_index: int = field(default=IGNORED, kw_only=True)
    smooth: float = 1.0
    present_only: bool = False

    _checks = {"smooth": _small_or_large, "present_only": checks.flag}

    def _weighing(self, scores: Shape, build: Build) -> Weighing:
        return super()._weighing(scores, build)._replace(per_image=1)

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
        return _dice(builder, scores, {"labels": targets, "targets": None}, self, self.ignore_index)


class BinaryDice(BinaryLoss):
    """This is `Dice` for channels that each say yes or no, against targets from 0 to 1."""

    smooth: float = 1.0
    present_only: bool = False

    _checks = {"smooth": _small_or_large, "present_only": checks.flag}

    def _weighing(self, scores: Shape, build: Build) -> Weighing:
        return super()._weighing(scores, build)._replace(per_image=1)

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
        return _dice(builder, scores, {"labels": None, "targets": targets}, self, IGNORED)


def _dice(
    builder: OpBuilder, scores: Shape, reads: dict[str, Buffer | None], loss: Dice | BinaryDice, ignored: int
) -> Op:
    return Op(
        "Dice",
        rows=Rows(scores.pixels, scores.channels, chunk=scores.pixels),
        reads=reads,
        settings={"smooth": loss.smooth, "present_only": loss.present_only, "ignored": ignored},
        scratch_bytes=5 * builder.column_bytes(scores),
    )
