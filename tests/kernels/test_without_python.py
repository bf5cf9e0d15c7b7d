"""The kernels are plain C: a program links them without libpython, and runs a convolution."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import reference

import pytiml as tm

HERE = Path(__file__).parent
PYX = HERE.parents[1] / "pyx"
LISTING = """
#include <Python.h>
#include "simd_int8.h"
#include "int8.h"
extern const struct CType *catalogue[];
int main(void) {
    for (const struct CType **entry = catalogue; *entry; entry++)
        if ((*entry)->run) puts((*entry)->name);
}
"""


def output_of(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def linked(module, main, folder):
    """The linker drops Cython's set-up of the module, which nothing calls. A kernel that needed Python would fail."""
    output_of(sys.executable, "-m", "cython", "-I", PYX / "core", PYX / f"{module}.pyx", "-o", folder / f"{module}.c")
    output_of(sys.executable, PYX / "write_catalogue.py", PYX / f"{module}.pyx", folder / "catalogue.c")
    headers = [f"-I{each}" for each in (folder, PYX / "core", sysconfig.get_path("include"))]
    only_what_is_used = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
    sources = [main, "catalogue.c"]
    output_of(os.environ.get("CC", "cc"), *headers, *only_what_is_used, *sources, "-lm", "-o", "program", cwd=folder)
    needed = output_of("nm", "--undefined-only", folder / "program")
    assert "memcpy" in needed
    assert not re.search(r"\b(_?Py|malloc|calloc|GOMP_)", needed)
    return folder / "program"


def kernels_in(paths):
    return sorted(re.findall(r"cdef public void (\w+)_run", "".join(path.read_text("utf-8") for path in paths)))


def test_a_c_program_convolves_with_every_kernel_linked_and_no_python(tmp_path):
    tasks, values, kernels = output_of(linked("kernels", HERE / "convolve.c", tmp_path)).splitlines()
    y = np.array(values.split(), float).reshape(1, 6, 6, -1).transpose(0, 3, 1, 2)
    targets = y.shape[1]
    x = (np.arange(6 * 6 * 3) % 7 - 3.0).reshape(1, 6, 6, 3).transpose(0, 3, 1, 2)
    weight = (np.arange(3 * 9 * targets) % 5 - 2.0).reshape(3, 3, 3, targets).transpose(3, 0, 1, 2)
    layers = [tm.Conv(targets, 3, padding=1, name="conv"), tm.ReLU(name="relu")]
    expected = reference.Pass(layers, {"conv.weight": weight, "conv.bias": np.arange(targets)}, x).output
    np.testing.assert_array_equal(y, expected)
    assert int(tasks) == 3
    assert sorted(kernels.split()) == kernels_in(path for path in PYX.rglob("*.pxi") if path.parent.name != "int8")


def test_so_do_the_int8_kernels(tmp_path):
    (tmp_path / "main.c").write_text(LISTING)
    assert sorted(output_of(linked("int8", "main.c", tmp_path)).split()) == kernels_in(PYX.glob("int8/*.pxi"))
