"""What a model's outputs stand for, where its loss and their shape do not tell.

A model saves that as its `task`.
"""

from collections.abc import Sequence

from pytiml._base import checks
from pytiml._base.description import Description
from pytiml._base.shape import Shape


class Task(Description, abstract=True):
    """How `predict` and `evaluate` read a network's outputs."""

    def _classes(self, scores: Shape) -> int:
        """The number of names that go with that first output."""
        return scores.channels

    def _check_outputs(self, outputs: Sequence[Shape]) -> None:
        """Refuses those that it cannot read."""


class Anomalies(Task):
    """The outputs are a heat map of one channel, and a score. A part is anomalous if that is above `threshold`."""

    threshold: float

    _checks = {"threshold": checks.non_negative}

    def _check_outputs(self, outputs: Sequence[Shape]) -> None:
        if len(outputs) != 2 or (outputs[0].channels, outputs[0].axes, outputs[1].size) != (1, 2, 1):
            found = " and ".join(map(str, outputs))
            raise ValueError(f"task: Anomalies needs two outputs, of the shapes (1, H, W) and (1,), but gets {found}")


class Values(Task):
    """The outputs are numbers in the units of the targets, and the network's `classes` name them."""
