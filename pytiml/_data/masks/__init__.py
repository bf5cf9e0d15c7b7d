"""What the values in masks mean. It is decided here alone, for a data set and a model together."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pytiml._base.errors import FormatError
from pytiml._base.shape import Array
from pytiml._files import pictures
from pytiml._model.losses import ClassLoss, Loss
from pytiml._model.preprocess import MaskMeaning

from .outlines import Outlines

VOID = 255  # by convention, the number of pixels that are of no class
GREY = 0x010101  # times a level, that grey as a colour
MOST_UNNAMED = 200  # classes; above that, levels of grey are far more likely
FEW_CLASSES = 32  # up to here, a data set may lack most of its class numbers
MOST_COLOURS = 40  # that are taken for classes without being listed
LEAST_CONTRAST = 12  # between those, in some channel
IN_MEMORY = Path("masks")  # what errors call an array of them
HOW_TO_SAY = "Preprocess(masks=...) or --mask-values"


class Mask(NamedTuple):
    """A colour is a number of the form 0xRRGGBB."""

    values: Array  # greys or a palette's indices, or if it `is_coloured`, colours
    palette: Array | None = None
    white: int = 255  # among greys
    is_coloured: bool = False

    def colours(self, values: Array) -> Array:
        """What some of its values look like."""
        if self.is_coloured:
            return values
        if self.palette is not None:
            return np.asarray(self.palette[values])
        return np.asarray(np.clip(values, 0, self.white).astype(np.int32) * 255 // self.white * GREY)


def of_picture(picture: Path, path: Path) -> Mask:
    mask, (width, height) = read(path), pictures.upright_size(picture)
    if (found := mask.values.shape) != (height, width):
        raise FormatError(f"{path} has {found[1]}×{found[0]} pixels, but its picture has {width}×{height}")
    return mask


def read(path: Path | Outlines) -> Mask:
    if isinstance(path, Outlines):
        return of_greys(path.drawn())
    with pictures.opened(path) as image:
        is_lossy, mask = image.format in ("JPEG", "MPO"), pictures.upright(image)
        values = np.array(mask)
        palette = mask.getpalette() if mask.mode in ("P", "PA") else None
    if is_lossy:
        raise FormatError(f"{path}: JPEG changes the values of a mask; save it as PNG")
    if mask.mode in ("LA", "PA", "RGBA") and np.ptp(values[..., -1]) and not np.ptp(values[..., :-1]):
        raise FormatError(f"{path}: this mask is in the alpha channel; save that as a grey picture")
    if mask.mode in ("RGB", "RGBA") and not (values[..., :3] == values[..., :1]).all():
        return Mask(_packed(values), is_coloured=True)
    if mask.mode in ("LA", "PA", "RGB", "RGBA"):
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind == "f":
        raise FormatError(f"{path}: a mask must hold class numbers, as greys or a palette, but this is {mask.mode}")
    numbers = values.astype(np.uint8 if values.itemsize == 1 else np.int32)
    if palette is not None:
        return Mask(numbers, _packed(np.resize(palette + [0] * 768, (256, 3))))
    return Mask(numbers, white=1) if values.dtype == bool else of_greys(numbers)


def of_greys(values: Array) -> Mask:
    numbers = values if values.dtype == np.uint8 else values.astype(np.int32)
    return Mask(numbers, white=pictures.FULL_WHITE if numbers.max() > 255 else 255)


def voided(labels: Array, meaning: MaskMeaning | None, loss: ClassLoss, classes: int) -> Array:
    """With the loss's own number for the pixels of no class."""
    if meaning in ("numbers", "indices") and classes <= VOID != loss.ignore_index:
        return np.where(labels == VOID, np.int64(loss.ignore_index), labels)
    return labels


def class_values(meaning: MaskMeaning | None) -> set[float] | None:
    """None where the masks' own numbers count."""
    if meaning is None or meaning in ("numbers", "indices"):
        return None
    return set(range(2 if meaning == "binary" else len(meaning)))


def _packed(rgb: Array) -> Array:
    return np.asarray(rgb[..., :3].astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32))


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
                self.add(path, read(path))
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


def labels(path: Path, mask: Mask, meaning: MaskMeaning | None) -> Array:
    if meaning == "binary":
        return (mask.colours(mask.values) >= 128 * GREY).view(np.uint8)
    if meaning is None or isinstance(meaning, str):
        if mask.is_coloured:
            raise FormatError(f"{path}: a mask must hold class numbers, as greys or a palette, but this has colours")
        return mask.values
    colours, numbers = mask.colours(mask.values), np.full(mask.values.shape, -1, np.int32)
    for number, colour in enumerate(meaning):
        numbers[colours == int(colour[1:], 16)] = number
    if numbers.min() < 0:
        raise FormatError(f"{path}: it has the colour #{colours[numbers < 0][0]:06x}, which is that of no class")
    return numbers


def _spelled(numbers: Iterable[int]) -> str:
    listed = list(map(str, sorted(numbers)))
    return ", ".join(listed if len(listed) <= 8 else [*listed[:4], "...", *listed[-3:]])
