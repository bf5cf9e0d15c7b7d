"""Runs the tests that reach the kernels under AddressSanitizer, UBSan and Cython's bounds checks.

Arguments that it does not know go to pytest, in place of the usual choice of tests.
"""

import argparse
import subprocess
import sys

from building import KERNEL_TESTS, build, importing, run

# Calls compile much faster than checks in line. AddressSanitizer catches what `null` and `object-size` would.
C_FLAGS = (
    "-g1 -w -fno-sanitize-recover=all -fno-sanitize=null,object-size --param=asan-instrumentation-with-call-threshold=0"
)
TESTS = [
    *KERNEL_TESTS,
    *("tests/runtime/test_poisoning.py", "tests/runtime/test_state.py", "tests/api/test_arguments.py", "tests/int8"),
    *("tests/model/test_more_losses.py", "tests/model/test_centre_loss.py", "tests/data/test_augment.py"),
]
SLOW_TESTS = [
    *("tests/runtime/test_copies.py", "tests/api/test_network.py", "tests/model/test_options.py"),
    *("tests/files/test_fuzzing.py", "tests/planning/test_lean_training.py", "tests/training/test_frozen_once.py"),
    "tests/planning/test_budget.py",
    "tests/planning/test_micro_batches.py",
    "tests/files/test_checkpoints.py",
]
LEFT_TO_ALL = (  # whole networks, whose kernels the other tests reach too
    *("float64", "real_networks", "rounded_graphs", "extended_graphs", "whole_network", "test_precision"),
    *("test_optimizer_state", "test_quantize", "test_export", "test_finer_tasks"),
)
# float64 is then the installed one.
USUAL_MODULES = ("cpu", "locks", "executor", "kernels_baseline", "kernels_narrow_baseline", "int8_baseline")


def sanitized(all_builds: bool = False) -> dict[str, str]:
    """Builds the modules, and gives the environment in which Python runs on them."""
    modules = build(
        "sanitize-all" if all_builds else "sanitize",
        "-Db_sanitize=address,undefined",
        "-Dbounds_checks=true",
        "-Doptimization=g",
        f"-Dc_args={C_FLAGS}",
        "-Dwide_builds=" + "avx2,avx512" * all_builds,
        only=() if all_builds else USUAL_MODULES,
        env={"CC": "gcc"},
    )
    # Python itself is not instrumented, so the runtime has to be loaded ahead of it. The runtime in turn
    # wants to find C++'s exceptions at that time, which onnx throws.
    preloaded = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    return importing(modules) | {
        "LD_PRELOAD": " ".join(preloaded),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--all", action="store_true", help="every build of the kernels, and more tests")
    args, for_pytest = parser.parse_known_args()
    env = sanitized(args.all)
    # The tests of races repeat their steps often, which is slow when operations run one at a time.
    chosen = " and ".join(f"not {words}" for words in ("TestThreads", *(() if args.all else LEFT_TO_ALL)))
    # A report ends the process, so it must go past pytest's capture.
    pytest = [sys.executable, "-m", "pytest", "-p", "poisoning", "--capture=sys", "-k", chosen]
    usual = ["--numprocesses=logical", *TESTS, *(SLOW_TESTS if args.all else ())]
    run(*pytest, *(for_pytest or usual), env=env)


if __name__ == "__main__":
    main()
