"""Decoding pictures and masks, and fitting them to a network. Training and prediction both come through here."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pytiml._base.checks import real_array
from pytiml._base.errors import FormatError, import_extra
from pytiml._base.shape import Array, Shape
from pytiml._model.preprocess import Box, Preprocess

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
TURNS: dict[object, str] = dict(
    enumerate(
        ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"), 2
    )
)  # by EXIF orientation
DRAFT_MARGIN = 2  # a JPEG is decoded at no less than twice the size needed, so that the result hardly changes


def pillow(module: str = "Image") -> Any:
    return import_extra(f"PIL.{module}", "images")


@dataclass(frozen=True)
class Framing:
    """What a network takes, and how a picture gets there."""

    input: Shape
    preprocess: Preprocess

    def __post_init__(self) -> None:
        if self.input.axes != 2 or self.input.channels not in MODES:
            raise ValueError(
                f"pictures need an input of (1, H, W), (3, H, W) or (4, H, W), but the network takes {self.input}"
            )

    @property
    def size(self) -> tuple[int, int]:
        return self.input.cols, self.input.rows

    def box(self, picture: tuple[int, int]) -> Box:
        return self.preprocess._box(picture, self.size)

    def pixels(self, source: Any, bgr: bool = False) -> Array:
        """The input, as bytes of (C, H, W), for a path, a Pillow image or a frame."""
        mode = MODES[self.input.channels]
        if isinstance(source, str | os.PathLike):
            image = read(Path(source), math.ceil(DRAFT_MARGIN * max(self.size) / self.preprocess.crop), mode)
        else:
            image = as_shown(_upright(source) if isinstance(source, pillow().Image) else from_frame(source, bgr), mode)
        resampling = pillow().Resampling[self.preprocess.interpolation.upper()]
        return planes(image.resize(self.size, resampling, self.box(image.size)))

    def labels(self, mask: Any, scores: Shape) -> Array:
        """The part of a mask that `pixels` takes of its picture, at the size of the network's output."""
        return np.array(mask.resize((scores.cols, scores.rows), pillow().Resampling.NEAREST, self.box(mask.size)))


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """A picture whose header has been read. Whatever goes wrong while it is decoded is blamed on the file."""
    module = pillow()
    with path.open("rb") as file:
        try:
            yield module.open(file)
        except module.UnidentifiedImageError:
            raise FormatError(f"{path}: damaged, or in a picture format that Pillow cannot read") from None
        except MemoryError:
            raise
        except Exception as error:  # each of its decoders has errors of its own
            raise FormatError(f"{path}: cannot read this picture: {error}") from None


def read(path: Path, least_side: int | None = None, mode: str | None = None) -> Any:
    """The picture, upright. A large JPEG is decoded at a half, a quarter or an eighth, down to `least_side`."""
    with opened(path) as image:
        if least_side:
            image.draft(None, (least_side, least_side))
        if mode and image.format == "TIFF" and image.mode == "I":
            raise ValueError("its pixels are signed or of 32 bits, so their range is unknown")
        image.load()
        return as_shown(_upright(image), mode) if mode else _upright(image)


def upright_size(path: Path) -> tuple[int, int]:
    """The width and height of what `read` gives at full size."""
    with opened(path) as image:
        width, height = image.size
        return (height, width) if _orientation(image) in (5, 6, 7, 8) else (width, height)


def _orientation(image: Any) -> object:
    """Pillow turns a TIFF itself."""
    return None if image.format == "TIFF" else image.getexif().get(pillow("ExifTags").Base.Orientation)


def _upright(image: Any) -> Any:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on odd ones."""
    turn = TURNS.get(_orientation(image))
    return image.transpose(pillow().Transpose[turn]) if turn else image


def read_mask(path: Path) -> Any:
    """A picture of one band whose values are class numbers. For one with a palette, those are its indices."""
    mask = read(path)
    values = np.array(mask)
    if mask.format in ("JPEG", "MPO"):
        raise FormatError(f"{path}: JPEG changes the values of a mask; save it as PNG")
    if mask.mode in ("LA", "PA", "RGBA") and np.ptp(values[..., -1]) and not np.ptp(values[..., :-1]):
        raise FormatError(f"{path}: this mask is in the alpha channel; save that as a grey picture")
    if mask.mode in ("LA", "PA") or (mask.mode in ("RGB", "RGBA") and (values[..., :3] == values[..., :1]).all()):
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind == "f":
        raise FormatError(f"{path}: a mask must hold class numbers, as greys or a palette, but this is {mask.mode}")
    return pillow().fromarray(values.astype(np.uint8 if values.itemsize == 1 else np.int32))


def from_frame(frame: Any, bgr: bool) -> Any:
    values = real_array("image", frame)
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[2] not in MODES or not values.size:
        raise ValueError(
            f"image has the shape {np.shape(frame)}, expected (H, W), or (H, W, C) with 1, 3 or 4 channels"
        )
    if values.dtype.kind == "u" and values.itemsize == 2:
        values = _to_bytes(values)
    elif values.dtype != np.uint8:
        if not 0 <= values.min() <= values.max() <= 255:
            raise ValueError(f"image has values from {values.min()} to {values.max()}, expected pixels from 0 to 255")
        if values.dtype.kind == "f" and values.max() <= 1 and (values % 1).any():
            raise ValueError("image has values from 0 to 1, expected pixels from 0 to 255: multiply it by 255")
        values = np.rint(values).astype(np.uint8)
    if bgr and values.shape[2] > 1:
        values = values[..., [2, 1, 0, 3][: values.shape[2]]]
    return pillow().fromarray(values[..., 0] if values.shape[2] == 1 else values)


def as_shown(image: Any, mode: str) -> Any:
    """The picture as a viewer shows it: 16 bits are scaled, and what is transparent is on white."""
    if image.mode == "F":
        raise ValueError("its pixels are floating-point, so their range is unknown")
    if image.mode.startswith("I"):
        values, clear = np.array(image), image.info.get("transparency", -1)
        image = pillow().fromarray(_to_bytes(np.where(values == clear, 65535, values)))
    if image.has_transparency_data and mode != "RGBA":
        image = pillow().alpha_composite(pillow().new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def planes(image: Any) -> Array:
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy()


def _to_bytes(values: Array) -> Array:
    scaled: Array = (np.clip(values, 0, 65535).astype(np.uint32) + 128) // 257
    return scaled.astype(np.uint8)
