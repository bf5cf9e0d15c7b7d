#!/usr/bin/env python3
"""Times pytiml beside PyTorch. Run nothing else meanwhile. docs/performance.md gives the method."""

import argparse
import os
import statistics
import time
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import jobs
import races
from networks import NETWORKS
from turns import Timing, median_seconds, new_process, timings

import pytiml as tm
from pytiml._builds import build_for
from pytiml._graph import Graph

Rows = Iterator[tuple[str, ...]]


def fma_peak(threads: int) -> float:
    """FLOP/s of multiply-adds on registers alone: the best of several tries."""
    rates = []
    for _ in range(10):
        start = time.perf_counter()
        operations, _ = build_for("float32").kernels.spin_multiply_adds(10_000_000, threads)
        rates.append(operations / (time.perf_counter() - start))
    return max(rates)


def product_flops(name: str) -> list[int]:
    """Of each convolution and Linear, for one image."""
    nodes = Graph(NETWORKS[name].layers(), NETWORKS[name].input_shape).nodes.values()
    return [node.layer._flops(node) for node in nodes if isinstance(node.layer, tm.Conv | tm.ConvTranspose | tm.Linear)]


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.3g}" if seconds < 0.1 else f"{1e3 * seconds:.0f}"


def training(args: argparse.Namespace) -> Rows:
    """A training step"""
    yield "network", "batch", "pytiml, ms", "PyTorch, ms", "speed-up", "share of FMA peak"
    for name in args.networks:
        ours, theirs = args.time(*(partial(job, name, args.threads) for job in (jobs.pytiml_step, jobs.torch_step)))
        first, *others = product_flops(name)  # the first layer needs no input gradient
        share = NETWORKS[name].batch * (2 * first + 3 * sum(others)) / ours / args.peak
        yield (
            name,
            str(NETWORKS[name].batch),
            milliseconds(ours),
            milliseconds(theirs),
            f"{theirs / ours:.2f}",
            f"{share:.0%}",
        )


def inference(args: argparse.Namespace) -> Rows:
    """One image"""
    yield "network", "pytiml, ms", "PyTorch, ms", "speed-up", "share of FMA peak"
    for name in args.networks:
        ours, theirs = args.time(*(partial(job, name, args.threads) for job in (jobs.pytiml_image, jobs.torch_image)))
        share = sum(product_flops(name)) / ours / args.peak
        yield name, milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.2f}", f"{share:.0%}"


def copies(args: argparse.Namespace) -> Rows:
    """A training step on one thread and on several"""
    n = args.threads
    yield "network", "step", "1 thread, ms", f"{n} threads, ms", "speed-up", f"{n} threads and copies, ms", "speed-up"
    for name in args.networks:
        rivals = (partial(jobs.pytiml_step, name, *each) for each in ((1, 1), (n, 1), (n, n)))
        by_statistic = zip(*timings(*rivals, turns=args.turns), strict=True)
        for statistic, (alone, *several) in zip(Timing._fields, by_statistic, strict=True):
            cells = (cell for each in several for cell in (milliseconds(each), f"{alone / each:.2f}"))
            yield name, statistic, milliseconds(alone), *cells


def unpool(args: argparse.Namespace) -> Rows:
    """Unpooling to twice the size"""
    yield "input", "pytiml, ms", "PyTorch, ms", "speed-up"
    rivals = (partial(jobs.torch_unpool, args.threads, channels_last) for channels_last in (False, True))
    ours, *theirs = args.time(jobs.pytiml_unpool, *rivals)
    yield str(jobs.UNPOOL_SHAPE), milliseconds(ours), milliseconds(min(theirs)), f"{min(theirs) / ours:.2f}"


def race(name: str, args: argparse.Namespace) -> Rows:
    yield "runtime", "median seconds", "mean result", "result of each seed"
    results: dict[str, list[tuple[float, float]]] = {"pytiml": [], "PyTorch": []}
    for seed in range(args.seeds):
        for runtime, runs in results.items():
            with new_process() as process:
                runs.append(process.submit(races.run, name, runtime, args.data.resolve(), seed).result())
    for runtime, runs in results.items():
        seconds, figures = zip(*runs, strict=True)
        each = ", ".join(f"{figure:.2%}" for figure in figures)
        yield runtime, f"{statistics.median(seconds):.1f}", f"{statistics.mean(figures):.2%}", each


def fashion(args: argparse.Namespace) -> Rows:
    """Test accuracy of examples/fashion.toml"""
    return race("fashion", args)


def segmentation(args: argparse.Namespace) -> Rows:
    """Mean IoU of examples/segment.py"""
    return race("segmentation", args)


def fine_tuning(args: argparse.Namespace) -> Rows:
    """Test accuracy of pretrained ResNet-18, fine-tuned on 500 pictures"""
    return race("fine_tuning", args)


TABLES = {table.__name__: table for table in (training, inference, copies, unpool, fashion, segmentation, fine_tuning)}


def print_markdown(rows: Iterable[tuple[str, ...]]) -> None:
    for number, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if number == 0:
            print("| --- |" + " ---: |" * (len(row) - 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)} (default: the first four)")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=9, help="how often each runtime is timed")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each runtime in the last three tables")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="for fashion")
    args = parser.parse_args()
    if unknown := set(args.tables) - set(TABLES):
        parser.error(f"unknown table: {', '.join(unknown)}")

    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    args.time, args.peak = partial(median_seconds, turns=args.turns), fma_peak(args.threads)
    print(f"pytiml {tm.__version__} on {tm.build_info()['isa']}, PyTorch {version('torch')}, {args.threads} threads")
    print(f"FMA peak: {args.peak / 1e9:.0f} GFLOP/s")
    for name in args.tables or list(TABLES)[:4]:
        print(f"\n{TABLES[name].__doc__}\n")
        print_markdown(TABLES[name](args))


if __name__ == "__main__":
    main()
