"""pytiml as it was at a commit, built beside the installed one."""

import subprocess
import sys
import tempfile
from pathlib import Path

from building import BUILDS, ROOT, run

INSTALLED = "installed"  # stands for no commit, but the pytiml that Python finds


def built(commit: str) -> Path:
    """The folder to import that commit's pytiml from. It is compiled once, and kept under build/."""
    found = subprocess.run(["git", "rev-parse", "--verify", f"{commit}^{{commit}}"], cwd=ROOT, stdout=subprocess.PIPE)
    if found.returncode:
        sys.exit(f"there is no commit {commit!r}")
    name = found.stdout.decode().strip()
    folder = BUILDS / "commits" / name
    if not folder.exists():
        with tempfile.TemporaryDirectory() as source:
            run("git", "archive", "--output", f"{source}/all.tar", name)
            run("tar", "--extract", "--file", "all.tar", cwd=Path(source))
            install = ("install", "--quiet", "--no-deps", "--no-build-isolation", "--target", folder)
            run(sys.executable, "-m", "pip", *install, source)
    return folder
