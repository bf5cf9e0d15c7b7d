"""Data sets on disk. They yield pixels as they are stored: a `Normalize` layer does the scaling."""

import os
from pathlib import Path
from typing import Literal

from ._base import checks as _checks
from ._data import layouts as _layouts
from ._data import sources as _sources
from ._data.account import describe
from ._data.dataset import SPLITS as _SPLITS
from ._data.dataset import Arrays, Dataset

__all__ = ["Arrays", "Dataset", "describe", "load"]


def load(
    path: str | os.PathLike[str],
    split: Literal["train", "validation", "test"] = "train",
    *,
    layout: Literal["classes", "splits", "groups"] | None = None,
    labels: str | os.PathLike[str] | None = None,
    label_column: str | None = None,
    skip_conflicts: bool = False,
    task: Literal["anomaly", "classify", "segment", "detect", "regress"] | None = None,
) -> Dataset:
    """Reads a split of pictures with classes, masks or boxes, of recordings or of arrays; see docs/reference/data.md.

    IDX and CIFAR files, .npz archives and tables of examples are read into `Arrays`. Pictures stay on disk until they
    are needed. `task` names the job where the data does not settle it.

    The other arguments settle what pictures leave open. `layout` says what the folders in `path` are; "groups" each
    hold class folders, and are read together. `labels` is the path of a CSV table, and `label_column` the title of
    its classes. `skip_conflicts` leaves out a picture that is in two classes, which is otherwise refused.
    """
    _checks.checked("split", split, _checks.one_of(*_SPLITS))
    _checks.checked("task", task, _checks.optional(_checks.one_of(*_sources.TASKS)))
    choices = _sources.Choices(
        _checks.checked("layout", layout, _checks.optional(_checks.one_of(*_layouts.LAYOUTS))),
        _checks.checked("labels", labels, _checks.optional(lambda value: Path(_checks.path(value)))),
        _checks.checked("label_column", label_column, _checks.optional(_checks.text)),
        _checks.checked("skip_conflicts", skip_conflicts, _checks.flag),
    )
    return _sources.read_split(Path(path), _sources.splits(Path(path), choices, task), split)
