"""Reads masks, and turns their values into labels. `survey` decides what those values mean."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from pytiml._base.errors import FormatError
from pytiml._base.shape import Array
from pytiml._files import pictures
from pytiml._model.losses import ClassLoss
from pytiml._model.preprocess import MaskMeaning

from .outlines import Outlines

VOID = 255  # by convention, the number of pixels that are of no class
GREY = 0x010101  # times a level, that grey as a colour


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
        pictures.require_room(image, path, 6 * len(image.getbands()))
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
