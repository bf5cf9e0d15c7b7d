"""YOLO's labels: a text file for each picture, with a line for each box."""

import math
import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pytiml._base import checks
from pytiml._base.errors import FormatError, import_extra
from pytiml._files import pictures
from pytiml._files.text import read_text

from .. import folders
from ..account import remarked
from ..dataset import SPLITS, Dataset
from ..folders import NAMES_FILE, split_named, subfolder, subfolders
from ..layouts import Readers
from ..tables import whole_number
from .dataset import Box, Scene, Scenes, checked_box, numbered

Pairs = dict[str, tuple[Path, Path]]  # by split, the folder of pictures and that of their labels
NAMES_FILES = (NAMES_FILE, "obj.names", "classes.names")
MOST_NUMBERED = 10_000  # classes without names
MOST_YAML_BYTES, MOST_LINES = 1 << 20, 1 << 16  # the second of one picture's labels


def is_description(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def splits(path: Path) -> Readers:
    """None unless there are such labels. `path` is a data set's folder, or its data.yaml."""
    top = path if path.is_dir() else path.parent
    if not (pairs := _pairs(top)) and path.is_dir():
        return {}
    found = [each for each in folders.entries(top) if is_description(each)] if path.is_dir() else [path]
    tables = {each: table for each in found if "names" in (table := _description(each))}
    if len({str(table["names"]) for table in tables.values()}) > 1:
        raise FormatError(
            f"{top}: {' and '.join(each.name for each in tables)} name other classes; give one as the data"
        )
    if not path.is_dir() and not (pairs := _listed_pairs(path, _description(path)) or pairs):
        raise FormatError(f"{path}: found no folders of pictures and labels, neither where it says nor beside it")
    for listed in (_listed_pairs(*each) for each in tables.items() if path.is_dir()):
        if "train" in listed and all(images.resolve().is_relative_to(top.resolve()) for images, _ in listed.values()):
            pairs |= listed
    names = _names(*next(iter(tables.items()))) if tables else _names_beside(top, pairs)

    def read(split: str) -> Dataset:
        paths, scenes, passed_over = _read(*pairs[split], len(names) if names else None)
        highest = max((box.label for scene in scenes for box in scene.boxes), default=0)
        return remarked(Scenes(paths, scenes, names or numbered(highest + 1), bool(names)), passed_over)

    return {split: partial(read, split) for split in SPLITS if split in pairs}


def _pairs(top: Path) -> Pairs:
    images, labels = subfolder(top, folders.IMAGE_FOLDERS), subfolder(top, ("labels", "label", "annotations"))
    if images and labels:
        inside, known = subfolders(images), subfolders(labels)
        by_split = {split_named(name): folder for name, folder in known.items()}
        named = {
            split_named(name): (folder, known.get(name) or by_split.get(split_named(name), labels / name))
            for name, folder in inside.items()
        }
        is_split = named and None not in named and len(named) == len(inside)
        pairs = {str(split): pair for split, pair in named.items()} if is_split else {"train": (images, labels)}
    elif named_folders := {split: each for name, each in subfolders(top).items() if (split := split_named(name))}:
        pairs = {split: _pair_in(folder) for split, folder in named_folders.items()}
    else:
        pairs = {"train": _pair_in(top)}
    labelled = {split: pair for split, pair in pairs.items() if _has_labels(*pair)}
    for split in sorted(pairs.keys() - labelled.keys() - {"test"}) if labelled else ():  # a test often has none
        if folders.search(pairs[split][0]).pictures:
            raise FormatError(f"{pairs[split][0]}: its pictures have no labels in {pairs[split][1]}")
    return labelled


def _pair_in(folder: Path) -> tuple[Path, Path]:
    """Labels may also lie beside their pictures."""
    images = subfolder(folder, folders.IMAGE_FOLDERS)
    return images or folder, subfolder(folder, ("labels", "label")) or images or folder


def _has_labels(images: Path, labels: Path) -> bool:
    if images == labels:
        names = [os.path.splitext(entry) for entry in os.listdir(labels)]  # noqa: PTH122, PTH208 (for speed)
        texts = {stem for stem, suffix in names if suffix.lower() == ".txt"}
        return any(stem in texts and suffix.lower() in folders.SUFFIXES for stem, suffix in names)
    found = folders.search(labels) if labels.is_dir() else folders.Found()
    return not found.pictures and any(map(_is_label_file, map(Path, found.passed_over)))


def _is_label_file(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and path.name not in NAMES_FILES


def _description(path: Path) -> dict[str, Any]:
    """All of its values are text, so that a class may be called "no"."""
    yaml = import_extra("yaml", "images")
    text = read_text(path, "a data set's YAML", MOST_YAML_BYTES)
    try:
        table = yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise FormatError(f"{path}, line {error.problem_mark.line + 1}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise FormatError(f"{path}: not valid YAML: {error}") from None
    except RecursionError:
        raise FormatError(f"{path}: its lists and tables are nested too deeply") from None
    names = table.get("names", ()) if isinstance(table, dict) else ()
    names = names.values() if isinstance(names, dict) else names
    if not all(isinstance(each, str) for each in names):
        raise FormatError(f"{path}: names must be a list of names, or a table from numbers to names")
    if sum(map(len, names)) > MOST_YAML_BYTES:  # by aliases
        raise FormatError(f"{path}: its names have more than {MOST_YAML_BYTES:,} characters")
    return table if isinstance(table, dict) else {}


def _listed_pairs(path: Path, table: Mapping[str, Any]) -> Pairs:
    """The labels are where the last `images` in a path is `labels`."""
    root, pairs = table.get("path"), Pairs()
    bases = [*([path.parent / root, Path(root)] if isinstance(root, str) else []), path.parent]
    for key, value in table.items():
        if key not in ("train", "val", "test") or not (value and isinstance(value, str)):
            continue
        # Path.is_dir raises for a name that is too long.
        if images := next(filter(os.path.isdir, (base / value for base in bases)), None):
            before, found, after = f"{images.absolute()}/".rpartition("/images/")
            labels = Path(before, "labels", after) if found else images
            pairs |= {str(split_named(key)): (images, labels)} if _has_labels(images, labels) else {}
    return pairs


def _names(path: Path, table: Mapping[str, Any]) -> list[str]:
    names = table["names"]
    if isinstance(names, dict):
        if names.keys() != set(numbered(len(names))):
            raise FormatError(f"{path}: the numbers of its names must run from 0 to {len(names) - 1}")
        names = [names[number] for number in numbered(len(names))]
    listed, declared = _checked_names(path, names), table.get("nc")
    if declared and isinstance(declared, str) and whole_number(declared) != str(len(listed)):
        raise FormatError(f"{path}: its nc is {declared[:20]}, but it has {len(listed):,} names")
    return listed


def _checked_names(path: Path, names: object) -> list[str]:
    try:
        return list(checks.checked("names", names, checks.several(checks.text)))
    except (ValueError, TypeError) as error:
        raise FormatError(f"{path}: {error}") from None


def _names_beside(top: Path, pairs: Pairs) -> list[str] | None:
    labels = [folder for _, folder in pairs.values()]
    places = [top, *labels, *(each.parent for each in labels if top in each.parents)]
    path = next((place / name for place in places for name in NAMES_FILES if (place / name).is_file()), None)
    return _checked_names(path, names) if path and (names := folders.read_names(path)) else None


def _read(images: Path, labels: Path, classes: int | None) -> tuple[list[Path], list[Scene], dict[str, str]]:
    found = folders.search(images)
    if not found.pictures:
        raise FormatError(f"{images}: it has no pictures")
    others = (found if labels == images else folders.search(labels)).passed_over
    by_stem = {folders.stem_within(path, labels): path for path in map(Path, others) if _is_label_file(path)}
    files, scenes = [by_stem.get(folders.stem_within(path, images)) for path in found.pictures], []
    for path, file in zip(found.pictures, files, strict=True):
        size = pictures.upright_size(path)
        boxes = [_box(*line, size, classes) for line in _lines(file)] if file else []
        scenes.append(Scene(size, list({(box.label, box.corners): box for box in boxes}.values())))  # without repeats
    unused = dict.fromkeys(map(str, sorted(set(by_stem.values()) - set(files))), "labels without a picture")
    return found.pictures, scenes, unused | ({} if labels == images else found.passed_over)


def _lines(file: Path) -> Iterator[tuple[str, list[str]]]:
    """Where each is, and its words."""
    if (text := read_text(file, "labels")).count("\n") > MOST_LINES:
        raise FormatError(f"{file}: a picture's labels may have {MOST_LINES:,} lines at most")
    for number, line in enumerate(text.split("\n"), 1):
        if words := line.partition("#")[0].split():
            yield f"{file}, line {number}", words


def _box(origin: str, words: list[str], size: tuple[int, int], classes: int | None) -> Box:
    """An outline, as for YOLO's masks, stands for the box around it."""
    try:
        numbers = [float(word.replace(",", ".")) for word in words[1:]]
    except ValueError:
        numbers = []
    if len(numbers) < 4 or len(numbers) % 2 or not all(map(math.isfinite, numbers)):
        raise FormatError(f"{origin}: expected a class, x, y, width and height, but found {' '.join(words)[:80]!r}")
    if (label := whole_number(words[0])) is None or int(label) >= (classes or MOST_NUMBERED):
        raise FormatError(
            f"{origin}: unknown class {words[0]!r}; expected a number from 0 to {(classes or MOST_NUMBERED) - 1}"
        )
    if max(numbers) > 2:
        raise FormatError(
            f"{origin}: the box lies outside its picture: it has {max(numbers):g}, but needs shares from 0 to 1"
        )
    xs, ys = numbers[::2], numbers[1::2]
    if len(numbers) == 4:
        corners = [xs[0] - xs[1] / 2, ys[0] - ys[1] / 2, xs[0] + xs[1] / 2, ys[0] + ys[1] / 2]
    else:
        corners = [min(xs), min(ys), max(xs), max(ys)]
    return checked_box(int(label), [share * side for share, side in zip(corners, size * 2, strict=True)], size, origin)
