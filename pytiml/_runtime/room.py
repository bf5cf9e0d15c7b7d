"""Makes sure that the process has room for a whole network before any of it is taken."""

from pytiml import _compiled
from pytiml._machine.memory import HUGE_PAGE, compare, require
from pytiml._machine.system import thread_stack_bytes, ulimit_rooms
from pytiml._planning.layout import ArenaLayout

KERNEL_BYTES = 1024  # at most, of the struct that binds an operation to one layer copy
TABLE_WORK = 8  # working out a table takes up to that many times its size, for a moment

_threads_started = 1


def make_room(layout: ArenaLayout) -> None:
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


def _start_threads(layout: ArenaLayout, needed: int) -> None:
    """Only a ulimit counts their stacks, and OpenMP would end the process at the first pass that had no room."""
    global _threads_started
    threads = layout.threads
    if threads > _threads_started and (rooms := ulimit_rooms()):
        needed += (threads - _threads_started) * thread_stack_bytes() + HUGE_PAGE
        compare(needed, f"the plan, with the stacks of threads={threads},", *min(rooms))
        _compiled.executor.start_workers(threads)
        _threads_started = threads
