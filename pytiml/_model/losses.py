"""Losses. Each is a mean over the whole batch, however that is split."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pytiml import _compiled
from pytiml._base import checks
from pytiml._base.description import Description
from pytiml._base.shape import Array, Shape
from pytiml._ir.buffers import Buffer, Kind, Map
from pytiml._ir.builder import OpBuilder, rows_of
from pytiml._ir.program import Op, Port
from pytiml._ir.views import as_map, receive
from pytiml._machine.builds import Build

from .meaning import Meaning

# Checks staged targets, given the number of their first image, and says how much they add to the divisor.
Weigher = Callable[[Array, int], float]


class Loss(Description, abstract=True):
    """What training minimises."""

    def _target_shapes(self, scores: Shape) -> list[tuple[int, ...]]:
        """The shapes that one image's targets may have."""
        return [scores.public]

    def _check_scores(self, scores: Shape) -> None:
        """Refuses an output that its settings do not fit."""

    def _check_targets(self, targets: Array) -> None:
        """Looks at the caller's array."""

    def _weigher(self, scores: Shape, build: Build) -> Weigher:
        return lambda staged, first_image: staged.size

    def _takes(self, output: str, meaning: Meaning) -> Meaning:
        """The map that it is best taken of, given what the output is."""
        return Meaning("logits", output)

    def _receive_targets(self, builder: OpBuilder, scores: Shape) -> Buffer:
        """They become the program's last input."""
        return as_map(builder, receive(builder, scores, is_exact=True)).buffer

    def _conversion(self, taken: Meaning) -> dict[str, bool] | None:
        """The settings of `Logits` in loss.pxi, if its own kernel cannot read such values."""
        return None

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, taken: Meaning) -> Op:
        """With the loss's own arguments, but not those of the base `Loss` in loss.pxi."""
        raise NotImplementedError

    def _lower(self, builder: OpBuilder, x: Map, targets: Buffer, taken: Meaning, counts: bool = True) -> Map:
        """Emits the loss of x, and returns its gradient. Unless it `counts`, the program's total leaves it out."""
        conversion: dict[str, Any] | None = self._conversion(taken)
        scores = builder.compute("Logits", x, overwrites=("x",), **conversion) if conversion else x
        op, rows = self._op(builder, x.shape, targets, taken), rows_of(x.shape)
        sums, gradient = builder.buffer(rows.parts.count(builder.batch), "f8"), builder.map(x.shape)
        op.x, op.y, op.rows, op.writes = scores.buffer, gradient.buffer, rows, {"sums": sums}
        op.may_skip_y, op.overwrites = True, ("x",)
        builder.emit(op)
        if counts:
            builder.emit(Op("Total", rows=rows, reads={"sums": sums}))
        if conversion:
            return builder.compute("Logits", x, dy=gradient, overwrites=("dy", "x"), **conversion)
        return gradient


class CrossEntropy(Loss):
    """Cross-entropy against class numbers, per image or per pixel.

    It applies a softmax to logits, and none to the output of a `Softmax` or `LogSoftmax`.
    """

    ignore_index: int = -100
    class_weights: Sequence[float] | None = None
    label_smoothing: float = 0.0

    _checks = {
        "ignore_index": checks.integer(-(1 << 53), 1 << 53),
        "class_weights": checks.optional(checks.several(checks.non_negative)),
        "label_smoothing": checks.fraction,
    }

    def _target_shapes(self, scores: Shape) -> list[tuple[int, ...]]:
        return [(), scores.extents] if scores.pixels == 1 else [scores.extents]

    def _weigher(self, scores: Shape, build: Build) -> Weigher:
        weights = np.resize(self.class_weights or 1, scores.channels).astype(build.dtype).astype("f8")

        def weigh(staged: Array, first_image: int) -> float:
            total, wrong = _compiled.executor.weigh_labels(staged.reshape(-1), self.ignore_index, weights)
            if wrong >= 0:
                raise ValueError(
                    f"image {first_image + wrong // scores.pixels} has the label {staged.flat[wrong]:.15g}, but labels "
                    f"are whole numbers from 0 to {scores.channels - 1}, or ignore_index ({self.ignore_index})"
                    + ("; for an output of one channel, use BinaryCrossEntropy" if scores.channels == 1 else "")
                )
            return float(total)

        return weigh

    def _check_scores(self, scores: Shape) -> None:
        classes = scores.channels
        if self.class_weights is not None and len(self.class_weights) != classes:
            raise ValueError(
                f"class_weights has {len(self.class_weights)} values, but the network scores {classes} classes; "
                "give it a loss= that fits"
            )

    def _takes(self, output: str, meaning: Meaning) -> Meaning:
        return Meaning("logits", meaning.logits) if meaning.logits else meaning

    def _receive_targets(self, builder: OpBuilder, scores: Shape) -> Buffer:
        # Doubles hold any wrong label well enough to refuse it. In training they have memory of their
        # own, so that a refusal spoils no earlier forward.
        kind = Kind.OWNED if builder.trace.training else Kind.POOLED
        labels = Buffer(kind, np.dtype("f8"), builder.batch * scores.pixels, builder.name)
        builder.trace.program.inputs.append(Port(labels, scores.extents))
        return labels

    def _conversion(self, taken: Meaning) -> dict[str, bool] | None:
        return {"odds": not taken.exclusive, "of_logarithms": False} if taken.form == "probabilities" else None

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, taken: Meaning) -> Op:
        weights = builder.table(
            scores.channels, builder.build.dtype, np.resize, self.class_weights or 1, scores.channels
        )
        return Op(
            "CrossEntropy",
            reads={"labels": targets, "class_weights": weights},
            settings={
                "ignored": self.ignore_index,
                "smoothing": self.label_smoothing,
                "normalises": not taken.exclusive,
            },
            scratch_bytes=builder.column_bytes(scores),
        )


class MSE(Loss):
    """The mean squared difference from targets of the output's shape."""

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, taken: Meaning) -> Op:
        return Op("SquaredError", reads={"targets": targets})


class BinaryCrossEntropy(Loss):
    """Cross-entropy of each value against a target from 0 to 1. `pos_weight` is a number or one per channel.

    It applies a sigmoid to logits, and none to probabilities.
    """

    pos_weight: float | Sequence[float] | None = None

    _checks = {"pos_weight": checks.optional(checks.one_or_several(checks.non_negative))}

    def _check_targets(self, targets: Array) -> None:
        low, high = targets.min(), targets.max()
        if low < 0 or high > 1:
            raise ValueError(f"BinaryCrossEntropy takes targets from 0 to 1, got {low if low < 0 else high}")

    def _check_scores(self, scores: Shape) -> None:
        if (count := np.size(self.pos_weight or 1)) not in (1, scores.channels):
            raise ValueError(f"pos_weight has {count} values, but the output has {scores.channels} channels")

    def _takes(self, output: str, meaning: Meaning) -> Meaning:
        return Meaning("logits", meaning.logits) if meaning.logits and not meaning.exclusive else meaning

    def _conversion(self, taken: Meaning) -> dict[str, bool] | None:
        return None if taken.form == "logits" else {"odds": True, "of_logarithms": taken.form == "log-probabilities"}

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, taken: Meaning) -> Op:
        weight = 1 if self.pos_weight is None else self.pos_weight
        count = scores.channels + builder.build.lanes
        weights = builder.table(count, builder.build.dtype, np.resize, weight, count)
        return Op("BinaryCrossEntropy", reads={"targets": targets, "pos_weights": weights})
