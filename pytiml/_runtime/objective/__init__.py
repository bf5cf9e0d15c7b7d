"""How a batch's targets reach the loss, and what its sums mean.

A loss is a total over a divisor. In a sum of losses each term has its own of both, and a function has neither.
"""

from collections.abc import Callable
from typing import Any

from pytiml._base.shape import Array
from pytiml._model.losses import WEIGHTS, Loss
from pytiml._planning.layout import ArenaLayout

from ..arena import BoundProgram, CopyGroup
from ..bundle import Images, arrays_of

OverRanks = Callable[[float], float]  # sums a number over all who share a batch


class Objective:
    """For a single loss, at one size. Totals and divisors are numbers here, and arrays for a sum."""

    def __init__(self, group: CopyGroup, layout: ArenaLayout) -> None:
        self.group, self.terms, self._tables = group, layout.terms, layout.storage.tables
        self.scores = [layout.graph.shapes[str(term.output)] for term in self.terms]
        self._built_with = layout.options.loss
        self._reweighed: Loss | None = None
        self._weighers = self._weighers_of(self._built_with)

    def _weighers_of(self, loss: Loss) -> list[Any]:
        pairs = zip(loss._terms, self.scores, strict=False)
        return [term.loss._weigher(scores, self.group.arena.build) for term, scores in pairs]

    def reweigh(self, loss: Loss | None) -> None:
        """Takes the class weights of a loss that is otherwise the same, or with None, the network's own again."""
        arena, chosen = self.group.arena, loss or self._built_with
        if loss is not self._reweighed:
            self._weighers, self._reweighed = self._weighers_of(chosen), loss
        for number, (term, scores) in enumerate(zip(chosen._terms, self.scores, strict=False)):
            if table := self._tables.get((WEIGHTS, number)):
                arena.view(table)[...] = term.loss._weights(scores, arena.build)

    def stage(self, program: BoundProgram, y: Images, first_image: int, reweighed: Loss | None) -> Any:
        """Writes and checks the targets. Returns what they add to the divisor."""
        if reweighed or self._reweighed:  # each time, since a change of size renews the tables
            self.reweigh(reweighed)
        self.group.set_batch(len(y))
        self.write(program, y)
        return self._weigh(program, first_image)

    def write(self, program: BoundProgram, y: Any) -> None:
        program.write(-1, y)

    def _weigh(self, program: BoundProgram, first_image: int) -> Any:
        return self._weigh_term(program, 0, first_image)

    def _weigh_term(self, program: BoundProgram, term: int, first_image: int) -> float:
        weigh, ports = self._weighers[term], program.input_rows[term - len(self.terms)]
        total: float = sum(
            weigh(rows, first_image + share.start) for (rows, _), share in zip(ports, self.group.shares, strict=True)
        )
        return total

    def divisor_of_pass(self, divisors: Any, over_ranks: OverRanks) -> float:
        """Given all that `stage` returned for a batch, added up."""
        return over_ranks(divisors)

    def totals(self, program: BoundProgram) -> Any:
        """Of its last run."""
        return program.total


def objective_of(group: CopyGroup, layout: ArenaLayout) -> Objective:
    if not layout.options.loss._is_sum:
        return Objective(group, layout)
    from .sums import SumObjective  # here, to keep start-up short

    return SumObjective(group, layout)


def targets_by_term(layout: ArenaLayout, y: Images) -> list[Array]:
    """y has an array for each output that has a loss."""
    by_output = dict(zip({term.output: None for term in layout.terms}, arrays_of(y), strict=True))
    return [by_output[term.output] for term in layout.terms]
