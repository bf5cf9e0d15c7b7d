"""The images that a run learns from, and those that it is validated on."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pytiml._base.errors import about
from pytiml._data.account import describe, spell
from pytiml._data.dataset import Dataset, Pictures
from pytiml._data.sources import Choices, read_split, splits

HELD_OUT_SHARE = 0.2


class Parts(NamedTuple):
    training: Dataset
    validation: Dataset | None
    account: str  # of what was read
    own_split: str | None  # the name of the data's own split that validates


def parts_of(data: Path | Dataset, choices: Choices, validation: float | Dataset | None, seed: int) -> Parts:
    """Unless `validation` says otherwise, that is the data's own split, or a share of a folder of pictures."""
    if isinstance(data, Dataset):
        found = {"train": data}
    else:
        present = splits(data, choices)
        own = [split for split in ("validation", "test") if split in present and validation is None]
        found = {split: read_split(data, present, split) for split in ("train", *own[:1])}
    found |= {"validation": validation} if isinstance(validation, Dataset) else {}
    account, (_, training), *others = spell({split: describe(each) for split, each in found.items()}), *found.items()
    if others:
        return Parts(training, others[0][1], account, others[0][0])
    if validation is None and isinstance(training, Pictures) and len(training) * HELD_OUT_SHARE >= 1:
        with suppress(ValueError):  # its classes may have no picture to spare
            return Parts(*training.split(HELD_OUT_SHARE, seed), account, None)
    if not validation or isinstance(validation, Dataset):
        return Parts(training, None, account, None)
    with about("--validation"):
        return Parts(*training.split(validation, seed), account, None)
