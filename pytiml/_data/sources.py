"""Tells what kind of data set a path holds."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from .._errors import FormatError
from . import cifar, folders, idx, npz
from .dataset import Dataset

SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


def splits(path: Path) -> dict[str, Callable[[], Dataset]]:
    """What reads each of the splits that are there. Data that is not split is all for training."""
    if not path.is_dir():
        present = [split for split in SPLIT_FOLDERS if npz.has_split(path, split)]
        return {split: partial(npz.read_split, path, split) for split in present or ["train"]}
    for reader in (idx, cifar):
        if present := [split for split in SPLIT_FOLDERS if reader.has_split(path, split)]:
            return {split: partial(reader.read_split, path, split) for split in present}

    named = {split: folder for split, names in SPLIT_FOLDERS.items() if (folder := folders.subfolder(path, names))}
    if named and all(map(folders.subfolders, named.values())):  # a class may be called "train" too, but holds pictures
        return {
            split: partial(_read_pictures, folder, named.get("train", folder), path) for split, folder in named.items()
        }
    if not folders.subfolders(path):
        raise FormatError(
            f"{path}: found no data set; expected a folder of pictures per class, "
            "images/ and masks/, IDX files or CIFAR files"
        )
    return {"train": partial(_read_pictures, path, path, path)}


def _read_pictures(folder: Path, training: Path, top: Path) -> Dataset:
    images, masks = folders.subfolder(folder, ["images"]), folders.subfolder(folder, folders.MASK_FOLDERS)
    if images and masks:
        names = top / "classes.txt"
        return folders.read_masked(images, masks, folders.read_names(names) if names.exists() else None)
    classes = list(folders.subfolders(training))
    if len(classes) < 2:
        raise FormatError(
            f"{training}: a folder per class needs two or more, but there is only {classes[0]!r}; is the data in there?"
        )
    return folders.read_classes(folder, classes)
