"""NumPy archives of images and labels, under the names that people give them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pytiml._base.errors import FormatError
from pytiml._base.shape import Array
from pytiml._machine.memory import require

from .dataset import SPLITS, Arrays

PAIRS = (("x", "y"), ("images", "labels"), ("images", "masks"))
COLOUR_COUNTS = (1, 3, 4)


@contextmanager
def reading(path: Path, what: str) -> Iterator[BinaryIO]:
    """zipfile, its decompressors and NumPy's header parser all have errors of their own for damage."""
    with path.open("rb") as file:
        try:
            yield file
        except MemoryError:
            raise
        except Exception as error:
            raise FormatError(f"{path}: damaged, or not {what} ({error})") from None


@contextmanager
def opened(path: Path, what: str) -> Iterator[Any]:
    with reading(path, what) as file:
        yield np.lib.npyio.NpzFile(file)


def _array(archive: Any, key: str, path: Path) -> Array:
    """NumPy allocates what a header declares, and a checksum counts only once a member is read to its end."""
    member = archive.zip.getinfo(f"{key}.npy")
    with archive.zip.open(member) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
        declared, present = math.prod(shape) * dtype.itemsize, member.file_size - file.tell()
    if declared != present and not dtype.hasobject:
        raise ValueError(f"{key} has {present:,} bytes, but its shape {shape} takes {declared:,}")
    require(declared, f"{path}: {key}")
    values: Array = archive[key]
    return values


def _keys(path: Path, split: str) -> tuple[str, str] | None:
    with opened(path, "an .npz archive") as archive:
        present = {key.lower(): key for key in archive.files}
    forms = [form for word in SPLITS[split] for form in ("{}_" + word, word + "_{}")] + ["{}"] * (split == "train")
    pairs = ((form.format(x), form.format(y)) for form in forms for x, y in PAIRS)
    return next(((present[x], present[y]) for x, y in pairs if x in present and y in present), None)


def has_split(path: Path, split: str) -> bool:
    return _keys(path, split) is not None


def read_split(path: Path, split: str) -> Arrays:
    keys = _keys(path, split)
    with opened(path, "an archive of images and labels") as archive:
        if keys is None:
            raise ValueError(
                f"expected x_{split} and y_{split}, or images and labels; found {', '.join(archive.files)}"
            )
        x, y = (_array(archive, key, path) for key in keys)
        classes = (
            [name.decode() if isinstance(name, bytes) else str(name) for name in _array(archive, "classes", path)]
            if "classes" in archive
            else None
        )
        if not x.size:
            raise ValueError(f"{keys[0]} is empty")
        if x.ndim == 3:
            x = x[:, None]
        elif x.ndim == 4 and x.shape[3] in COLOUR_COUNTS and x.shape[1] not in COLOUR_COUNTS:
            x = x.transpose(0, 3, 1, 2)
        return Arrays(x, y[:, 0] if y.shape[1:] == (1,) and y.dtype.kind in "iu" else y, classes)
