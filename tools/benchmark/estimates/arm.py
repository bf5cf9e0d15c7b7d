"""Estimates for Arm's cores: llvm-mca's cycles for the inner loops of an aarch64 build, as a share of each core's peak.

The peak is what llvm-mca gives the loop's multiply-adds alone. It takes every load to hit the first-level cache.
`make test-emulated` leaves the build, and `llvm-mca` must be on the path.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from cells import Rows

sys.path.insert(0, str(Path(__file__).parents[2] / "checks"))

import tile_loops

MODULES = Path(__file__).parents[3] / "build/aarch64/pytiml/_compiled"
PRODUCTS = {"kernels_baseline": "fmla", "int8_baseline": "smlal", "int8_dotprod": "sdot"}
# LLVM would model an A76 as an A57. The Neoverse N1 has the A76's pipeline, and a model of its own since LLVM 17.
CORES = {"Cortex-A53": "cortex-a53", "Cortex-A72": "cortex-a72", "Cortex-A76": "neoverse-n1"}
TURNS = 100


def cycles(lines: list[str], core: str) -> float:
    command = [
        "llvm-mca",
        "-mtriple=aarch64",
        f"-mcpu={core}",
        f"-iterations={TURNS}",
        "-all-views=false",
        "-summary-view",
    ]
    report = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / TURNS


def arm(args: argparse.Namespace) -> Rows:
    """Estimated share of the peak, for each shape of an inner loop"""
    yield "module", "multiply-adds", "loads", "instructions", *CORES
    for module, product in PRODUCTS.items():
        if not (found := list(MODULES.glob(f"{module}*.so"))):
            raise SystemExit(f"{MODULES} has no {module}; `make test-emulated` builds it")
        loops = {(each.products, each.loads): each for each in sorted(tile_loops.loops_of(found[0], product))}
        for (products, loads), loop in sorted(loops.items(), reverse=True):
            alone = [line for line in loop.lines if line.startswith(product)]
            shares = (
                f"{cycles(alone, core) / cycles(loop.lines, core):.0%}"
                if product != "sdot" or core == "neoverse-n1"
                else "–"
                for core in CORES.values()
            )
            yield module, str(products), str(loads), str(loop.instructions), *shares
