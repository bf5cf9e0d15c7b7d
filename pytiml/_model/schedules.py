"""Learning rates that change with the number of updates. step.pxi has their formulas."""

from pytiml._base import checks
from pytiml._base.description import Description
from pytiml._base.records import replace

Stage = tuple[str, float, float, float]  # its kind, rate, steps and gamma


class Schedule(Description, abstract=True):
    """A learning rate for every step."""

    @property
    def _spans_fit(self) -> bool:
        """Whether its length is that of a call of `fit`."""
        return getattr(self, "steps", 0) is None

    def _stages(self, fit_steps: int) -> list[Stage]:
        raise NotImplementedError

    def _at(self, rate: float) -> "Schedule":
        """The same, with that as its highest rate."""
        name = next(iter(self._fields))
        inner = getattr(self, name)
        return replace(self, **{name: inner._at(rate) if isinstance(inner, Schedule) else rate})


class StepLR(Schedule):
    """Starts at the rate `lr`, and multiplies that by `gamma` after every `every` updates."""

    lr: float
    every: int
    gamma: float = 0.1

    _checks = {"lr": checks.non_negative, "every": checks.count, "gamma": checks.fraction}

    def _stages(self, fit_steps: int) -> list[Stage]:
        return [("STEPS", self.lr, self.every, self.gamma)]


class Cosine(Schedule):
    """Lowers the rate along half a cosine from `lr` to zero, over `steps` updates or one call of `fit`."""

    lr: float
    steps: int | None = None

    _checks = {"lr": checks.non_negative, "steps": checks.optional(checks.count)}

    def _stages(self, fit_steps: int) -> list[Stage]:
        return [("COSINE", self.lr, self.steps or fit_steps, 0)]


class OneCycle(Schedule):
    """Raises the rate from peak / 25 for 30% of the `steps`, and then lowers it to peak / 250,000.

    Without `steps`, it spans one call of `fit`. It is PyTorch's `OneCycleLR`, without cycling the momentum.
    """

    peak: float
    steps: int | None = None

    _checks = {"peak": checks.non_negative, "steps": checks.optional(checks.count)}

    def _stages(self, fit_steps: int) -> list[Stage]:
        return [("ONE_CYCLE", self.peak, self.steps or fit_steps, 0)]


def rate_or_schedule(value: object) -> float | Schedule:
    if isinstance(value, Schedule):
        return value
    try:
        return checks.non_negative(value)
    except TypeError:
        raise TypeError("a number or a schedule") from None


class Warmup(Schedule):
    """Raises the rate in a straight line from zero over the first `steps` updates, to a number or another schedule."""

    lr: float | Schedule
    steps: int

    _checks = {"lr": rate_or_schedule, "steps": checks.count}

    @property
    def _spans_fit(self) -> bool:
        return isinstance(self.lr, Schedule) and self.lr._spans_fit

    def _stages(self, fit_steps: int) -> list[Stage]:
        inner = self.lr._stages(fit_steps) if isinstance(self.lr, Schedule) else [("CONSTANT", self.lr, 0, 0)]
        return [*inner, ("WARMUP", 0, self.steps, 0)]
