"""Where training stands: the counts of a network, and the place within a call of `fit`."""

import math
from typing import TYPE_CHECKING

from pytiml._base.description import Description
from pytiml._base.records import field, record

if TYPE_CHECKING:
    from pytiml._model.schedules import Schedule, Stage

    from .fitting.kept_params import KeptParams

BEST, AVERAGE = "best", "average"  # the parameters that a run may keep


@record()
class Progress:
    """How far training has come. With the buffers, it is all that a checkpoint needs."""

    stream: int  # of random numbers
    lr: "float | Schedule | None"
    step: int = 0
    optimizer_steps: int = 0  # since the momenta were dropped
    passes: int = 0  # training forwards since the last update
    fit_span: tuple[int, int] | None = None  # the first step and the length of the latest `fit`

    def schedule(self) -> "tuple[int, list[Stage]]":
        """The step that the rate counts from, and its stages."""
        if not isinstance(self.lr, Description):
            return 0, [("CONSTANT", self.lr or 0.0, 0, 0)]
        first, length = self.fit_span or (self.step, 1 << 30)
        return first if self.lr._spans_fit else 0, self.lr._stages(length)


@record(frozen=True)
class Policy:
    """The arguments of `fit` that a checkpoint remembers, so that its run goes on alike without them."""

    patience: int | None = None
    keep_best: bool = False
    monitor: str | None = None  # the figure that those two go by
    average: float | None = None
    balance: bool = False
    validation: float | None = None  # the share that is held out


@record()
class Run:
    """Where a call of `fit` stands."""

    epochs: int
    first_step: int
    samples: int  # in the data set
    batch_size: int  # over all ranks
    shuffle: bool
    history: list[dict[str, float]] = field(default_factory=list)  # of the finished epochs
    seen: int = 0  # samples of the current epoch
    loss_sum: float = 0
    seconds: float = 0
    policy: Policy = Policy()
    kept: "dict[str, KeptParams]" = field(default_factory=dict, compare=False)
    averaged_at: int | None = field(default=None, compare=False)  # the step that the average has last taken in

    def badness(self, figures: dict[str, float]) -> float:
        """Of an epoch. NaN is the worst."""
        name = self.policy.monitor or "loss"
        value = figures.get(name, math.nan) * (1 if name.endswith("loss") else -1)
        return math.inf if math.isnan(value) else value

    def best_epoch(self) -> int:
        """Counted from 1. The first of equals wins."""
        return min(range(1, len(self.history) + 1), key=lambda epoch: self.badness(self.history[epoch - 1]), default=0)

    def is_over(self, best_epoch: int) -> bool:
        done, patience = len(self.history), self.policy.patience
        return done >= self.epochs or bool(patience and done - best_epoch >= patience)


@record()
class FitCall:
    """What the same call of `fit` needs besides the run, to go on after an interruption. No file holds it."""

    arguments: object  # equal for calls that are the same
    run: Run | None = None
    left_at: tuple[int, int] | None = None  # the step and the version of the parameters, once it was interrupted
    owes_report: bool = False  # whether `on_epoch` is yet to hear of the latest epoch
    is_stopped: bool = False  # by `on_epoch`
