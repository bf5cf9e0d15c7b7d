"""Which compiled kernels this machine runs, and on how many threads."""

import os
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np

from pytiml import _compiled
from pytiml._base.records import record
from pytiml._base.shape import Array, ceil_div
from pytiml._compiled import cpu

from .system import cgroup_quotas, inherited_openmp

MAX_THREADS = 1024
WITHOUT_DOT_PRODUCT = {"avx512bf16": "avx512", "avx512vnni": "avx512", "avxvnni": "avx2", "dotprod": "baseline"}
FLOAT_BUILDS = [each for each in cpu.INSTRUCTION_SETS if each not in WITHOUT_DOT_PRODUCT]  # that this processor runs
BFLOAT16 = np.dtype("u2")  # as NumPy sees it
BOUND_TO_PRIMARY = 2  # omp_proc_bind_primary: all threads share the first place


@record(frozen=True, eq=False)
class Build:
    """One compiled module of kernels."""

    name: str
    kernels: Any  # the module, for its constants
    catalogue: "_compiled.executor.Catalogue"
    dtype: np.dtype[Any]
    lanes: int  # values per vector
    panel: int  # values across the widest register tile
    isa: str  # which may add a dot product to the set that the float kernels are named after
    word: int = 1  # values that one lane multiplies at a time
    is_narrow: bool = False  # whether its maps may be bfloat16

    @cached_property
    def narrow(self) -> "Build":
        """The same kernels for maps in bfloat16. They take parameters that are packed for this one."""
        kernels = import_module(f"pytiml._compiled.kernels_narrow_{self.isa if 'bf16' in self.isa else self.name}")
        catalogue, word = _compiled.executor.Catalogue(kernels.CATALOGUE), 1 + kernels.MULTIPLIES_PAIRS
        return Build(self.name, kernels, catalogue, self.dtype, self.lanes, self.panel, self.isa, word, is_narrow=True)

    @property
    def title(self) -> str:
        return self.name if self.name == "float64" else self.isa

    @property
    def map_dtype(self) -> np.dtype[Any]:
        return BFLOAT16 if self.is_narrow else self.dtype

    @cached_property
    def int8(self) -> "Build":
        """The module of int8 kernels that goes with this one. Its kernels join the same catalogue."""
        if self.dtype != np.float32:
            raise ValueError(f"layers in int8 go with dtype='float32', not {self.dtype.name!r}")
        kernels = import_module(f"pytiml._compiled.int8_{self.isa.replace('bf16', 'vnni')}")
        self.catalogue.add(kernels.CATALOGUE)
        sizes = kernels.VECTOR_LANES, kernels.PANEL_WIDTH
        return Build(self.isa, kernels, self.catalogue, np.dtype("u1"), *sizes, self.isa, kernels.CELLS_PER_WORD)

    def whole_vectors(self, count: int) -> int:
        return ceil_div(count, self.lanes) * self.lanes

    def panel_for(self, count: int) -> int:
        """The width of the fewest panels that hold so many values, as equal as can be: narrow tiles are slow."""
        return self.whole_vectors(ceil_div(count, ceil_div(count, self.panel)))

    def run(self, kernel: str, threads: int = 1, **arguments: Any) -> None:
        """Runs one kernel that needs no scratch on NumPy arrays, outside of any program."""
        struct, nothing = self.catalogue.bind(kernel, arguments, _address_of), np.empty((threads, 1), np.uint8)
        cnn = _compiled.executor.CNNStruct(nothing[0], nothing[0], nothing, 1)
        cnn.share_batch(1, 0)
        operations = [(kernel, struct, range(0))]
        _compiled.executor.Executor(cnn, self.catalogue, operations, 1, keeps_denormals=True).run(threads)  # as NumPy


def _address_of(array: Array, is_written: bool) -> int:
    if not (array.flags.c_contiguous and array.flags.aligned) or (is_written and not array.flags.writeable):
        raise TypeError("the array must be contiguous and aligned, and writable if the kernel writes it")
    return array.ctypes.data


isa = os.environ.get("PYTIML_ISA") or cpu.INSTRUCTION_SETS[0]
_forked = inherited_openmp()


def _note_fork() -> None:
    global _forked
    _forked = True


os.register_at_fork(after_in_child=_note_fork)


def _check_isa() -> None:
    """On use and not on import, which comes before the command line can catch an error."""
    if isa not in cpu.INSTRUCTION_SETS:
        raise ImportError(f"PYTIML_ISA is {isa!r}, but this processor runs {', '.join(cpu.INSTRUCTION_SETS)}")


def build_for(dtype: str) -> Build:
    _check_isa()
    return _load("float64" if dtype == "float64" else isa)


@cache
def _load(isa: str) -> Build:
    name = WITHOUT_DOT_PRODUCT.get(isa, isa)
    executor, kernels = _compiled.executor, import_module(f"pytiml._compiled.kernels_{name}")
    catalogue = executor.Catalogue(kernels.CATALOGUE)
    return Build(name, kernels, catalogue, catalogue.dtype("real"), kernels.VECTOR_LANES, kernels.PANEL_WIDTH, isa)


def usable_threads(threads: int) -> int:
    """OpenMP's workers do not survive a fork, and a child that waited for them would hang."""
    return threads if cpu.OPENMP and not _forked else 1


def _bound_cores() -> set[int]:
    """Those that OpenMP binds its workers to, if it does. This thread's own affinity then says nothing about them."""
    if not _compiled.binds_threads():
        return set()
    import ctypes  # here, to keep start-up short

    openmp, cores = ctypes.CDLL(_compiled.executor.__file__), set[int]()
    places = range(openmp.omp_get_num_places())
    for place in places[:1] if openmp.omp_get_proc_bind() == BOUND_TO_PRIMARY else places:
        numbers = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, numbers)
        cores.update(numbers)
    return cores


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [len(_bound_cores()) or cores, MAX_THREADS, *cgroup_quotas("")]
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if wanted.isdecimal() and int(wanted):
        limits.append(int(wanted))
    return usable_threads(min(limits))


def build_info() -> dict[str, Any]:
    """Returns a dict of the version, the instruction set in use and those available, OpenMP, threads and compiler."""
    _check_isa()
    return {
        "version": cpu.VERSION,
        "isa": isa,
        "available": list(cpu.INSTRUCTION_SETS),
        "openmp": cpu.OPENMP,
        "threads": default_threads(),
        "compiler": cpu.COMPILER,
    }
