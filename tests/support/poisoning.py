"""A pytest plugin for the sanitizer build, which shows overruns inside a network's memory.

To AddressSanitizer the arena is one allocation, and gaps between its buffers are not enough, since pooled ones
share memory. So operations run one at a time, with everything poisoned but their own buffers and scratch.
"""

import ctypes
import threading

import pytest

from pytiml._planning import layout as layouts
from pytiml._runtime import arena

GAP = 64  # bytes after each buffer, so that an overrun cannot hide in a neighbour that the operation uses too


def _marker(name):
    mark = ctypes.PyDLL(None)[f"__asan_{name}_memory_region"]
    mark.argtypes, mark.restype = [ctypes.c_void_p, ctypes.c_size_t], None
    return mark


def _region(memory):
    return memory.ctypes.data, memory.nbytes


class PoisoningExecutor:
    """Stands in for an executor."""

    def __init__(self, bound, per_copy):
        self.executor, self.ops, self.arena = bound.executor, bound.ops, bound.group.arena
        self.copies = bound.group.copies[: None if per_copy else 1]
        self.poison, self.unpoison = _marker("poison"), _marker("unpoison")
        self.allowed = {}

    @property
    def total(self):
        return self.executor.total

    def time_tasks(self, op):
        return self.executor.time_tasks(op)

    def run(self, threads):
        self.run_range(0, len(self.ops), threads)

    def run_range(self, first, end, threads):
        blocks = [_region(self.arena.memory)]
        if all(each.daemon for each in threading.enumerate() if each is not threading.current_thread()):
            blocks.append(_region(self.arena.block.memory))  # or else a copy may be reading it
        for index in range(first, end):
            if index not in self.allowed:
                self.allowed[index] = self._regions_of(self.ops[index])
            try:
                for block in blocks:
                    self.poison(*block)
                for region in self.allowed[index]:
                    self.unpoison(*region)
                self.executor.run_range(index, index + 1, threads)
            finally:
                for block in blocks:
                    self.unpoison(*block)

    def _regions_of(self, op):
        buffers = [self.arena.bytes(buffer, copy) for buffer in op.buffers() for copy in self.copies]
        return [_region(memory) for memory in (*buffers, *self.arena.scratch[:, : op.scratch_bytes])]


def install(patch=None):
    """Unlike an assignment, a patch fails if what it replaces is not there."""
    patch, bind = patch or pytest.MonkeyPatch(), arena.BoundProgram.__init__

    def bind_with_poison(self, group, program):
        bind(self, group, program)
        self.executor = PoisoningExecutor(self, program.per_copy)

    patch.setattr(arena.BoundProgram, "__init__", bind_with_poison)
    patch.setattr(layouts, "GAP", GAP)


def pytest_configure():
    install()
