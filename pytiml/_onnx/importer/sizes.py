"""Records what the layers of a draft owe to the size that they are imported at."""

from collections.abc import Mapping, Sequence
from typing import Any

from pytiml._base.shape import Shape
from pytiml._layers.base import INPUT
from pytiml._model.sizing import SIZE, UNTRACED, Formula

from .formulas import Traced, computed, formula_of, is_traced, traced


class Sizes:
    """A translator that looks at a traced number must either have its layer `follow` it, or `require` what it saw."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self._shapes = shapes
        self.dims: dict[str, tuple[int, ...]] = {}  # each layer's public shape, traced where it can vary
        self.followers: dict[str, dict[str, Any]] = {}  # by layer, the formulas of its arguments
        self._successors: dict[str, str] = {}
        self._conditions: list[tuple[str | None, str, Formula]] = []
        self._unsettled: list[Formula] = []
        self._inputs = list(shapes)

    def vary(self, key: str, has_channels: bool = True) -> None:
        """Gives a layer sizes of its own, but for the channels in front of its extents."""
        shape = self._shapes[key]
        self.dims[key] = tuple(
            traced(size, (SIZE, key, axis)) if axis or not (has_channels and shape.axes) else size
            for axis, size in enumerate(shape.public)
        )

    def follow(self, key: str, arguments: Mapping[str, Sequence[int]]) -> None:
        formulas = {name: list(map(formula_of, values)) for name, values in arguments.items()}
        if varying := {name: each for name, each in formulas.items() if any(map(is_traced, each))}:
            self.followers[key] = varying

    def succeed(self, old: str, new: str) -> None:
        """A layer of the same geometry takes the place of another."""
        self._successors[old] = new
        if old in self.followers:
            self.followers[new] = self.followers[old]

    def require(self, *conditions: int | Formula) -> None:
        """They hold at the size of the import, and must hold at any other."""
        self._unsettled += filter(is_traced, map(formula_of, conditions))

    def keep(self, *numbers: int) -> None:
        self.match(numbers, list(map(int, numbers)))

    def keep_ones(self, dims: Sequence[int]) -> None:
        self.keep(*(size for size in dims if size == 1))

    def match(self, first: Sequence[int], second: Sequence[int]) -> None:
        self.require(*(computed("Equal", a, b) for a, b in differing(first, second)))

    def settle(self, node: str, key: str | None = None) -> None:
        """Puts the latest conditions down to a node, and to the layer that it became."""
        self._conditions += ((key, node, formula) for formula in dict.fromkeys(self._unsettled))
        self._unsettled.clear()

    def record(self, names: Mapping[str, str]) -> dict[str, Any] | None:
        """For the layers that stay, under their final names. None if they fit any size as they are."""
        places = {key: place for place, key in enumerate(names)}

        def renamed(formula: Any, before: int) -> Any:
            if isinstance(formula, dict):
                return {name: renamed(each, before) for name, each in formula.items()}
            if not isinstance(formula, list | tuple) or not formula:
                return formula
            if formula[0] != SIZE:
                return [renamed(each, before) for each in formula]
            key, axis = str(formula[1]), formula[2]
            key = key if key in names else self._successors.get(key, key)
            is_known = places.get(key, before) < before
            return [SIZE, names[key], axis] if is_known else [UNTRACED, self._shapes[key].public[axis]]

        layers = {names[key]: renamed(each, places[key]) for key, each in self.followers.items() if key in names}
        conditions = [
            {"layer": names.get(key or ""), "node": node, "formula": renamed(formula, len(names))}
            for key, node, formula in self._conditions
        ]
        shapes = {name: list(self._shapes[name].public) for name in self._inputs}
        record = {
            "input_shape": shapes[INPUT] if self._inputs == [INPUT] else shapes,
            "layers": layers,
            "conditions": conditions,
        }
        return record if layers or conditions else None


def varies(numbers: Sequence[int]) -> bool:
    return any(isinstance(each, Traced) for each in numbers)


def differing(first: Sequence[int], second: Sequence[int]) -> list[tuple[int, int]]:
    """The pairs that may be unequal at some size."""
    return [(a, b) for a, b in zip(first, second, strict=True) if formula_of(a) != formula_of(b)]
