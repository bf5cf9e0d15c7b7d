"""Tells what kind of data set a path holds."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pytiml._base.errors import FormatError

from . import cifar, folders, idx, npz
from .dataset import SPLITS, Dataset


def splits(path: Path) -> dict[str, Callable[[], Dataset]]:
    """What reads each of the splits that are there. Data that is not split is all for training."""
    if not path.is_dir():
        present = [split for split in SPLITS if npz.has_split(path, split)]
        return {split: partial(npz.read_split, path, split) for split in present or ["train"]}
    for reader in (idx, cifar):
        if present := [split for split in SPLITS if reader.has_split(path, split)]:
            return {split: partial(reader.read_split, path, split) for split in present}

    present_folders = folders.subfolders(path)
    if not present_folders:
        raise FormatError(
            f"{path}: found no data set; expected a folder of pictures per class, images/ and masks/, "
            "IDX files or CIFAR files"
        )
    spellings = {split: [word + end for end in ("", "_set") for word in words] for split, words in SPLITS.items()}
    named = {split: folder for split, names in spellings.items() if (folder := folders.subfolder(path, names))}
    # A split holds folders. One that holds only pictures has no labels, or is a class called "train".
    labelled = {split: folder for split, folder in named.items() if folders.subfolders(folder)}
    if not labelled:
        return {"train": partial(_read_pictures, path, path, path)}
    if others := [name for name, folder in present_folders.items() if folder not in named.values()]:
        raise FormatError(
            f"{path}: cannot tell whether its folders are splits or classes, since {others[0]!r} lies beside "
            f"{next(iter(labelled.values())).name!r}; move it away, or name a folder of classes"
        )
    return {
        split: partial(_read_pictures, folder, labelled.get("train", folder), path)
        for split, folder in labelled.items()
    }


def _read_pictures(folder: Path, training: Path, top: Path) -> Dataset:
    images, masks = folders.subfolder(folder, folders.IMAGE_FOLDERS), folders.subfolder(folder, folders.MASK_FOLDERS)
    if images and masks:
        names = top / "classes.txt"
        return folders.read_masked(images, masks, folders.read_names(names) if names.exists() else None)
    classes = folders.subfolders(training)
    inner = [set(folders.subfolders(each)) for each in classes.values()]
    if len(classes) == 1 and inner[0]:
        raise FormatError(
            f"{training}: expected a folder per class, but there is only {next(iter(classes))!r}; is the data in there?"
        )
    if len(inner[0]) > 1 and all(names == inner[0] for names in inner):
        raise FormatError(
            f"{training}: each of its folders holds {', '.join(sorted(inner[0]))}, so they look like splits and not "
            "classes; call them train, val and test, or name one of them"
        )
    return folders.read_classes(folder, list(classes))
