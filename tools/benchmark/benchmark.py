#!/usr/bin/env python3
"""Times pytiml beside its peers. Run nothing else meanwhile. docs/reference/performance.md gives the method."""

import argparse
import os
import statistics
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import exports
import footprint
import foreign_steps
import jobs
import predictors
import races
import tasks
from c_library import c_library
from cells import MEAN, Rows, milliseconds
from estimates.arm import arm
from estimates.scaling import scaling
from foreign import FOREIGN_NETWORKS
from int8.tables import TABLES as INT8_TABLES
from networks import ALL_NETWORKS, NETWORKS
from startup import lenet_seconds
from turns import Timing, WithVariables, assert_near, assert_same, best_seconds, median_seconds, new_process, timings

import pytiml as tm
from pytiml._files.atomic import check_writable
from pytiml._files.figures import check_plot
from pytiml._machine.builds import FLOAT_BUILDS
from pytiml._model.graph import Graph

PEERS = {"PyTorch": "torch", "ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "ncnn": "ncnn"}
CHECKS = {"float32": assert_same, "bfloat16": assert_near}  # of the rivals' first results
RIVALS = {"float32": ("pytiml", "PyTorch"), "bfloat16": ("pytiml", "pytiml in bfloat16")}  # in whole runs
HELD_TO_AVX2 = {
    "PYTIML_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def flops_of(name: str) -> list[int]:
    return jobs.product_flops(Graph(ALL_NETWORKS[name].layers(), ALL_NETWORKS[name].input_shape))


def mean_row(header: tuple[str, ...], speed_ups: dict[str, float]) -> tuple[str, ...]:
    """Adds the mean to `speed_ups` too, for the chart."""
    speed_ups[MEAN] = statistics.geometric_mean(speed_ups.values())
    return MEAN, *(f"{speed_ups[MEAN]:.2f}" if column == "speed-up" else "" for column in header[1:])


def training(args: argparse.Namespace) -> Rows:
    """A training step"""
    copies = sorted({1, args.threads})
    runtimes = (*(f"pytiml, copies={count}" for count in copies), "PyTorch eager", "torch.compile")
    yield (header := ("network", "batch", *(f"{each}, ms" for each in runtimes), "speed-up", "share of FMA peak"))
    speed_ups = args.speed_ups[training.__doc__] = {}
    for name in args.networks:
        *ours, eager, compiled = seconds = args.time(
            *(partial(jobs.pytiml_step, name, args.threads, count, precision=args.precision) for count in copies),
            *(partial(jobs.torch_step, name, args.threads, compiled, args.precision) for compiled in (False, True)),
        )
        speed_ups[name], batch = min(eager, compiled) / min(ours), ALL_NETWORKS[name].batch
        first, *others = flops_of(name)  # the first layer needs no input gradient
        share = batch * (2 * first + 3 * sum(others)) / min(ours) / args.peak
        yield name, str(batch), *map(milliseconds, seconds), f"{speed_ups[name]:.2f}", f"{share:.0%}"
    yield mean_row(header, speed_ups)


def one_image(name: str, args: argparse.Namespace) -> tuple[list[str], float, float]:
    """The cells of pytiml and its peers, the speed-up, and pytiml's seconds."""
    forms = predictors.runtimes(name, args.threads, args.precision) | {runtime: [] for runtime in args.absent}
    seconds = best_seconds(forms, args.turns, check=CHECKS[args.precision])
    cells = {runtime: milliseconds(each) for runtime, each in seconds.items()}
    cells |= {runtime: f"– ({reason})" for runtime, reason in (args.absent | predictors.obstacles(name)).items()}
    ours = seconds.pop("pytiml")
    return [cells[runtime] for runtime in ("pytiml", *PEERS)], min(seconds.values()) / ours, ours


def inference(args: argparse.Namespace) -> Rows:
    """One image"""
    runtimes = ("pytiml", *PEERS)
    yield (header := ("network", *(f"{each}, ms" for each in runtimes), "speed-up", "share of FMA peak"))
    speed_ups = args.speed_ups[inference.__doc__] = {}
    for name in args.networks:
        cells, speed_ups[name], ours = one_image(name, args)
        yield name, *cells, f"{speed_ups[name]:.2f}", f"{sum(flops_of(name)) / ours / args.peak:.0%}"
    yield mean_row(header, speed_ups)


def onnx_training(args: argparse.Namespace) -> Rows:
    """A training step, from ONNX"""
    copies = sorted({1, args.threads})
    runtimes = (*(f"pytiml, copies={count}" for count in copies), "PyTorch eager", "torch.compile")
    yield (header := ("network", "batch", *(f"{each}, ms" for each in runtimes), "speed-up"))
    speed_ups = args.speed_ups[onnx_training.__doc__] = {}
    for name in args.foreign:
        setting, batch = (name, exports.exported(name), args.threads), FOREIGN_NETWORKS[name].batch
        *ours, eager, compiled = seconds = args.time(
            *(partial(foreign_steps.pytiml, *setting, min(count, batch), args.precision) for count in copies),
            *(partial(foreign_steps.pytorch, *setting, compiled, args.precision) for compiled in (False, True)),
        )
        speed_ups[name] = min(eager, compiled) / min(ours)
        yield name, str(batch), *map(milliseconds, seconds), f"{speed_ups[name]:.2f}"
    yield mean_row(header, speed_ups)


def onnx_inference(args: argparse.Namespace) -> Rows:
    """One image, from ONNX"""
    runtimes = ("pytiml", *PEERS)
    yield (header := ("network", *(f"{each}, ms" for each in runtimes), "speed-up"))
    speed_ups = args.speed_ups[onnx_inference.__doc__] = {}
    for name in args.foreign:
        cells, speed_ups[name], _ = one_image(name, args)
        yield name, *cells, f"{speed_ups[name]:.2f}"
    yield mean_row(header, speed_ups)


def isa(args: argparse.Namespace) -> Rows:
    """Each build that this processor runs, and its share of the widest one's speed"""
    widest, *narrower = builds = FLOAT_BUILDS
    yield "network", "work", f"{widest}, ms", *(cell for build in narrower for cell in (f"{build}, ms", "share"))
    for name in args.networks:
        for work, job in (("training step", jobs.pytiml_step), ("one image", jobs.pytiml_image)):
            rivals = (WithVariables(partial(job, name, args.threads), {"PYTIML_ISA": build}) for build in builds)
            first, *others = args.time(*rivals)
            cells = (cell for each in others for cell in (milliseconds(each), f"{first / each:.0%}"))
            yield name, work, milliseconds(first), *cells


def startup(args: argparse.Namespace) -> Rows:
    """From the start of a process"""
    yield "until", "median, ms", "beyond NumPy", "fastest, ms", "beyond NumPy"
    starts = lenet_seconds(3 * args.turns)  # a start is short and noisy
    floor = next(iter(starts.values()))
    for name, seconds in starts.items():
        cells = [
            (f"{1e3 * pick(seconds):.0f}", "" if seconds is floor else f"{1e3 * (pick(seconds) - pick(floor)):.0f}")
            for pick in (statistics.median, min)
        ]
        yield name, *cells[0], *cells[1]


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


def epochs(args: argparse.Namespace) -> Rows:
    """`fit` on ResNet-18"""
    yield "run", "ms", "beside", "ms", "ratio"
    job = partial(races.resnet_epochs, args.threads)
    pairs = {
        ("with all augmentation", "without"): ((16, 1, False, races.ALL_CHANGES), (16, 1, False, None)),
        ("100 epochs of a head on 64 images", "one epoch"): ((64, 100, True, None), (64, 1, True, None)),
    }
    for (name, other), settings in pairs.items():
        ours, theirs = args.time(*(partial(job, *each) for each in settings))
        yield name, milliseconds(ours), other, milliseconds(theirs), f"{ours / theirs:.2f}"


def race(name: str, args: argparse.Namespace) -> Rows:
    yield "runtime", "median seconds", "mean result", "result of each seed"
    results: dict[str, list[tuple[float, float]]] = {runtime: [] for runtime in RIVALS[args.precision]}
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


DEFAULT_TABLES = (training, inference, startup, copies, unpool)
ONNX_TABLES = (onnx_training, onnx_inference)
TABLES = {
    table.__name__: table
    for table in (
        *DEFAULT_TABLES,
        *ONNX_TABLES,
        *INT8_TABLES,
        isa,
        epochs,
        scaling,
        arm,
        fashion,
        segmentation,
        fine_tuning,
        c_library,
        *footprint.TABLES,
        *tasks.TABLES,
    )
}


def print_markdown(rows: Iterable[tuple[str, ...]]) -> None:
    for number, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if number == 0:
            print("| --- |" + " ---: |" * (len(row) - 1))


def installed_peers() -> Iterator[str]:
    for peer, package in PEERS.items():
        with suppress(PackageNotFoundError):  # most tables need no peer, or only PyTorch
            yield f"{peer} {version(package)}"


def parse_arguments() -> argparse.Namespace:
    defaults = [table.__name__ for table in DEFAULT_TABLES]
    parser = argparse.ArgumentParser(description=__doc__)
    tables_help = f"of {', '.join(TABLES)} (default: {', '.join(defaults)})"
    parser.add_argument("tables", nargs="*", default=defaults, metavar="TABLE", help=tables_help)
    networks_help = (
        f"of {', '.join(ALL_NETWORKS)} (default: the first six); "
        f"in the tables from ONNX, of {', '.join(FOREIGN_NETWORKS)}"
    )
    names, usual = [*ALL_NETWORKS, *FOREIGN_NETWORKS], [*NETWORKS, *FOREIGN_NETWORKS]
    parser.add_argument("--networks", nargs="+", choices=names, default=usual, metavar="NAME", help=networks_help)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--precision", choices=CHECKS, default="float32", help="of the tables beside peers and whole runs"
    )
    parser.add_argument("--avx2", action="store_true", help="hold everyone to AVX2; a peer that cannot be sits out")
    parser.add_argument("--turns", type=int, default=9, help="how often each runtime is timed")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each runtime in the tables of whole runs")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="for fashion")
    parser.add_argument("--chart", type=Path, metavar="PATH", help="draws the speed-ups of training and inference")
    args = parser.parse_args()
    if unknown := set(args.tables) - set(TABLES):
        parser.error(f"unknown table: {', '.join(unknown)}")
    if args.avx2 and "avx2" not in FLOAT_BUILDS:
        parser.error("--avx2 needs a processor that has AVX2")
    is_held = args.avx2 and tm.build_info()["available"][0] != "avx2"
    args.absent = dict.fromkeys(("ONNX Runtime", "ncnn") if is_held else (), "cannot be held")
    args.foreign = [name for name in args.networks if name in FOREIGN_NETWORKS]
    args.networks = [name for name in args.networks if name in ALL_NETWORKS]
    for table in args.tables:
        if TABLES[table] not in INT8_TABLES and not (args.foreign if TABLES[table] in ONNX_TABLES else args.networks):
            parser.error(f"--networks names none that the table {table} has")
    if min(args.threads, args.turns, args.seeds) < 1:
        parser.error("--threads, --turns and --seeds must be at least 1")
    if args.chart:
        kinds = ({training, inference}, set(ONNX_TABLES))
        if sum(any(TABLES[table] in kind for table in args.tables) for kind in kinds) != 1:
            parser.error("--chart needs the table training or inference, or else one from ONNX")
        try:
            check_plot(args.chart)  # now, and not after minutes of timing
            check_writable(args.chart)
        except (ImportError, OSError, ValueError) as error:
            parser.error(str(error))
    return args


def main() -> None:
    args = parse_arguments()
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    os.environ |= HELD_TO_AVX2 if args.avx2 else {}  # for the processes that it starts
    args.time, args.speed_ups = partial(median_seconds, turns=args.turns, check=CHECKS[args.precision]), {}
    with new_process() as process:
        args.peak, info = process.submit(jobs.peak_rate, args.threads).result(), process.submit(tm.build_info).result()
    setting = f"{info['isa']}, {args.precision}, {args.threads} thread{'s' * (args.threads > 1)}"
    print(f"pytiml {tm.__version__} on {setting}", *installed_peers(), sep="; ")
    print(f"FMA peak: {args.peak / 1e9:.0f} GFLOP/s")
    for name in args.tables:
        print(f"\n{TABLES[name].__doc__}\n")
        print_markdown(TABLES[name](args))
    if args.chart:
        import chart  # here, because only the chart needs matplotlib

        chart.draw(args.speed_ups, f"pytiml's speed-up ({setting})", args.chart)


if __name__ == "__main__":
    main()
