"""IDX, the format of MNIST and Fashion-MNIST: a type code, big-endian sizes, and the values."""

import gzip
import math
import re
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from pytiml._base.errors import FormatError, about
from pytiml._base.shape import Array
from pytiml._machine.memory import require

from .dataset import SPLITS, Arrays

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
READ_BYTES = 1 << 20
MAX_INFLATION = 1032  # of data that gzip has packed


def has_split(folder: Path, split: str) -> bool:
    return any(_candidates(folder, split, part) for part in ("images", "labels"))


def read_split(folder: Path, split: str) -> Arrays:
    images_path, labels_path = (_find(folder, split, part) for part in ("images", "labels"))
    images, labels = read(images_path), read(labels_path)
    if not 2 <= images.ndim <= 4:
        raise FormatError(f"{images_path}: expected images, found an array of the shape {images.shape}")
    if len(labels) != len(images):
        raise FormatError(
            f"{images_path} has {len(images):,} images, but {labels_path.name} has {len(labels):,} labels"
        )
    return Arrays(images[:, None] if images.ndim == 3 else images, labels)


def _candidates(folder: Path, split: str, part: str) -> list[Path]:
    pattern = rf"(?!\.)(.*[-_. ])?({'|'.join(SPLITS[split])})[-_. ]{part}[-_. ]idx\d*([-_.][a-z]+)??(\.gz)?"
    return sorted(
        path for path in folder.iterdir() if re.fullmatch(pattern, path.name, re.IGNORECASE) and path.is_file()
    )


def _find(folder: Path, split: str, part: str) -> Path:
    found = _candidates(folder, split, part)
    if not found:
        example = f"{split}-{part}-idx{3 if part == 'images' else 1}-ubyte"
        raise FormatError(f"{folder}: found no {split} {part}; expected a file named like {example} or {example}.gz")
    # An archive may lie beside what was unpacked from it, and unpackers spell the name in two ways.
    if len({re.sub(r"\W|_|gz$", "", path.name.lower()) for path in found}) > 1:
        raise FormatError(
            f"{folder}: several files could be the {split} {part}: {', '.join(path.name for path in found)}"
        )
    return min(found, key=lambda path: len(path.name))


def read(path: Path) -> Array:
    with about(path), path.open("rb") as file:
        try:
            if file.peek(2)[:2] == b"\x1f\x8b":
                return _parse(gzip.GzipFile(fileobj=file), path, MAX_INFLATION * path.stat().st_size)
            return _parse(file, path, path.stat().st_size)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise FormatError(f"the gzip data is damaged: {error}") from None


def _parse(stream: BufferedIOBase, path: Path, most_bytes: int) -> Array:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in DTYPES or not 1 <= magic[3] <= 4:
        raise FormatError(f"not an IDX file: it starts with {magic!r}")
    sizes = stream.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise FormatError("cut short within its header")
    shape, dtype = tuple(np.frombuffer(sizes, ">u4").tolist()), np.dtype(DTYPES[magic[2]])
    expected = math.prod(shape) * dtype.itemsize
    if not expected:
        raise FormatError(f"it is empty: its header gives the shape {shape}")
    require(min(expected, most_bytes), str(path))
    data = bytearray()  # grown as data arrives, since a damaged header may promise any amount
    while len(data) <= expected and (chunk := stream.read(READ_BYTES)):
        data += chunk
    if len(data) != expected:
        found = f"only {len(data):,}" if len(data) < expected else "more"
        raise FormatError(f"its header promises {expected:,} bytes for the shape {shape}, but it has {found}")
    return np.frombuffer(data, dtype).reshape(shape)
