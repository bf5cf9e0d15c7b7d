"""Data sets on disk. They yield pixels as they are stored: a `Normalize` layer does the scaling."""

import os
from pathlib import Path
from typing import Any, Literal

from . import _checks, _idx
from ._shape import Array

__all__ = ["Arrays", "load"]


class Arrays:
    """A data set in memory: the images `x`, as (N, C, H, W), and the labels `y`."""

    def __init__(self, x: Array, y: Array) -> None:
        if len(x) != len(y):
            raise ValueError(f"there are {len(x):,} images but {len(y):,} labels")
        self.x, self.y = x, y

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: Any) -> tuple[Array, Any]:
        return self.x[index], self.y[index]

    def __repr__(self) -> str:
        return f"<{len(self):,} images of the shape {self.x.shape[1:]}>"


def load(path: str | os.PathLike[str], split: Literal["train", "test"] = "train") -> Arrays:
    """One split of a folder of IDX files, gzipped or not, named as MNIST's are."""
    _checks.checked("split", split, _checks.one_of("train", "test"))
    return Arrays(*_idx.read_split(Path(path), split))
