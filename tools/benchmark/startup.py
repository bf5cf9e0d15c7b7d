"""Times fresh interpreters, from their start until they have run a few lines."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytiml as tm

PREDICT = "import numpy, pytiml; pytiml.{}.predict(numpy.zeros((1, 1, 28, 28), numpy.float32))"


def lenet_seconds(turns: int) -> dict[str, tuple[float, ...]]:
    """Each turn's, for each way to start. The first, which only imports NumPy, is the floor of the others."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lenet.safetensors")
        tm.models.lenet().save(path)
        scripts = {
            "`import numpy`": "import numpy",
            "a new LeNet's first prediction": PREDICT.format("models.lenet()"),
            "a saved LeNet's first prediction": PREDICT.format(f"load({str(path)!r})"),
        }
        # An installed package has its bytecode. The first round writes it, even where the caller has turned that off.
        cached = {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        _, *rounds = ([seconds_to_run(script, **cached) for script in scripts.values()] for _ in range(1 + turns))
    return dict(zip(scripts, zip(*rounds, strict=True), strict=True))


def seconds_to_run(script: str, **variables: str) -> float:
    """The clock stops at the script's end, and so leaves out the interpreter's shutdown."""
    command = [sys.executable, "-P", "-c", f"{script}\nprint(flush=True)"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | variables) as process:
        process.stdout.readline()
        seconds = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return seconds


def seconds_after_numpy(script: str, **variables: str) -> float:
    timed = f"import time, numpy\nstart = time.perf_counter()\n{script}\nprint(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-P", "-c", timed], env=os.environ | variables))
