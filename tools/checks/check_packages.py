"""Installs pytiml in each way that users do, into empty environments, and runs the README there.

The sdist and the git install take the last commit. The Pythons of `oldest` and `newest` come from conda-forge, through
micromamba. The clang check needs `apt-get install clang libomp-dev`.
"""

import argparse
import email
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

from building import ROOT, build, importing, run

MAX_WHEEL_BYTES = 4_000_000
PIP = ("-m", "pip", "--quiet")  # each Python's own, since an old pip does not run on a new one
ISOLATED = {"PYTHONPATH": ""}
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
README = (ROOT / "README.md").read_text("utf-8")
# The part of the tests that does without ONNX Runtime, which is late to support a new Python.
TEST_PACKAGES = ("pytest-xdist", "hypothesis", "safetensors", "pillow", "pyyaml", "matplotlib", "soundfile", "onnx")
TESTS = ("api", "base", "data", "promises", "layers/test_resize.py", "training/test_training.py", "cli/test_train.py")
# Strict mypy complains of an `ignore` that is not needed, so this shows that it sees pytiml's types.
MISTAKEN = """
import pytiml as tm

tm.Conv("four", 3)  # type: ignore[arg-type]
tm.fit(tm.load("net"), (), epochs="five")  # type: ignore[arg-type]
"""


def installed(folder: Path, *requirements: str | Path, python: str | Path = sys.executable) -> Path:
    """Returns the Python of a new environment."""
    environment = Path(tempfile.mkdtemp(dir=folder))
    run(python, "-m", "venv", environment)
    run(environment / "bin/python", *PIP, "install", "--no-compile", *requirements, env=ISOLATED, cwd=folder)
    return environment / "bin/python"


def run_readme(python: Path, folder: Path, openmp: bool = True) -> None:
    """Its program and the demo's commands with the core alone, and then its first command with the extras."""

    def printed(*command: str | Path) -> str:
        return subprocess.check_output(command, cwd=folder, text=True)

    shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
    shutil.copytree(ROOT / "docs/images", folder / "docs/images", dirs_exist_ok=True)
    pytiml = python.with_name("pytiml")
    info = json.loads(printed(python, "-c", "import json, pytiml; print(json.dumps(pytiml.build_info()))"))
    run(python, "-W", "error", "-c", re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], env=ISOLATED, cwd=folder)
    printed(pytiml, "train", "examples/fashion.toml", "examples/fashion-sample", "-o", "fashion.safetensors")
    figures = json.loads(printed(pytiml, "eval", "fashion.safetensors", "examples/fashion-sample", "--json"))
    print(f"the demo's accuracy is {figures['accuracy']:.1%} with {info}")
    if info["openmp"] != openmp or figures["accuracy"] < 0.8:
        sys.exit("that is not what it should be")

    run(python, *PIP, "install", "--no-compile", "pytiml[images,hub]", env=ISOLATED, cwd=folder)
    command, label = re.search(r"^\$ pytiml (.*)\n.*\n.* (\w+)$", README, re.MULTILINE).groups()
    if label not in (answer := printed(pytiml, *shlex.split(command))).splitlines()[1]:
        sys.exit(f"the README says {label}, but the answer is {answer}")


def wheel_from_sdist(folder: Path, python: str | Path = sys.executable) -> Path:
    """As pip builds one to install the source package."""
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder)
    run(python, *PIP, "wheel", "--no-deps", "--no-cache-dir", *folder.glob("*.tar.gz"), cwd=folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


def check_contents(wheel: Path) -> None:
    print(f"{wheel.name}: {wheel.stat().st_size:,} bytes")
    if wheel.stat().st_size > MAX_WHEEL_BYTES:
        sys.exit(f"the wheel may have {MAX_WHEEL_BYTES:,} bytes at most")
    with zipfile.ZipFile(wheel) as archive:
        shipped = set(archive.namelist())
        (metadata,) = (email.message_from_bytes(archive.read(name)) for name in shipped if name.endswith("METADATA"))
    tracked = subprocess.check_output(["git", "ls-files", "pytiml"], cwd=ROOT, text=True).split()
    if missing := set(tracked) - shipped:
        sys.exit(f"the wheel lacks {', '.join(sorted(missing))}")
    needs = {re.match(r"\w+", each)[0] for each in metadata.get_all("Requires-Dist") if "extra ==" not in each}
    if needs != {"numpy", "tqdm"}:
        sys.exit(f"the wheel needs {', '.join(sorted(needs))}")


def check_tests(python: Path, *pinned: str) -> None:
    run(python, *PIP, "install", "--no-compile", *TEST_PACKAGES, *pinned, env=ISOLATED)
    run(python, "-c", "import sys, numpy; print('Python', sys.version, 'and NumPy', numpy.__version__)")
    tests = [f"tests/{each}" for each in TESTS]
    run(python.with_name("pytest"), "--quiet", "-n", "logical", *tests, env=ISOLATED | {"OMP_WAIT_POLICY": "passive"})


def conda_python(folder: Path, version: str) -> Path:
    run(
        "micromamba",
        "create",
        "--yes",
        "--quiet",
        "-p",
        folder / "python",
        "-c",
        "conda-forge",
        f"python={version}",
        "pip",
    )
    return folder / "python/bin/python"


def check_oldest(folder: Path) -> None:
    """The sdist and the portable wheel, on the oldest Python, NumPy and tqdm that pytiml claims."""
    base = conda_python(folder, PYPROJECT["project"]["requires-python"].removeprefix(">="))
    oldest = [each.replace(">=", "==") for each in PYPROJECT["project"]["dependencies"]]
    wheel = wheel_from_sdist(folder, base)
    run_readme(installed(folder, wheel, *oldest, python=base), folder)

    run("auditwheel", "repair", "--wheel-dir", folder / "repaired", wheel)
    (repaired,) = folder.glob("repaired/*.whl")
    check_contents(repaired)
    python = installed(folder, repaired, *oldest, python=base)
    run_readme(python, folder)
    check_tests(python, *oldest)


def check_newest(folder: Path) -> None:
    """The sdist, on the newest Python that pytiml has wheels for, with the newest NumPy."""
    major, minor = re.match(r"cp(\d)(\d+)", PYPROJECT["tool"]["cibuildwheel"]["build"][-1]).groups()
    base = conda_python(folder, f"{major}.{minor}")
    python = installed(folder, wheel_from_sdist(folder, base), python=base)
    run_readme(python, folder)
    check_tests(python)
    run("mypy", "--strict", "--python-executable", python, "-c", MISTAKEN, env=ISOLATED, cwd=folder)


def check_git(folder: Path) -> None:
    """From a git URL and without OpenMP. Speed is not at stake, so it compiles as little as it can."""
    options = ("-Dopenmp=disabled", "-Dwide_builds=", "-Doptimization=1")
    settings = [f"--config-settings=setup-args={option}" for option in options]
    run_readme(installed(folder, "--no-cache-dir", *settings, f"git+{ROOT.as_uri()}"), folder, openmp=False)


def check_clang(folder: Path) -> None:
    modules = build("clang", "-Dopenmp=enabled", env={"CC": "clang"})
    tests = ("tests/machine/test_builds.py", "tests/promises/test_saved_files.py", "tests/compiler/test_rewriting.py")
    run(sys.executable, "-m", "pytest", "--quiet", f"--basetemp={folder}", *tests, env=importing(modules))


CHECKS = {"oldest": check_oldest, "newest": check_newest, "git": check_git, "clang": check_clang}
PROGRAMS = {"oldest": "micromamba", "newest": "micromamba", "git": "git", "clang": "clang"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CHECKS, action="append")
    chosen = parser.parse_args().only or list(CHECKS)
    if missing := [PROGRAMS[name] for name in chosen if not shutil.which(PROGRAMS[name])]:
        parser.error(f"{missing[0]} is missing")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            CHECKS[name](Path(folder))
        print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    main()
