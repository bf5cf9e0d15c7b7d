"""Learning rates that change with the number of updates."""

import math

from pytiml._base import checks
from pytiml._base.description import Description
from pytiml._base.records import replace


class Schedule(Description, abstract=True):
    """A learning rate for every step."""

    @property
    def _spans_fit(self) -> bool:
        """Whether its length is that of a call of `fit`."""
        return getattr(self, "steps", 0) is None

    def _rate(self, step: int, fit_steps: int) -> float:
        raise NotImplementedError

    def _at(self, rate: float) -> "Schedule":
        """The same, with that as its highest rate."""
        name = next(iter(self._fields))
        inner = getattr(self, name)
        return replace(self, **{name: inner._at(rate) if isinstance(inner, Schedule) else rate})


class StepLR(Schedule):
    """`lr`, multiplied by `gamma` after every `every` updates."""

    lr: float
    every: int
    gamma: float = 0.1

    _checks = {"lr": checks.non_negative, "every": checks.count, "gamma": checks.fraction}

    def _rate(self, step: int, fit_steps: int) -> float:
        return self.lr * self.gamma ** (step // self.every)


class Cosine(Schedule):
    """Half a cosine from `lr` down to zero, over `steps` updates or one call of `fit`."""

    lr: float
    steps: int | None = None

    _checks = {"lr": checks.non_negative, "steps": checks.optional(checks.count)}

    def _rate(self, step: int, fit_steps: int) -> float:
        return _ease(self.lr, 0, step / (self.steps or fit_steps))


class OneCycle(Schedule):
    """Up from peak / 25 for 30% of the `steps` (or of one call of `fit`), then down to peak / 250,000."""

    peak: float
    steps: int | None = None

    _checks = {"peak": checks.non_negative, "steps": checks.optional(checks.count)}

    def _rate(self, step: int, fit_steps: int) -> float:
        steps = self.steps or fit_steps
        top, first = 0.3 * steps - 1, self.peak / 25
        if step < top:
            return _ease(first, self.peak, step / top)
        return _ease(self.peak, first / 1e4, (step - top) / (steps - 1 - top))


def _ease(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(progress, 1))) / 2


def rate_or_schedule(value: object) -> float | Schedule:
    if isinstance(value, Schedule):
        return value
    try:
        return checks.non_negative(value)
    except TypeError:
        raise TypeError("a number or a schedule") from None


class Warmup(Schedule):
    """A number or another schedule, reached in a straight line from zero over the first `steps` updates."""

    lr: float | Schedule
    steps: int

    _checks = {"lr": rate_or_schedule, "steps": checks.count}

    @property
    def _spans_fit(self) -> bool:
        return isinstance(self.lr, Schedule) and self.lr._spans_fit

    def _rate(self, step: int, fit_steps: int) -> float:
        rate = self.lr._rate(step, fit_steps) if isinstance(self.lr, Schedule) else self.lr
        return rate * min((step + 1) / self.steps, 1)
