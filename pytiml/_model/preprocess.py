"""How a picture of any size and depth becomes a network's input, a mask its labels, and a recording its signal."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from pytiml._base import checks
from pytiml._base.description import Description

Box = tuple[float, float, float, float]  # left, top, right, bottom
MaskMeaning = Literal["numbers", "indices", "binary"] | Sequence[str]


def _mask_meaning(value: Any) -> Any:
    if isinstance(value, str) and value in ("numbers", "indices", "binary"):
        return value
    colours: Any = value if isinstance(value, list | tuple) else [None]
    if not all(isinstance(colour, str) and re.fullmatch("#[0-9a-fA-F]{6}", colour) for colour in colours):
        raise ValueError("'numbers', 'indices', 'binary', or a list of colours such as '#ff0000'")
    if len(distinct := tuple(dict.fromkeys(colour.lower() for colour in colours))) < max(len(colours), 2):
        raise ValueError("two or more colours that all differ")
    return distinct


class Preprocess(Description):
    """Takes the centre of a picture, and resizes it to the network's input.

    The centre is the largest part with the input's proportions, or with `stretch` the whole
    picture. With `letterbox` it is the whole picture in its own proportions, between grey bars.
    `crop` is the share of its width and height that is kept.

    `bits` is how many of the 16 in a deep picture the camera fills, and so says which value is white. `masks` says
    what the values in masks mean. `fit` sets these two from its data if they are None. See docs/reference/pictures.md.
    `white` is the value that a white pixel gets, for a network that does not scale its input itself.

    For signals, `rate` is the samples per second that sound is converted to, and `columns` has the titles of the
    channels in a table, or of the samples in a table of examples. `fit` sets these from its data too. `label_column`
    is the one that `train` was given.
    """

    crop: float = 1.0
    stretch: bool = False
    interpolation: Literal["bilinear", "bicubic", "nearest", "opencv"] = "bilinear"
    bits: int | None = None
    masks: MaskMeaning | None = None
    letterbox: bool = False
    white: float = 255
    rate: int | None = None
    columns: Sequence[str] | None = None
    label_column: str | None = None

    _checks = {
        "crop": checks.number("above 0 and at most 1", lambda crop: 0 < crop <= 1),
        "stretch": checks.flag,
        "interpolation": checks.one_of("bilinear", "bicubic", "nearest", "opencv"),
        "bits": checks.optional(checks.integer(8, 16)),
        "masks": checks.optional(_mask_meaning),
        "letterbox": checks.flag,
        "white": checks.number("from 1e-6 to 1e6", lambda white: 1e-6 <= white <= 1e6),
        "rate": checks.optional(checks.size),
        "columns": checks.optional(checks.several(checks.text)),
        "label_column": checks.optional(checks.text),
    }

    def _validate(self) -> None:
        if self.stretch and self.letterbox:
            raise ValueError("a picture is either stretched or letterboxed, so give only one of the two")

    def _place(self, picture: tuple[float, float], target: tuple[int, int]) -> tuple[int, int, int, int]:
        """The part of the input that the `_box` fills."""
        if not self.letterbox:
            return 0, 0, *target
        zoom = min(target[0] / picture[0], target[1] / picture[1])
        width, height = (max(round(side * zoom), 1) for side in picture)
        left, top = (target[0] - width) // 2, (target[1] - height) // 2
        return left, top, left + width, top + height

    def _box(self, picture: tuple[float, float], target: tuple[int, int]) -> Box:
        """Sizes are (width, height)."""
        width, height = picture
        zoom = min(width / target[0], height / target[1])
        kept = picture if self.stretch or self.letterbox else (target[0] * zoom, target[1] * zoom)
        left, top = (max((whole - part * self.crop) / 2, 0) for whole, part in zip(picture, kept, strict=True))
        return left, top, width - left, height - top
