"""An exported library beside Python and emx-onnx-cgen's C, and what a program of it weighs."""

import argparse
import ctypes
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from cells import Rows, milliseconds
from networks import ALL_NETWORKS
from turns import Job, best_seconds

import pytiml as tm

NATIVE = ["-O3", "-march=native"]
PEER_FLAGS = (NATIVE, [*NATIVE, "-ffast-math", "-funroll-loops"])
PEER_SECONDS = 300  # to compile, after which it sits out


def run(*command: str | Path, cwd: Path, **options: float) -> str:
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True, **options).stdout


def network(name: str, threads: int) -> tuple[tm.CNN, np.ndarray, np.ndarray]:
    """With an input, and room for its output."""
    shape = ALL_NETWORKS[name].input_shape
    net, x = (
        tm.CNN(ALL_NETWORKS[name].layers(), shape, threads=threads),
        np.random.default_rng(0).random((1, *shape), "f4"),
    )
    return net, x, net.predict(x)


def in_python(name: str, threads: int) -> Callable[[], np.ndarray]:
    net, x, y = network(name, threads)
    return partial(net.predict, x, y)


def returning(y: np.ndarray, function: Callable[..., int], *arguments: object) -> Callable[[], np.ndarray]:
    def call() -> np.ndarray:
        function(*arguments)
        return y

    return call


def pointer(array: np.ndarray) -> ctypes.c_void_p:
    """It keeps the array alive."""
    return array.ctypes.data_as(ctypes.c_void_p)


def in_c(name: str, folder: Path, threads: int) -> Callable[[], np.ndarray]:
    library, (_, x, y), nbytes = ctypes.CDLL(folder / "model.so"), network(name, 1), memory_bytes(folder)
    memory = np.empty(nbytes + 64, np.uint8)
    instance = pointer(memory[-memory.ctypes.data % 64 :])
    library.model_init(instance, ctypes.c_size_t(nbytes))
    assert not library.model_start_threads(instance, threads)
    return returning(y := np.zeros_like(y), library.model_predict, instance, pointer(x), 1, pointer(y))


def in_peer(name: str, path: Path) -> Callable[[], np.ndarray]:
    library, (_, x, y) = ctypes.CDLL(path), network(name, 1)
    assert library.peer_load(os.fsencode(path.with_name("peer.bin"))) & 1
    return returning(y := np.zeros_like(y), library.peer, pointer(x), pointer(y))


def peer_jobs(name: str, net: tm.CNN, folder: Path) -> list[Job]:
    """It has no threads. What it allocates at every call stays with the process, so that costs it no page faults."""
    tm.to_onnx(net, folder / "peer.onnx")
    generate = [Path(sys.executable).with_name("emx-onnx-cgen"), "compile", "peer.onnx", "--input-dim=batch=1"]
    try:
        run(*generate, "--model-name=peer", cwd=folder, timeout=PEER_SECONDS)
        for number, flags in enumerate(PEER_FLAGS):
            run(
                "cc",
                *flags,
                "-fPIC",
                "-shared",
                "peer.c",
                "-lm",
                "-o",
                f"peer{number}.so",
                cwd=folder,
                timeout=PEER_SECONDS,
            )
    except subprocess.SubprocessError:
        return []
    return [partial(in_peer, name, folder / f"peer{number}.so") for number in range(len(PEER_FLAGS))]


def memory_bytes(folder: Path) -> int:
    return int(re.findall(r"MODEL_MEMORY_BYTES (\d+)", (folder / "model.h").read_text())[0])


def footprint(folder: Path) -> tuple[str, str, str]:
    """Of the example, which starts, predicts once, and ends."""
    run("strip", "example", cwd=folder)
    run("cc", Path(__file__).with_name("measure.c"), "-o", "measure", cwd=folder)
    weights, seconds = (folder / "weights.bin").stat().st_size, []
    held = 1024 * int(run("./measure", "./example", cwd=folder)) - weights - memory_bytes(folder)
    for _ in range(9):
        start = time.perf_counter()
        subprocess.run([folder / "example"], stdout=subprocess.DEVNULL, check=True)
        seconds.append(time.perf_counter() - start)
    code = (folder / "example").stat().st_size - weights
    return f"{code / 1e3:.0f}", f"{held / 1e6:.1f}", milliseconds(statistics.median(seconds))


def c_library(args: argparse.Namespace) -> Rows:
    """One image from C"""
    speeds = (f"over Python, {args.threads} threads", "over Python, 1 thread", "over emx-onnx-cgen, 1 thread")
    yield "network", f"ms on {args.threads} threads", *speeds, "program, kB", "process, MB", "first image, ms"
    for name in args.networks:
        with tempfile.TemporaryDirectory() as temporary:
            folder, net = Path(temporary), network(name, args.threads)[0]
            tm.to_c(net, folder)
            run("make", "-j2", "example", cwd=folder)
            run("cc", "-shared", "plan.o", "runtime/kernels.o", "-lm", "-pthread", "-o", "model.so", cwd=folder)
            runtimes = {"peer": peer_jobs(name, net, folder)}
            for threads in (1, args.threads):
                runtimes[f"python{threads}"] = [partial(in_python, name, threads)]
                runtimes[f"c{threads}"] = [partial(in_c, name, folder, threads)]
            taken = best_seconds(runtimes, args.turns)
            ratios = [f"{taken[f'python{count}'] / taken[f'c{count}']:.2f}" for count in (args.threads, 1)]
            over_peer = f"{taken['peer'] / taken['c1']:.1f}" if "peer" in taken else "it fails"
            yield name, milliseconds(taken[f"c{args.threads}"]), *ratios, over_peer, *footprint(folder)
