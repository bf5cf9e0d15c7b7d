"""Tests pytiml on processors that this machine may not be.

Those are aarch64 with and without the dot product, an x86-64 without AVX, and for int8 the wide x86 instruction sets,
for which plain C stands in. It runs on x86-64 Debian or Ubuntu, after
`apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user libsimde-dev`.
Python for arm64 is unpacked under build/, and nothing is installed. Emulation says nothing about speed.
"""

import argparse
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import tile_loops
from building import BUILDS, KERNEL_TESTS, ROOT, build, importing, run

ARM = BUILDS / "aarch64"
DEBIAN_PACKAGES = ("python3", "libpython3-dev", "libgomp1", "libstdc++6")
WHEELS = ("numpy", "tqdm", "pytest", "pytest-xdist", "safetensors")
# Emulation is slow, so the usual run has the tests of the NEON kernels, one of float64, and some of `fit`.
TESTS = [*KERNEL_TESTS, "tests/training/test_training.py"]
CHOSEN = "(baseline and not pytiml_isa) or every_build_trains or it_learns or last_batch_of_one"
INT8_TESTS = [
    "--numprocesses=logical",
    *(f"tests/int8/test_{each}.py" for each in ("graphs", "moves", "pointwise", "products")),
]
STOOD_IN = {
    "avxvnni": ["AVX2", "AVXVNNI"],
    "avx512": ["AVX2", "AVX512F"],
    "avx512vnni": ["AVX2", "AVX512F", "AVX512VNNI"],
}
CROSS_FILE = """
[binaries]
c = 'aarch64-linux-gnu-gcc'
strip = 'aarch64-linux-gnu-strip'
cython = 'cython'
python = '{python}'

[built-in options]
c_args = ['-idirafter', '{system}/usr/include']

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
"""
SAVE = """
import numpy as np, platform, sys
from samples import batch, every_layer, trained
net = trained(every_layer, threads=2)
net.save("checkpoint", state=True)
net.update()
np.save("scores.npy", net.predict(batch()[0]))
print("saved on", platform.machine())
"""
LOAD = """
import numpy as np, platform, pytiml as tm
from samples import assert_close, batch
net = tm.load("checkpoint")
net.update()
assert_close(net.predict(batch()[0]), np.load("scores.npy"), tolerance=1e-6)
print("resumed on", platform.machine(), "with the", tm.build_info()["isa"], "kernels")
"""


def launcher(path: Path, emulator: list[str], python: list[str], **env: str) -> Path:
    """A script that is an emulated Python. As its own `sys.executable`, it also emulates the tests' subprocesses."""
    settings = [f"{name}={value}" for name, value in env.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(["env", *settings, *emulator, "-0", str(path), *python])} "$@"\n')
    path.chmod(0o755)
    return path


def unpack_arm_system(system: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, unpacked = Path(name), system.with_suffix(".partial")
        for each in (folder / "lists/partial", folder / "archives/partial", unpacked / "usr/lib"):
            each.mkdir(parents=True, exist_ok=True)
        (folder / "status").touch()
        settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Debug::NoLocking": 1}
        settings |= {"Dir::State": folder, "Dir::State::status": folder / "status", "Dir::Cache": folder}
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        folder.chmod(0o755)  # apt downloads as a user of its own
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--no-install-recommends", *DEBIAN_PACKAGES)
        run("find", folder / "archives", "-name", "*.deb", "-exec", "dpkg-deb", "--extract", "{}", unpacked, ";")
    if not (unpacked / "lib").exists():
        (unpacked / "lib").symlink_to("usr/lib")
    version = (unpacked / "usr/bin/python3").resolve().name.removeprefix("python")
    platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_28")]
    target = ["--target", str(unpacked / "usr/lib/python3/dist-packages"), "--python-version", version, *platforms]
    run(sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", *target, *WHEELS)
    unpacked.rename(system)


def arm_python(system: Path, processor: str) -> Path:
    return launcher(
        ARM / processor / "python",
        ["qemu-aarch64", "-L", str(system), "-cpu", processor],
        [str(system / "usr/bin/python3")],
        PYTHONHOME=str(system / "usr"),
        PYTHONDONTWRITEBYTECODE="",  # compiling the standard library at every start would take most of the time
    )


def build_for_arm() -> tuple[Path, Path]:
    """Returns the folders of the modules and of the system."""
    system = ARM / "system"
    if not system.exists():
        unpack_arm_system(system)
    (ARM / "cross.ini").write_text(CROSS_FILE.format(python=arm_python(system, "cortex-a72"), system=system))
    return build("aarch64", f"--cross-file={ARM / 'cross.ini'}"), system


def check_arm(tests: list[str]) -> None:
    modules, system = build_for_arm()
    python, with_dot_product = arm_python(system, "cortex-a72"), arm_python(system, "cortex-a76")
    for module, product in (("kernels_baseline", "fmla"), ("int8_baseline", "smlal"), ("int8_dotprod", "sdot")):
        if not tile_loops.is_clean(next(modules.glob(f"{module}*.so")), product):
            sys.exit(f"the tile of {module} is not {product} in registers")
    exchange_files(python, importing(modules)["PYTHONPATH"])
    for each, builds in ((python, ["baseline"]), (with_dot_product, ["dotprod", "baseline"])):
        run(each, "-c", f"import pytiml; assert pytiml.build_info()['available'] == {builds}", env=importing(modules))
    run(with_dot_product, "-m", "pytest", *tests or INT8_TESTS, env=importing(modules))
    if not tests:
        run(python, "-m", "pytest", "--numprocesses=logical", "-k", CHOSEN, *TESTS, env=importing(modules))


def check_stand_ins(tests: list[str]) -> None:
    """Each takes the place of the baseline's int8 module."""
    for name, macros in STOOD_IN.items():
        flags = [f"-I{Path(__file__).with_name('stand_in')}", "-Wno-psabi", *(f"-D__{each}__" for each in macros)]
        modules = build(name, "-Doptimization=1", f"-Dc_args={shlex.join(flags)}", only=["int8_baseline"])
        lanes = (
            f"from pytiml._compiled.int8_baseline import VECTOR_LANES as n; assert n == {16 if '512' in name else 8}"
        )
        run(sys.executable, "-c", lanes, env=importing(modules))
        run(sys.executable, "-m", "pytest", *tests or [*INT8_TESTS, "-k", "baseline"], env=importing(modules))


def check_nehalem(tests: list[str]) -> None:
    path = ":".join([str(ROOT), *sys.path[1:]])  # started by another name, Python would not find its environment
    python = launcher(
        BUILDS / "nehalem/python",
        ["qemu-x86_64", "-cpu", "Nehalem"],
        [sys.executable, "-S"],
        PYTHONHOME=sys.base_prefix,
        PYTHONPATH=path,
    )
    run(python, "-c", "import pytiml; assert pytiml.build_info()['available'] == ['baseline'], pytiml.build_info()")
    run(python, "-m", "pytest", *tests or ["tests/promises/test_saved_files.py"])


def exchange_files(python: Path, path: str) -> None:
    """A checkpoint goes from this machine to the emulated one, and another comes back."""
    here, there = (sys.executable, ":".join(sys.path)), (python, path)
    with tempfile.TemporaryDirectory() as folder:
        for (interpreter, modules), script in ((here, SAVE), (there, LOAD + SAVE), (here, LOAD)):
            Path(folder, "step.py").write_text(script)
            run(interpreter, "step.py", env={"PYTHONPATH": f"{modules}:{ROOT / 'tests/support'}"}, cwd=Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    checks = {"nehalem": check_nehalem, "stand-ins": check_stand_ins, "aarch64": check_arm}
    parser.add_argument("--only", choices=checks)
    parser.epilog = "Other arguments go to pytest, in place of the usual choice of tests."
    args, for_pytest = parser.parse_known_args()
    for program in ("aarch64-linux-gnu-gcc", "qemu-aarch64", "qemu-x86_64"):
        if not shutil.which(program):
            parser.error(f"{program} is missing; --help says how to install it")
    for name in [args.only] if args.only else checks:
        checks[name](for_pytest)


if __name__ == "__main__":
    main()
