"""Times rival jobs fairly: each in a process of its own, taking turns, with the median as the result."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

# Makes the call to be timed. The first result of that call is what the rivals must agree on.
Job = Callable[[], Callable[[], Any]]

TURN_SECONDS = 0.4
PAUSE_SECONDS = 0.05  # for the last runtime's threads to stop spinning
# Without these, glibc returns PyTorch's buffers to the system at every step, and it pays for the page faults.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_MMAP_MAX_": "0"}

_call: Callable[[], Any]


class Timing(NamedTuple):
    median: float
    fastest: float


def new_process() -> ProcessPoolExecutor:
    with mock.patch.dict(os.environ, KEEP_MEMORY):
        process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        process.submit(int).result()  # starts it now, while the environment is set
    return process


def median_seconds(*jobs: Job, turns: int) -> list[float]:
    return [timing.median for timing in timings(*jobs, turns=turns)]


def timings(*jobs: Job, turns: int) -> list[Timing]:
    with ExitStack() as stack:
        processes = [stack.enter_context(new_process()) for _ in jobs]
        first, *others = (process.submit(_prepare, job).result() for process, job in zip(processes, jobs, strict=True))
        for other in others:
            np.testing.assert_allclose(
                other, first, rtol=1e-3, atol=1e-4 * np.abs(first).max(), err_msg="rivals disagree"
            )
        results: list[list[Timing]] = [[] for _ in jobs]
        for _ in range(turns):
            for process, taken in zip(processes, results, strict=True):
                time.sleep(PAUSE_SECONDS)
                taken.append(process.submit(_take_turn).result())
    return [
        Timing(statistics.median(turn.median for turn in taken), min(turn.fastest for turn in taken))
        for taken in results
    ]


def _prepare(job: Job) -> Any:
    global _call
    _call = job()
    result = np.array(_call())
    _call(), _call()  # to warm up
    return result


def _take_turn() -> Timing:
    seconds, end = [], time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end:
        _call()
        seconds.append(time.perf_counter() - start)
    return Timing(statistics.median(seconds), min(seconds))
