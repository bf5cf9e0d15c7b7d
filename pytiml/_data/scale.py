"""The scale of a data set's pixels: how deep its camera is, and whether it is the scale that a model expects."""

from collections.abc import Iterable

import numpy as np

from pytiml._base.shape import Array, ceil_div
from pytiml._files.pictures import Picture
from pytiml._layers.base import Layer
from pytiml._layers.norm import Normalize

SAMPLES = 64  # pictures that stand for a data set
CAMERA_BITS = (10, 12, 14, 16)
# After a Normalize layer, values are meant to be about one in size.
LEAST_SPREAD, MOST_SIZE = 0.07, 5


def sample(count: int) -> list[int]:
    """Spread evenly, so that every class has its share."""
    return list(range(0, count, ceil_div(count, SAMPLES) or 1))


def camera_bits(pictures: Iterable[Picture]) -> int | None:
    """The fewest that hold the brightest pixel. None if no picture has more than 8."""
    needed = max((each.bits or _brightest(each).bit_length() for each in pictures if each.is_deep), default=None)
    return None if needed is None else _camera_for(needed)


def _camera_for(needed: int) -> int:
    return next(bits for bits in CAMERA_BITS if bits >= needed)


def _brightest(picture: Picture) -> int:
    colours = 3 if picture.pixels.shape[2] >= 3 else 1  # and then perhaps alpha
    return int(picture.pixels[..., :colours].max())


def other_depth(pictures: Iterable[Picture], models_bits: int | None) -> str | None:
    """A note, if these pictures fill more bits than the model's camera, or fewer than 16 for a model without one."""
    deep = (each for each in pictures if each.is_deep and not each.bits)
    if (needed := max((_brightest(each).bit_length() for each in deep), default=None)) is None:
        return None
    bits = _camera_for(needed)
    advice = f"unless the model was trained on them as they are, give it Preprocess(bits={bits}) or --bits {bits}"
    if models_bits:
        is_over = needed > models_bits
        return (
            f"its pictures fill {needed} bits, but the model's white has {models_bits}; {advice}" if is_over else None
        )
    return f"its pictures fill only {bits} of their 16 bits, and so are dark; {advice}" if bits < 16 else None


def far_off(images: Iterable[Array], first_layer: Layer) -> str | None:
    """A note, if the network starts by normalising its input and these images are not what it does that for."""
    if not isinstance(first_layer, Normalize):
        return None
    ranges = np.array(
        [(each.min(1), each.max(1), each.mean(1, float)) for each in (x.reshape(len(x), -1) for x in images)]
    )
    if not ranges.size or not np.isfinite(ranges).all():
        return None
    lows, highs, means = ranges[:, 0].min(0), ranges[:, 1].max(0), ranges[:, 2].mean(0)  # per channel
    mean, std, scale = map(np.asarray, (first_layer.mean, first_layer.std, first_layer.scale))
    spread, size = np.max((highs - lows) * np.abs(scale) / std), np.max(np.abs(means * scale - mean) / std)
    if not (0 < spread < LEAST_SPREAD or size > MOST_SIZE) or not scale.all():
        return None
    low, high = np.sort([np.min((mean - 2 * std) / scale), np.max((mean + 2 * std) / scale)])
    expected = "0 to 255" if 150 < high < 400 else "0 to 1" if 0.6 < high < 1.6 else f"about {low:.3g} to {high:.3g}"
    return f"its values run from {lows.min():.5g} to {highs.max():.5g}, but the model expects {expected}"
