"""Gives offsets to blocks of memory that are in use at different times. It knows nothing of layers."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np


class Request(NamedTuple):
    size: int
    first: int  # step of the first use
    last: int  # step of the last use


def place(requests: Sequence[Request]) -> list[int]:
    """An offset for each request, such that no two overlap in both memory and time.

    The largest go first, each into the lowest gap that holds it. Offsets are sums of sizes, so
    aligned sizes give aligned offsets.
    """
    firsts = np.array([request.first for request in requests])
    lasts = np.array([request.last for request in requests])
    placed = np.zeros(len(requests), bool)
    offsets = [0] * len(requests)
    for index in sorted(range(len(requests)), key=lambda index: -requests[index].size):
        size, first, last = requests[index]
        neighbours = np.flatnonzero(placed & (firsts <= last) & (lasts >= first)).tolist()
        offset = 0
        for other in sorted(neighbours, key=offsets.__getitem__):
            if offset + size <= offsets[other]:
                break
            offset = max(offset, offsets[other] + requests[other].size)
        offsets[index], placed[index] = offset, True
    return offsets


def peak(requests: Sequence[Request]) -> int:
    """The most bytes that are in use at one step. No placement can need fewer."""
    changes = [(first, size) for size, first, _ in requests] + [(last + 1, -size) for size, _, last in requests]
    return max(accumulate(change for _, change in sorted(changes)), default=0)
