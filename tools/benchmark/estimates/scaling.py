"""A simulation of many cores. Each task is timed on one thread, and those times are replayed on N workers.

The workers take and steal tasks as the executor's do. The simulation knows nothing of shared caches, of the memory's
bandwidth or of clocks that slow down, so real cores give less.
"""

import argparse
import heapq
from collections.abc import Callable, Iterator, Sequence

import jobs
import numpy as np
from cells import Rows, milliseconds
from networks import ALL_NETWORKS

import pytiml as tm

WORKERS = (1, 4, 8, 16)
STEAL_SECONDS = 0.2e-6  # to take a task from another's share, which moves a cache line between two cores
WAIT_SECONDS = 1e-6  # from the end of an operation's last task until all workers know of it


def replay(seconds: Sequence[float], workers: int) -> float:
    """How long one operation takes, given the time of each of its tasks."""
    bounds = [-(-owner * len(seconds) // workers) for owner in range(workers + 1)]
    shares = [list(seconds[bounds[owner] : bounds[owner + 1]])[::-1] for owner in range(workers)]
    free = [(0.0, worker) for worker in range(workers)]
    for _ in seconds:
        now, worker = heapq.heappop(free)
        share = next(filter(None, shares[worker:] + shares[:worker]))
        heapq.heappush(free, (now + share.pop() + STEAL_SECONDS * (share is not shares[worker]), worker))
    return max(free)[0] + WAIT_SECONDS * (workers > 1)


def task_timer(name: str, workers: int, trains: bool) -> Callable[[], list[np.ndarray]]:
    """Gives the seconds of each task, by operation, in a network that was built for so many workers."""
    batch = ALL_NETWORKS[name].batch if trains else 1
    options = {"max_batch": batch, "optimizer": tm.SGD(jobs.RATE, jobs.MOMENTUM)} if trains else {}
    net = jobs.build(name, threads=workers, **options)
    (x, y), programs = jobs.batch(net, batch), net._engine.programs
    net.train_step(x, y) if trains else net.predict(x)
    chosen = [programs[each] for each in (("accumulate", "check", "update") if trains else ("predict",))]

    def time_tasks() -> list[np.ndarray]:
        for port, values in enumerate((x, y) if trains else (x,)):
            chosen[0].write(port, values)
        return [each.executor.time_tasks(op) for each in chosen for op in range(len(each.ops))]

    return time_tasks


def simulated_seconds(name: str, trains: bool, turns: int) -> Iterator[float]:
    """For each number of workers. Their networks take turns, and each task counts with its median."""
    timers = [task_timer(name, workers, trains) for workers in WORKERS]
    rounds = [[timer() for timer in timers] for _ in range(turns)]
    for workers, runs in zip(WORKERS, zip(*rounds, strict=True), strict=True):
        yield sum(replay(np.median(times, axis=0), workers) for times in zip(*runs, strict=True))


def scaling(args: argparse.Namespace) -> Rows:
    """Simulated speed-up over one worker"""
    yield "network", "work", "1 worker, ms", *(f"{count} workers" for count in WORKERS[1:])
    for name in args.networks:
        for work, trains, turns in (("one image", False, 5 * args.turns), ("training step", True, args.turns)):
            alone, *several = simulated_seconds(name, trains, turns)
            yield name, work, milliseconds(alone), *(f"{alone / each:.1f}" for each in several)
