"""Writes folders of pictures for the tests."""

import numpy as np
from PIL import Image

COLOURS = {"blue": (20, 30, 220), "green": (30, 200, 40), "red": (220, 30, 20)}


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def noisy(colour, seed, size=None):
    random = np.random.default_rng(seed)
    noise = random.integers(-20, 20, (*(size or random.integers(12, 30, 2)), 3))
    return (noise + COLOURS[colour]).astype("u1")


def write_classes(folder, per_class=5, colours=COLOURS):
    """A class for each colour, in mixed sizes and formats."""
    for colour in colours:
        for i in range(per_class):
            save(folder / colour / f"{i}{('.png', '.JPG', '.bmp')[i % 3]}", noisy(colour, i))
    return folder


def write_masked(folder, count=6, size=(24, 36)):
    """Red rectangles, of class 1, on blue."""
    for i in range(count):
        mask = np.zeros(size, "u1")
        mask[i : i + 12, 3 * i : 3 * i + 15] = 1
        save(folder / "images" / f"{i}.png", np.where(mask[..., None], noisy("red", i, size), noisy("blue", i, size)))
        indexed = Image.fromarray(mask)
        indexed.putpalette([0, 0, 0, 128, 64, 0])
        save(folder / "masks" / f"{i}.png", indexed)
    return folder
