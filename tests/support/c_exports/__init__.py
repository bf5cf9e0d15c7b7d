"""Builds exported libraries, runs the C programs beside this file on them, and compares with Python."""

import fcntl
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
from samples import assert_same, state_of

import pytiml as tm

PROGRAMS = Path(__file__).parent
STRICT = "-Wall -Wextra -Werror"


def output_of(*command, cwd=None):
    clean = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "LD_PRELOAD")}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=clean, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}: {done.stdout[-2000:]}{done.stderr[-4000:]}"
    return done.stdout


class Toolchain:
    """Kernels take long to compile, so those of each kind are compiled once, all together, and kept in `cache`."""

    def __init__(self, cache, cc="cc", flags="", isa=None, emulator=()):
        self.cache, self.cc, self.flags, self.isa, self.emulator = Path(cache), cc, f"{STRICT} {flags}", isa, emulator

    def make(self, folder, *targets):
        output_of("make", f"CC={self.cc}", f"CFLAGS={self.flags}", *targets, cwd=folder)

    def export(self, net, folder):
        tm.to_c(net, folder, isa=self.isa)
        return self.build(folder)

    def build(self, folder, *targets):
        for module in ("kernels", "int8"):
            if (folder / f"runtime/{module}.c").exists():
                shutil.copyfile(self._all_kernels(folder, module), folder / f"runtime/{module}.o")
        self.make(folder, *targets)
        return folder

    def _all_kernels(self, folder, module):
        head = (folder / f"runtime/{module}.c").read_text().partition("EXPORT_KERNEL")[0]
        kept = self.cache / f"{module}{'-narrow' * ('BFLOAT16' in head)}"
        self.cache.mkdir(parents=True, exist_ok=True)
        with kept.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (kept / f"runtime/{module}.o").exists():
                shutil.copytree(folder, kept, dirs_exist_ok=True)
                names = set(re.findall(r" (\w+)_run\(", (kept / f"runtime/{module}.inc").read_text()))
                (kept / f"runtime/{module}.c").write_text(head + "".join(f"EXPORT_KERNEL({each});\n" for each in names))
                self.make(kept, f"runtime/{module}.o")
        return kept / f"runtime/{module}.o"

    def run(self, folder, program, *arguments):
        if not (folder / program).exists():
            sources = [PROGRAMS / f"{program}.c", "libmodel.a", "-lm", "-pthread"]
            output_of(self.cc, *self.flags.split(), "-I.", *sources, "-o", program, cwd=folder)
        return output_of(*self.emulator, f"./{program}", *arguments, cwd=folder)

    def drive(self, folder, x, y=(), steps=0, threads="one 1"):
        """Runs drive.c. Returns the outputs before and after training."""
        for result in ("outputs", "losses", "saved", "prepared", "boxes", "classes"):
            (folder / result).unlink(missing_ok=True)
        side_by_side(x).tofile(folder / "x")
        (folder / "targets").write_bytes(side_by_side(y).tobytes() if len(y) else b"")
        images = len(side_by_side(x))
        self.run(folder, "drive", *threads.split(), images, steps)
        return np.fromfile(folder / "outputs", "f4").reshape(2, images, -1)


def side_by_side(arrays):
    """A row for each image, as the library takes several inputs or targets. Whole numbers are int32's bits."""
    arrays = arrays if isinstance(arrays, tuple) else (arrays,)
    rows = [each.astype("i4" if each.dtype.kind == "i" else "f4").view("f4").reshape(len(each), -1) for each in arrays]
    return np.hstack(rows)


def train_like_drive(net, x, y, steps):
    def first(arrays, count):
        return tuple(each[:count] for each in arrays) if isinstance(arrays, tuple) else arrays[:count]

    counts = [max(len(side_by_side(x)) - step % 3, 2) for step in range(steps)]
    return np.float32([net.train_step(first(x, count), first(y, count)) for count in counts])


def assert_same_in_c(toolchain, folder, net, x, y=(), steps=0, threads=("one 1",)):
    """Bit for bit: the predictions, each step's loss, the parameters and the optimizer's state."""
    toolchain.export(net, folder)
    before = side_by_side(net.predict(x))
    losses = train_like_drive(net, x, y, steps)
    after = side_by_side(net.predict(x))
    assert np.isfinite(after).all()
    assert not steps or (before != after).any()
    for each in threads:
        np.testing.assert_array_equal(toolchain.drive(folder, x, y, steps, each), [before, after])
        if steps:
            np.testing.assert_array_equal(np.fromfile(folder / "losses", "f4"), losses)
            back = tm.from_c(folder, folder / "saved")
            assert_same(back.get_params(), net.get_params())
            assert_same(_averages(back), _averages(net))
            assert (back.step, back.lr) == (net.step, net.lr)


def _averages(net):
    return {key: values for key, values in state_of(net).items() if key.endswith(("_inc", "_sq_avg"))}
