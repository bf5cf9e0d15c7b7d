"""What the operating system grants this process. Where there is no /proc, it finds no limits there."""

import math
import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress

PAGE = resource.getpagesize()
USUAL_STACK = 8 << 20
FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/self/stat
OPENMP_RUNTIMES = ("libgomp", "libomp", "libiomp")


def cgroup_quotas(root: str | os.PathLike[str]) -> list[int]:
    """The CPU quotas of this process's control group and those above it, in whole cores."""
    settings = _cgroup_settings(root, "cpu", v1=("cpu.cfs_quota_us", "cpu.cfs_period_us"), v2=("cpu.max",))
    return [max(1, math.ceil(quota / period)) for quota, period in settings]


def free_memory(root: str | os.PathLike[str] = "") -> tuple[int, str]:
    """The most bytes that this process may still take, and what sets that bound.

    Other processes' memory is not counted, so that the answer does not change from run to run.
    """
    resident = _bytes_in_use(root)[1]
    bounds = [(os.sysconf("SC_PHYS_PAGES") * PAGE - resident, "this machine has"), *ulimit_rooms()]
    for (limit,) in _cgroup_settings(root, "memory", v1=("memory.limit_in_bytes",), v2=("memory.max",)):
        bounds.append((limit - resident, "the control group's limit leaves"))
    return min(bounds)


def ulimit_rooms() -> list[tuple[int, str]]:
    """The same for the limits on addresses, which also count memory that is never touched."""
    return [
        (limit - _bytes_in_use("")[field], f"`ulimit {flag}` leaves")
        for kind, field, flag in ((resource.RLIMIT_AS, 0, "-v"), (resource.RLIMIT_DATA, 5, "-d"))
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    ]


def thread_stack_bytes() -> int:
    if asked := re.fullmatch(r"\s*(\d+)\s*([bkmg]?)\s*", os.environ.get("OMP_STACKSIZE", "").lower()):
        return int(asked[1]) << 10 * "bkmg".index(asked[2] or "k")
    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return USUAL_STACK if limit == resource.RLIM_INFINITY else limit


def _bytes_in_use(root: str | os.PathLike[str]) -> list[int]:
    return [int(pages) * PAGE for pages in _read(f"{root}/proc/self/statm").split()] or [0] * 6


def inherited_openmp() -> bool:
    """Whether this is the child of a fork, with an OpenMP runtime that its parent may have started."""
    status = _read("/proc/self/stat").rpartition(")")[2].split()
    if not status or not int(status[6]) & FORKED_WITHOUT_EXEC:
        return False
    libraries = _read("/proc/self/maps")
    return any(name in libraries for name in OPENMP_RUNTIMES)


def _cgroup_settings(
    root: str | os.PathLike[str], controller: str, v1: tuple[str, ...], v2: tuple[str, ...]
) -> Iterator[list[int]]:
    """The numbers in those files, for this process's group and each one above it that sets a limit."""
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = _cgroup_mount(f"{root}/sys/fs/cgroup", controller if controllers else None)
        levels = [level for level in group.split("/") if level]
        for depth in range(len(levels), -1, -1):
            folder = "/".join([mount, *levels[:depth]])
            words = [word for name in (v1 if controllers else v2) for word in _read(f"{folder}/{name}").split()]
            if words and all(map(str.isdecimal, words)):
                yield [int(word) for word in words]


def _cgroup_mount(top: str, v1_controller: str | None) -> str:
    """Version 1 has a folder for each set of controllers, whose name lists them in any order."""
    with suppress(OSError):
        for name in sorted(os.listdir(top)) if v1_controller else ():  # noqa: PTH208 (pathlib is slow to import)
            if v1_controller in name.split(","):
                return f"{top}/{name}"
    return top


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
            return os.fsdecode(file.read())
    except OSError:
        return ""
