"""Compares what two versions of pytiml compute, bit for bit, on every build that this processor runs.

A version is a commit, a file from --record, or `installed`. Exits with 1 if they differ.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import commits
from building import ROOT

FLOAT_BUILDS = (
    "avx512",
    "avx2",
    "baseline",
)  # the others add only kernels for int8 and bfloat16, whose tests are exact
SCRIPT = Path(__file__).with_name("bits.py")
SUPPORT = (ROOT / "tools/benchmark", ROOT / "tests/support")


def record_of(version: str, small: bool) -> dict[str, Any]:
    """The toolchain, and the hashes as {"build: case": {result: hash}}."""
    if version.endswith(".json"):
        return json.loads(Path(version).read_text())
    folders = [*([] if version == commits.INSTALLED else [commits.built(version)]), *SUPPORT]
    path = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))

    def python(*arguments: str | Path, isa: str = "") -> str:
        env = os.environ | {"PYTHONPATH": path, "PYTIML_ISA": isa}
        return subprocess.check_output([sys.executable, "-P", *arguments], env=env, text=True)

    hashes = {}
    available = python("-c", "import pytiml; print(*pytiml.build_info()['available'])").split()
    for build in (*filter(FLOAT_BUILDS.__contains__, available), "float64"):
        precise = build == "float64"  # too slow for the large networks
        arguments = ("float64" if precise else "float32", "small" if small or precise else "all")
        found = json.loads(python(SCRIPT, *arguments, isa="" if precise else build))
        print(f"{version}: {len(found['hashes'])} cases on {build}, from {found['file']}", flush=True)
        hashes |= {f"{build}: {case}": each for case, each in found["hashes"].items()}
    return {"toolchain": found["toolchain"], "hashes": hashes}


def differences(old: dict[str, dict[str, str]], new: dict[str, dict[str, str]]) -> Iterator[str]:
    """Among the cases that both have."""
    for case in filter(new.__contains__, old):
        if results := [name for name in old[case] | new[case] if old[case].get(name) != new[case].get(name)]:
            yield f"{case}: {', '.join(results)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW", nargs="?", default=commits.INSTALLED, help="default: %(default)s")
    parser.add_argument("--small", action="store_true", help="leave out the large networks, which take minutes")
    parser.add_argument("--record", type=Path, metavar="FILE.json", help="write OLD's hashes, and compare nothing")
    args = parser.parse_args()
    old = record_of(args.old, args.small)
    if args.record:
        cases = ",\n".join(f"{json.dumps(case)}: {json.dumps(each)}" for case, each in old["hashes"].items())
        args.record.write_text(f'{{"toolchain": {json.dumps(old["toolchain"])}, "hashes": {{\n{cases}\n}}}}\n')
        return 0
    new = record_of(args.new, args.small)
    if old["toolchain"] != new["toolchain"]:
        print(f"these need not agree: {old['toolchain']}, and {new['toolchain']}")
    found, compared = list(differences(old["hashes"], new["hashes"])), len(old["hashes"].keys() & new["hashes"])
    print(*found, f"{len(found)} of {compared} cases differ", sep="\n")
    return int(bool(found) or not compared)


if __name__ == "__main__":
    sys.exit(main())
