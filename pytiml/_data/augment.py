"""Random changes to training batches."""

from typing import TYPE_CHECKING

import numpy as np

from pytiml._base import checks
from pytiml._base.description import Description
from pytiml._base.shape import Array

if TYPE_CHECKING:
    from numpy.random import Generator


class Augment(Description):
    """Flips and crops for `fit(augment=...)`, drawn anew for each image. Masks get the same ones.

    `flip` mirrors half of the images left to right, and `flip_vertical` top to bottom. `shift` mirrors
    that many pixels onto each edge, and crops the image back to its size at a random place.
    """

    flip: bool = True
    shift: int = 0
    flip_vertical: bool = False

    _checks = {"flip": checks.flag, "shift": checks.integer(0), "flip_vertical": checks.flag}

    def __call__(self, x: Array, y: Array, random: "Generator") -> tuple[Array, Array]:
        if x.ndim != 4:
            raise ValueError(f"Augment takes images, as (N, C, H, W); got the shape {x.shape}")
        if self.shift >= min(x.shape[2:]):
            raise ValueError(f"a shift of {self.shift} is too large for images of {x.shape[2]}×{x.shape[3]}")
        has_masks = y.ndim >= 3 and y.shape[-2:] != (1, 1)
        if has_masks and self.shift and y.shape[-2:] != x.shape[2:]:
            raise ValueError(f"a shift needs masks of the images' size {x.shape[2:]}, but they have {y.shape[-2:]}")
        flips = (random.random((len(x), 2)) < 0.5) & (self.flip_vertical, self.flip)
        shifts = random.integers(-self.shift, self.shift, (len(x), 2), endpoint=True)
        return _moved(x, flips, shifts), _moved(y, flips, shifts) if has_masks else y


def _moved(batch: Array, flips: Array, shifts: Array) -> Array:
    moved = np.empty_like(batch)
    for i, image in enumerate(batch):
        for axis, flip, shift in zip((-2, -1), flips[i], shifts[i], strict=True):
            if flip or shift:
                last = image.shape[axis] - 1
                cells = last - np.abs(last - np.abs(np.arange(last + 1) + shift))
                image = image.take(cells[::-1] if flip else cells, axis)
        moved[i] = image
    return moved
