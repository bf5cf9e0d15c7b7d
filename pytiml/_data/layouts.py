"""Tells which folders of pictures are splits, which are classes, and which hold masks."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from pytiml._base.errors import FormatError

from . import folders
from .account import remarked, spell_some
from .dataset import SPLITS, Dataset
from .folders import ClassFolders, split_named, subfolders
from .labels import in_order
from .masks.legends import LEGENDS, colours_in

Readers = dict[str, Callable[[], Dataset]]  # by split

LAYOUTS = ("classes", "splits", "groups")
NO_CLASS = ("unknown", "unlabeled", "unlabelled", *folders.IMAGE_FOLDERS)  # as other loaders need a folder in test/
MASK_ENDING = r"(masks|labels|annot|annotations|segmentationclass|ground.?truth|[_-]gt)$"
MOST_SUSPECTS = 3  # each is compared with all other folders
EXPECTED = "expected a folder of pictures per class, pictures with a .csv table of labels, or images/ and masks/"


def splits(top: Path, layout: str | None, skip_conflicts: bool) -> Readers:
    present = subfolders(top)
    if not present:
        hint = '. To learn from good parts alone, give task="anomaly" (--task anomaly)' * _has_pictures(top)
        raise FormatError(f"{top}: found no data set; {EXPECTED}, or else IDX or CIFAR files{hint}")
    if layout is None and (pair := _images_and_masks(top)):
        return _masked(top, _split_pair(*pair) or {"train": pair})
    if layout == "classes":
        return _by_class(top, {"train": list(present.items())}, skip_conflicts)
    inner = {name: subfolders(folder) for name, folder in present.items()}
    if layout == "groups":
        if any(map(_images_and_masks, present.values())):
            raise FormatError(f"{top}: groups must hold folders of classes, but these hold images and masks")
        joined = [each for inside in inner.values() for each in inside.items()]
        return _by_class(top, {"train": joined}, skip_conflicts)
    if layout == "splits" or _names_splits(inner):
        return _under_splits(top, layout == "splits", skip_conflicts)
    if within := _splits_within(inner):
        return _by_class(top, within, skip_conflicts)

    _check_could_be_classes(top, inner, "classes")
    repeated = _repeated_names(inner)
    # A few folders that hold many names alike, or fold1 and fold2, are more often parts of the data than classes.
    if repeated and not _is_series(repeated) and (len(repeated) > len(inner) or _is_series(inner)):
        raise FormatError(
            f"{top}: its folders repeat the names {spell_some(repeated)}, so {spell_some(list(inner))} may be splits "
            f"or classes; call them train, val and test, or give {_option('groups')} to read them together, "
            f"or {_option('classes')}"
        )
    notes = [f"the classes hold {spell_some(repeated)}; to learn those, give {_option('groups')}"] if repeated else []
    return _by_class(top, {"train": list(present.items())}, skip_conflicts, notes)


def _under_splits(top: Path, is_sure: bool, skip_conflicts: bool) -> Readers:
    parts = _split_folders(top, pass_over_others=is_sure)
    if pairs := {split: pair for split, folder in parts.items() if (pair := _images_and_masks(folder))}:
        return _masked(top, pairs)
    first = next(iter(parts.values()))
    inner = {name: subfolders(folder) for name, folder in subfolders(first).items()}
    if not is_sure:
        _check_could_be_classes(first, inner, "splits")
    repeated = _repeated_names(inner)
    notes = [f"the classes hold {spell_some(repeated)}, which are not taken for classes"] if repeated else []
    classes = {split: subfolders(folder) for split, folder in parts.items()}
    labelled = {
        split: list(present.items())
        for split, present in classes.items()
        if any(name in inner or name.lower() not in NO_CLASS for name in present)
    }
    return _by_class(top, labelled, skip_conflicts, notes)


def _option(layout: str) -> str:
    return f'layout="{layout}" (--layout {layout})'


def _is_only_a_split(name: str) -> bool:
    return name.lower().removesuffix("_set") in folders.SPLIT_WORDS


def _names_splits(inner: Mapping[str, Mapping[str, Path]]) -> bool:
    """A split holds folders. "train station" may be a class all the same, so such a name needs a second sign."""
    named = {name: split for name in inner if (split := split_named(name))}
    holders = Counter(name for inside in inner.values() for name in inside)
    are_several = len(named) == len(inner) or len(set(named.values())) > 1
    return any(
        are_several or _is_only_a_split(name) or any(holders[each] > 1 for each in inner[name])
        for name in named
        if inner[name]
    )


def _split_folders(top: Path, pass_over_others: bool) -> dict[str, Path]:
    """The folder of each split that has labels."""
    present = subfolders(top)
    found: dict[str, Path] = {}
    others = []
    for name in sorted(present, key=lambda name: not _is_only_a_split(name)):
        split, folder = split_named(name), _unwrapped(present[name])
        is_labelled = any(_has_pictures(each) for each in subfolders(folder).values())
        if split and is_labelled and split not in found:
            found[split] = folder
        elif is_labelled or (not split and _has_pictures(folder)):
            others.append(name)
    if not found:
        raise FormatError(f"{top}: no folder that is named like train, val or test has labelled pictures; {EXPECTED}")
    if others and not pass_over_others:
        raise FormatError(
            f"{top}: cannot tell whether its folders are splits or classes, since {others[0]!r} lies beside "
            f"{next(iter(found.values())).name!r}; name it for a split, or give {_option('splits')} to pass it over, "
            f"{_option('groups')} to read all together, or {_option('classes')}"
        )
    return {split: found[split] for split in SPLITS if split in found}


def _unwrapped(folder: Path) -> Path:
    """Unpacking train.zip often gives train/train/."""
    return folder / folder.name if list(subfolders(folder).values()) == [folder / folder.name] else folder


def _has_pictures(folder: Path) -> bool:
    return any(map(folders.is_picture, folder.iterdir())) or bool(folders.pictures_in(folder))


def _splits_within(inner: Mapping[str, Mapping[str, Path]]) -> dict[str, ClassFolders]:
    """For cat/train, cat/test, dog/train and so on."""
    found: dict[str, list[tuple[str, Path]]] = {split: [] for split in SPLITS}
    for name, inside in inner.items():
        if not all(map(_is_only_a_split, inside)) or "train" not in map(split_named, inside):
            return {}
        for part, folder in inside.items():
            found[str(split_named(part))].append((name, folder))
    return {split: each for split, each in found.items() if any(_has_pictures(folder) for _, folder in each)}


def _check_could_be_classes(folder: Path, inner: Mapping[str, Mapping[str, Path]], sure_layout: str) -> None:
    if len(inner) == 1 and any(inner.values()):
        raise FormatError(
            f"{folder}: expected a folder per class, but there is only {next(iter(inner))!r}; is the data in there? "
            f"If it is the only class, give {_option(sure_layout)}"
        )
    present = subfolders(folder)
    if masked := next((name for name, path in present.items() if _has_masks(path)), None):
        raise FormatError(
            f"{folder}: {masked!r} looks like a class, but holds images and masks; name one such folder, or a table "
            f"with labels= (--labels), or if the masks are pictures of the class too, give {_option(sure_layout)}"
        )
    if pair := _pictures_beside_masks(present):
        raise FormatError(
            f"{folder}: {pair[1]!r} seems to hold the masks of the pictures in {pair[0]!r}; put them in images/ and "
            f"masks/, or if these are classes, give {_option(sure_layout)}"
        )
    named = {split_named(name) for name in inner}
    if (None not in named and len(named) > 1) or any(name.lower() in ("images", "imgs") for name in inner):
        raise FormatError(
            f"{folder}: found no labels for the pictures in {spell_some(list(inner))}; {EXPECTED}. "
            f"Name a table with labels= (--labels), or if these are classes, give {_option(sure_layout)}"
        )


def _pictures_beside_masks(present: Mapping[str, Path]) -> tuple[str, str] | None:
    """Such as train/ and train_masks/. The names of the files must match too, as "with_masks" may be a class."""
    suspects = [name for name in present if re.search(MASK_ENDING, name.lower())]
    for masks in suspects[:MOST_SUSPECTS]:
        stems = {path.stem.removesuffix("_mask") for path in folders.pictures_in(present[masks])}
        for name in present:
            if stems and name not in suspects and stems <= {path.stem for path in folders.pictures_in(present[name])}:
                return name, masks
    return None


def _repeated_names(inner: Mapping[str, Mapping[str, Path]]) -> list[str]:
    """cat/day, cat/night, dog/day and dog/night have the form of fold1/cat, fold1/dog, fold2/cat and fold2/dog."""
    fullest = max(inner.values(), key=len)
    is_grid = len(fullest) > 1 and all(inside and inside.keys() <= fullest.keys() for inside in inner.values())
    return list(fullest) if is_grid else []


def _is_series(names: Iterable[str]) -> bool:
    return len({re.sub(r"\d+", "", name) for name in names}) == 1


def _by_class(top: Path, parts: Mapping[str, ClassFolders], skip_conflicts: bool, notes: Sequence[str] = ()) -> Readers:
    if not all(parts.values()):
        raise FormatError(f"{top}: its folders hold no folders of classes")
    unused = _beside(top, (folder for part in parts.values() for _, folder in part))
    name = top.resolve().name
    is_held_out = _is_only_a_split(name) and split_named(name) != "train"  # as in `pytiml eval MODEL data/val`

    def read(split: str) -> Dataset:
        classes = in_order(name for name, _ in parts.get("train", parts[split]))
        held_out = [each for other in parts if split == "train" != other for each in parts[other]]
        data = folders.read_classes(parts[split], held_out, classes, split != "train" or is_held_out, skip_conflicts)
        return remarked(data, unused, notes)

    return {split: partial(read, split) for split in parts}


def _images_and_masks(folder: Path) -> tuple[Path, Path] | None:
    images, masks = folders.subfolder(folder, folders.IMAGE_FOLDERS), folders.subfolder(folder, folders.MASK_FOLDERS)
    return (images, masks) if images and masks else None


def has_masks(top: Path) -> bool:
    """Beside its images, at the top or within its splits."""
    return any(map(_has_masks, (top, *(folder for name, folder in subfolders(top).items() if split_named(name)))))


def has_classes(top: Path) -> bool:
    """Whether two or more folders with pictures have other names than those of splits and of holders of pictures."""
    holders = (top, *(folder for name, folder in subfolders(top).items() if split_named(name)))
    plain = (*folders.IMAGE_FOLDERS, *folders.MASK_FOLDERS)
    named = (
        folder
        for each in holders
        for name, folder in subfolders(each).items()
        if not (name.lower() in plain or split_named(name))
    )
    return len(list(islice(filter(_has_pictures, named), 2))) == 2


def _has_masks(folder: Path) -> bool:
    pair = _images_and_masks(folder)
    return bool(pair and _has_pictures(pair[1]))


def _split_pair(images: Path, masks: Path) -> dict[str, tuple[Path, Path]]:
    """For images/train beside masks/train, and so on."""
    inside, mask_folders = subfolders(images), subfolders(masks)
    named = {split_named(name): name for name in inside}
    if None in named or "train" not in named or len(named) < len(inside):
        return {}
    return {
        split: (inside[named[split]], mask_folders[named[split]])
        for split in SPLITS
        if named.get(split) in mask_folders
    }


def _masked(top: Path, pairs: Mapping[str, tuple[Path, Path]]) -> Readers:
    unused = _beside(top, [*(top / name for name in LEGENDS), *(folder for pair in pairs.values() for folder in pair)])

    def read(split: str) -> Dataset:
        colours = colours_in(top)
        data = folders.read_masked(*pairs[split], list(colours) or folders.names_in(top))
        data._colours = tuple(colours.values()) or None
        return remarked(data, unused)

    return {split: partial(read, split) for split in pairs}


def _beside(top: Path, used: Iterable[Path]) -> dict[str, str]:
    """The files and folders under `top` that are neither within one of the `used` nor on the way to one."""
    taken, on_the_way = set(used), {top}
    for path in taken:
        while (path := path.parent) not in on_the_way:
            on_the_way.add(path)
    return {
        str(path): "a folder without labels, or of no split" if path.is_dir() else "outside the labelled folders"
        for folder in sorted(on_the_way)
        for path in folders.entries(folder)
        if path not in taken and path not in on_the_way
    }
