"""NumPy archives of images and labels, under the names that people give them."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pytiml._base.errors import FormatError, unknown
from pytiml._base.shape import Array
from pytiml._machine.memory import require

from .account import remarked
from .dataset import SPLITS, Arrays
from .labels import in_order

PAIRS = (("x", "y"), ("images", "labels"), ("images", "masks"))
COLOUR_COUNTS = (1, 3, 4)


@contextmanager
def reading(path: Path, what: str) -> Iterator[BinaryIO]:
    """zipfile, its decompressors and NumPy's header parser all have errors of their own for damage."""
    with path.open("rb") as file:
        try:
            yield file
        except (MemoryError, FormatError):
            raise
        except Exception as error:
            raise FormatError(f"{path}: damaged, or not {what} ({error})") from None


class _Archive(Mapping[str, Array]):
    """NumPy's own allocates what a header declares, and a checksum counts only once a member is read to its end."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        import zipfile  # here, to keep start-up short

        self._zip, self._path = zipfile.ZipFile(file), path
        self._members = {member.filename.removesuffix(".npy"): member for member in self._zip.infolist()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, key: str) -> Array:
        member = self._members[key]
        with self._zip.open(member) as file:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read_header(file)
            declared, present = math.prod(shape) * dtype.itemsize, member.file_size - file.tell()
        if dtype.hasobject:
            raise FormatError(
                f"{self._path}: {key} holds Python objects, which only the unsafe allow_pickle could read; "
                "save it with .astype(str), or as numbers"
            )
        if declared != present:
            raise ValueError(f"{key} has {present:,} bytes, but its shape {shape} takes {declared:,}")
        require(declared, f"{self._path}: {key}")
        with self._zip.open(member) as file:
            return np.lib.format.read_array(file)


@contextmanager
def opened(path: Path, what: str) -> Iterator[Mapping[str, Any]]:
    with reading(path, what) as file:
        yield _Archive(file, path)


def _keys(names: Iterable[str], split: str) -> tuple[str, str] | None:
    present = {key.lower(): key for key in names}
    forms = [form for word in SPLITS[split] for form in ("{}_" + word, word + "_{}")] + ["{}"] * (split == "train")
    pairs = ((form.format(x), form.format(y)) for form in forms for x, y in PAIRS)
    return next(((present[x], present[y]) for x, y in pairs if x in present and y in present), None)


def has_split(path: Path, split: str) -> bool:
    with opened(path, "an .npz archive") as archive:
        return _keys(archive, split) is not None


def read_split(path: Path, split: str) -> Arrays:
    with opened(path, "an archive of images and labels") as archive:
        pairs = {each: keys for each in SPLITS if (keys := _keys(archive, each))}
        if split not in pairs:
            raise FormatError(
                f"{path}: expected x_{split} and y_{split}, or images and labels; found {', '.join(archive)}"
            )
        x, y = (archive[key] for key in pairs[split])
        classes = _texts(archive["classes"]) if "classes" in archive else None
        if y.dtype.kind in "US" and classes is None:  # those of all splits, so that they number them alike
            stored = (archive[key] for _, key in pairs.values())
            classes = in_order(_composed(name) for labels in stored for name in _texts(np.unique(labels)))
        used = {"classes", *(key for keys in pairs.values() for key in keys)}
        unused = {key: "an array of no split" for key in archive if key not in used}
    try:
        if not x.size:
            raise ValueError(f"{pairs[split][0]} is empty")
        if classes and y.dtype.kind in "US":
            y = _numbered(y, classes)
        y = y[:, 0] if y.shape[1:] == (1,) and y.dtype.kind in "iu" else y
        return remarked(Arrays(_channels_first(x), y, classes), unused)
    except (ValueError, TypeError) as error:
        raise FormatError(f"{path}: {error}") from None


def _texts(names: Array) -> list[str]:
    return [name.decode() if isinstance(name, bytes) else str(name) for name in names]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _numbered(y: Array, classes: list[str]) -> Array:
    numbers = {_composed(name): number for number, name in enumerate(classes)}
    distinct, places = np.unique(y, return_inverse=True)
    names = [_composed(name) for name in _texts(distinct)]
    if missing := [name for name in names if name not in numbers]:
        raise ValueError(f"a label is not among its classes: {unknown('class', missing[0], classes)}")
    labels: Array = np.array([numbers[name] for name in names], np.int64)[places].reshape(y.shape)
    return labels


def _channels_first(x: Array) -> Array:
    if x.ndim == 4 and x.shape[3] in COLOUR_COUNTS and x.shape[1] not in COLOUR_COUNTS:
        return x.transpose(0, 3, 1, 2)
    return x[:, None] if x.ndim == 3 else x
