"""The only place where a network gets memory, and the locks that guard it."""

import ctypes
import mmap
import os
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from ._locks import ReadWriteLock
from ._program import ALIGNMENT
from ._shape import Array
from ._system import free_memory, thread_stack_bytes, ulimit_rooms

if TYPE_CHECKING:
    from ._plan import Layout

HUGE_PAGE = 2 << 20
KERNEL_BYTES = 2048  # about, of the objects that bind an operation to one layer copy
TABLE_WORK = 8  # working out a table takes up to that many times its size, for a moment

_locks: weakref.WeakSet[ReadWriteLock] = weakref.WeakSet()
_threads_started = 1


def require(nbytes: int, what: str) -> None:
    """Raises MemoryError if the process may not have that much more. Linux would promise it, and kill it later."""
    if nbytes >= HUGE_PAGE:  # anything less is cheaper to try than to ask about
        _compare(nbytes, what, *free_memory())


def _compare(nbytes: int, what: str, free: int, cause: str) -> None:
    if nbytes > free:
        raise MemoryError(f"{what} needs {nbytes:,} bytes, but {cause} {max(free, 0):,}")


def make_room(layout: "Layout") -> None:
    """Refuses a plan as a whole, with what it takes besides its blocks, before either of those is taken."""
    plan = layout.plan
    needed = plan.total_bytes
    require(needed, "the plan")
    kernels = sum(len(each.ops) * (plan.copies if each.per_copy else 1) for each in layout.programs.values())
    needed += kernels * KERNEL_BYTES
    require(needed, f"the plan, with the objects of its {kernels:,} kernels,")
    largest = max((buffer for buffer in layout.owned if buffer.fill), key=lambda buffer: buffer.nbytes, default=None)
    if largest and TABLE_WORK * largest.nbytes >= HUGE_PAGE:
        needed += TABLE_WORK * largest.nbytes
        require(needed, f"the plan, while the tables of {largest.layer} are made,")
    _start_threads(layout, needed)


def _start_threads(layout: "Layout", needed: int) -> None:
    """Only a ulimit counts their stacks, and OpenMP would end the process at the first pass that had no room."""
    global _threads_started
    threads = layout.threads
    if threads > _threads_started and (rooms := ulimit_rooms()):
        needed += (threads - _threads_started) * thread_stack_bytes() + HUGE_PAGE
        _compare(needed, f"the plan, with the stacks of threads={threads},", *min(rooms))
        layout.storage.build.kernels.start_workers(threads)
        _threads_started = threads


def allocate(nbytes: int) -> Array:
    """Aligned zeros. Every page is touched, so that a shortage shows now and not an hour into a job."""
    if nbytes >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        memory = _on_huge_pages(nbytes)
    else:
        memory = _aligned_part(np.empty(nbytes + ALIGNMENT, np.uint8), ALIGNMENT, nbytes)
    memory.fill(0)
    return memory


def _on_huge_pages(nbytes: int) -> Array:
    """They spare the kernels TLB misses. The tail keeps small pages, so that no more than the plan is resident."""
    try:
        pages = mmap.mmap(-1, nbytes + HUGE_PAGE, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"a block of the plan needs {nbytes:,} bytes: {error.strerror}") from None
    mapped = np.frombuffer(pages, np.uint8)
    with suppress(OSError):  # a Linux that was built without them
        pages.madvise(mmap.MADV_NOHUGEPAGE)
        pages.madvise(mmap.MADV_HUGEPAGE, -mapped.ctypes.data % HUGE_PAGE, nbytes - nbytes % HUGE_PAGE)
    # So that tracemalloc counts the block like any other array.
    block = (np.lib.tracemalloc_domain, ctypes.c_size_t(mapped.ctypes.data))
    ctypes.pythonapi.PyTraceMalloc_Track(*block, ctypes.c_size_t(nbytes))
    weakref.finalize(pages, ctypes.pythonapi.PyTraceMalloc_Untrack, *block)
    return _aligned_part(mapped, HUGE_PAGE, nbytes)


def _aligned_part(memory: Array, alignment: int, nbytes: int) -> Array:
    start = -memory.ctypes.data % alignment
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
