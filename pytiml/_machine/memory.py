"""The only place where a network gets memory."""

import ctypes
import mmap
import weakref
from contextlib import suppress

import numpy as np

from pytiml._base.shape import ALIGNMENT, Array

from .system import free_memory

HUGE_PAGE = 2 << 20


def require(nbytes: int, what: str) -> None:
    """Raises MemoryError if the process may not have that much more. Linux would promise it, and kill it later."""
    if nbytes >= HUGE_PAGE:  # anything less is cheaper to try than to ask about
        compare(nbytes, what, *free_memory())


def compare(nbytes: int, what: str, free: int, cause: str) -> None:
    if nbytes > free:
        raise MemoryError(f"{what} needs {nbytes:,} bytes, but {cause} {max(free, 0):,}")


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
