"""Pictures with heat on them."""

from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._files import framing, pictures

# From cold to hot, as red, green, blue and opacity. What is cold is only dimmed, so that it can still be seen.
SCALE = np.array([(0, 0, 40, 0.35), (90, 20, 130, 0.4), (220, 60, 60, 0.45), (255, 160, 0, 0.5), (255, 255, 120, 0.55)])


def heated(image: Any, heat: Any) -> Any:
    """Both are Pillow images of one size: in RGB, and in greys."""
    levels = np.linspace(0, 255, len(SCALE))
    palette = np.stack([np.interp(np.arange(256), levels, column) for column in (SCALE * (1, 1, 1, 255)).T], axis=1)
    paint = pictures.pillow().fromarray(palette.astype(np.uint8)[np.asarray(heat)])
    return pictures.pillow().alpha_composite(image.convert("RGBA"), paint).convert("RGB")


def as_bytes(heat: Array) -> Array:
    return np.asarray(np.rint(np.nan_to_num(heat * 255.0)), np.uint8)


def shown(net: CNN, path: Path, longest_side: int | None = None) -> Any:
    """A picture's file in RGB, with a camera's white as the model has it."""
    picture = pictures.read(path, longest_side)
    bits = picture.bits or (net.preprocess and net.preprocess.bits)
    if picture.is_deep and bits:
        picture = picture._replace(bits=bits, pixels=np.minimum(picture.pixels, (1 << bits) - 1))
    image = framing.as_shown(picture, "RGB")
    if longest_side:
        image.thumbnail((longest_side, longest_side))
    return image


def heat_on_picture(net: CNN, image: Any, heat: Array) -> Any:
    """`heat` covers the network's input, and `image` is the whole picture."""
    return heated(image, net._framing().on_picture(as_bytes(heat), image.size, 0, smooth=True))
