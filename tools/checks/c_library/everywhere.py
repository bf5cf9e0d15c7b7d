"""Tests exported C libraries with other compilers, under the sanitizers, on aarch64, and on the benchmark's networks.

It needs what emulate.py does, and clang. On aarch64, libraries that this machine exports and cross-compiles must give
the bits that the emulated Python gives.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.extend(str(Path(__file__).parents[3] / each) for each in ("tools/checks", "tools/benchmark", "tests/support"))

import emulate
import numpy as np
from building import importing, run
from c_exports import Toolchain, assert_same_in_c, side_by_side, train_like_drive
from networks import NETWORKS
from samples import SHAPE, assert_same, batch, every_layer, trainer

import pytiml as tm

TESTS = ["-m", "pytest", "--numprocesses=logical", "-m", "slow or not slow", "tests/export"]
SANITIZED = "-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all"
IMAGES, STEPS, EMULATED_STEPS = 2, 100, 3


def check_gcc() -> None:
    run(sys.executable, *TESTS)


def check_clang() -> None:
    """Compilers fuse different multiplications and additions, and the baseline has no such instruction."""
    run(sys.executable, *TESTS, env={"EXPORT_CC": "clang", "PYTIML_ISA": "baseline"})


def check_sanitizers() -> None:
    run(sys.executable, *TESTS, env={"EXPORT_CFLAGS": SANITIZED, "PYTIML_ISA": "baseline"})


def benchmark_network(name: str) -> tuple[tm.CNN, np.ndarray, np.ndarray]:
    layers, shape, _ = NETWORKS[name]
    net, rng = (
        tm.CNN(layers(), shape, max_batch=IMAGES, optimizer=tm.SGD(1e-3, 0.9), threads=2),
        np.random.default_rng(0),
    )
    x = rng.random((IMAGES, *shape), "f4")
    return net, x, rng.integers(2, size=net.predict(x)[:, 0].shape)


def check_networks() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        toolchain = Toolchain(Path(temporary, "kernels"))
        for name in NETWORKS:
            assert_same_in_c(toolchain, Path(temporary, name), *benchmark_network(name), STEPS, ["pool 2"])
            print(f"{name}: the same bits after {STEPS} steps", flush=True)


def record(folder: Path) -> None:
    """On aarch64: what Python makes of each checkpoint there."""
    for case in sorted(folder.glob("*.npz")):
        net, data = tm.load(case.with_suffix(".safetensors"), threads=2), np.load(case)
        before = net.predict(data["x"])
        train_like_drive(net, data["x"], data["y"], int(data["steps"]))
        np.save(case.with_suffix(".npy"), [side_by_side(before), side_by_side(net.predict(data["x"]))])
        net.save(case.with_suffix(".trained"))


def check_aarch64() -> None:
    modules, system = emulate.build_for_arm()
    small = tm.quantize(tm.CNN(every_layer(), SHAPE), batch()[0], max_batch=6)
    cases = {
        "every_layer": (
            trainer(every_layer, optimizer=tm.AdamW(tm.OneCycle(0.01, STEPS), clip_norm=1)),
            *batch(),
            STEPS,
        ),
        "int8": (small, *batch(), 0),
        "lenet": (*benchmark_network("lenet"), STEPS),
        **{name: (*benchmark_network(name), EMULATED_STEPS) for name in ("vgg_small", "segnet")},
    }
    for isa, processor, names in (("aarch64", "cortex-a72", cases), ("dotprod", "cortex-a76", ["int8"])):
        with tempfile.TemporaryDirectory() as temporary:
            folder, emulator = Path(temporary), ["qemu-aarch64", "-L", system, "-cpu", processor]
            toolchain = Toolchain(folder / "kernels", "aarch64-linux-gnu-gcc", isa=isa, emulator=emulator)
            for name in names:
                net, x, y, steps = cases[name]
                net.save(folder / f"{name}.safetensors", state=True)
                np.savez(folder / name, x=x, y=y, steps=steps)
            run(emulate.arm_python(system, processor), __file__, "--record", folder, env=importing(modules))
            for name in names:
                net, x, y, steps = cases[name]
                exported = toolchain.export(net.copy(share_params=True, threads=2, seed=0), folder / name)
                outputs = toolchain.drive(exported, x, y, steps, "pool 2")
                np.testing.assert_array_equal(outputs, np.load(folder / f"{name}.npy"))
                if steps:
                    trained = tm.load(folder / f"{name}.trained")
                    assert_same(tm.from_c(exported, exported / "saved").get_params(), trained.get_params())
                print(f"{name} on {isa}: the same bits after {steps} steps", flush=True)


def main() -> None:
    checks = {
        each.__name__.removeprefix("check_"): each
        for each in (check_gcc, check_clang, check_sanitizers, check_networks, check_aarch64)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=checks)
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.record:
        record(args.record)
        return
    for name in [args.only] if args.only else checks:
        checks[name]()


if __name__ == "__main__":
    main()
