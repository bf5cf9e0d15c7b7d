"""Gives offsets to blocks of memory that are in use at different times. It knows nothing of layers."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np


class Request(NamedTuple):
    size: int
    first: int  # step of the first use
    last: int  # step of the last use


TOLERATED_WASTE = 0.02
ORDERS: tuple[Callable[[Request], tuple[int, ...]], ...] = (
    lambda request: (-request.size,),
    lambda request: (-request.size * (request.last - request.first + 1),),
    lambda request: (-request.last, -request.size),
)


def place(requests: Sequence[Request]) -> list[int]:
    """An offset for each request, such that no two overlap in both memory and time.

    Each goes into the lowest gap that holds it, the largest first. If that wastes much, other orders are
    tried too. Offsets are sums of sizes, so aligned sizes give aligned offsets.
    """
    good_enough, tried = peak(requests) * (1 + TOLERATED_WASTE), []
    for order in ORDERS:
        offsets = _place_in_order(requests, sorted(range(len(requests)), key=lambda i: order(requests[i])))
        end = max((offset + request.size for offset, request in zip(offsets, requests, strict=True)), default=0)
        tried.append((end, offsets))
        if end <= good_enough:
            break
    return min(tried)[1]


def _place_in_order(requests: Sequence[Request], order: list[int]) -> list[int]:
    offsets = [0] * len(requests)
    exact = np.int64 if sum(request.size for request in requests) < 1 << 63 else object
    placed = np.zeros((4, len(requests)), exact)  # start, end, first step and last step, sorted by start
    for count, index in enumerate(order):
        size, first, last = requests[index]
        starts, ends, firsts, lasts = placed[:, :count]
        meanwhile = ((firsts <= last) & (lasts >= first)).nonzero()[0]
        in_the_way = starts[meanwhile]
        if len(meanwhile) and in_the_way[0] < size:
            reached = np.maximum.accumulate(ends[meanwhile])
            gaps = (in_the_way[1:] - reached[:-1] >= size).nonzero()[0]
            offsets[index] = int(reached[gaps[0] if len(gaps) else -1])
        at = starts.searchsorted(offsets[index])
        placed[:, at + 1 : count + 1] = placed[:, at:count]
        placed[:, at] = offsets[index], offsets[index] + size, first, last
    return offsets


def peak(requests: Sequence[Request]) -> int:
    """The most bytes that are in use at one step. No placement can need fewer."""
    changes = [(first, size) for size, first, _ in requests] + [(last + 1, -size) for size, _, last in requests]
    return max(accumulate(change for _, change in sorted(changes)), default=0)
