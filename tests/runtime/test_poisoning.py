"""The sanitizer build does report what it is there for. Most of these run only in tools/checks/sanitize.py."""

import ctypes
import subprocess
from pathlib import Path

import poisoning
import pytest
from samples import PATIENCE, batch, start_python, trainer

import pytiml as tm
from pytiml import _compiled

SANITIZED = hasattr(ctypes.PyDLL(None), "__asan_init")
needs_sanitizer = pytest.mark.skipif(not SANITIZED, reason="needs the sanitizer build")

SCRIPT = """
    import sys
    import numpy as np, poisoning, pytiml as tm
    from pytiml._runtime import arena

    poisoning.install()
    kernel, mistake = sys.argv[1:]
    bind = arena.BoundProgram._bind

    def bind_wrongly(self, op, *others):
        if op.kernel == kernel:
            exec(mistake)
        return bind(self, op, *others)

    arena.BoundProgram._bind = bind_wrongly
    net = tm.CNN([tm.Conv(16, 3, padding=1, bias=False), tm.Tanh(), tm.Conv(16, 1)], (4, 8, 8), threads=1)
    net.predict(np.ones((1, 4, 8, 8)))
"""


def outcome(kernel, mistake):
    with start_python(SCRIPT, kernel, mistake, stderr=subprocess.PIPE) as child:
        return child.communicate(timeout=PATIENCE)[1], child.returncode


@needs_sanitizer
def test_the_executor_is_instrumented_too():
    assert b"__asan_" in Path(_compiled.executor.__file__).read_bytes()


@needs_sanitizer
def test_without_a_mistake_nothing_is_reported():
    assert outcome("Convolve", "pass") == ("", 0)


@needs_sanitizer
@pytest.mark.parametrize(
    ("mistake", "access"),
    [
        ("op.y.count -= 1", "WRITE"),
        ("op.weights.count -= 1", "READ"),
        ("op.scratch_bytes //= 2", "WRITE"),
    ],
    ids=["a map", "a parameter", "scratch"],
)
def test_an_overrun_that_stays_inside_the_networks_memory_is_reported(mistake, access):
    report, status = outcome("Convolve", mistake)
    assert status
    assert "ERROR: AddressSanitizer" in report
    assert f"{access} of size" in report


@needs_sanitizer
def test_an_overrun_of_a_full_cache_line_cannot_hide_in_a_neighbour():
    net = tm.CNN([tm.Conv(16, 1), tm.Conv(16, 1)], (16, 4, 4))
    arena = net._engine.arena
    for op in net._engine.programs["predict"].ops:
        buffers = [arena.bytes(buffer) for buffer in op.buffers() if buffer.pooled]
        assert {each.ctypes.data for each in buffers}.isdisjoint(each.ctypes.data + each.nbytes for each in buffers)


@pytest.mark.skipif(SANITIZED, reason="the plugin is installed already")
def test_every_operation_of_a_step_runs_with_the_arena_poisoned(monkeypatch):
    marks, plain_bytes = [], trainer().plan.arena_bytes
    monkeypatch.setattr(poisoning, "_marker", lambda name: lambda *region: marks.append((name, *region)))
    poisoning.install(monkeypatch)
    net = trainer()
    net.train_step(*batch())
    engine = net._engine
    operations = sum(len(engine.programs[name].ops) for name in ("refresh", "accumulate", "check", "update"))
    assert marks.count(("poison", engine.arena.memory.ctypes.data, net.plan.arena_bytes)) == operations > 20
    assert net.plan.arena_bytes > plain_bytes  # by the gaps
