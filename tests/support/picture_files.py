"""Writes folders of pictures for the tests."""

import struct
import zlib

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


def save_deep_png(path, values):
    """(H, W, 3 or 4) of 16 bits, which Pillow cannot write."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, {3: 2, 4: 6}[values.shape[2]], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )
    return path


def save_tiff(path, data, size, bits, photometric, samples=1, deflated=False, extra=None, planar=False):
    """One strip of little-endian bytes, in kinds that Pillow cannot write."""
    data = zlib.compress(data) if deflated else data
    tags = {256: size[0], 257: size[1], 258: bits, 259: 8 if deflated else 1, 262: photometric, 273: 8, 277: samples}
    tags |= {278: size[1], 279: len(data), 284: 1 + planar} | ({} if extra is None else {338: extra})
    entries = b"".join(
        struct.pack("<HHII", tag, 4 if tag in (273, 279) else 3, 1, value) for tag, value in tags.items()
    )
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory)
    return path
