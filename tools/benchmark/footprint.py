"""The benchmark's tables of memory. Each figure is the operating system's peak resident size of a fresh process.

Those processes run this file as a script, with none of the benchmark's settings for malloc. It needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jobs
import numpy as np
from cells import Rows
from networks import ALL_NETWORKS, NETWORKS

import pytiml as tm
from pytiml._cli import main as command_line
from pytiml._files.models import SavedNetwork
from pytiml._zoo.families import design_of, layers_of

BUDGETS = {"resnet18": "300MB", "mobilenet_v2": "400MB"}
NARROW_BUDGETS = {"mobilenet_v2": "138MB", "resnet18": "208MB", "densenet121": "350MB"}
STEPS = 5  # enough for an allocator to settle
LONG_RUN = 10_000
WEIGHTS = "timm/resnet18.a1_in1k"
FINE_TUNING_BUDGET = "64MB"


def peak_memory(args: argparse.Namespace) -> Rows:
    """The whole process while it trains, without a budget"""
    yield "network", "batch", "pytiml, MB", "PyTorch, MB", "share"
    for name in filter(NETWORKS.__contains__, args.networks):
        ours, theirs = (in_new_process(job, name, args.threads)["peak"] for job in (train_pytiml, train_torch))
        yield name, str(ALL_NETWORKS[name].batch), megabytes(ours), megabytes(theirs), f"{ours / theirs:.2f}"


def growth(args: argparse.Namespace) -> Rows:
    """How much the process grows from before the build to its peak"""
    yield "network", "budget", "plan, MB", "growth, MB", "allowed: 2% + 10 MB more"
    for name in filter(NETWORKS.__contains__, args.networks):
        for budget in dict.fromkeys((None, BUDGETS.get(name))):
            found = in_new_process(train_pytiml, name, args.threads, budget)
            sizes = (found["plan"], found["peak"] - found["before"], 1.02 * found["plan"] + 10e6)
            yield name, budget or "none", *map(megabytes, sizes)


def long_run(args: argparse.Namespace) -> Rows:
    """The process over 10,000 steps of LeNet at batch 8"""
    yield "steps", "peak, MB"
    for steps, peak in in_new_process(train_for_long, args.threads):
        yield f"{steps:,}", f"{peak / 1e6:.2f}"


def budgets(args: argparse.Namespace) -> Rows:
    """A training step within a budget, with every layer and batch norm training"""
    yield "network", "budget", "plan, MB", "layers recomputed", "step, ms", "without a budget, ms", "ratio"
    for name, budget in BUDGETS.items():
        plan = tm.plan(
            ALL_NETWORKS[name].layers(), ALL_NETWORKS[name].input_shape, **options(name, args.threads, budget)
        )
        within, free = args.time(*(partial(step_within, name, args.threads, each) for each in (budget, None)))
        figures = (f"{1e3 * within:.0f}", f"{1e3 * free:.0f}", f"{within / free:.2f}")
        yield name, budget, megabytes(plan.total_bytes), str(len(plan.recomputed)), *figures


def narrow_budgets(args: argparse.Namespace) -> Rows:
    """Training in bfloat16 within a budget"""
    from turns import assert_near  # here, so that the measured processes do not load it

    yield "network", "budget", "whole process, MB", "PyTorch, MB", "share", "step, ms", "without a budget, ms", "ratio"
    for name, budget in NARROW_BUDGETS.items():
        ours = in_new_process(train_pytiml, name, args.threads, budget, "bfloat16")["peak"]
        theirs = in_new_process(train_torch, name, args.threads)["peak"]
        steps = (partial(step_within, name, args.threads, each, "bfloat16") for each in (budget, None))
        within, free = args.time(*steps, check=assert_near)
        times = (f"{1e3 * within:.0f}", f"{1e3 * free:.0f}", f"{within / free:.2f}")
        yield name, budget, megabytes(ours), megabytes(theirs), f"{ours / theirs:.2f}", *times


def small_fine_tuning(args: argparse.Namespace) -> Rows:
    """`pytiml train` of pretrained ResNet-18's head for an epoch of 500 pictures, at 224×224 and batch 32"""
    from huggingface_hub import hf_hub_download

    yield "budget", "whole process, MB", "test accuracy"
    weights, _ = (hf_hub_download(WEIGHTS, name) for name in ("model.safetensors", "config.json"))
    with tempfile.TemporaryDirectory() as folder:
        pictures, trained = f"{folder}/clothes", f"{folder}/trained.safetensors"
        subprocess.run(
            [sys.executable, Path(__file__).parents[2] / "examples/export_pictures.py", pictures], check=True
        )
        flags = f"--freeze --epochs 1 --threads {args.threads} --memory-budget {FINE_TUNING_BUDGET}".split()
        peak = in_new_process(run_command, "train", weights, pictures, "-o", trained, *flags)
        with SavedNetwork(f"{folder}/trained.checkpoint.safetensors") as saved:
            accuracy = saved.run.history[-1]["val_accuracy"]
    yield FINE_TUNING_BUDGET, megabytes(peak), f"{accuracy:.1%}"


def inference_pools(args: argparse.Namespace) -> Rows:
    """The pooled part of the plan for one image"""
    yield "network", "pool, bytes", "lower bound", "excess"
    for name, network in NETWORKS.items():
        plan = tm.plan(network.layers(), network.input_shape)
        pooled, bound = plan.bytes_by_kind["pooled maps"], plan.pool_lower_bound
        yield name, f"{pooled:,}", f"{bound:,}", f"{pooled / bound - 1:.1%}"


def planning(args: argparse.Namespace) -> Rows:
    """CPU seconds to plan training at batch 8"""
    yield "network", "layers", "no budget", "60% of that memory", "BudgetError"
    for name, times in (("resnet50", 1), ("ten times as deep", 10)):
        layers = layers_of(design_of("resnet50")._replace(depths=[times * depth for depth in (3, 4, 6, 3)]), 1000)

        def plan(budget: int | None, layers: list[tm.Layer] = layers) -> tuple[int, str]:
            start = time.process_time()
            try:
                nbytes = tm.plan(layers, (3, 224, 224), **options("resnet50", args.threads, budget)).total_bytes
            except tm.BudgetError as error:
                nbytes = error.needed_bytes
            return nbytes, f"{time.process_time() - start:.2f}"

        nbytes, seconds = plan(None)
        yield name, str(len(layers)), seconds, plan(int(0.6 * nbytes))[1], plan(1)[1]


TABLES = (peak_memory, growth, long_run, budgets, narrow_budgets, small_fine_tuning, inference_pools, planning)


def megabytes(nbytes: float) -> str:
    return f"{nbytes / 1e6:,.1f}"


def options(name: str, threads: int, budget: int | str | None = None) -> dict[str, Any]:
    optimizer = tm.SGD(jobs.RATE, jobs.MOMENTUM)
    return {"max_batch": ALL_NETWORKS[name].batch, "optimizer": optimizer, "threads": threads, "memory_budget": budget}


def step_within(name: str, threads: int, budget: str | None, precision: str = "float32") -> jobs.Call:
    net = jobs.build(name, precision=precision, **options(name, threads, budget))
    x, y = jobs.batch(net, ALL_NETWORKS[name].batch)
    return lambda: net.train_step(x, y)


def in_new_process(job: Callable[..., Any], *arguments: object) -> Any:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    command = [sys.executable, __file__, job.__name__, json.dumps(arguments)]
    printed = subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(printed.splitlines()[-1])


# What those processes run


def resident_bytes(field: str = "VmHWM") -> int:
    """The peak, or as "VmRSS" the present size. `getrusage` would count the parent's peak too."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def random_batch(name: str, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Made without a network, so that it is there before the build."""
    network, random = ALL_NETWORKS[name], np.random.default_rng(0)
    pixels = network.input_shape[1:] if name == "segnet" else ()
    return random.standard_normal((size, *network.input_shape), np.float32), random.integers(10, size=(size, *pixels))


def train_pytiml(name: str, threads: int, budget: str | None = None, precision: str = "float32") -> dict[str, int]:
    network = ALL_NETWORKS[name]
    x, y = random_batch(name, network.batch)
    before = resident_bytes("VmRSS")
    net = tm.CNN(network.layers(), network.input_shape, precision=precision, **options(name, threads, budget))
    for _ in range(STEPS):
        net.train_step(x, y)
    return {"before": before, "peak": resident_bytes(), "plan": net.plan.total_bytes}


def train_torch(name: str, threads: int) -> dict[str, int]:
    import torch

    torch.set_num_threads(threads)
    network = ALL_NETWORKS[name]
    model = jobs.twin(tm.CNN(network.layers(), network.input_shape, threads=1))  # which is freed at once
    optimizer = torch.optim.SGD(model.parameters(), jobs.RATE, jobs.MOMENTUM, fused=True)
    x, y = map(torch.from_numpy, random_batch(name, network.batch))
    x = x.contiguous(memory_format=torch.channels_last)
    for _ in range(STEPS):
        jobs.twin_step(model, optimizer, x, y)
    return {"peak": resident_bytes()}


def train_for_long(threads: int) -> list[tuple[int, int]]:
    network = NETWORKS["lenet"]
    net = tm.CNN(network.layers(), network.input_shape, **options("lenet", threads) | {"max_batch": 8})
    (x, y), peaks = random_batch("lenet", 8), []
    for step in range(1, LONG_RUN + 1):
        net.train_step(x, y)
        if step in (10, 100, 1000, LONG_RUN):
            peaks.append((step, resident_bytes()))
    return peaks


def run_command(*words: str) -> int:
    if command_line(words):
        sys.exit(f"failed: pytiml {' '.join(words)}")
    return resident_bytes()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
