"""Data sets on disk. They yield pixels as they are stored: a `Normalize` layer does the scaling."""

import os
from pathlib import Path
from typing import Literal

from ._base import checks as _checks
from ._base.errors import FormatError
from ._data import sources as _sources
from ._data.dataset import SPLITS as _SPLITS
from ._data.dataset import Arrays, Dataset

__all__ = ["Arrays", "Dataset", "load"]


def load(path: str | os.PathLike[str], split: Literal["train", "validation", "test"] = "train") -> Dataset:
    """A folder of IDX or CIFAR files, an .npz archive, a folder of pictures per class, or images/ beside masks/.

    The first three are read into `Arrays`. Pictures stay on disk until they are needed.
    """
    _checks.checked("split", split, _checks.one_of(*_SPLITS))
    present = _sources.splits(Path(path))
    if split not in present:
        raise FormatError(f"{path}: it has no {split} split, only {' and '.join(present)}")
    return present[split]()
