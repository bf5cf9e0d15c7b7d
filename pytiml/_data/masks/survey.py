"""What the values in masks mean. It is decided here alone, for a data set and a model together."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pytiml._base.errors import FormatError
from pytiml._model.losses import ClassLoss, Loss
from pytiml._model.preprocess import MaskMeaning

from .. import masks
from . import GREY, VOID, Mask

MOST_UNNAMED = 200  # classes; above that, levels of grey are far more likely
FEW_CLASSES = 32  # up to here, a data set may lack most of its class numbers
MOST_COLOURS = 40  # that are taken for classes without being listed
LEAST_CONTRAST = 12  # between those, in some channel
IN_MEMORY = Path("masks")  # what errors call an array of them
HOW_TO_SAY = "Preprocess(masks=...) or --mask-values"


class Survey:
    """What each mask of a data set holds. The parts of a data set share one, so that a mask is surveyed only once."""

    def __init__(self) -> None:
        self._numbers: dict[Path, list[int] | None] = {}
        self._colours: dict[Path, list[int]] = {}
        self._colour_of: dict[int, tuple[int, Path]] = {}  # each index, in the first palette that used it
        self._numbers_of: dict[int, tuple[set[int], Path]] = {}  # each colour, in the first mask that showed it
        self.clash: str | None = None  # where two masks disagree on what a number looks like

    def add(self, path: Path, mask: Mask) -> None:
        if path in self._colours:
            return
        values = np.unique(mask.values)[: MOST_COLOURS + 1 if mask.is_coloured else None]
        numbers, colours = None if mask.is_coloured else values.tolist(), mask.colours(values).tolist()
        if numbers and values[-1] <= 255:
            self._compare(path, list(zip(numbers, colours, strict=True)), mask.palette is not None)
        self._numbers[path], self._colours[path] = numbers, colours

    def _compare(self, path: Path, pairs: list[tuple[int, int]], has_palette: bool) -> None:
        numbers_of: dict[int, set[int]] = {}
        for number, colour in pairs:
            numbers_of.setdefault(colour, set()).add(number)
            theirs, other = self._colour_of.setdefault(number, (colour, path)) if has_palette else (colour, path)
            if theirs != colour:
                self.clash = self.clash or f"{number} is #{colour:06x} in {path}, but #{theirs:06x} in {other}"
        for colour, ours in numbers_of.items():
            numbers, other = self._numbers_of.setdefault(colour, (ours, path))
            if ours.isdisjoint(numbers):
                self.clash = self.clash or f"#{colour:06x} is {min(ours)} in {path}, but {min(numbers)} in {other}"

    def of(self, paths: Iterable[Path]) -> "Findings":
        numbers: dict[int, Path] = {}
        colours: set[int] = set()
        coloured = None
        for path in paths:
            if path not in self._colours:
                self.add(path, masks.read(path))
            coloured = coloured or (path if self._numbers[path] is None else None)
            for number in self._numbers[path] or ():
                numbers.setdefault(number, path)
            colours.update(self._colours[path])
        return Findings(numbers, colours, coloured, self.clash)


class Findings(NamedTuple):
    """Of some masks together."""

    numbers: dict[int, Path]  # each with the first mask that holds it
    colours: set[int]
    coloured: Path | None  # a mask that has colours and no numbers
    clash: str | None

    def meaning(self, declared: MaskMeaning | None, loss: Loss, classes: int | None) -> MaskMeaning | None:
        """How to read these masks for a model, which has that many classes or is yet to get a head for them.

        None stands for the numbers as they are. What is ambiguous is refused.
        """
        if declared not in (None, "numbers", "indices", "binary"):
            return declared
        if self.coloured:
            return self._by_colour(declared, classes)
        if declared == "indices":
            return declared
        if declared == "binary":
            return self._binary()
        ignores_white = isinstance(loss, ClassLoss) and loss.ignore_index == VOID
        if self._is_black_and_white and not declared and not ignores_white and (classes or 2) <= VOID:
            return "binary"
        refuse_clash(self.clash)
        if isinstance(loss, ClassLoss) and not declared:
            self._refuse_greys(classes, loss.ignore_index)
        return declared

    def _by_colour(self, declared: MaskMeaning | None, classes: int | None) -> MaskMeaning:
        """A class for each colour, from black on. Only of two is it clear which name goes with which."""
        listed = tuple(f"#{colour:06x}" for colour in sorted(self.colours))
        is_clear = classes is None or (classes <= 2 == len(listed) and min(self.colours) == 0)
        if not declared and is_clear and 1 < len(listed) <= MOST_COLOURS and not _has_blends(self.colours):
            return listed
        found = f"more than {MOST_COLOURS}" if len(listed) > MOST_COLOURS else ", ".join(listed)
        raise FormatError(
            f"{self.coloured}: the masks have colours ({found}), and it is not clear which class each stands for; "
            f"list the colour of each class with {HOW_TO_SAY}"
        )

    def note(self, meaning: MaskMeaning | None, loss: Loss, classes: int) -> str | None:
        """A model's saved meaning can leave black and white masks with nothing but background, and a perfect score."""
        if not (isinstance(loss, ClassLoss) and self.numbers.keys() == {0, VOID} and self._is_black_and_white):
            return None
        if meaning not in ("numbers", "indices") or classes > VOID:
            return None
        return (
            "its masks hold only black and white, and the model ignores white as no class; "
            f"if it is one, give 'binary' to {HOW_TO_SAY}"
        )

    @property
    def _is_black_and_white(self) -> bool:
        return self.colours - {0} == {255 * GREY} and bool(self.clash or max(self.numbers, default=0) >= VOID)

    def _binary(self) -> MaskMeaning | None:
        if self.numbers.keys() <= {0, 1} and not self.clash:
            return None
        levels = {colour // GREY for colour in self.colours}
        has_only_greys = not any(colour % GREY for colour in self.colours)
        if self._is_black_and_white or (has_only_greys and max(levels) >= 128 and levels != {0, 1, VOID}):
            return "binary"
        raise FormatError(
            f"the model takes masks of black and white, but these hold the numbers {_spelled(self.numbers)}; "
            f"say what they mean with {HOW_TO_SAY}"
        )

    def _refuse_greys(self, classes: int | None, ignored: int) -> None:
        """Soft edges, and levels that were chosen to be seen, would otherwise make a class of each."""
        numbers = self.numbers.keys() - {VOID, ignored}
        highest = max(numbers, default=0)
        if classes:
            unlikely = highest >= classes
        else:
            unlikely = MOST_UNNAMED < highest < VOID or (highest > FEW_CLASSES and highest > 4 * len(numbers))
        if unlikely:
            problem = f"the model has {classes} classes" if classes else "those look like greys and not class numbers"
            raise FormatError(
                f"{self.numbers[highest]}: it has the label {highest}, and the masks hold {_spelled(self.numbers)}, "
                f"but {problem}; say what they mean with {HOW_TO_SAY}: 'binary' for black and white with soft "
                "edges, 'numbers', or the colour of each class"
            )


def _has_blends(colours: set[int]) -> bool:
    """Soft edges leave colours that are hardly different, which nobody would choose for classes."""
    rgb = np.array(sorted(colours))[:, None] >> np.array([16, 8, 0]) & 255
    return bool((np.abs(rgb[:, None] - rgb).max(axis=2) < LEAST_CONTRAST).sum() > len(rgb))


def findings_in(mask: Mask) -> Findings:
    survey = Survey()
    survey.add(IN_MEMORY, mask)
    return survey.of([IN_MEMORY])


def refuse_clash(clash: str | None) -> None:
    if clash:
        raise FormatError(
            f"the masks' palettes differ: {clash}; list the colour of each class with {HOW_TO_SAY}, "
            "or give it 'indices' to go by the numbers alone"
        )


def _spelled(numbers: Iterable[int]) -> str:
    listed = list(map(str, sorted(numbers)))
    return ", ".join(listed if len(listed) <= 8 else [*listed[:4], "...", *listed[-3:]])
