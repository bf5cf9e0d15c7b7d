"""What every loss has, the bases of each kind, and the three usual losses."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from pytiml import _compiled
from pytiml._base import checks
from pytiml._base.description import Description
from pytiml._base.records import replace
from pytiml._base.shape import Array, Shape
from pytiml._ir.buffers import Buffer, Kind, Map
from pytiml._ir.builder import OpBuilder, rows_of
from pytiml._ir.program import Op, Port
from pytiml._ir.views import as_map, receive
from pytiml._machine.builds import Build

from ..meaning import Meaning

if TYPE_CHECKING:
    from ..tasks import Task

# Checks staged targets, given the number of their first image, and says how much they add to the divisor.
Weigher = Callable[[Array, int], float]


class Weighing(NamedTuple):
    """As the struct in step.pxi."""

    kind: str
    size: int
    classes: int = 0
    per_image: float = 0
    ignored: float = -1
    class_weights: Array | None = None


WEIGHTS, TERMS = "weights of the loss", "terms of the loss"  # among a storage's tables
IGNORED = -100


class Term(NamedTuple):
    """A loss that has a kernel, as a part of what is minimised."""

    loss: "Loss"
    weight: float = 1
    output: str | None = None  # or else the first


class Loss(Description, abstract=True):
    """What training minimises. Losses can be added, and multiplied by a number."""

    _is_sum, _is_custom = False, False
    _takes_chances = False  # as its targets
    _task: ClassVar["Task | None"] = None  # that it implies

    def __add__(self, other: "Loss") -> "Loss":
        return _sum_of([*self._terms, *other._terms]) if isinstance(other, Loss) else NotImplemented

    def __mul__(self, weight: float) -> "Loss":
        checks.checked("a loss's weight", weight, checks.non_negative)
        return _sum_of([term._replace(weight=term.weight * weight) for term in self._terms])

    __rmul__ = __mul__

    @property
    def _terms(self) -> list[Term]:
        return [Term(self)]

    @property
    def _lead(self) -> "Loss":
        """The one that says what the targets of the first output are."""
        return self._terms[0].loss

    def _changed(self, change: Callable[["Loss"], "Loss"]) -> "Loss":
        """With that change made to each term on the first output."""
        return change(self)

    def _for_classes(self, old: int, new: int) -> "Loss":
        """Without what it says of each class, for an output with other classes."""
        return self

    def _count_classes(self, targets: Array, classes: int) -> Array:
        """What `_balanced` needs to know of them, in a form that can be added up."""
        raise NotImplementedError

    def _balanced(self, counts: Array) -> Self:
        """With weights that make each class count alike."""
        return self

    def _target_shapes(self, scores: Shape) -> list[tuple[int, ...]]:
        """The shapes that one image's targets may have."""
        return [scores.public]

    def _check_scores(self, scores: Shape) -> None:
        """Refuses an output that its settings do not fit."""

    def _check_targets(self, targets: Array) -> None:
        """Looks at the caller's array."""
        if self._takes_chances:
            low, high = targets.min(), targets.max()
            if low < 0 or high > 1:
                raise ValueError(f"{type(self).__name__} takes targets from 0 to 1, got {low if low < 0 else high}")

    def _weights(self, scores: Shape, build: Build) -> Array | None:
        """The table that its kernel weighs the classes by, if it does."""
        return None

    def _weighing(self, scores: Shape, build: Build) -> Weighing:
        return Weighing("VALUES", scores.size, per_image=scores.size)

    def _refusal(self, labels: Array, scores: Shape) -> str:
        """What is wrong with the first of them."""
        raise NotImplementedError

    def _weigher(self, scores: Shape, build: Build) -> Weigher:
        def weigh(staged: Array, first_image: int) -> float:
            if weighing.kind == "VALUES":
                return len(staged) * weighing.per_image
            divisor, wrong = _compiled.executor.weigh_labels(weighing, labels := staged.reshape(-1))
            if wrong >= 0:
                raise ValueError(
                    f"image {first_image + wrong // weighing.size} {self._refusal(labels[wrong:], scores)}"
                )
            return divisor

        weighing = self._weighing(scores, build)
        return weigh

    def _takes(self, output: str, meaning: Meaning) -> Meaning:
        """The map that it is best taken of, given what the output is."""
        return Meaning("logits", output)

    def _receive_targets(self, builder: OpBuilder, scores: Shape) -> Buffer:
        """They become the program's last input."""
        return as_map(builder, receive(builder, scores, is_exact=True)).buffer

    def _conversion(self, taken: Meaning) -> dict[str, bool] | None:
        """The settings of `Logits` in loss.pxi, if its own kernel cannot read such values."""
        return None

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
        """With the loss's own arguments, but not those of the base `Loss` in loss.pxi."""
        raise NotImplementedError

    def _lower(
        self, builder: OpBuilder, x: Map, targets: Buffer, taken: Meaning, term: int | None, counts: bool = True
    ) -> Map:
        """Emits the loss of x, and returns its gradient. Unless it `counts`, the program's total leaves it out.

        `term` is its number in a sum of losses.
        """
        conversion: dict[str, Any] | None = self._conversion(taken)
        scores = builder.compute("Logits", x, overwrites=("x",), **conversion) if conversion else x
        op = self._op(builder, x.shape, targets, self._weight_table(builder, x.shape, term or 0), taken)
        rows = op.rows = op.rows or rows_of(x.shape)
        sums, gradient = builder.buffer(rows.parts.count(builder.batch), "f8"), builder.map(x.shape)
        op.x, op.y, op.writes = scores.buffer, gradient.buffer, {"sums": sums}
        op.may_skip_y, op.overwrites = True, () if self._task else ("x",)  # that of boxes reads x twice
        total, op.reads["factor"] = Op("Total", rows=rows, reads={"sums": sums}), None
        if term is not None:  # each layer copy has a factor and a total for it
            pair = builder.storage.tables.setdefault((TERMS, term), Buffer(Kind.OWNED, sums.dtype, 2, builder.name))
            op.reads["factor"] = total.reads["factor"] = pair.part(0, 1)
            total.kernel, total.writes, total.settings = "TermTotal", {"total": pair.part(1, 1)}, {"is_first": not term}
        builder.emit(op)
        if counts:
            builder.emit(total)
        if conversion:
            return builder.compute("Logits", x, dy=gradient, overwrites=("dy", "x"), **conversion)
        return gradient

    def _weight_table(self, builder: OpBuilder, scores: Shape, term: int) -> Buffer | None:
        """No other operation shares it, so that `fit` can write other weights there."""
        if (weights := self._weights(scores, builder.build)) is None:
            return None
        table = Buffer(Kind.TABLES, builder.build.dtype, len(weights), builder.name, partial(np.asarray, weights))
        return builder.storage.tables.setdefault((WEIGHTS, term), table)


def _sum_of(terms: list[Term]) -> Loss:
    from .combined import LossSum  # here, to keep start-up short

    return LossSum._of(terms)


class SoftmaxLoss(Loss, abstract=True):
    """A loss of classes that exclude each other."""

    def _takes(self, output: str, meaning: Meaning) -> Meaning:
        return Meaning("logits", meaning.logits) if meaning.logits else meaning

    def _conversion(self, taken: Meaning) -> dict[str, bool] | None:
        return {"odds": not taken.exclusive, "of_logarithms": False} if taken.form == "probabilities" else None

    def _weights(self, scores: Shape, build: Build) -> Array | None:
        return np.resize(vars(self)["class_weights"] or 1, scores.channels) if self._has_weights else None

    @property
    def _has_weights(self) -> bool:
        return "class_weights" in self._fields

    def _with_weights(self, weights: Any) -> Self:
        return replace(self, **{"class_weights": weights}) if self._has_weights else self

    def _for_classes(self, old: int, new: int) -> Self:
        return self._with_weights(None)

    def _balanced(self, counts: Array) -> Self:
        """A class that does not occur gets the weight 1."""
        each = counts.sum() / max(np.count_nonzero(counts), 1)
        return self._with_weights(np.divide(each, counts, np.ones(len(counts)), where=counts > 0).tolist())

    def _check_scores(self, scores: Shape) -> None:
        if (weights := vars(self).get("class_weights")) and len(weights) != scores.channels:
            raise ValueError(
                f"class_weights has {len(weights)} values, but the network scores {scores.channels} classes; "
                "give it a loss= that fits"
            )


class ClassLoss(SoftmaxLoss, abstract=True):
    """A loss against class numbers, per image or per pixel."""

    ignore_index: int = IGNORED

    _checks: ClassVar[Mapping[str, checks.Check]] = {"ignore_index": checks.integer(-(1 << 53), 1 << 53)}

    def _for_classes(self, old: int, new: int) -> Self:
        becomes_a_class = old <= self.ignore_index < new
        return replace(self._with_weights(None), ignore_index=IGNORED if becomes_a_class else self.ignore_index)

    def _count_classes(self, targets: Array, classes: int) -> Array:
        labels = targets[(targets != self.ignore_index) & (targets >= 0) & (targets < classes)]
        return np.bincount(labels.astype(np.intp), minlength=classes)

    def _target_shapes(self, scores: Shape) -> list[tuple[int, ...]]:
        return [(), scores.extents] if scores.pixels == 1 else [scores.extents]

    def _weighing(self, scores: Shape, build: Build) -> Weighing:
        given = self._weights(scores, build)
        weights = np.ones(scores.channels) if given is None else given.astype(build.dtype).astype("f8")
        return Weighing("CLASSES", scores.pixels, scores.channels, ignored=self.ignore_index, class_weights=weights)

    def _refusal(self, labels: Array, scores: Shape) -> str:
        return (
            f"has the label {labels[0]:.15g}, but labels are whole numbers from 0 to {scores.channels - 1}, "
            f"or ignore_index ({self.ignore_index})"
            + (f"; for an output of one channel, use Binary{type(self).__name__}" * (scores.channels == 1))
        )

    def _receive_targets(self, builder: OpBuilder, scores: Shape) -> Buffer:
        return receive_labels(builder, scores.extents)


def receive_labels(builder: OpBuilder, shape: tuple[int, ...]) -> Buffer:
    # Doubles hold any wrong label well enough to refuse it. In training they have memory of their
    # own, so that a refusal spoils no earlier forward.
    kind = Kind.OWNED if builder.trace.training else Kind.POOLED
    labels = Buffer(kind, np.dtype("f8"), builder.batch * math.prod(shape), builder.name)
    builder.trace.program.inputs.append(Port(labels, shape))
    return labels


CLASS_WEIGHTS = {"class_weights": checks.optional(checks.several(checks.non_negative))}


class CrossEntropy(ClassLoss):
    """Takes the cross-entropy against class numbers, for each image or each pixel. It is the default loss.

    It applies a softmax to logits, and none to the output of a `Softmax` or `LogSoftmax`.

    Targets that equal `ignore_index` do not count. `class_weights` has a factor for each class, and `label_smoothing`
    is the share of each target that is spread over all classes.
    """

    class_weights: Sequence[float] | None = None
    label_smoothing: float = 0.0

    _checks = CLASS_WEIGHTS | {"label_smoothing": checks.fraction}

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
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
    """Takes the mean squared difference from targets of the output's shape. `weights` has a factor for each channel."""

    weights: Sequence[float] | None = None

    _checks = {"weights": checks.optional(checks.several(checks.number("from 0 to 1e30", lambda x: 0 <= x <= 1e30)))}

    def _for_classes(self, old: int, new: int) -> Self:
        return replace(self, weights=None)

    def _check_scores(self, scores: Shape) -> None:
        if self.weights and len(self.weights) != scores.channels:
            raise ValueError(f"weights has {len(self.weights)} values, but the output has {scores.channels} channels")

    def _weights(self, scores: Shape, build: Build) -> Array | None:
        return np.resize(self.weights, scores.channels + build.lanes) if self.weights else None

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
        return Op("SquaredError", reads={"targets": targets, "factors": weights})


class BinaryLoss(Loss, abstract=True):
    """A loss of values that each say yes or no, against targets from 0 to 1."""

    _takes_chances = True

    def _count_classes(self, targets: Array, classes: int) -> Array:
        yes = targets.reshape(len(targets), classes, -1).sum(axis=(0, 2), dtype=float)
        return np.stack([targets.size // classes - yes, yes])

    def _takes(self, output: str, meaning: Meaning) -> Meaning:
        return Meaning("logits", meaning.logits) if meaning.logits and not meaning.exclusive else meaning

    def _conversion(self, taken: Meaning) -> dict[str, bool] | None:
        return None if taken.form == "logits" else {"odds": True, "of_logarithms": taken.form == "log-probabilities"}


class BinaryCrossEntropy(BinaryLoss):
    """Takes the cross-entropy of each value against a target from 0 to 1.

    It applies a sigmoid to logits, and none to probabilities.

    `pos_weight` multiplies the loss of the positive targets, and is a number or one for each channel.
    """

    pos_weight: float | Sequence[float] | None = None

    _checks = {"pos_weight": checks.optional(checks.one_or_several(checks.non_negative))}

    def _for_classes(self, old: int, new: int) -> Self:
        return replace(self, pos_weight=None) if np.size(self.pos_weight or 1) > 1 else self

    def _balanced(self, counts: Array) -> Self:
        no, yes = counts
        return replace(self, pos_weight=np.divide(no, yes, np.ones(len(no)), where=no * yes > 0).tolist())

    def _check_scores(self, scores: Shape) -> None:
        if (count := np.size(self.pos_weight or 1)) not in (1, scores.channels):
            raise ValueError(f"pos_weight has {count} values, but the output has {scores.channels} channels")

    def _weights(self, scores: Shape, build: Build) -> Array | None:
        return np.resize(1 if self.pos_weight is None else self.pos_weight, scores.channels + build.lanes)

    def _op(self, builder: OpBuilder, scores: Shape, targets: Buffer, weights: Buffer | None, taken: Meaning) -> Op:
        return Op("BinaryCrossEntropy", reads={"targets": targets, "pos_weights": weights})
