"""The sanitizer build does report what it is there for. tools/sanitize.py runs these."""

import ctypes
import subprocess

import pytest
from samples import PATIENCE, start_python

import pytiml as tm

pytestmark = pytest.mark.skipif(not hasattr(ctypes.PyDLL(None), "__asan_init"), reason="needs the sanitizer build")

SCRIPT = """
    import sys
    import numpy as np, poisoning, pytiml as tm
    from pytiml import _arena

    poisoning.install()
    kernel, mistake = sys.argv[1:]
    bind = _arena.BoundProgram._bind

    def bind_wrongly(self, op, *others):
        if op.kernel == kernel:
            exec(mistake)
        return bind(self, op, *others)

    _arena.BoundProgram._bind = bind_wrongly
    net = tm.CNN([tm.Conv(16, 3, padding=1, bias=False), tm.Tanh(), tm.Conv(16, 1)], (4, 8, 8), threads=1)
    net.predict(np.ones((1, 4, 8, 8)))
"""


def outcome(kernel, mistake):
    with start_python(SCRIPT, kernel, mistake, stderr=subprocess.PIPE) as child:
        return child.communicate(timeout=PATIENCE)[1], child.returncode


def test_without_a_mistake_nothing_is_reported():
    assert outcome("Convolve", "pass") == ("", 0)


@pytest.mark.parametrize(
    ("mistake", "access"),
    [
        ("op.writes['y'].count -= 1", "WRITE"),
        ("op.reads['weights'].count -= 1", "READ"),
        ("op.scratch_bytes //= 2", "WRITE"),
    ],
    ids=["a map", "a parameter", "scratch"],
)
def test_an_overrun_that_stays_inside_the_networks_memory_is_reported(mistake, access):
    report, status = outcome("Convolve", mistake)
    assert status
    assert "ERROR: AddressSanitizer" in report
    assert f"{access} of size" in report


def test_an_overrun_of_a_full_cache_line_cannot_hide_in_a_neighbour():
    net = tm.CNN([tm.Conv(16, 1), tm.Conv(16, 1)], (16, 4, 4))
    arena = net._engine.arena
    for op in net._engine.programs["predict"].ops:
        buffers = [arena.bytes(buffer) for buffer in op.buffers() if buffer.pooled]
        assert {each.ctypes.data for each in buffers}.isdisjoint(each.ctypes.data + each.nbytes for each in buffers)


def test_an_index_past_a_memoryview_is_reported():
    assert "Out of bounds on buffer access" in outcome("Convolve", "op.reads['patch'].count = 0")[0]
