"""Numbers that remember how they follow from the sizes of maps. `_model/sizing.py` says what that is for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pytiml._base.arithmetic import elementwise
from pytiml._model.sizing import SIZE, UNTRACED, Formula

MAX_TERMS = 256  # in one formula, which could otherwise double with each node


def _operator(operation: str, swapped: bool = False) -> Callable[[int, Any], Any]:
    return lambda a, b: computed(operation, *((b, a) if swapped else (a, b))) if isinstance(b, int) else NotImplemented


class Traced(int):
    """A whole number with its formula, which arithmetic carries on. Comparisons and NumPy see only the number."""

    formula: Formula

    __add__, __radd__ = _operator("Add"), _operator("Add", swapped=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("Div"), _operator("Div", swapped=True)  # for positive numbers
    __mod__, __rmod__ = _operator("Mod"), _operator("Mod", swapped=True)


def traced(value: int, formula: Formula) -> int:
    if not is_traced(formula):
        return int(value)
    number = Traced(value)
    number.formula = formula
    return number


def formula_of(number: Any) -> Formula:
    """A NumPy float keeps its precision."""
    if isinstance(number, np.generic):
        return (number.dtype.name, number.item()) if number.dtype.kind == "f" else number.item()
    return number.formula if isinstance(number, Traced) else number


def is_traced(formula: Formula) -> bool:
    """Whether it depends on a size."""
    return isinstance(formula, tuple) and (formula[0] in (SIZE, UNTRACED) or any(map(is_traced, formula[1:])))


def combined(operation: str, result: np.generic, *operands: Formula) -> Formula:
    """The formula for the result of an operation."""
    if not any(map(is_traced, operands)):
        return formula_of(result)
    formula = (operation, *operands)
    return formula if _terms(formula) <= MAX_TERMS else (UNTRACED, formula_of(result))


def computed(operation: str, *operands: int) -> int:
    """An operation on whole numbers, some of which may be traced."""
    result: Any = elementwise(operation, *(np.array(int(each), np.int64) for each in operands))[()]
    return traced(result.item(), combined(operation, result, *map(formula_of, operands)))


def _terms(formula: Formula) -> int:
    return sum(map(_terms, formula)) if isinstance(formula, tuple) else 1
