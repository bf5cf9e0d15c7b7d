"""One image in int8, beside the peers' int8 and pytiml's own float32."""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import exports
import numpy as np
import predictors
from cells import MEAN, Rows, milliseconds
from jobs import Call, peak_rate, product_flops
from turns import Job, assert_near, best_seconds, new_process

import pytiml as tm

from . import files

PEERS = ("ONNX Runtime", "OpenVINO", "ncnn")
OURS, IN_FLOAT = "pytiml", "pytiml in float32"


def saved(folder: Path, threads: int) -> Call:
    net, x = tm.load(folder / files.PYTIML, threads=threads), np.load(folder.parent / exports.IMAGE)
    return lambda: net.predict(x)


def runtimes(name: str, folder: Path, threads: int) -> dict[str, list[Job]]:
    """ONNX Runtime and OpenVINO also get the files of the other quantisers, in case those are faster."""
    floats, qdq = folder.parent, [folder / files.PYTIML_QDQ, folder / "QDQ.onnx"]
    forms = {
        IN_FLOAT: [partial(predictors.pytiml, name, floats, threads)],
        OURS: [partial(saved, folder, threads)],
        "ONNX Runtime": [
            partial(predictors.onnx_runtime, floats, threads, file) for file in (*qdq, folder / "QOperator.onnx")
        ],
        "OpenVINO": [
            partial(predictors.openvino, floats, threads, file, precision=None)
            for file in (*qdq, folder / files.OPENVINO)
        ],
        "ncnn": [
            partial(predictors.ncnn, floats, threads, winograd, folder / files.NCNN) for winograd in (True, False)
        ],
    }
    return forms | {runtime: [] for runtime in predictors.obstacles(name)}


def int8(args: argparse.Namespace) -> Rows:
    """One image in int8"""
    with new_process() as process:
        peak = process.submit(peak_rate, args.threads, int8=True).result()
    ratios = ("speed-up", "speed-up over float32")
    yield "network", *(f"{each}, ms" for each in (OURS, *PEERS, IN_FLOAT)), *ratios, f"share of {peak / 1e9:.0f} GOP/s"
    speed_ups = []
    for name in (*args.networks, *args.foreign):
        folder = files.quantized(name)
        seconds = best_seconds(
            runtimes(name, folder, args.threads) | dict.fromkeys(args.absent, ()), args.turns, check=assert_near
        )
        cells = {runtime: f"– ({reason})" for runtime, reason in (args.absent | predictors.obstacles(name)).items()}
        cells |= {runtime: milliseconds(each) for runtime, each in seconds.items()}
        ours, in_float = seconds.pop(OURS), seconds.pop(IN_FLOAT)
        speed_ups.append((min(seconds.values()) / ours, in_float / ours))
        share = sum(product_flops(tm.load(folder / files.PYTIML)._graph)) / ours / peak
        times = (cells[runtime] for runtime in (OURS, *PEERS, IN_FLOAT))
        yield name, *times, *(f"{each:.2f}" for each in speed_ups[-1]), f"{share:.0%}"
    means = map(statistics.geometric_mean, zip(*speed_ups, strict=True))
    yield MEAN, *[""] * (len(PEERS) + 2), *(f"{each:.2f}" for each in means), ""


def int8_sizes(args: argparse.Namespace) -> Rows:
    """Files, and plans for one image"""
    yield "network", "float32 file, MB", "int8 file, MB", "ratio", "float32 plan, MB", "int8 plan, MB", "ratio"
    for name in (*args.networks, *args.foreign):
        folder = files.quantized(name)
        net = predictors.pytiml_net(name, folder.parent, args.threads)
        with tempfile.TemporaryDirectory() as scratch:
            net.save(path := Path(scratch, files.PYTIML))
            sizes = [(path.stat().st_size, (folder / files.PYTIML).stat().st_size)]
        sizes.append((net.plan.total_bytes, tm.load(folder / files.PYTIML, threads=args.threads).plan.total_bytes))
        yield (
            name,
            *(cell for old, new in sizes for cell in (f"{old / 1e6:.1f}", f"{new / 1e6:.1f}", f"{new / old:.2f}")),
        )


TABLES = (int8, int8_sizes)
