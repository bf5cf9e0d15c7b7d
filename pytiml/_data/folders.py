"""Folders of pictures: one per class, or images beside masks."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pytiml._base.errors import FormatError
from pytiml._base.shape import Array
from pytiml._files import pictures

from .dataset import Pictures

# HEIC is listed so that it is reported, and not skipped, where Pillow cannot read it.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".heic", ".heif"),
}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
IMAGE_FOLDERS = ("images", "image", "imgs", "img")
MASK_FOLDERS = ("masks", "mask", "labels", "annotations")


def _is_users(name: str) -> bool:
    return not name.startswith(".") and name not in SYSTEM_FOLDERS


def _as_text(name: str) -> str:
    """macOS spells accents as two characters where others use one."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def subfolders(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in folder.iterdir():
        if _is_users(path.name) and path.is_dir() and found.setdefault(_as_text(path.name), path) != path:
            raise FormatError(f"{folder} has two folders named {path.name!r}, with the accents spelled in two ways")
    numbered = all(name.isdecimal() for name in found)  # then folder 10 is class 10, and not class 2
    return dict(sorted(found.items(), key=lambda item: (numbered and int(item[0]), item[0])))


def subfolder(folder: Path, names: Iterable[str]) -> Path | None:
    """The first of the `names` that is there, in any case."""
    present = {name.lower(): path for name, path in subfolders(folder).items()}
    return next((present[name] for name in names if name in present), None)


def pictures_in(folder: Path) -> list[Path]:
    """At any depth, in an order that is the same on every system."""

    def fail(error: OSError) -> None:
        raise error

    found, visited = [], set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = [
            name for name in sorted(folders) if _is_users(name) and Path(parent, name).resolve() not in visited
        ]
        found += [Path(parent, name) for name in files if _is_users(name) and Path(name).suffix.lower() in SUFFIXES]
    return sorted(found, key=lambda path: _as_text(str(path)))


def read_classes(folder: Path, classes: list[str]) -> Pictures:
    paths, labels = [], []
    for name, class_folder in subfolders(folder).items():
        if name not in classes:
            raise FormatError(f"{class_folder}: the training split has no such class")
        found = pictures_in(class_folder)
        if not found:
            raise FormatError(f"{class_folder}: this class has no pictures")
        paths += found
        labels += [classes.index(name)] * len(found)
    if not paths:
        raise FormatError(f"{folder}: it has no folders of pictures")
    return Pictures(_checked(paths), np.array(labels), classes)


def read_masked(images: Path, masks: Path, classes: list[str] | None) -> Pictures:
    by_stem: dict[str, Path] = {}
    for mask in pictures_in(masks):
        if by_stem.setdefault(_stem(mask, masks), mask) != mask:
            raise FormatError(f"{mask} and {by_stem[_stem(mask, masks)].name} could both be the mask of one picture")
    paths, targets = pictures_in(images), []
    for path in paths:
        mask_path = by_stem.get(_stem(path, images)) or by_stem.get(_stem(path, images) + "_mask")
        if mask_path is None:
            raise FormatError(f"{path}: there is no mask of that name in {masks}")
        targets.append(mask_path)
    if not paths:
        raise FormatError(f"{images}: it has no pictures")
    return Pictures(_checked(paths), _checked(targets), classes)


def read_names(path: Path) -> list[str]:
    """Class names, one on each line."""
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise FormatError(f"{path}: class names must be saved as UTF-8 text") from None


def _stem(path: Path, folder: Path) -> str:
    return _as_text(str(path.relative_to(folder).with_suffix("")))


def _checked(paths: list[Path]) -> Array:
    """Reads every header now, so that most bad files are found before training starts."""
    for path in paths:
        with pictures.opened(path):
            pass
    return np.array(paths, object)
