"""A weighted sum of losses."""

from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._model.losses import TERMS

from ..arena import BoundProgram
from . import Objective, OverRanks, targets_by_term

FACTOR, TOTAL = 0, 1  # in a term's buffer


class SumObjective(Objective):
    """Each term's kernel takes its weight over its divisor as a factor, so the pass's own divisor is 1."""

    def write(self, program: BoundProgram, y: Any) -> None:
        for port, targets in enumerate(targets_by_term(self.group.arena.layout, y), -len(self.terms)):
            program.write(port, targets)

    def _weigh(self, program: BoundProgram, first_image: int) -> Any:
        return np.array([self._weigh_term(program, term, first_image) for term in range(len(self.terms))], float)

    def divisor_of_pass(self, divisors: Any, over_ranks: OverRanks) -> float:
        for number, (term, divisor) in enumerate(zip(self.terms, map(over_ranks, divisors), strict=True)):
            for pair in self._pairs(number):
                pair[FACTOR] = term.weight / divisor if divisor else 0
        return 1

    def totals(self, program: BoundProgram) -> Any:
        return np.array([sum(pair[TOTAL] for pair in self._pairs(term)) for term in range(len(self.terms))])

    def _pairs(self, term: int) -> list[Array]:
        return [self.group.arena.view(self._tables[TERMS, term], copy) for copy in self.group.copies]
