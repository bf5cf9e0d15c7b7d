"""Times rival jobs fairly: each in a process of its own, taking turns, with the median as the result."""

import multiprocessing
import os
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

# Makes the call to be timed. The first result of that call is what the rivals must agree on.
Job = Callable[[], Callable[[], Any]]
Check = Callable[[np.ndarray, np.ndarray], None]

TURN_SECONDS = 0.4
NAP_SECONDS, MAX_NAPS = 0.02, 50
MOST_ERROR = 0.6  # relative. Random weights suffer from rounding, so this only shows that it is the same network.
# Without these, glibc returns PyTorch's buffers to the system at every step, and it pays for the page faults.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_MMAP_MAX_": "0"}

_call: Callable[[], Any]


class Timing(NamedTuple):
    median: float
    fastest: float


class WithVariables(NamedTuple):
    """A job whose process starts with these environment variables."""

    job: Job
    variables: dict[str, str]

    def __call__(self) -> Callable[[], Any]:
        return self.job()


def new_process(**variables: str) -> ProcessPoolExecutor:
    with mock.patch.dict(os.environ, KEEP_MEMORY | variables):
        process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with_parent)
        process.submit(int).result()  # starts it now, while the environment is set
    return process


def assert_same(found: np.ndarray, expected: np.ndarray) -> None:
    np.testing.assert_allclose(
        found, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max(), err_msg="rivals disagree"
    )


def assert_near(found: np.ndarray, expected: np.ndarray) -> None:
    """For fewer bits than float32 has."""
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert error <= MOST_ERROR, f"rivals disagree by {error:.0%}"


def median_seconds(*jobs: Job, turns: int, **options: Check) -> list[float]:
    return [timing.median for timing in timings(*jobs, turns=turns, **options)]


def best_seconds(runtimes: dict[str, list[Job]], turns: int, **options: Check) -> dict[str, float]:
    """Times every form of every runtime, and keeps the fastest of each. A runtime with no form is left out."""
    seconds = iter(median_seconds(*chain(*runtimes.values()), turns=turns, **options))
    return {runtime: min(islice(seconds, len(forms))) for runtime, forms in runtimes.items() if forms}


def timings(*jobs: Job, turns: int, check: Check = assert_same) -> list[Timing]:
    with ExitStack() as stack:
        variables = (job.variables if isinstance(job, WithVariables) else {} for job in jobs)
        processes = [stack.enter_context(new_process(**each)) for each in variables]
        first, *others = (process.submit(_prepare, job).result() for process, job in zip(processes, jobs, strict=True))
        for other in others:
            check(other, first)
        results: list[list[Timing]] = [[] for _ in jobs]
        for _ in range(turns):
            for process, taken in zip(processes, results, strict=True):
                taken.append(process.submit(_take_turn).result())
    return [
        Timing(statistics.median(turn.median for turn in taken), min(turn.fastest for turn in taken))
        for taken in results
    ]


def _end_with_parent() -> None:
    """Or the workers of a killed benchmark would stay for good, and disturb the next one."""

    def watch() -> None:
        multiprocessing.parent_process().join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _prepare(job: Job) -> Any:
    global _call
    _call = job()
    result = np.array(_call())
    _call(), _call()  # to warm up
    _wait_until_idle()
    return result


def _take_turn() -> Timing:
    seconds, end = [], time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end:
        _call()
        seconds.append(time.perf_counter() - start)
    _wait_until_idle()
    return Timing(statistics.median(seconds), min(seconds))


def _wait_until_idle() -> None:
    """A runtime's threads spin for a while after its last call, which would slow the next rival."""
    for _ in range(MAX_NAPS):
        before = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - before < NAP_SECONDS / 10:
            return
