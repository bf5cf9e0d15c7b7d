"""COCO's JSON, as boxes or as masks."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

from pytiml._base import checks
from pytiml._base.errors import FormatError
from pytiml._files import pictures
from pytiml._files.text import read_text
from pytiml._machine.memory import require

from .. import folders
from ..account import remarked
from ..dataset import SPLITS, Dataset, Pictures, objects
from ..folders import split_named, subfolder, subfolders
from ..index import Index
from ..layouts import Readers
from ..masks.outlines import Outlines, checked_outline
from .dataset import Box, Scene, Scenes, checked_box

BACKGROUND = "background"
MOST_BYTES = 1 << 31
OTHER_KINDS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")  # of COCO's own files


def splits(path: Path, task: str | None) -> Readers:
    """None unless there are such files. `path` is a data set's folder, or one of them."""
    if not path.is_dir():
        is_apart = path.parent.name.lower() == "annotations"
        return {"train": partial(_read, path.absolute().parent.parent if is_apart else path.parent, path, task)}
    by_split: dict[str, Path] = {}
    for file in _files(path):
        split = split_named(file.stem) or next(
            filter(None, map(split_named, file.relative_to(path).parts[:-1])), "train"
        )
        if by_split.setdefault(split, file) != file:
            raise FormatError(
                f"{path}: the labels could be in {by_split[split].name} or {file.name}; give one as the data"
            )
    return {split: partial(_read, path, by_split[split], task) for split in SPLITS if split in by_split}


def _files(top: Path) -> Iterator[Path]:
    holders = [top, *(folder for name, folder in subfolders(top).items() if split_named(name))]
    for holder in holders:
        for folder in filter(None, (holder, subfolder(holder, ("annotations", "labels")))):
            for file in sorted(folder.glob("[!.]*.[jJ][sS][oO][nN]")):
                if file.is_file() and not file.name.startswith(OTHER_KINDS) and _is_coco(file):
                    yield file


def _is_coco(file: Path) -> bool:
    if (size := file.stat().st_size) > MOST_BYTES:
        return True  # and refused when it is read
    require(2 * size, str(file))
    content = file.read_bytes().replace(b"\0", b"")  # UTF-16 is refused later, with the reason
    return b'"images"' in content and b'"annotations"' in content


@contextmanager
def _parsing(where: object) -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except KeyError as error:
        raise FormatError(f"{where}: the key {error} is missing") from None
    except json.JSONDecodeError as error:
        raise FormatError(f"{where}: not valid JSON in UTF-8: {error}") from None
    except RecursionError:
        raise FormatError(f"{where}: its lists and tables are nested too deeply") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise FormatError(f"{where}: not COCO's JSON: {error}") from None


def _read(top: Path, file: Path, task: str | None) -> Dataset:
    text = read_text(file, "COCO's JSON", MOST_BYTES)
    with _parsing(file):
        document = json.loads(text)
        names, labels = _classes(document["categories"])
        found = folders.search(top).pictures
        index, split = Index(top, found), split_named(file.stem) or split_named(file.parent.name)
        images = {_id(each["id"]): _picture(each, file, index, split) for each in document["images"]}
        if not images or not names or len(images) < len(document["images"]):
            raise ValueError("it needs categories, and images with an id of their own")
        annotations = list(document["annotations"])
        has_outlines = any(each.get("segmentation") for each in annotations)
    by_image = defaultdict(list)
    for number, (each, line) in enumerate(zip(annotations, _lines(text), strict=False), 1):
        with _parsing(origin := f"{file}, line {line}, annotation {number:,}"):
            if (image := _id(each["image_id"])) not in images:
                raise FormatError(f"{origin}: no image has the id {each['image_id']!r}")
            if (category := _id(each["category_id"])) not in labels:
                raise FormatError(f"{origin}: unknown class: no category has the id {each['category_id']!r}")
            by_image[image].append((labels[category], each, origin))

    paths, own = [path for path, _ in images.values()], [(size, by_image[key]) for key, (_, size) in images.items()]
    if task == "detect" or not (task or has_outlines):
        return Scenes(paths, [Scene(size, [_box(*each, size) for each in marks]) for size, marks in own], names, True)
    others = [name for name in names if name.strip("_").lower() != BACKGROUND]
    places = {name: number for number, name in enumerate(others, 1)}
    numbers = [places.get(name, 0) for name in names]
    masks = [
        Outlines(f"{file}, {path.name}", size, [(numbers[each[0]], _outline(*each[1:], size)) for each in marks])
        for path, (size, marks) in zip(paths, own, strict=True)
    ]
    notes = [] if task else ['its outlines are read as masks; for boxes, give task="detect" (--task detect)']
    return remarked(Pictures(objects(paths), objects(masks), [BACKGROUND, *others]), {}, notes)


def _id(given: Any) -> Any:
    """Some programs write numbers as text, and "10" would then come before "2"."""
    return int(given) if isinstance(given, str) and re.fullmatch("0|[1-9][0-9]{0,17}", given) else given


def _classes(categories: Any) -> tuple[list[str], dict[Any, int]]:
    """In the order of their ids, and the class of each id."""
    named: dict[Any, str] = {}
    for each in categories:
        name = each["name"].strip() if isinstance(each["name"], str) else each["name"]
        if named.setdefault(_id(each["id"]), checks.checked("a class's name", name, checks.text)) != name:
            raise ValueError(f"two categories have the id {each['id']!r}")
    in_order = sorted(named, key=lambda key: (isinstance(key, str), key))
    places = {name: number for number, name in enumerate(dict.fromkeys(named[key] for key in in_order))}
    return list(places), {key: places[name] for key, name in named.items()}


def _lines(text: str) -> Iterator[int]:
    """That of each annotation's class, without end. The JSON parser keeps no places."""
    line, place = 1, 0
    for found in re.finditer(r'"category_id"\s*:', text):
        line, place = line + text.count("\n", place, found.start()), found.start()
        yield line
    yield from repeat(line)


def _picture(entry: Any, file: Path, index: Index, split: str | None) -> tuple[Path, tuple[int, int]]:
    found = index.find(folders.as_text(entry["file_name"]))
    found = [path for path in found if path.parent == file.parent] or found
    if len(found) > 1:
        found = [path for path in found if index.is_in_split(path, split or "train")] or found
    if len(found) > 1:
        found = [path for path in found if path.parent.name.lower() not in folders.MASK_FOLDERS] or found
    if len(found) != 1:
        problem = f"could be {found[0]} or {found[1]}" if found else "is not there"
        raise FormatError(f"{file}: the picture {entry['file_name']!r} {problem}")
    size = pictures.upright_size(found[0])
    if (declared := (int(entry.get("width") or size[0]), int(entry.get("height") or size[1]))) != size:
        raise FormatError(
            f"{file}: it gives {found[0]} {declared[0]}×{declared[1]} pixels, but that has {size[0]}×{size[1]}"
        )
    return found[0], size


def _box(label: int, annotation: Any, origin: str, size: tuple[int, int]) -> Box:
    with _parsing(origin):
        given, numbers = annotation["bbox"], []
        with suppress(ValueError, TypeError):
            numbers = list(map(float, given)) if isinstance(given, list) else []
        if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
            raise ValueError("a bbox is four finite numbers: left, top, width and height")
    left, top, width, height = numbers
    if 0 < max(numbers) <= 1 and width * height < 1:
        raise FormatError(f"{origin}: its bbox is in shares of the picture, but COCO's are in pixels")
    box = checked_box(label, (left, top, left + width, top + height), size, origin)
    return box._replace(is_crowd=annotation.get("iscrowd") not in (None, 0, "", "0", "false", "False"))


def _outline(annotation: Any, origin: str, size: tuple[int, int]) -> Any:
    if not annotation.get("segmentation"):
        raise FormatError(
            f'{origin}: it has no outline to make a mask of; for boxes, give task="detect" (--task detect)'
        )
    with _parsing(origin):
        return checked_outline(annotation["segmentation"], size)
