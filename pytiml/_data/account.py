"""Says what a data set holds, and what was passed over when it was read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from pytiml._base.records import field, record

from .dataset import Dataset

D = TypeVar("D", bound=Dataset)
MOST_CLASSES, MOST_EXAMPLES = 20, 3  # that are spelled out


@record(frozen=True)
class Account:
    images: int
    classes: list[str] | None
    counts: dict[str | int, int]  # of images, by class or else by label; empty for masks and other targets
    passed_over: dict[str, str] = field(default_factory=dict)  # each file, folder or array, and why
    notes: Sequence[str] = ()
    unit: str = "image"
    has_values: bool = False  # to learn, which `classes` then names

    def __str__(self) -> str:
        return spell({"": self})


def spell(accounts: Mapping[str, Account]) -> str:
    """A line for each split, and then what they passed over and noted, once."""
    contents = [_spell_contents(account, split if len(accounts) > 1 else "") for split, account in accounts.items()]
    passed_over = {name: reason for account in accounts.values() for name, reason in account.passed_over.items()}
    notes = dict.fromkeys(note for account in accounts.values() for note in account.notes)
    return "\n".join([*contents, *spell_passed_over(passed_over), *notes])


def _spell_contents(account: Account, split: str) -> str:
    images = f"read {account.images:,} {f'{split} ' if split else ''}{account.unit}{'s' * (account.images != 1)}"
    spelled = [f"{name} ({count:,})" for name, count in account.counts.items()] or [*(account.classes or ())]
    if not (total := len(spelled)):
        return images
    if total > MOST_CLASSES:
        rest = list(account.counts.values())[MOST_CLASSES:]
        sizes = f" ({min(rest):,} to {max(rest):,} each)" if rest else ""
        spelled[MOST_CLASSES:] = [f"and {total - MOST_CLASSES:,} more{sizes}"]
    if not account.counts and account.has_values:
        return f"{images} with the values {' | '.join(spelled)}"
    kinds = f"of {total:,} class{'es' * (total > 1)}" if account.classes else f"with {total:,} label{'s' * (total > 1)}"
    return f"{images} {kinds}: {' | '.join(spelled)}"


def spell_passed_over(passed_over: Mapping[str, str]) -> Iterator[str]:
    """A line for each reason."""
    by_reason = defaultdict(list)
    for name, reason in passed_over.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield f"passed over {len(names):,} ({reason}): {spell_some(names)}"


def spell_some(names: Sequence[str]) -> str:
    more = len(names) - MOST_EXAMPLES
    return ", ".join(names[:MOST_EXAMPLES]) + (f" and {more:,} more" if more > 0 else "")


def spell_classes(names: Sequence[str]) -> str:
    more = len(names) - MOST_CLASSES
    return " | ".join(names[:MOST_CLASSES]) + (f" | and {more:,} more" if more > 0 else "")


def remarked(data: D, passed_over: Mapping[str, str], notes: Sequence[str] = ()) -> D:
    """Adds to what `describe` will tell of the data set, and of its parts."""
    earlier, earlier_notes = vars(data).get("_remarks", ({}, ()))
    vars(data)["_remarks"] = {**earlier, **passed_over}, (*earlier_notes, *notes)
    return data


def describe(data: Dataset) -> Account:
    """Tells what was read: `images`, `classes`, their `counts`, what was `passed_over`, and `notes`."""
    counts: dict[str | int, int] = {}
    if (labels := data._class_numbers) is not None:
        names = dict(enumerate(data.classes or ()))
        counts = dict.fromkeys(names.values(), 0)
        for label, count in zip(*(each.tolist() for each in np.unique(labels, return_counts=True)), strict=True):
            name = names.get(label, label)
            counts[name] = counts.get(name, 0) + count
    passed_over, notes = vars(data).get("_remarks", ({}, ()))
    return Account(len(data), data.classes, counts, passed_over, notes, data._unit, data._task == "regress")
