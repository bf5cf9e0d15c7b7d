"""Installs pytiml in each way that users do, into empty environments, and trains and predicts there.

The sdist and the git install take the last commit. The clang check needs `apt-get install clang libomp-dev`.
"""

import argparse
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from building import ROOT, build, importing, run

MAX_WHEEL_BYTES = 4_000_000
PIP = (sys.executable, "-m", "pip", "--quiet")
FIRST_USE = """
import sys

import numpy as np

import pytiml as tm

assert tm.__file__.startswith(sys.prefix), tm.__file__
assert tm.build_info()["openmp"] == (sys.argv[1] == "True"), tm.build_info()
labels = np.arange(128) % 2
images = np.random.default_rng(0).normal(labels[:, None, None, None], 1, (128, 1, 8, 8))
layers = [tm.Conv(4, 3), tm.BatchNorm(), tm.ReLU(), tm.MaxPool(2), tm.Linear(2)]
net = tm.CNN(layers, (1, 8, 8), max_batch=16, optimizer=tm.Adam(0.01), threads=2, copies=2)
tm.fit(net, (images, labels), epochs=5)
net.save("net.safetensors")
for dtype in ("float32", "float64"):
    assert (tm.load("net.safetensors", dtype=dtype).predict(images).argmax(axis=1) == labels).mean() > 0.95
print("trained and predicted with", tm.build_info())


def mistaken() -> None:
    tm.Conv("four", 3)  # type: ignore[arg-type]
    tm.fit(net, (images, labels), epochs="five")  # type: ignore[arg-type]
"""


def try_out(folder: Path, *requirement: str | Path, openmp: bool = True) -> Path:
    """Returns the Python of a new environment, in which that has been installed and used."""
    environment = Path(tempfile.mkdtemp(dir=folder))
    python, isolated = environment / "bin/python", {"PYTHONPATH": ""}
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(*PIP, "--python", python, "install", "--no-compile", *requirement, env=isolated, cwd=folder)
    (folder / "first_use.py").write_text(FIRST_USE)
    run(python, "first_use.py", str(openmp), env=isolated, cwd=folder)
    run(environment / "bin/pytiml", "info", "net.safetensors", env=isolated, cwd=folder)
    return python


def check_wheel(folder: Path) -> None:
    """The sdist, a wheel from it as pip builds one to install it, and that wheel after auditwheel."""
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder)
    run(*PIP, "wheel", "--no-deps", "--no-cache-dir", *folder.glob("*.tar.gz"), cwd=folder)
    (wheel,) = folder.glob("*.whl")
    run("auditwheel", "repair", "--wheel-dir", folder / "repaired", wheel)
    (repaired,) = folder.glob("repaired/*.whl")
    print(f"{repaired.name}: {repaired.stat().st_size:,} bytes")
    if repaired.stat().st_size > MAX_WHEEL_BYTES:
        sys.exit(f"the wheel may have {MAX_WHEEL_BYTES:,} bytes at most")
    with zipfile.ZipFile(repaired) as archive:
        shipped = set(archive.namelist())
    sources = {str(path.relative_to(ROOT)) for path in ROOT.glob("pytiml/**/*.pyi")} | {"pytiml/py.typed"}
    if missing := sources - shipped:
        sys.exit(f"the wheel lacks {', '.join(sorted(missing))}")
    try_out(folder, wheel)
    python = try_out(folder, repaired)
    # Strict mypy complains of an `ignore` that is not needed, so this shows that it sees pytiml's types.
    run("mypy", "--strict", "--python-executable", python, "first_use.py", env={"PYTHONPATH": ""}, cwd=folder)


def check_git(folder: Path) -> None:
    """From a git URL and without OpenMP. Speed is not at stake, so it compiles as little as it can."""
    options = ("-Dopenmp=disabled", "-Dwide_builds=", "-Doptimization=0")
    settings = [f"--config-settings=setup-args={option}" for option in options]
    try_out(folder, "--no-cache-dir", *settings, f"git+{ROOT.as_uri()}", openmp=False)


def check_clang(folder: Path) -> None:
    modules = build("clang", "-Dopenmp=enabled", env={"CC": "clang"})
    tests = ("tests/machine/test_builds.py", "tests/promises/test_saved_files.py", "tests/compiler/test_rewriting.py")
    run(sys.executable, "-m", "pytest", "--quiet", f"--basetemp={folder}", *tests, env=importing(modules))


CHECKS = {"wheel": check_wheel, "git": check_git, "clang": check_clang}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CHECKS, action="append")
    chosen = parser.parse_args().only or list(CHECKS)
    if "clang" in chosen and not shutil.which("clang"):
        parser.error("clang is missing; --help says how to install it")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            CHECKS[name](Path(folder))
        print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    main()
