"""Builds of the compiled modules with other flags or compilers, which leave the installed pytiml alone."""

import os
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILDS = ROOT / "build"
# The tests of the kernels and of training with them, which are what a compiler or a processor can break.
KERNEL_TESTS = [
    *("tests/layers", "tests/convolution", "tests/compiler", "tests/bfloat16", "tests/api/test_ops.py"),
    *("tests/model/test_losses.py", "tests/model/test_optimizers.py"),
    *("tests/machine/test_builds.py", "tests/promises/test_saved_files.py"),
]


def run(*command: str | Path, env: Mapping[str, str] = {}, cwd: Path = ROOT) -> None:
    """Shows a command and runs it, with this environment's programs first on the path. Exits if it fails."""
    print("+", shlex.join(map(str, command)), flush=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if status := subprocess.run(command, env={**os.environ, "PATH": path, **env}, cwd=cwd).returncode:
        sys.exit(status)


def build(name: str, *options: str, only: Sequence[str] = (), env: Mapping[str, str] = {}) -> Path:
    """Compiles what has changed, of all modules or `only` some. Returns their folder."""
    folder = BUILDS / name / "pytiml/_compiled"
    run("meson", "setup", "--reconfigure", folder, "-Db_ndebug=true", *options, env=env)
    targets = [module + sysconfig.get_config_var("EXT_SUFFIX") for module in only]
    run("ninja", "-C", folder, f"-j{os.cpu_count()}", *targets)
    return folder


def importing(modules: Path) -> dict[str, str]:
    """The environment in which `import pytiml` gives the checkout's Python on those compiled modules."""
    path = os.pathsep.join(filter(None, [str(ROOT), str(modules.parents[1]), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "OMP_WAIT_POLICY": "passive"}
