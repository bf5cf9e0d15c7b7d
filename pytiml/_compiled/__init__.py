"""The modules that are compiled from pyx/: the kernels for each instruction set, and what loads and runs them.

The source tree has only their type stubs here. meson.build puts the modules beside them.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

try:
    from .cpu import OPENMP, VERSION
except ModuleNotFoundError:
    # In a checkout, this folder hides the installed package, which is where the compiled modules are.
    __path__ = [os.sep.join([folder or os.curdir, "pytiml", "_compiled"]) for folder in sys.path]  # noqa: PTH118
    try:
        from .cpu import OPENMP, VERSION
    except ModuleNotFoundError:
        raise ImportError(
            "pytiml is not built for this Python: run `pip install .`, or after `make demo`, `. .venv/bin/activate`"
        ) from None


def binds_threads() -> bool:
    return OPENMP and any(name in os.environ for name in ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"))


def _load_executor() -> object:
    """Told to bind its threads, OpenMP confines the one that loads it to one core. Later threads and child processes
    would inherit that, so only the workers are left bound.
    """
    cores = os.sched_getaffinity(0) if sys.platform == "linux" else None
    module = import_module(f"{__name__}.executor")
    if binds_threads():
        import ctypes  # here, to keep start-up short

        ctypes.CDLL(module.__file__).omp_get_num_places()  # LLVM's OpenMP binds only at its first call
    if cores and cores != os.sched_getaffinity(0):
        os.sched_setaffinity(0, cores)
    return module


# The executor brings OpenMP with it, which reads its settings as it loads. So that waits for the first network.
if TYPE_CHECKING:
    from . import executor
else:

    def __getattr__(name: str) -> object:
        if name == "executor":
            return _load_executor()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["VERSION", "binds_threads", "executor"]
