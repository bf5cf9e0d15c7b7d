"""Feeds damaged files to everything that pytiml parses, for longer than the tests do. Exits with 1 on a fault."""

import argparse
import faulthandler
import itertools
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/support"))

import fuzzing
from building import BUILDS, run
from c_exports import Toolchain
from samples import plain, trainer
from sanitize import sanitized

import pytiml as tm
from pytiml._compiled import cpu

C_READER = "model_load"
C_FLAGS = "-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all"


def fuzz(target: str, seeds: Iterable[int], seconds: float) -> Counter[str]:
    """Counts the outcomes, and shows the first fault from each place."""
    outcomes: Counter[str] = Counter()
    places, end = set(), time.process_time() + seconds
    with tempfile.TemporaryDirectory() as folder:
        for seed in itertools.takewhile(lambda _: time.process_time() < end, seeds):
            try:
                outcomes["worked" if fuzzing.works(target, seed, Path(folder)) else "refused"] += 1
            except Exception as error:
                outcomes["FAULTS"] += 1
                place = tuple((frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__))
                if place not in places:
                    places.add(place)
                    traceback.print_exception(error, limit=-4)
    return outcomes


def fuzz_c_reader(export: Path, first: int, cases: int, is_sanitized: bool) -> Counter[str]:
    toolchain = Toolchain(export / "kernels", flags=C_FLAGS * is_sanitized)
    toolchain.make(export)
    worked = int(toolchain.run(export, "guards", cases, first).split()[0])
    return Counter(worked=worked, refused=cases - worked)


def spell(name: str, outcomes: Counter[str]) -> str:
    return f"{name}: {outcomes.total():,} inputs; " + ", ".join(
        f"{outcomes[each]:,} {each}" for each in sorted(outcomes)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*fuzzing.TARGETS, C_READER]
    parser.add_argument("targets", nargs="*", help=f"of: {', '.join(known)} (default: all)")
    parser.add_argument("--seconds", type=float, default=30, help="of CPU time for each Python target (default: 30)")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=1 << 62, help="for each target, at most")
    parser.add_argument("--c-cases", type=int, default=1_000_000, help=f"for {C_READER} (default: a million)")
    parser.add_argument("--sanitize", action="store_true", help="under AddressSanitizer and UBSan")
    parser.add_argument("--export", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.targets) - set(known):
        parser.error(f"there is no target {unknown.pop()!r}")
    if not args.export:
        with tempfile.TemporaryDirectory() as export:  # made here, since a sanitized build has no sources to export
            tm.to_c(trainer(plain, optimizer=tm.Adam()), export, isa="baseline")
            again = [sys.executable, Path(__file__).resolve(), *sys.argv[1:], "--export", export]
            run(*again, env=sanitized() if args.sanitize else {})
        return 0
    if args.sanitize and not Path(cpu.__file__).is_relative_to(BUILDS):
        parser.error(f"{cpu.__file__} hides the sanitized modules")
    faulthandler.enable()
    warnings.simplefilter("error")
    total: Counter[str] = Counter()
    for target in args.targets or known:
        if target == C_READER:
            outcomes = fuzz_c_reader(args.export, args.first, min(args.cases, args.c_cases), args.sanitize)
        else:
            outcomes = fuzz(target, range(args.first, args.first + args.cases), args.seconds)
        print(spell(target, outcomes), flush=True)
        total += outcomes
    print(spell("in all", total))
    return int(total["FAULTS"] > 0)


if __name__ == "__main__":
    sys.exit(main())
