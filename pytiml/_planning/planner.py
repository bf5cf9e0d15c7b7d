"""Gives offsets to blocks of memory that are in use at different times. It knows nothing of layers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np


class Request(NamedTuple):
    size: int
    first: int  # step of the first use
    last: int  # step of the last use


TOLERATED_WASTE = 0.02
RETRIED_REQUESTS = 400  # per order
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
    for end, offsets in _placements(requests):
        tried.append((end, offsets))
        if end <= good_enough:
            break
    return min(tried)[1]


def _placements(requests: Sequence[Request]) -> Iterator[tuple[int, list[int]]]:
    """Each with the bytes it takes. While that is cheap, whatever ended up highest goes first in another try."""
    for key in ORDERS:
        order = sorted(range(len(requests)), key=lambda i: key(requests[i]))
        for _ in range(1 + RETRIED_REQUESTS // (len(requests) + 1)):
            offsets = _place_in_order(requests, order)
            end, highest = max(((offsets[i] + requests[i].size, i) for i in order), default=(0, 0))
            yield end, offsets
            order.insert(0, order.pop(order.index(highest)))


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


def in_use(requests: Collection[Request]) -> list[int]:
    """The bytes at each step."""
    changes = [0] * (max((request.last for request in requests), default=0) + 2)
    for size, first, last in requests:
        changes[first] += size
        changes[last + 1] -= size
    return list(accumulate(changes[:-1]))


def peak(requests: Collection[Request]) -> int:
    """No placement can need fewer bytes."""
    return max(in_use(requests))
