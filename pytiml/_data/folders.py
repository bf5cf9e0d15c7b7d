"""Finds the pictures in folders, and makes data sets of them: by class, or with masks."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pytiml._base.errors import FormatError, unknown
from pytiml._base.records import field, record
from pytiml._base.shape import Array
from pytiml._files import pictures
from pytiml._files.text import read_text

from .account import remarked, spell_passed_over
from .dataset import SPLITS, Pictures
from .labels import in_order

# HEIC is listed so that it is reported, and not skipped, where Pillow cannot read it.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".dib", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".heic", ".heif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx"),
    *(".tga", ".pcx", ".qoi", ".sgi", ".ras"),
}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
IMAGE_FOLDERS = ("images", "image", "imgs", "img")
MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "label", "annotation", "gt")
NAMES_FILE = "classes.txt"
SPLIT_WORDS = {word: split for split, words in SPLITS.items() for word in words}
ClassFolders = Sequence[tuple[str, Path]]  # each with the name of its class

CONFLICT_ADVICE = "keep one, or leave such pictures out with skip_conflicts=True (--skip-conflicts)"
IN_TWO_CLASSES = "in two classes"


def _is_users(name: str) -> bool:
    return not name.startswith(".") and name not in SYSTEM_FOLDERS


def as_text(name: str) -> str:
    """macOS spells accents as two characters where others use one."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def is_picture(name: str | Path) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES  # noqa: PTH122 (a Path takes ten times as long)


def identity(path: Path) -> tuple[int, int]:
    """The same for all links to a file or folder."""
    status = path.stat()
    return status.st_dev, status.st_ino


def split_named(name: str) -> str | None:
    """The split that a name speaks of, as "seg_train", "TestSet" and "val2017" do."""
    words = re.findall(r"t10k|[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    named = {SPLIT_WORDS.get(re.sub("(data|set|dataset|images|labels)$", "", word)) for word in words} - {None}
    return named.pop() if len(named) == 1 else None


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _is_users(path.name))


def subfolders(folder: Path) -> dict[str, Path]:
    with os.scandir(folder) as listed:
        names = [entry.name for entry in listed if _is_users(entry.name) and entry.is_dir()]
    found: dict[str, Path] = {}
    for name in names:
        if found.setdefault(as_text(name), folder / name).name != name:
            raise FormatError(f"{folder} has two folders named {name!r}, with the accents spelled in two ways")
    return {name: found[name] for name in in_order(found)}


def subfolder(folder: Path, names: Iterable[str]) -> Path | None:
    """The first of the `names` that is there, in any case."""
    present = {name.lower(): path for name, path in subfolders(folder).items()}
    return next((present[name] for name in names if name in present), None)


@record()
class Found:
    pictures: list[Path] = field(default_factory=list)
    passed_over: dict[str, str] = field(default_factory=dict)  # each other file, and why


def search(folder: Path) -> Found:
    """At any depth, in an order that is the same on every system. Links are followed, but not back up."""
    found, visited, pending = Found(), set(), [folder]
    while pending:
        parent = pending.pop()
        if (key := identity(parent)) in visited or (parent != folder and _leads_up(parent, folder)):
            found.passed_over[str(parent)] = "a second way into a folder"
            continue
        visited.add(key)
        with os.scandir(parent) as listed:
            inside = sorted((entry for entry in listed if _is_users(entry.name)), key=lambda entry: entry.name)
        pending += [parent / entry.name for entry in reversed(inside) if entry.is_dir()]
        for entry in inside:
            if entry.is_dir():
                continue
            if is_picture(entry.name):
                found.pictures.append(parent / entry.name)
            else:
                found.passed_over[str(parent / entry.name)] = "no picture's extension"
    found.pictures.sort(key=lambda path: as_text(str(path)))
    return found


def _leads_up(link: Path, folder: Path) -> bool:
    return link.is_symlink() and link.resolve() in (folder.parent.resolve() / folder.name).parents


def pictures_in(folder: Path) -> list[Path]:
    return search(folder).pictures


def read_classes(
    own: ClassFolders, held_out: ClassFolders, classes: list[str], may_be_empty: bool, skip_conflicts: bool
) -> Pictures:
    """The pictures in the `own` folders. Those of other splits, `held_out`, are only compared with them."""
    numbers = {name: number for number, name in enumerate(classes)}
    named: list[tuple[Path, str]] = []
    passed_over: dict[str, str] = {}
    for name, folder in own:
        found = search(folder)
        if found.pictures and name not in numbers:
            raise FormatError(f"{folder}: the training split has no such class: {unknown('class', name, classes)}")
        named += [(path, name) for path in found.pictures]
        passed_over |= found.passed_over
    others = [(path, name) for name, folder in held_out for path in pictures_in(folder) if path.exists()]
    conflicts = _in_two_classes(named + others, skip_conflicts)
    passed_over |= {str(path): IN_TWO_CLASSES for path, _ in named if path in conflicts}
    named = [(path, name) for path, name in named if path not in conflicts]
    filled = {name for _, name in named}
    for name, folder in own:
        if name not in filled and not (may_be_empty and filled):
            inside = {each: why for each, why in passed_over.items() if folder in Path(each).parents}
            raise FormatError("; ".join([f"{folder}: this class has no pictures", *spell_passed_over(inside)]))
    data = Pictures(checked([path for path, _ in named]), np.array([numbers[name] for _, name in named]), classes)
    return remarked(data, passed_over)


def _in_two_classes(named: list[tuple[Path, str]], skip_conflicts: bool) -> set[Path]:
    """Links may lead to one file from several."""
    identities = [identity(path) for path, _ in named]
    firsts: dict[tuple[int, int], tuple[Path, str]] = {}
    conflicts = set()
    for (path, name), key in zip(named, identities, strict=True):
        first, first_name = firsts.setdefault(key, (path, name))
        if name == first_name:
            continue
        if not skip_conflicts:
            raise FormatError(
                f"{first} and {path} are one file, so it is in two classes, {first_name!r} and {name!r}; "
                + CONFLICT_ADVICE
            )
        conflicts.add(key)
    return {path for (path, _), key in zip(named, identities, strict=True) if key in conflicts}


def read_masked(images: Path, masks: Path, classes: list[str] | None) -> Pictures:
    found, found_masks = search(images), search(masks)
    if found.pictures and not found_masks.pictures:
        raise FormatError(f"{masks}: it has no masks; if a table labels the pictures, name it with labels= (--labels)")
    by_stem: dict[str, Path] = {}
    for mask in found_masks.pictures:
        if by_stem.setdefault(stem_within(mask, masks), mask) != mask:
            raise FormatError(
                f"{mask} and {by_stem[stem_within(mask, masks)].name} could both be the mask of one picture"
            )
    targets = []
    for path in found.pictures:
        mask_path = by_stem.get(stem_within(path, images)) or by_stem.get(stem_within(path, images) + "_mask")
        if mask_path is None:
            raise FormatError(f"{path}: there is no mask of that name in {masks}")
        targets.append(mask_path)
    if not targets:
        raise FormatError(f"{images}: it has no pictures")
    unused = dict.fromkeys(map(str, sorted(set(found_masks.pictures) - set(targets))), "a mask without a picture")
    data = Pictures(checked(found.pictures), checked(targets), classes)
    return remarked(data, found.passed_over | found_masks.passed_over | unused)


def names_in(folder: Path) -> list[str] | None:
    return read_names(folder / NAMES_FILE) if (folder / NAMES_FILE).exists() else None


def read_names(path: Path) -> list[str]:
    """Class names, one on each line."""
    return [line.strip() for line in read_text(path, "class names").splitlines() if line.strip()]


def stem_within(path: Path, folder: Path) -> str:
    return as_text(str(path.relative_to(folder).with_suffix("")))


def checked(paths: list[Path]) -> Array:
    """Reads every header now, so that most bad files are found before training starts."""
    for path in paths:
        with pictures.opened(path):
            pass
    return np.array(paths, object)
