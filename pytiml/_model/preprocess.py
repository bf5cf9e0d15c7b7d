"""How a picture of any size becomes a network's input."""

from typing import Literal

from pytiml._base import checks
from pytiml._base.description import Description

Box = tuple[float, float, float, float]  # left, top, right, bottom


class Preprocess(Description):
    """Takes the centre of a picture, and resizes it to the network's input.

    The centre is the largest part with the input's proportions, or with `stretch` the whole
    picture. `crop` is the share of its width and height that is kept.
    """

    crop: float = 1.0
    stretch: bool = False
    interpolation: Literal["bilinear", "bicubic", "nearest"] = "bilinear"

    _checks = {
        "crop": checks.number("above 0 and at most 1", lambda crop: 0 < crop <= 1),
        "stretch": checks.flag,
        "interpolation": checks.one_of("bilinear", "bicubic", "nearest"),
    }

    def _box(self, picture: tuple[int, int], target: tuple[int, int]) -> Box:
        """Sizes are (width, height)."""
        width, height = picture
        zoom = min(width / target[0], height / target[1])
        kept = picture if self.stretch else (target[0] * zoom, target[1] * zoom)
        left, top = (max((whole - part * self.crop) / 2, 0) for whole, part in zip(picture, kept, strict=True))
        return left, top, width - left, height - top
