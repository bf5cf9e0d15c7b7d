"""The images that a run learns from, and those that it is validated on."""

from contextlib import suppress
from typing import Any, NamedTuple

from pytiml._base.errors import about
from pytiml._data.account import describe, spell
from pytiml._data.dataset import Dataset, Pictures
from pytiml._data.inspected import Inspected
from pytiml._data.layouts import Readers
from pytiml._data.signals.dataset import Recordings
from pytiml._data.sources import read_split

HELD_OUT_SHARE = 0.2


class Parts(NamedTuple):
    training: Dataset
    validation: Dataset | None
    account: str  # of what was read
    own_split: str | None  # the name of the data's own split that validates


def parts_of(data: Readers | Dataset, name: Any, validation: float | Dataset | None, seed: int) -> Parts:
    """Unless `validation` says otherwise, that is the data's own split, or a share of a folder of pictures."""
    if isinstance(data, Dataset):
        found = {"train": data}
    else:
        found = {"train": read_split(name, data, "train")}
        usable = ("validation",) if isinstance(found["train"], Inspected) else ("validation", "test")
        found |= {
            split: data[split]() for split in [each for each in usable if each in data and validation is None][:1]
        }
    found |= {"validation": validation} if isinstance(validation, Dataset) else {}
    account, (_, training), *others = spell({split: describe(each) for split, each in found.items()}), *found.items()
    if isinstance(training, Inspected):  # which holds out its own
        return Parts(training, found.get("validation"), account, "validation" if others else None)
    if others:
        return Parts(training, others[0][1], account, others[0][0])
    if validation is None and isinstance(training, Pictures | Recordings) and len(training) * HELD_OUT_SHARE >= 1:
        with suppress(ValueError):  # its classes may have no picture to spare
            rest, held = training.split(HELD_OUT_SHARE, seed)
            return Parts(rest, held, account, None)
    if not validation or isinstance(validation, Dataset):
        return Parts(training, None, account, None)
    with about("--validation"):
        return Parts(*training.split(validation, seed), account, None)
