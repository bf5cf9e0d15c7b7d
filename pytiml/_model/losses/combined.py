"""Sums of losses, on one output or on several."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pytiml._base import checks
from pytiml._base.errors import unknown

from .basic import ClassLoss, CrossEntropy, Loss, Term

MAX_TERMS = 64


def _term(value: Any) -> Loss:
    if not isinstance(value, Loss) or value._is_sum or value._is_custom:
        raise TypeError("one of pytiml's own losses, and no sum or function")
    return value


class LossSum(Loss):
    """This is a weighted sum of losses, as `+` and `*` make it. `outputs` may name the output of each."""

    losses: Sequence[Loss]
    weights: Sequence[float] | None = None
    outputs: Sequence[str] | None = None

    _is_sum = True
    _checks = {
        "losses": checks.several(_term),
        "weights": checks.optional(checks.several(checks.non_negative)),
        "outputs": checks.optional(checks.several(checks.text)),
    }

    def _validate(self) -> None:
        if len(self.losses) > MAX_TERMS:
            raise ValueError(f"a sum may have {MAX_TERMS} losses at most, got {len(self.losses):,}")
        for name, values in (("weights", self.weights), ("outputs", self.outputs)):
            if values and len(values) != len(self.losses):
                raise ValueError(f"{name} has {len(values)} values for {len(self.losses)} losses")
        firsts: dict[str | None, Loss] = {}
        for loss, _, output in self._terms:
            first = firsts.setdefault(output, loss)
            if _kind_of_targets(first) != _kind_of_targets(loss):
                raise ValueError(
                    f"{first!r} takes {_kind_of_targets(first)}, and {loss!r} takes {_kind_of_targets(loss)}, "
                    "but the losses of one output share its targets"
                )

    @staticmethod
    def _of(terms: Sequence[Term]) -> "LossSum":
        losses, weights, outputs = zip(*terms, strict=True)
        if any(outputs) and not all(outputs):
            raise ValueError("a loss for named outputs cannot be added to one for the first; name the output of each")
        return LossSum(losses, None if set(weights) == {1} else weights, outputs if any(outputs) else None)

    @property
    def _terms(self) -> list[Term]:
        count = len(self.losses)
        outputs: Sequence[str | None] = self.outputs or ()
        return list(map(Term, self.losses, self.weights or [1] * count, outputs or [None] * count))

    def _changed(self, change: Callable[[Loss], Loss]) -> Loss:
        first = self._terms[0].output
        return self._of([t._replace(loss=change(t.loss)) if t.output == first else t for t in self._terms])

    def _on(self, outputs: Sequence[str]) -> Loss:
        """What is left of it for a copy with those outputs."""
        terms = [term for output in outputs for term in self._terms if term.output == output]
        if terms and terms[0].output == outputs[0]:
            return self._of(terms)
        return CrossEntropy() if self.outputs else self


def _kind_of_targets(loss: Loss) -> str:
    if isinstance(loss, ClassLoss):
        return f"class numbers with ignore_index={loss.ignore_index}"
    return "boxes" if loss._task else "values shaped like the output"


def per_output(losses: Any, outputs: Any) -> tuple[LossSum, Any]:
    """For `loss=` as a list or a dict. Also returns `outputs=`, which a dict implies."""
    names = [outputs] if isinstance(outputs, str) else list(outputs or ())
    if not isinstance(losses, Mapping):
        if len(losses) != len(names):
            raise ValueError(f"loss has {len(losses)} losses, but outputs= names {len(names)} layers")
        losses = dict(zip(names, losses, strict=True))
    if not losses:
        raise ValueError("loss is empty")
    for name, loss in losses.items():
        checks.checked(f"loss[{name!r}]", loss, checks.instance(Loss, "one of pytiml's own losses"))
        if names and name not in names:
            raise ValueError(f"loss: {unknown('output', name, names)}")
    order = [name for name in names or losses if name in losses]
    terms = [term._replace(output=name) for name in order for term in losses[name]._terms]
    return LossSum._of(terms), outputs or order
