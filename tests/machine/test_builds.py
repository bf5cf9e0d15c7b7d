"""The choice of kernels and threads, and living in one process with NumPy, PyTorch and fork."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from samples import PATIENCE, SHAPE, assert_close, batch, every_layer, plain, run_python, trainer

import pytiml as tm
from pytiml._machine import builds

needs_openmp = pytest.mark.skipif(not tm.build_info()["openmp"], reason="this build has one thread")


def test_every_build_trains_like_float64(dtype):
    net, precise = trainer(every_layer, dtype=dtype), trainer(every_layer, dtype="float64")
    for each in (net, precise):
        each.train_step(*batch())
    assert_close(net.get_params(), precise.get_params(), tolerance=1e-6)


@pytest.mark.parametrize("isa", ["", *tm.build_info()["available"]])
def test_pytiml_isa_picks_the_only_kernels_that_are_loaded(isa):
    script = """
        import sys, pytiml as tm
        tm.CNN([tm.ReLU()], (1,))
        print(tm.build_info()["isa"], *(name for name in sys.modules if name.startswith("pytiml._compiled.kernels_")))
    """
    expected = isa or tm.build_info()["available"][0]
    floats = builds.WITHOUT_DOT_PRODUCT.get(expected, expected)
    assert run_python(script, env={"PYTIML_ISA": isa}) == f"{expected} pytiml._compiled.kernels_{floats}"


@pytest.mark.parametrize(
    "use", [tm.build_info, lambda: tm.plan(plain(), SHAPE), lambda: tm.CNN(plain(), SHAPE, dtype="float64")]
)
def test_an_unknown_pytiml_isa_is_refused_with_the_choices(use, monkeypatch):
    monkeypatch.setattr(builds, "isa", "avx1024")
    with pytest.raises(ImportError, match=r"'avx1024', but this processor runs .*baseline"):
        use()


@pytest.mark.parametrize(
    "start", [["-m", "pytiml"], ["-c", "import sys; from pytiml._cli import main; sys.exit(main())"]]
)
def test_the_command_line_reports_an_unknown_pytiml_isa_in_one_line(start):
    command = [sys.executable, *start, "info", "lenet"]
    failed = subprocess.run(command, env=os.environ | {"PYTIML_ISA": "avx1024"}, capture_output=True, text=True)
    assert (failed.returncode, failed.stdout) == (2, "")
    assert re.fullmatch(r"pytiml: error: PYTIML_ISA is 'avx1024', but this processor runs .*\n", failed.stderr)


@needs_openmp
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux binds threads")
@pytest.mark.parametrize(
    ("variable", "value", "bound_to"),
    [
        ("OMP_PROC_BIND", "true", None),
        ("OMP_PROC_BIND", "false", None),
        ("OMP_PLACES", "cores", None),
        ("GOMP_CPU_AFFINITY", "ALL", None),
        ("OMP_PLACES", "threads(1)", 1),
        ("OMP_PROC_BIND", "master", 1),
    ],
)
def test_binding_openmps_threads_costs_no_cores(variable, value, bound_to):
    script = """
        import os, pytiml as tm
        cores = os.sched_getaffinity(0)
        print(*(tm.CNN([tm.ReLU()], (1,)).plan.threads for _ in range(2)), os.sched_getaffinity(0) == cores)
    """
    value, threads = value.replace("ALL", " ".join(map(str, os.sched_getaffinity(0)))), tm.build_info()["threads"]
    assert run_python(script, env={variable: value}) == f"{bound_to or threads} {bound_to or threads} True"


V1 = "sys/fs/cgroup/cpu,cpuacct"
CGROUPS = {
    "none": (None, {}, []),
    "v2 container": ("0::/", {"sys/fs/cgroup/cpu.max": "200000 100000"}, [2]),
    "v2 unlimited": ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000"}, []),
    "v2 fraction": ("0::/", {"sys/fs/cgroup/cpu.max": "10000 100000"}, [1]),
    "v2 nested": (
        "0::/pods/a:b",
        {"sys/fs/cgroup/pods/a:b/cpu.max": "750000 100000", "sys/fs/cgroup/pods/cpu.max": "300000 100000"},
        [8, 3],
    ),
    "v1 with the host's path": (
        "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n3:cpuset:/docker/a",
        {f"{V1}/cpu.cfs_quota_us": "200000", f"{V1}/cpu.cfs_period_us": "100000"},
        [2],
    ),
    "v1 mounted in another order": (
        "4:cpuacct,cpu:/a\n3:cpuset:/a",
        {f"{V1}/a/cpu.cfs_quota_us": "300000", f"{V1}/a/cpu.cfs_period_us": "100000", "sys/fs/cgroup/cpuset/a": ""},
        [3],
    ),
    "v1 mounted under one name": (
        "4:cpuacct,cpu:/",
        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"},
        [3],
    ),
    "v1 unlimited": ("4:cpu,cpuacct:/", {f"{V1}/cpu.cfs_quota_us": "-1", f"{V1}/cpu.cfs_period_us": "100000"}, []),
}


@pytest.mark.parametrize(("membership", "files", "quotas"), CGROUPS.values(), ids=CGROUPS)
def test_cgroup_quotas_are_read_in_whole_cores(membership, files, quotas, tmp_path):
    for name, text in (files | {"proc/self/cgroup": membership} if membership else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert builds.cgroup_quotas(tmp_path) == quotas


@needs_openmp
@pytest.mark.parametrize(
    ("cores", "quotas", "variable", "threads"),
    [
        (64, [], "", 64),
        (64, [8, 2], "", 2),
        (3, [8], "", 3),
        (64, [], "5", 5),
        (64, [], " 4,2", 4),
        (64, [2], "16", 2),
        (64, [], "0", 64),
        (64, [], "many", 64),
    ],
)
def test_the_default_threads_honour_affinity_quota_and_omp_num_threads(cores, quotas, variable, threads, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(cores)), raising=False)
    monkeypatch.setattr(builds, "cgroup_quotas", lambda root: quotas)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert tm.plan(plain(), SHAPE).threads == tm.build_info()["threads"] == threads
    assert tm.plan(plain(), SHAPE, threads=7).threads == 7


def test_every_worker_flushes_denormals_and_numpy_does_not(dtype):
    tiny = np.finfo(dtype).smallest_normal
    net = tm.CNN([tm.Conv(16, 1, bias=False)], (1, 128, 128), max_batch=8, threads=3, dtype=dtype)
    net.set_params({"conv1.weight": np.full((16, 1, 1, 1), tiny)})
    x = np.ones((8, 1, 128, 128), dtype)
    assert (net.predict(x) == tiny).all()
    assert not net.predict(x / 4).view(np.uint8).any()
    assert (np.full(100, tiny) / 4).view(np.uint8).any()


@needs_openmp
def test_the_child_of_a_fork_computes_on_one_thread_even_if_the_network_was_busy():
    script = """
        import os, signal, threading, warnings
        from samples import PATIENCE, assert_same, batch, trainer

        warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forking with threads
        net, (x, _) = trainer(shape=(3, 64, 64), threads=2), batch(shape=(3, 64, 64))
        expected = net.predict(x)
        busy = threading.Event()

        def stay_in_a_call():
            with net._lock.writing(), net._engine.block.lock.reading():
                busy.set()
                threading.Event().wait()

        threading.Thread(target=stay_in_a_call, daemon=True).start()
        busy.wait()
        if os.fork():
            os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
        signal.alarm(PATIENCE // 2)
        assert_same(net.predict(x), expected)
        net.train_step(x, [0] * 6)
        print(net.copy(share_params=True).plan.threads)
    """
    assert run_python(script) == "1"


@needs_openmp
@pytest.mark.parametrize(("parent", "threads"), [("used OpenMP", "1"), ("did not", "2")])
def test_a_child_that_imports_pytiml_only_after_the_fork_does_not_hang(parent, threads):
    script = """
        import ctypes, os, signal, sys, warnings

        warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forking with threads
        if sys.argv[1] == "used OpenMP":
            ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
        if os.fork():
            os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
        signal.alarm(int(sys.argv[2]))
        from samples import batch, trainer

        net = trainer(shape=(3, 64, 64), threads=2)
        net.predict(batch(shape=(3, 64, 64))[0])
        print(net.plan.threads)
    """
    assert run_python(script, parent, PATIENCE - 10) == threads


def test_denormal_weights_count_as_zero_which_is_what_keeps_them_from_being_slow(dtype):
    net = tm.CNN([tm.Conv(16, 3, bias=False)], (4, 32, 32), threads=2, dtype=dtype)
    net.set_params({"conv1.weight": np.full((16, 4, 3, 3), np.finfo(dtype).smallest_normal / 4, dtype)})
    assert net.get_params()["conv1.weight"].all()
    assert not net.predict(np.full((1, 4, 32, 32), 1e30)).any()


@pytest.mark.torch
def test_importing_torch_before_or_after_changes_neither_results_nor_threads():
    script = """
        import hashlib, importlib, sys
        for name in sys.argv[1:]:
            module = importlib.import_module(name)
            if name == "torch":
                module.set_num_threads(1)
                module.ones(512, 512) @ module.ones(512, 512)
        from samples import batch, every_layer, trained

        net = trained(every_layer, shape=(3, 32, 32), threads=None)
        print(net.plan.threads, hashlib.sha256(net.predict(batch(shape=(3, 32, 32))[0])).hexdigest())
    """
    alone = run_python(script, "pytiml")
    assert run_python(script, "torch", "pytiml") == alone
    assert run_python(script, "pytiml", "torch") == alone
