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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of: {', '.join(fuzzing.TARGETS)} (default: all)")
    parser.add_argument("--seconds", type=float, default=30, help="of CPU time for each target (default: 30)")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=1 << 62, help="for each target, at most")
    args = parser.parse_args()
    if unknown := set(args.targets) - fuzzing.TARGETS.keys():
        parser.error(f"there is no target {unknown.pop()!r}")
    faulthandler.enable()
    warnings.simplefilter("error")
    faults = 0
    for target in args.targets or fuzzing.TARGETS:
        outcomes = fuzz(target, range(args.first, args.first + args.cases), args.seconds)
        print(f"{target}: " + ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items()), flush=True)
        faults += outcomes["FAULTS"]
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
