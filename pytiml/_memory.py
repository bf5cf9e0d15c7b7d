"""The only place where a network gets memory, and the locks that guard it."""

import os
import weakref

import numpy as np

from ._locks import ReadWriteLock
from ._program import ALIGNMENT
from ._shape import Array

_locks: weakref.WeakSet[ReadWriteLock] = weakref.WeakSet()


def allocate(nbytes: int) -> Array:
    """Aligned zeros. Every page is touched, so that a shortage shows now and not an hour into a job."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if nbytes > installed:
        raise MemoryError(f"the plan needs a block of {nbytes:,} bytes, but this machine has {installed:,}")
    memory = np.empty(nbytes + ALIGNMENT, np.uint8)
    memory.fill(0)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + nbytes]


def new_lock() -> ReadWriteLock:
    lock = ReadWriteLock()
    _locks.add(lock)
    return lock


def _free_locks() -> None:
    """The threads that held them at a fork do not exist in the child."""
    for lock in _locks:
        lock.reset()


os.register_at_fork(after_in_child=_free_locks)
