#!/usr/bin/env python3
"""Times two versions of pytiml side by side, by the benchmark's method. A version is a commit, or `installed`.

This file imports no pytiml as it loads, since each process must first choose its own.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from turns import Timing, timings

sys.path.insert(0, str(Path(__file__).parents[1] / "checks"))

import commits


def job_of(folder: str, name: str, *arguments: object) -> Callable[[], Any]:
    sys.path.insert(0, folder)
    assert import_module("pytiml").__file__.startswith(folder)
    return getattr(import_module("jobs"), name)(*arguments)


def works(networks: list[str], threads: int) -> Iterator[tuple[str, tuple[object, ...]]]:
    for name in networks:
        yield f"{name}, one image", ("pytiml_image", name, threads)
        for copies in sorted({1, threads}):
            yield f"{name}, a step with copies={copies}", ("pytiml_step", name, threads, copies)
        yield f"{name}, building", ("pytiml_build", name, threads)
    yield "unpooling", ("pytiml_unpool",)


def starts(folders: list[str], turns: int) -> Iterator[tuple[str, list[Timing]]]:
    """From the end of NumPy's import, which is the same for both, and varies by more than they differ."""
    from startup import PREDICT, seconds_after_numpy

    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary, "lenet.safetensors")
        import_module("pytiml").models.lenet().save(path)
        cached = {"PYTHONPYCACHEPREFIX": temporary, "PYTHONDONTWRITEBYTECODE": ""}
        for kind, making in (("new", "models.lenet()"), ("saved", f"load({str(path)!r})")):
            script = PREDICT.format(making)
            _, *rounds = (
                [seconds_after_numpy(script, PYTHONPATH=each, **cached) for each in folders] for _ in range(turns)
            )
            yield (
                f"start-up, a {kind} LeNet",
                [Timing(statistics.median(each), min(each)) for each in zip(*rounds, strict=True)],
            )


def print_row(work: str, both: list[Timing]) -> None:
    old, new = both
    ratios = f"{old.median / new.median:.2f} | {old.fastest / new.fastest:.2f}"
    print(f"| {work} | {1e3 * old.median:.4g} | {1e3 * new.median:.4g} | {ratios} |", flush=True)


def main() -> None:
    from networks import ALL_NETWORKS, NETWORKS

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW", nargs="?", default=commits.INSTALLED, help="default: %(default)s")
    parser.add_argument("--networks", nargs="*", choices=ALL_NETWORKS, default=list(NETWORKS), metavar="NAME")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=9, help="how often each version is timed")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    installed = str(Path(import_module("pytiml").__file__).parents[1])
    folders = [installed if each == commits.INSTALLED else str(commits.built(each)) for each in (args.old, args.new)]
    print(f"| work | {args.old}, ms | {args.new}, ms | speed-up | of the fastest |\n| --- |{' ---: |' * 4}")
    for work, job in works(args.networks, args.threads):
        print_row(work, timings(*(partial(job_of, folder, *job) for folder in folders), turns=args.turns))
    for work, both in starts(folders, 5 * args.turns):
        print_row(work, both)


if __name__ == "__main__":
    main()
