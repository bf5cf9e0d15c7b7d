"""Where training stands: the counts of a network, and the place within a call of `fit`."""

from typing import TYPE_CHECKING

from pytiml._base.records import field, record

if TYPE_CHECKING:
    from pytiml._model.schedules import Schedule


@record()
class Progress:
    """How far training has come. With the buffers, it is all that a checkpoint needs."""

    stream: int  # of random numbers
    lr: "float | Schedule | None"
    step: int = 0
    optimizer_steps: int = 0  # since the momenta were dropped
    passes: int = 0  # training forwards since the last update
    fit_span: tuple[int, int] | None = None  # the first step and the length of the latest `fit`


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


@record()
class FitCall:
    """What the same call of `fit` needs besides the run, to go on after an interruption. No file holds it."""

    arguments: object  # equal for calls that are the same
    run: Run | None = None
    left_at: tuple[int, int] | None = None  # the step and the version of the parameters, once it was interrupted
    owes_report: bool = False  # whether `on_epoch` is yet to hear of the latest epoch
    is_stopped: bool = False  # by `on_epoch`
