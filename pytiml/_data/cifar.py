"""The binary versions of CIFAR-10 and CIFAR-100: records of one or two label bytes and a 32×32 picture."""

import re
from pathlib import Path

import numpy as np

from pytiml._base.errors import FormatError
from pytiml._machine.memory import require

from .account import remarked
from .dataset import Arrays
from .folders import entries, read_names

IMAGE = (3, 32, 32)
# Per split, the files of CIFAR-10 and of CIFAR-100. The latter's second label byte is the fine one.
PATTERNS = {"train": (r"data_batch_\d+", "train"), "test": ("test_batch", "test")}
NAME_FILES = ("batches.meta.txt", "fine_label_names.txt")
CLASS_COUNTS = (10, 100)


def has_split(folder: Path, split: str) -> bool:
    return any(_matching(folder, pattern) for pattern in PATTERNS.get(split, ()))


def _matching(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob("*.bin") if re.fullmatch(pattern, path.stem))


def read_split(folder: Path, split: str) -> Arrays:
    variant = 0 if _matching(folder, PATTERNS[split][0]) else 1
    record = np.dtype([("labels", "u1", (1 + variant,)), ("image", "u1", IMAGE)])
    paths, parts = _matching(folder, PATTERNS[split][variant]), []
    require(2 * sum(path.stat().st_size for path in paths), str(folder))  # the parts, and then the whole
    for path in paths:
        size = path.stat().st_size
        if not size or size % record.itemsize:
            raise FormatError(
                f"{path}: its {size:,} bytes are not a whole number of CIFAR records of {record.itemsize:,}"
            )
        parts.append(np.fromfile(path, record))
        if (highest := parts[-1]["labels"].max()) >= CLASS_COUNTS[variant]:
            raise FormatError(
                f"{path}: it has the label {highest}, but CIFAR-{CLASS_COUNTS[variant]} has no such class"
            )
    records, names = np.concatenate(parts), folder / NAME_FILES[variant]
    data = Arrays(records["image"], records["labels"][:, -1], read_names(names) if names.exists() else None)
    batches = {path for patterns in PATTERNS.values() for path in _matching(folder, patterns[variant])}
    others = [str(path) for path in entries(folder) if path.suffix == ".bin" and path not in batches]
    return remarked(data, dict.fromkeys(others, "not named as a batch is"))
