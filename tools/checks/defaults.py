"""Checks that `pytiml train` gives a good model with no flag but --freeze. It downloads ResNet-18."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from building import ROOT

import pytiml as tm

sys.path.append(str(ROOT / "examples"))

LEAST_RECALL, MOST_PASSES = 0.9, 3
NEW_PICTURES = 50  # of each class
# The defaults must do at least as well as the flags beside them.
RIVALS = {"--freeze": "--freeze --epochs 30 --fit crop", "--size 96": "--size 96 --epochs 5 --fit crop"}


def seconds_of(command: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-P", "-m", "pytiml", *command.split()], check=True, capture_output=True)
    return time.perf_counter() - start


def parts(args: argparse.Namespace) -> Iterator[bool]:
    import make_parts

    surface = args.photograph
    for seed in range(args.seeds):
        make_parts.write(old := Path(f"parts{seed}"), make_parts.TRAINING, surface, seed)
        make_parts.write(
            new := Path(f"new{seed}"), dict.fromkeys(make_parts.TRAINING, NEW_PICTURES), surface, seed + 100
        )
        training = seconds_of(f"train resnet18 {old} -o {old}.safetensors --freeze --seed {seed}")
        start_up = seconds_of(f"predict resnet18 {old}/good/0.jpg")
        net, data = tm.load(f"{old}.safetensors", max_batch=32), tm.datasets.load(old)
        start = time.perf_counter()
        net.predict(data)
        passes = (training - start_up) / (time.perf_counter() - start)
        recall = tm.evaluate(net, tm.datasets.load(new))["recall"]
        print(
            f"{surface}, seed {seed}: recall {np.round(recall, 2)} in {training:.1f} s, or {passes:.1f} passes",
            flush=True,
        )
        yield min(recall) >= LEAST_RECALL and passes <= MOST_PASSES


def clothes(args: argparse.Namespace) -> Iterator[bool]:
    import export_pictures

    def accuracy(flags: str, seed: int) -> float:
        seconds_of(f"train resnet18 clothes -o clothes.safetensors --seed {seed} {flags}")
        return float(tm.evaluate(tm.load("clothes.safetensors"), tm.datasets.load("clothes", "test"))["accuracy"])

    export_pictures.export(Path("clothes"))
    for defaults, picked in RIVALS.items():
        ours, theirs = (np.mean([accuracy(flags, seed) for seed in range(args.seeds)]) for flags in (defaults, picked))
        print(f"clothes: {ours:.1%} with {defaults}, and {theirs:.1%} with {picked}", flush=True)
        yield ours >= theirs


def main() -> int:
    checks = {"parts": parts, "clothes": clothes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=checks)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--photograph", default="brick", help="that the parts are views of; see make_parts.py")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        results = [passed for name in ([args.only] if args.only else checks) for passed in checks[name](args)]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
