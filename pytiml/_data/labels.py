"""The forms that labels come in: names, whole numbers of any type, and one-hot rows."""

from collections.abc import Iterable

import numpy as np

from pytiml._base.shape import Array


def in_order(names: Iterable[str]) -> list[str]:
    """That of the alphabet, unless all are numbers: then "10" is class 10, and not class 2."""
    distinct = set(names)
    numbered = all(name.isdecimal() and len(name) < 100 for name in distinct)
    return sorted(distinct, key=lambda name: (numbered and int(name), name))


def class_numbers(y: Array) -> Array | None:
    """One for each image, if the targets can be read as those."""
    if y.dtype.kind not in "biuf" or y.ndim > 2:
        return None
    if has_rows(y):
        is_one_hot = ((y == 0) | (y == 1)).all() and (np.count_nonzero(y, axis=1) == 1).all()
        return y.argmax(axis=1) if is_one_hot else None
    if y.dtype.kind in "iu":
        return y.ravel()
    with np.errstate(invalid="ignore"):  # what does not fit compares unequal
        numbers = y.astype(np.int64)
    return numbers.ravel() if (numbers == y).all() else None


def has_rows(y: Array) -> bool:
    return y.ndim == 2 and y.shape[1] != 1


def held_out(
    count: int, labels: Array | None, share: float, seed: int, groups: Array | None = None
) -> tuple[Array, Array]:
    """The indices of the rest, and of that share of each class, which is never all of it. Groups stay whole."""
    if groups is not None:
        _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
        is_held = np.isin(places, held_out(len(firsts), labels if labels is None else labels[firsts], share, seed)[1])
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)
    order = np.random.default_rng(seed).permutation(count)
    held = np.diff(np.floor(np.arange(count + 1) * share + 0.5)) > 0  # evenly along the sorted classes
    if labels is not None:
        order = order[np.argsort(labels[order], kind="stable")]
        _, firsts, counts = np.unique(labels[order], return_index=True, return_counts=True)
        held[firsts[np.add.reduceat(held, firsts) == counts]] = False  # a class must keep one to learn from
    if held.all() or not held.any():
        raise ValueError(f"a share of {share} of {count:,} images leaves one part empty")
    return np.sort(order[~held]), np.sort(order[held])
