"""Beyond the stated limits, and beyond the memory there is, the refusal is quick and allocates next to nothing."""

import gzip
import io
import os
import re
import resource
import shutil
import time
import tracemalloc
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from idx_files import write_split
from samples import batch, plain, run_python, trainer

import pytiml as tm
from pytiml._files.recipe import read_recipe
from pytiml._machine import memory, system

MB = 1 << 20


@contextmanager
def quick_refusal(error, message):
    tracemalloc.start()
    start = time.process_time()
    try:
        with pytest.raises(error, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < 8 * MB
    finally:
        tracemalloc.stop()
    assert time.process_time() - start < 5


@pytest.fixture
def small_memory(monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: (64 * MB, "the test leaves"))


def sparse(path, size, start=b""):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


@pytest.mark.parametrize(
    ("layers", "shape", "message"),
    [
        ([tm.ReLU()] * 4097, (1,), "4,096 layers at most, got 4,097"),
        ([tm.Add(inputs=["input"] * 16385)], (1,), "add1: .* 16,384 inputs"),
        ([tm.ReLU()], (1, (1 << 24) + 1), "at most 16777216"),
        ([tm.ReLU()], (1 << 24, 1 << 24, 1 << 24), "input_shape: .* 2,147,483,648 values"),
        ([tm.Upsample(1 << 16)], (1, 1, 1), "upsample1: .* 2,147,483,648 values"),
        ([tm.Pad(1 << 24)], (1, 1), "pad1: .* 16,777,216 along an axis"),
        ([tm.Conv(1, 1025, padding=512)], (1, 1, 1), "conv1: a kernel may have 1,048,576 cells"),
        ([tm.ConvTranspose(1, 1, 1 << 15)], (1, 2, 2), "a stride may have 65,536 cells"),
        ([tm.MaxPool(4097)], (1, 4097, 4097), "a window may have 16,777,216 cells"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_network_beyond_the_limits(layers, shape, message):
    with quick_refusal(ValueError, message):
        tm.CNN(layers, shape)


def test_a_network_at_the_limit_of_layers_runs():
    net = tm.CNN([tm.Normalize(mean=-1), *[tm.ReLU()] * 4095], (1,), threads=1)
    assert net.predict([[2], [-2]]).tolist() == [[3], [0]]


def test_sizes_beyond_64_bits_do_not_wrap_around():
    arguments, options = ([tm.Tanh(), tm.Linear(1 << 24)], (1 << 7, 1 << 12, 1 << 12)), {"max_batch": 1 << 24}
    plan = tm.plan(*arguments, **options, copies=256, optimizer=tm.Adam())
    assert plan.total_bytes > plan.bytes_by_kind["gradients"] >= 256 * 4 << 55


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (tm.Linear(4096), (4097,), "the plan needs"),
        (tm.LRN((1 << 24) - 1), (1, 4, 4), "the plan needs"),
        (tm.MaxPool(2048, 1), (1, 4096), "while the tables of maxpool1 are made"),
    ],
    ids=["parameters", "scratch", "tables"],
)
def test_a_plan_beyond_the_memory(layer, shape, message, small_memory):
    with quick_refusal(MemoryError, f"{message}.* but the test leaves 67,108,864"):
        tm.CNN([layer], shape)


@pytest.mark.parametrize(("limit", "field", "flag"), [("RLIMIT_AS", 0, "-v"), ("RLIMIT_DATA", 5, "-d")])
def test_under_a_ulimit_blocks_that_fit_only_one_by_one_are_refused_and_a_smaller_plan_runs(limit, field, flag):
    script = """
        import resource, sys
        import pytiml as tm

        def wide(features):
            return tm.CNN([tm.Linear(features)], (4096,), max_batch=1, optimizer=tm.SGD(0.1), threads=1)

        wide(1)
        used = int(open("/proc/self/statm").read().split()[int(sys.argv[2])]) * resource.getpagesize()
        resource.setrlimit(getattr(resource, sys.argv[1]), (used + 300_000_000,) * 2)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        try:
            wide(12_000)
        except MemoryError as error:
            print(error)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 10_000
        assert wide(1000).train_step([[1] * 4096], [0]) > 0
    """
    assert re.fullmatch(
        f"the plan needs [\\d,]+ bytes, but `ulimit {flag}` leaves [\\d,]+", run_python(script, limit, field)
    )


def test_the_objects_of_many_layer_copies_count_too(monkeypatch):
    room = trainer(plain, copies=1024).plan.total_bytes + MB
    monkeypatch.setattr(memory, "free_memory", lambda: (room, "the test leaves"))
    with quick_refusal(MemoryError, "with the objects of its .* kernels"):
        trainer(plain, copies=1024)


@pytest.mark.skipif(not tm.build_info()["openmp"], reason="there is one thread")
def test_under_a_ulimit_threads_are_refused_or_started_at_the_build():
    script = """
        import resource
        import numpy as np
        import pytiml as tm

        def leave(nbytes):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + nbytes,) * 2)

        leave(1_000_000_000)
        try:
            tm.CNN([tm.Conv(16, 3)], (3, 64, 64), threads=1024)
        except MemoryError as error:
            print(error)
        net, x = tm.CNN([tm.Conv(16, 3)], (3, 64, 64), threads=4), np.ones((1, 3, 64, 64))
        leave(3_000_000)
        assert net.copy(share_params=True).predict(x).any()
    """
    assert re.match("the plan, with the stacks of threads=1024, needs .* `ulimit -v` leaves", run_python(script))


@pytest.mark.parametrize(("setting", "nbytes"), [("512", 512 << 10), (" 64 M", 64 * MB), ("70000b", 70_000)])
def test_a_stack_has_the_size_that_openmp_is_told(setting, nbytes, monkeypatch):
    monkeypatch.setenv("OMP_STACKSIZE", setting)
    assert system.thread_stack_bytes() == nbytes


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 50 * MB}),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": 50 * MB, "memory/memory.limit_in_bytes": 1 << 63}),
    ],
    ids=["v2", "v1"],
)
def test_a_control_group_leaves_its_limit_less_what_is_resident(membership, files, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership, "proc/self/statm": "900 100 5 1 0 200 0"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert system.free_memory(tmp_path) == (50 * MB - 100 * resource.getpagesize(), "the control group's limit leaves")


class TestFiles:
    def test_a_safetensors_header(self, tmp_path):
        path = sparse(tmp_path / "net", 200 * MB, (150 * MB).to_bytes(8, "little") + b"{")
        with quick_refusal(tm.FormatError, "not a safetensors file"):
            tm.load(path)

    def test_toml(self, tmp_path):
        with quick_refusal(tm.FormatError, "too large for TOML"):
            read_recipe(sparse(tmp_path / "net.toml", 16 * MB + 1))

    @pytest.mark.parametrize("part", [".a", ".\ta", '."a b"'])
    def test_a_toml_key_of_many_parts(self, part, tmp_path):
        (tmp_path / "net.toml").write_text("a" + part * 20_000 + " = 1")
        with quick_refusal(tm.FormatError, "a hundred dots"):
            read_recipe(tmp_path / "net.toml")

    def test_a_disk_without_room_for_the_checkpoint_is_noticed_before_training(self, tmp_path, monkeypatch):
        net, usage = trainer(), shutil.disk_usage(tmp_path)
        net.save(tmp_path / "run", state=True)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=1000))
        with pytest.raises(OSError, match="its disk has 1,000"):
            tm.fit(net, batch(), 1, checkpoint=tmp_path / "run")
        assert net.step == 0
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=(tmp_path / "run").stat().st_size))
        tm.fit(net, batch(), 1, checkpoint=tmp_path / "run")

    @pytest.mark.parametrize(("size", "error"), [(2048 * MB + 1, tm.FormatError), (100 * MB, MemoryError)])
    def test_onnx(self, size, error, tmp_path, small_memory):
        from pytiml._onnx.importer import importing  # noqa: F401 (so that its import is not counted)

        with quick_refusal(error, "net.onnx"):
            tm.from_onnx(sparse(tmp_path / "net.onnx", size))

    def test_idx_that_unpacks_to_more_than_the_memory(self, tmp_path, small_memory):
        path, _ = write_split(tmp_path, "train", np.zeros((1, 1), "u1"), np.zeros(1, "u1"))
        header = b"\0\0\x08\x02" + np.array([100, MB], ">u4").tobytes()
        path.write_bytes(gzip.compress(header) + gzip.compress(bytes(MB)) * 100)
        with quick_refusal(MemoryError, f"{path.name} needs 104,857,600 bytes"):
            tm.datasets.load(tmp_path)

    def test_cifar(self, tmp_path, small_memory):
        sparse(tmp_path / "data_batch_1.bin", 3073 * 30_000)
        with quick_refusal(MemoryError, "the test leaves"):
            tm.datasets.load(tmp_path)

    @pytest.mark.parametrize("shape", [(1 << 40, 2), (2, 2)], ids=["more", "less"])
    def test_an_archives_array_that_declares_other_than_it_holds(self, shape, tmp_path):
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": "u1", "fortran_order": False, "shape": shape})
        np.savez(tmp_path / "data.npz", y=[0, 1])
        with zipfile.ZipFile(tmp_path / "data.npz", "a") as archive:
            archive.writestr("x.npy", header.getvalue() + bytes(6))
        with quick_refusal(tm.FormatError, "x has 6 bytes, but its shape"):
            tm.datasets.load(tmp_path / "data.npz")

    @pytest.mark.parametrize("room", [0, 100, 2000])
    def test_a_disk_that_fills_up_during_a_save_names_the_file_and_keeps_the_previous_one(self, room, tmp_path):
        path = tmp_path / "net"
        trainer(plain).save(path)
        previous = path.read_bytes()
        script = """
            import resource, sys
            from samples import plain, trainer
            net = trainer(plain, seed=1)
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
            try:
                net.save(sys.argv[1])
            except OSError as error:
                print(error.filename)
        """
        assert run_python(script, path, room, env={"PYTHONDONTWRITEBYTECODE": "1"}) == str(path)
        assert path.read_bytes() == previous
        assert list(tmp_path.iterdir()) == [path]


class TestHugePages:
    SIZE = 5 * MB + 64

    @pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="this system has none")
    def test_the_whole_ones_are_asked_for_and_not_the_tail(self):
        block = memory.allocate(self.SIZE)
        mappings = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:([^\n]*)", Path("/proc/self/smaps").read_text(), re.M | re.S)
        advised = {int(first, 16): int(end, 16) for first, end, flags in mappings if "hg" in flags.split()}
        assert block.ctypes.data % (2 * MB) == 0
        assert advised[block.ctypes.data] == block.ctypes.data + 4 * MB

    def test_tracemalloc_counts_the_block_for_as_long_as_it_lives(self):
        tracemalloc.start()
        try:
            block = memory.allocate(self.SIZE)[1:]
            assert self.SIZE <= tracemalloc.get_traced_memory()[0] < self.SIZE + 50_000
            del block
            assert tracemalloc.get_traced_memory()[0] < 50_000
        finally:
            tracemalloc.stop()

    @pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Python's own, about forking with threads
    def test_the_child_of_a_fork_writes_to_its_own_copy(self):
        block = memory.allocate(self.SIZE)
        if not (child := os.fork()):
            block.fill(1)
            os._exit(0)
        os.waitpid(child, 0)
        assert not block.any()
