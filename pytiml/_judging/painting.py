"""Pictures with heat or boxes on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._files import framing, pictures

# From cold to hot, as red, green, blue and opacity. What is cold is only dimmed, so that it can still be seen.
SCALE = np.array([(0, 0, 40, 0.35), (90, 20, 130, 0.4), (220, 60, 60, 0.45), (255, 160, 0, 0.5), (255, 255, 120, 0.55)])
BOX_COLOURS = ("#0072b2", "#d55e00", "#00875f", "#b0508a", "#a06e00", "#3d8fb8", "#7a5195", "#666666")


def heated(image: Any, heat: Any) -> Any:
    """Both are Pillow images of one size: in RGB, and in greys."""
    levels = np.linspace(0, 255, len(SCALE))
    palette = np.stack([np.interp(np.arange(256), levels, column) for column in (SCALE * (1, 1, 1, 255)).T], axis=1)
    paint = pictures.pillow().fromarray(palette.astype(np.uint8)[np.asarray(heat)])
    return pictures.pillow().alpha_composite(image.convert("RGBA"), paint).convert("RGB")


def as_bytes(heat: Array) -> Array:
    return np.asarray(np.rint(np.nan_to_num(heat * 255.0)), np.uint8)


def shown(net: CNN, source: Any, longest_side: int | None = None) -> Any:
    """A picture in RGB, with a camera's white as the model has it."""
    file = pictures.file_of(source)
    picture = pictures.read(file, longest_side) if file else pictures.picture_of(source)
    bits = picture.bits or (net.preprocess and net.preprocess.bits)
    if picture.is_deep and bits:
        picture = picture._replace(bits=bits, pixels=np.minimum(picture.pixels, (1 << bits) - 1))
    image = framing.as_shown(picture, "RGB").copy()
    if longest_side:
        image.thumbnail((longest_side, longest_side))
    return image


def heat_on_picture(net: CNN, image: Any, heat: Array) -> Any:
    """`heat` covers the network's input, and `image` is the whole picture."""
    return heated(image, net._framing().on_picture(as_bytes(heat), image.size, 0, smooth=True))


def heat_on_input(image: Any, heat: Array) -> Any:
    return heated(image, pictures.pillow().fromarray(as_bytes(heat)).resize(image.size))


def against(heat: Array, threshold: float) -> Array:
    """From 0 to 1 on one scale for all pictures, so that a good part stays dark. The threshold is at two thirds."""
    return np.asarray((heat / max(threshold, 1e-30) * 2 - 4 / 3).clip(0, 1))


def fitted(image: Any, side: int) -> Any:
    return pictures.pillow("ImageOps").contain(image, (side, side), pictures.pillow().Resampling.NEAREST)


def of_values(values: Array, side: int) -> Any:
    """Of an (H, W, C) input on any scale."""
    if values.dtype != np.uint8:
        values = np.nan_to_num(values.astype(np.float32))
        values = as_bytes((values - values.min()) / (np.ptp(values) or 1))
    return fitted(pictures.as_image(np.ascontiguousarray(values[..., :3])).convert("RGB"), side)


def with_boxes(image: Any, boxes: Array, size: tuple[int, int], names: Sequence[str]) -> Any:
    """The boxes are as `Boxes` gives them, for the picture at that size. A score that is NaN is not shown."""
    image, unit = image.copy(), max(max(image.size) // 400, 1)
    draw, font = pictures.pillow("ImageDraw").Draw(image), pictures.pillow("ImageFont").load_default(11 * unit)
    for *corners, score, label in boxes[::-1].tolist():
        left, top, right, bottom = np.multiply(corners, np.divide(image.size, size).tolist() * 2).tolist()
        colour, text = BOX_COLOURS[int(label) % len(BOX_COLOURS)], names[int(label)] + f" {score:.0%}" * (score >= 0)
        draw.rectangle((left, top, right, bottom), outline=colour, width=2 * unit)
        place = (left + unit, top - 13 * unit if top >= 13 * unit else top)
        draw.rectangle((left, place[1], left + draw.textlength(text, font) + 2 * unit, place[1] + 13 * unit), colour)
        draw.text(place, text, "white", font)
    return image
